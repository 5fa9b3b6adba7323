//go:build packages

package packages

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/process"
)

// patience bounds each command and each wait.
const patience = time.Minute

// machine is systemd running in namespaces of its own, with the built files in /dist.
type machine struct {
	t *testing.T
	// unshare is systemd's parent. It is in the same namespaces, except for that of process IDs.
	unshare *process.Child
}

func boot(t *testing.T) *machine {
	t.Helper()
	dir := t.TempDir()
	root, logPath := filepath.Join(dir, "root"), filepath.Join(dir, "boot.log")
	check(t, os.Mkdir(root, 0o700))
	log, err := os.Create(logPath)
	check(t, err)
	defer log.Close()

	const script = `echo $$ >"$1/cgroup.procs" &&
		exec unshare --pid --mount --net --uts --ipc --cgroup --kill-child testdata/boot.sh "$2" "$3"`
	cmd := exec.Command("sh", "-c", script, "sh", newCgroup(t), root, built)
	cmd.Stdout, cmd.Stderr = log, log
	m := &machine{t: t}
	m.unshare, err = process.Spawn(cmd)
	check(t, err)
	t.Cleanup(m.unshare.Kill)

	// A command that was sent any earlier would run in the host's root.
	eventually(t, "systemd's socket", func() bool {
		if !m.unshare.Running() {
			t.Fatalf("the machine did not boot:\n%s", process.Tail(logPath))
		}
		return exists(m.path(".upper")) && exists(m.path("run/systemd/private"))
	})
	m.await("systemctl is-active systemd-journald", "active")
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := m.try("journalctl --lines 80")
			t.Log(journal)
		}
	})
	return m
}

// newCgroup makes the group under which the machine's systemd keeps its own, and removes them all after the test.
func newCgroup(t *testing.T) string {
	mount := output(t, "findmnt", "--types", "cgroup2", "--first-only", "--noheadings", "--output", "TARGET")
	group := filepath.Join(mount, fmt.Sprintf("klamm-%d-%s", os.Getpid(), strings.ReplaceAll(t.Name(), "/", "-")))
	check(t, os.Mkdir(group, 0o755))
	t.Cleanup(func() {
		eventually(t, "the end of the machine's processes", func() bool {
			return strings.Contains(read(t, filepath.Join(group, "cgroup.events")), "populated 0")
		})
		var groups []string
		check(t, filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return err
		}))
		for _, path := range slices.Backward(groups) {
			check(t, os.Remove(path))
		}
	})
	return group
}

// path is where the test finds a file of the machine.
func (m *machine) path(name string) string {
	return filepath.Join(fmt.Sprintf("/proc/%d/root", m.unshare.Pid()), name)
}

func (m *machine) write(name, text string) {
	m.t.Helper()
	check(m.t, os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	check(m.t, os.WriteFile(m.path(name), []byte(text), 0o644))
}

// try runs a script in the machine as root, and returns its standard output. An error includes its standard error.
func (m *machine) try(script string) (string, error) {
	// The test's own context has ended by the time that a cleanup asks for the journal.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(m.t.Context()), patience)
	defer cancel()
	pid := fmt.Sprint(m.unshare.Pid())
	cmd := exec.CommandContext(ctx, "nsenter", "--target", pid, "--pid=/proc/"+pid+"/ns/pid_for_children",
		"--mount", "--net", "--uts", "--ipc", "--cgroup", "bash", "-euo", "pipefail", "-c", script)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "HOME=/root"}
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (m *machine) run(script string) string {
	m.t.Helper()
	out, err := m.try(script)
	check(m.t, err)
	return out
}

// want fails the test unless the script succeeds and prints just that.
func (m *machine) want(script, want string) {
	m.t.Helper()
	if got := m.run(script); got != want {
		m.t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

// await repeats a script until its output begins with want.
func (m *machine) await(script, want string) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("%q from %s", want, script), func() bool {
		got, _ := m.try(script)
		return strings.HasPrefix(got, want)
	})
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}
