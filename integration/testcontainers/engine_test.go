//go:build testcontainers

package testcontainers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/integration/docker"
	"github.com/klamm-mq/klamm/integration/process"
)

// image is not named as in the docs, so that the tests never replace or remove a user's.
const image = "klamm-test-testcontainers:8.0.0"

// engine has the image. TestMain sets it.
var engine *docker.Engine

func TestMain(m *testing.M) {
	if err := withImage(func() { m.Run() }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withImage(test func()) (err error) {
	engine, err = docker.Open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()

	var standIns []string
	if engine.Own() {
		standIns, err = importStandIns()
		if err != nil {
			return err
		}
	}
	build := slices.Concat([]string{"docker", "build", "--target", "testcontainers", "-t", image}, standIns, []string{"."})
	if _, err := engine.Run(build...); err != nil {
		return err
	}
	test()
	_, err = engine.Run("docker", "image", "rm", image)
	return err
}

// importStandIns builds the broker here, where its packages are already compiled, and gives the engine a go that only hands it over.
func importStandIns() (buildFlags []string, err error) {
	root, err := process.Checkout()
	if err != nil {
		return nil, err
	}
	binary := filepath.Join(root, "bin", "test", "klamm-static")
	if _, err := engine.Run("env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s", "-o", binary, "./cmd/klamm"); err != nil {
		return nil, err
	}
	dir := filepath.Join(root, "integration", "testcontainers", "prebuilt")
	return engine.StandIns([]string{binary, dir, "/bin/busybox"}, []string{"PATH=" + dir + ":/usr/bin", "PREBUILT=" + binary})
}

// run returns a command's standard output.
func run(t testing.TB, command ...string) string {
	t.Helper()
	out, err := engine.Run(command...)
	must(t, err)
	return out
}

// logOf returns both streams of a container's log.
func logOf(t testing.TB, container string) string {
	t.Helper()
	return run(t, "sh", "-c", `docker logs "$0" 2>&1`, container)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
