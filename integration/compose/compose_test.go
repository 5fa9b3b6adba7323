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
	// The projects have their own names, so that the test never removes a user's volumes.
	project        = "klamm-test"
	image          = project + "-klamm-1"
	maxImageBytes  = 44 << 20
	recordsPerStep = 3000

	outside = "127.0.0.1:9092,127.0.0.1:9192,127.0.0.1:9292"
	inside  = "klamm-1:9092,klamm-2:9092,klamm-3:9092"
)

// stack is a compose file, and a client for each side of it.
type stack struct {
	engine
	project, file               string
	hostClient, containerClient string
}

func TestCompose(t *testing.T) {
	s := stack{engine: findEngine(t), project: project, file: "docker-compose.yml"}
	s.build()
	// This one has the project and the ports of the test "cluster", so it ends before the others begin.
	t.Run("tiering", func(t *testing.T) {
		s := s
		s.T = t
		testTiering(s)
	})
	for name, test := range map[string]func(stack){"cluster": testCluster, "drop-in": testDropIn, "refusals": testRefusals} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := s
			s.T = t
			test(s)
		})
	}
}

func testCluster(s stack) {
	produced := 0
	produce := func(client func(verb, brokers string, first, end int), brokers string) {
		s.Helper()
		client("produce", brokers, produced, produced+recordsPerStep)
		produced += recordsPerStep
	}
	s.removeAtEnd()
	s.do("up", "--wait", "--no-build")
	s.checkContainers()
	produce(s.fromHost, outside)
	produce(s.fromContainer, inside)
	s.do("exec", "-T", "klamm-1", "klamm", "schema", "list", "--registry", "http://klamm-2:8081")

	s.do("kill", "klamm-1")
	produce(s.fromHost, outside)
	s.do("up", "--wait", "--no-build")

	// With another broker gone, acks=all needs the one that came back.
	s.do("stop", "klamm-2")
	produce(s.fromContainer, inside)

	s.do("down")
	s.do("up", "--wait", "--no-build")
	s.fromHost("consume", outside, 0, produced)
	s.fromContainer("consume", inside, 0, produced)
	s.checkContainers()
}

func (s *stack) command(args ...string) []string {
	return slices.Concat(s.compose, []string{"--project-name", s.project, "--file", s.file}, args)
}

func (s *stack) do(args ...string) string {
	s.Helper()
	return s.run(s.command(args...)...)
}

func (s *stack) removeAtEnd() {
	s.Cleanup(func() {
		if s.Failed() {
			logs, err := s.docker.Run(s.command("logs", "--tail", "30")...)
			s.Log(logs, err)
		}
		s.do("down", "--volumes", "--timeout", "0")
	})
}

func (s *stack) build() {
	dir := s.TempDir()
	s.hostClient, s.containerClient = filepath.Join(dir, "host"), filepath.Join(dir, "container")
	build := []string{"env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-tags", "compose", "-o"}
	s.run(append(build, s.hostClient, "./integration/compose/client")...)
	s.run(append(slices.Insert(build, 1, "GOOS=linux"), s.containerClient, "./integration/compose/client")...)

	args := []string{"build"}
	if s.docker.Own() {
		args = append(args, s.importToolchain()...)
	}
	s.do(append(args, "klamm-1")...) // alone first, so that the others find it in the cache
	s.do(args...)
	// "down --rmi" removes the names of the one image all at once, and loses that race at times.
	s.Cleanup(func() { s.run("docker", "image", "rm", image, project+"-klamm-2", project+"-klamm-3") })
}

func (s *stack) checkContainers() {
	s.Helper()
	size, err := strconv.Atoi(s.run("docker", "image", "inspect", "--format", "{{.Size}}", image))
	s.Logf("the image has %d bytes", size)
	if err != nil || size > maxImageBytes {
		s.Errorf("want at most %d bytes (%v)", maxImageBytes, err)
	}
	const format = "{{.State.Health.Status}} {{.Config.User}} {{.RestartCount}}{{range .NetworkSettings.Ports}}{{range .}} " +
		"{{.HostIp}}{{end}}{{end}}"
	got := s.run(append([]string{"docker", "inspect", "--format", format}, strings.Fields(s.do("ps", "--quiet"))...)...)
	if want := strings.Repeat("healthy 1000:1000 0 127.0.0.1 127.0.0.1 127.0.0.1\n", 3); got+"\n" != want {
		s.Errorf("health, user, restarts and published addresses are\n%s\nwant\n%s", got, want)
	}
}

func (s *stack) fromHost(verb, brokers string, first, end int) {
	s.Helper()
	s.run(slices.Concat(s.docker.OnHost, []string{s.hostClient, verb, brokers, fmt.Sprint(first), fmt.Sprint(end)})...)
}

func (s *stack) fromContainer(verb, brokers string, first, end int) {
	s.Helper()
	s.run("docker", "run", "--rm", "--no-healthcheck", "--network", s.project+"_default", "--volume", s.containerClient+":/client:ro",
		"--entrypoint", "/client", image, verb, brokers, fmt.Sprint(first), fmt.Sprint(end))
}
