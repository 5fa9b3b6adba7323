//go:build compose

package compose

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/klamm-mq/klamm/integration/docker"
)

const root = "../.."

// engine is Docker and Compose for one test.
type engine struct {
	*testing.T
	docker  docker.Engine // It is a copy, so that a test can add variables.
	compose []string      // the command
}

func findEngine(t *testing.T) engine {
	opened, err := docker.Open()
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	if !opened.Own() {
		return engine{T: t, docker: *opened, compose: []string{"docker", "compose"}}
	}

	cache, err := os.UserCacheDir()
	must(t, err)
	compose, err := exec.LookPath(filepath.Join(cache, "klamm", "compose", "bin", "docker-compose"))
	if err != nil {
		t.Fatalf("run integration/compose/install.sh as root: %v", err)
	}
	return engine{T: t, docker: *opened, compose: []string{compose}}
}

func (e *engine) run(command ...string) string {
	e.Helper()
	out, err := e.docker.Run(command...)
	must(e.T, err)
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
