//go:build clients

package clients

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

var patience = flag.Duration("patience", 3*time.Minute, "the longest wait; only a failing test uses it up")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until check returns nil. It fails early if a watched program ends.
func eventually(t *testing.T, check func() error, watched ...*program) {
	t.Helper()
	deadline := time.Now().Add(*patience)
	for {
		ended := slices.IndexFunc(watched, func(p *program) bool { return !p.Running() })
		err := check()
		switch {
		case err == nil:
			return
		case ended >= 0:
			t.Fatalf("%s ended (%v) while waiting: %v", watched[ended].name, watched[ended].Wait(t.Context()), err)
		case time.Now().After(deadline):
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// install returns the directory of a client, installing it on first use.
func install(t *testing.T, name string) string {
	t.Helper()
	cache, err := kafka.CacheDir()
	must(t, err)
	unlock, err := process.Lock(filepath.Join(cache, name+".lock"))
	must(t, err)
	defer unlock()
	cmd := exec.CommandContext(t.Context(), "./install.sh", name)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	dir, err := cmd.Output()
	if err != nil {
		t.Fatalf("install %s: %v\n%s", name, err, &stderr)
	}
	return strings.TrimSpace(string(dir))
}

// java is the command line that runs a class of an installed client.
func java(t *testing.T, client, class string, args ...string) []string {
	t.Helper()
	home, err := kafka.JavaHome()
	must(t, err)
	dir := install(t, client)
	d := kafka.Distribution{Java: filepath.Join(home, "bin", "java"), ClassPath: dir + "/*:" + dir + "/jars/*"}
	flags := append(kafka.QuickFlags(), "-Xlog:disable", "-Djava.io.tmpdir="+t.TempDir())

	// The first run of a class that ends well leaves an archive of what it loaded, which halves later starts.
	archive := filepath.Join(dir, fmt.Sprintf("%s-%s.jsa", filepath.Base(home), class))
	if _, err := os.Stat(archive); err == nil {
		flags = append(flags, "-XX:SharedArchiveFile="+archive)
	} else if slices.Contains(args, "produce") {
		partial := filepath.Join(dir, fmt.Sprint(time.Now().UnixNano(), ".partial"))
		flags = append(flags, "-XX:ArchiveClassesAtExit="+partial)
		t.Cleanup(func() {
			if t.Failed() || os.Rename(partial, archive) != nil {
				_ = os.Remove(partial)
			}
		})
	}
	return d.Command(flags, class, args...)
}

// program is a client's process. Its output is printed if the test fails.
type program struct {
	*process.Child
	t              *testing.T
	name           string
	stdin          io.WriteCloser
	stdout, stderr string // paths
}

func start(t *testing.T, name string, command []string, env ...string) *program {
	t.Helper()
	dir := t.TempDir()
	p := &program{t: t, name: name, stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr")}
	stdout, err := os.Create(p.stdout)
	must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(p.stderr)
	must(t, err)
	defer stderr.Close()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = stdout, stderr, append(os.Environ(), env...)
	p.stdin, err = cmd.StdinPipe()
	must(t, err)
	p.Child, err = process.Spawn(cmd)
	must(t, err)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			lines := p.lines()
			t.Logf("--- %s printed %d lines, ending with\n%s\n%s",
				name, len(lines), strings.Join(lines[max(0, len(lines)-3):], "\n"), process.Tail(p.stderr))
		}
	})
	return p
}

// run gives a program its whole input and returns its output.
func run(t *testing.T, name string, command []string, input ...string) []string {
	t.Helper()
	p := start(t, name, command)
	p.send(input...)
	p.finish()
	return p.lines()
}

func (p *program) send(lines ...string) {
	p.t.Helper()
	for _, line := range lines {
		if _, err := io.WriteString(p.stdin, line+"\n"); err != nil {
			p.t.Fatalf("write to %s: %v", p.name, err)
		}
	}
}

// lines returns the whole lines printed so far.
func (p *program) lines() []string { return fileLines(p.t, p.stdout) }

func fileLines(t *testing.T, path string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

// finish ends the input and expects a clean exit.
func (p *program) finish() {
	p.t.Helper()
	_ = p.stdin.Close() // already closed if the program has ended
	if err := p.wait(); err != nil {
		p.t.Fatalf("%s: %v", p.name, err)
	}
}

// stop sends SIGTERM and expects a clean exit.
func (p *program) stop() {
	p.t.Helper()
	must(p.t, p.Signal(syscall.SIGTERM))
	p.finish()
}

// stopJVM is stop for a program that ends in a shutdown hook, and so with the JVM's status for SIGTERM.
func (p *program) stopJVM() {
	p.t.Helper()
	must(p.t, p.Signal(syscall.SIGTERM))
	if err := p.wait(); err == nil || err.Error() != "exit status 143" {
		p.t.Fatalf("%s: %v, want exit status 143", p.name, err)
	}
}

func (p *program) wait() error {
	ctx, cancel := context.WithTimeout(p.t.Context(), *patience)
	defer cancel()
	return p.Wait(ctx)
}

// same describes the first difference between two lists.
func same(got, want []string) error {
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("item %d is %q, want %q (got %d items, want %d)", i, got[i], want[i], len(got), len(want))
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("got %d items, want %d", len(got), len(want))
	}
	return nil
}

func sorted(list []string) []string { return slices.Sorted(slices.Values(list)) }

func distinct(list []string) []string { return slices.Compact(sorted(list)) }
