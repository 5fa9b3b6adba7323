//go:build packages

package packages

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

const (
	platform = "linux-" + runtime.GOARCH
	release  = "v1.2.0-3-gabc1234"
	// name is that of each built file, less its extension.
	name = "klamm-" + release + "-" + platform
)

// built is the directory that deploy/dist.sh has filled.
var built string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	if os.Geteuid() != 0 {
		return errors.New("these tests make namespaces and mounts, so they must run as root")
	}
	for _, tool := range []string{"/usr/lib/systemd/systemd", "dpkg", "rpm", "ip"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%w: run integration/packages/install.sh", err)
		}
	}
	script, err := filepath.Abs("../../deploy/dist.sh")
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "klamm-packages-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	cmd := exec.Command(script, platform)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "RELEASE="+release)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("deploy/dist.sh: %w\n%s", err, out)
	}
	built = filepath.Join(dir, "dist")
	// The machines inherit the mask, and the user klamm has to read the settings that the tests write there.
	syscall.Umask(0o022)
	m.Run() // Its result becomes the exit status when TestMain returns.
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

// output runs a program on the host.
func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return strings.TrimSpace(string(out))
}
