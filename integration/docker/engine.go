// Package docker gives tests a Docker engine.
//
// It is the machine's, if there is one. Otherwise the tests need root and what integration/compose/install.sh installs, and get an
// engine of their own, in its own network and mount namespaces. That one can pull nothing, so base images are made from local files.
package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/process"
)

// commandTimeout allows for a build with nothing cached.
const commandTimeout = 8 * time.Minute

// Engine says how to reach Docker, and the ports that it publishes.
type Engine struct {
	Env    []string // Docker's clients need these variables.
	OnHost []string // It goes before a command that has to reach the published ports.

	root   string         // the top of the checkout
	dir    string         // It holds everything of the tests' own engine.
	daemon *process.Child // It is nil for the machine's engine.
}

// Open finds or starts an engine. The caller closes it.
func Open() (*Engine, error) {
	root, err := process.Checkout()
	if err != nil {
		return nil, err
	}
	e := &Engine{root: root}
	if _, err := os.Stat("/var/run/docker.sock"); err == nil || os.Getenv("DOCKER_HOST") != "" || runtime.GOOS != "linux" {
		return e, nil
	}
	if err := e.start(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Own reports whether Open started the engine.
func (e *Engine) Own() bool { return e.daemon != nil }

// start runs dockerd in namespaces that end with it, so the machine's firewall and mounts stay as they are.
func (e *Engine) start() (err error) {
	if _, err := exec.LookPath("dockerd"); err != nil {
		return fmt.Errorf("no Docker engine is running; start one, or run integration/compose/install.sh as root: %w", err)
	}
	e.dir, err = os.MkdirTemp("", "klamm-docker")
	if err != nil {
		return err
	}
	host, settings := "unix://"+e.path("sock"), e.path("daemon.json")
	if err := os.WriteFile(settings, []byte("{}"), 0o600); err != nil {
		return err
	}
	log, err := os.Create(e.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command("unshare", "--net", "--mount", "sh", "-c", `ip link set lo up && exec dockerd "$@"`, "dockerd",
		"--host", host, "--config-file", settings, "--pidfile", e.path("pid"), "--data-root", e.path("data"), "--exec-root", e.path("run"))
	cmd.Stdout, cmd.Stderr = log, log
	e.daemon, err = process.Spawn(cmd)
	if err != nil {
		return err
	}
	e.Env = []string{"DOCKER_HOST=" + host, "DOCKER_CONFIG=" + e.path("client"), "DOCKER_BUILDKIT=0"}
	e.OnHost = []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", e.daemon.Pid())}

	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		_, err := e.Run("docker", "version")
		if err == nil {
			return nil
		}
		if !e.daemon.Running() || time.Now().After(deadline) {
			return fmt.Errorf("dockerd did not start: %w\n%s", err, process.Tail(e.path("log")))
		}
	}
}

func (e *Engine) path(name string) string { return filepath.Join(e.dir, name) }

// Close stops an engine that Open started, and deletes its data.
func (e *Engine) Close() error {
	var err error
	if e.Own() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if stopErr := e.daemon.Terminate(ctx); stopErr != nil {
			err = fmt.Errorf("stop dockerd: %w\n%s", stopErr, process.Tail(e.path("log")))
		}
	}
	return errors.Join(err, os.RemoveAll(e.dir))
}

// Run runs a command at the top of the checkout, and returns its standard output. An error holds both outputs.
func (e *Engine) Run(command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = e.root, slices.Concat(os.Environ(), e.Env), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}
