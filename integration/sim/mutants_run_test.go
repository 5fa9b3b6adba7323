//go:build synctests && mutants

package sim

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// schedulesPerMutant is far more than any of them has needed.
const schedulesPerMutant = 150

// The broker is broken through the compiler's overlay, so its source has no hook for this.
func TestRandomFaultsExposeABrokenBroker(t *testing.T) {
	for _, m := range allMutants() {
		t.Run(m.name, func(t *testing.T) {
			dir := t.TempDir()
			binary := filepath.Join(dir, "sim.test")
			build := exec.CommandContext(t.Context(), "go", "test", "-c", "-tags", "synctests", "-overlay", m.overlay(t, dir), "-o", binary)
			if output, err := build.CombinedOutput(); err != nil {
				t.Fatalf("build: %v\n%s", err, output)
			}
			test := cmp.Or(m.test, "RandomFaultsLoseNothing$")
			for seed := 1; seed <= schedulesPerMutant; seed++ {
				run := exec.CommandContext(t.Context(), binary, "-test.run", test, "-test.timeout", "2m",
					"-schedules", "1", "-first-seed", fmt.Sprint(seed))
				run.Env = append(os.Environ(), "TMPDIR="+dir)
				output, err := run.CombinedOutput()
				for line := range strings.Lines(string(output)) {
					if err != nil && strings.Contains(line, "finding: "+string(m.caught)+":") {
						t.Logf("seed %d: %s", seed, strings.TrimSpace(line))
						return
					}
				}
			}
			t.Fatalf("%d schedules gave no finding of the kind %q", schedulesPerMutant, m.caught)
		})
	}
}
