//go:build compose

package compose

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/process"
)

const (
	root = "../.."
	// commandTimeout allows for a build with nothing cached.
	commandTimeout = 8 * time.Minute
)

// engine says how to reach Docker, and the ports that it publishes.
type engine struct {
	*testing.T
	env     []string
	compose []string // the command
	onHost  []string // runs a command where the published ports are
	own     bool
}

func findEngine(t *testing.T) *engine {
	if _, err := os.Stat("/var/run/docker.sock"); err == nil || os.Getenv("DOCKER_HOST") != "" || runtime.GOOS != "linux" {
		return &engine{T: t, compose: []string{"docker", "compose"}}
	}
	return startEngine(t)
}

// startEngine runs dockerd in namespaces that end with it, so the machine's firewall and mounts stay as they are.
func startEngine(t *testing.T) *engine {
	cache, err := os.UserCacheDir()
	must(t, err)
	compose := filepath.Join(cache, "klamm", "compose", "bin", "docker-compose")
	for _, tool := range []string{"dockerd", compose} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Fatalf("no Docker engine is running; start one, or run integration/compose/install.sh as root: %v", err)
		}
	}
	dir := t.TempDir()
	host, logPath, settings := "unix://"+filepath.Join(dir, "sock"), filepath.Join(dir, "log"), filepath.Join(dir, "daemon.json")
	must(t, os.WriteFile(settings, []byte("{}"), 0o600))
	log, err := os.Create(logPath)
	must(t, err)
	defer log.Close()
	cmd := exec.Command("unshare", "--net", "--mount", "sh", "-c", `ip link set lo up && exec dockerd "$@"`, "dockerd",
		"--host", host, "--config-file", settings, "--pidfile", filepath.Join(dir, "pid"),
		"--data-root", filepath.Join(dir, "data"), "--exec-root", filepath.Join(dir, "run"))
	cmd.Stdout, cmd.Stderr = log, log
	daemon, err := process.Spawn(cmd)
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := daemon.Terminate(ctx); err != nil {
			t.Errorf("stop dockerd: %v\n%s", err, process.Tail(logPath))
		}
	})
	e := &engine{
		T: t, own: true, compose: []string{compose},
		env:    []string{"DOCKER_HOST=" + host, "DOCKER_CONFIG=" + filepath.Join(dir, "client"), "DOCKER_BUILDKIT=0"},
		onHost: []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", daemon.Pid())},
	}
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if _, err := e.try("docker", "version"); err == nil {
			return e
		} else if !daemon.Running() || time.Now().After(deadline) {
			t.Fatalf("dockerd did not start: %v\n%s", err, process.Tail(logPath))
		}
	}
}

// try runs a command at the top of the repository, and returns its standard output.
func (e *engine) try(command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = root, slices.Concat(os.Environ(), e.env), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (e *engine) run(command ...string) string {
	e.Helper()
	out, err := e.try(command...)
	must(e.T, err)
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
