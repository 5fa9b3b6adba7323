//go:build compose

package compose

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	// The project has its own name, so that the test never removes a user's volumes.
	project          = "klamm-test"
	image            = project + "-klamm-1"
	hostBrokers      = "127.0.0.1:9092,127.0.0.1:9192,127.0.0.1:9292"
	containerBrokers = "klamm-1:9092,klamm-2:9092,klamm-3:9092"
	maxImageBytes    = 30 << 20
	recordsPerStep   = 3000
)

// stack is docker-compose.yml, and a client for each side of it.
type stack struct {
	*engine
	hostClient, containerClient string
	produced                    int
}

func TestCompose(t *testing.T) {
	s := &stack{engine: findEngine(t)}
	s.build()
	s.do("up", "--wait", "--no-build")
	s.checkContainers()
	s.produce(s.fromHost)
	s.produce(s.fromContainer)

	s.do("kill", "klamm-1")
	s.produce(s.fromHost)
	s.do("up", "--wait", "--no-build")

	// With another broker gone, acks=all needs the one that came back.
	s.do("stop", "klamm-2")
	s.produce(s.fromContainer)

	s.do("down")
	s.do("up", "--wait", "--no-build")
	s.fromHost("consume", 0, s.produced)
	s.fromContainer("consume", 0, s.produced)
	s.checkContainers()
}

func (s *stack) command(args ...string) []string {
	return slices.Concat(s.compose, []string{"--project-name", project}, args)
}

func (s *stack) do(args ...string) string {
	s.Helper()
	s.Log("compose", strings.Join(args, " "))
	return s.run(s.command(args...)...)
}

func (s *stack) build() {
	dir := s.TempDir()
	s.hostClient, s.containerClient = filepath.Join(dir, "host"), filepath.Join(dir, "container")
	build := []string{"env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-tags", "compose", "-o"}
	s.run(append(build, s.hostClient, "./integration/compose/client")...)
	s.run(append(slices.Insert(build, 1, "GOOS=linux"), s.containerClient, "./integration/compose/client")...)

	s.Cleanup(func() {
		if s.Failed() {
			logs, err := s.try(s.command("logs", "--tail", "40")...)
			s.Log(logs, err)
		}
		s.do("down", "--volumes", "--rmi", "local", "--timeout", "0")
	})
	args := []string{"build"}
	if s.own {
		s.importToolchain()
		args = append(args, "--build-arg", "GO_IMAGE="+toolchainImage)
	}
	s.do(append(args, "klamm-1")...) // alone first, so that the others find it in the cache
	s.do(args...)
}

func (s *stack) checkContainers() {
	s.Helper()
	size, err := strconv.Atoi(s.run("docker", "image", "inspect", "--format", "{{.Size}}", image))
	if s.Logf("the image has %d bytes", size); err != nil || size > maxImageBytes {
		s.Errorf("want at most %d bytes (%v)", maxImageBytes, err)
	}
	const format = "{{.State.Health.Status}} {{.Config.User}} {{.RestartCount}}{{range .NetworkSettings.Ports}}{{range .}} {{.HostIp}}{{end}}{{end}}"
	got := s.run(append([]string{"docker", "inspect", "--format", format}, strings.Fields(s.do("ps", "--quiet"))...)...)
	if want := strings.Repeat("healthy 65532:65532 0 127.0.0.1 127.0.0.1\n", 3); got+"\n" != want {
		s.Errorf("health, user, restarts and published addresses are\n%s\nwant\n%s", got, want)
	}
}

func (s *stack) produce(client func(verb string, first, end int)) {
	s.Helper()
	client("produce", s.produced, s.produced+recordsPerStep)
	s.produced += recordsPerStep
}

func (s *stack) fromHost(verb string, first, end int) {
	s.Helper()
	s.run(slices.Concat(s.onHost, []string{s.hostClient, verb, hostBrokers, fmt.Sprint(first), fmt.Sprint(end)})...)
}

func (s *stack) fromContainer(verb string, first, end int) {
	s.Helper()
	s.run("docker", "run", "--rm", "--no-healthcheck", "--network", project+"_default", "--volume", s.containerClient+":/client:ro",
		"--entrypoint", "/client", image, verb, containerBrokers, fmt.Sprint(first), fmt.Sprint(end))
}
