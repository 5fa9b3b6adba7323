//go:build testcontainers

package testcontainers

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

// patience is the longest wait for a driver. Only a failing test uses it up.
const patience = 2 * time.Minute

// driver is the running program of one language. The package comment describes what it reads and answers.
type driver struct {
	dir      string // its working directory
	requests io.Writer
	answers  *bufio.Reader
	pipe     *os.File // under answers
}

// started is a container that a module has started.
type started struct {
	id                    string
	startMs, firstWriteMs float64
}

func startDriver(t testing.TB, language string, env ...string) *driver {
	t.Helper()
	d := &driver{dir: t.TempDir()}
	command := slices.Concat(engine.OnHost, driverCommand(t, language, d.dir))
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = slices.Concat(os.Environ(), engine.Env, env)
	// Ryuk, which removes containers that are left over, and Java's checks at its start would each pull an image.
	cmd.Env = append(cmd.Env, "TESTCONTAINERS_RYUK_DISABLED=true", "TESTCONTAINERS_CHECKS_DISABLE=true")
	if engine.Own() {
		// The modules would look for a gateway if the tests themselves ran in a container.
		cmd.Env = append(cmd.Env, "TESTCONTAINERS_HOST_OVERRIDE=localhost", "TESTCONTAINERS_CONNECTION_MODE=docker_host")
	}

	log, err := os.Create(filepath.Join(d.dir, "log"))
	must(t, err)
	defer log.Close()
	answers, stdout, err := os.Pipe()
	must(t, err)
	defer stdout.Close()
	requests, err := cmd.StdinPipe()
	must(t, err)
	cmd.Dir, cmd.Stdout, cmd.Stderr = d.dir, stdout, log
	child, err := process.Spawn(cmd)
	must(t, err)
	d.requests, d.answers, d.pipe = requests, bufio.NewReader(answers), answers

	t.Cleanup(func() {
		defer answers.Close()
		_ = requests.Close() // It is already closed if the driver has ended.
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := child.Wait(ctx); err != nil || t.Failed() {
			t.Errorf("the driver ended with %v, and logged\n%s", err, process.Tail(log.Name()))
		}
	})
	return d
}

// driverCommand installs a driver, if that has not been done yet, and returns the command that runs it.
func driverCommand(t testing.TB, language, workDir string) []string {
	t.Helper()
	cache, err := kafka.CacheDir()
	must(t, err)
	unlock, err := process.Lock(filepath.Join(cache, "testcontainers-"+language+".lock"))
	must(t, err)
	defer unlock()
	dir := run(t, "integration/testcontainers/install.sh", language)
	source, err := filepath.Abs(filepath.Join("drivers", language))
	must(t, err)

	switch language {
	case "java":
		home, err := kafka.JavaHome()
		must(t, err)
		java := kafka.Distribution{Java: filepath.Join(home, "bin", "java"), ClassPath: dir + "/*:" + dir + "/jars/*"}
		// The module remembers the engine in a file in the user's home.
		return java.Command(append(kafka.QuickFlags(), "-Duser.home="+workDir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"), "Driver")
	case "python":
		return []string{dir + "/bin/python", source + "/driver.py"}
	case "node":
		return []string{"env", "NODE_PATH=" + dir + "/node_modules", dir + "/node/bin/node", source + "/driver.js"}
	default:
		return []string{dir + "/driver"}
	}
}

// ask sends a line of words, and returns the answer.
func (d *driver) ask(t testing.TB, words ...string) string {
	t.Helper()
	_, err := fmt.Fprintln(d.requests, strings.Join(words, "\t"))
	must(t, err)
	must(t, d.pipe.SetReadDeadline(time.Now().Add(patience)))
	answer, err := d.answers.ReadString('\n')
	if err != nil {
		t.Fatalf("no answer to %q: %v", words, err)
	}
	return strings.TrimSpace(answer)
}

// start has the module start a container, which the caller stops.
func (d *driver) start(t testing.TB, request ...string) started {
	t.Helper()
	var c started
	answer := d.ask(t, request...)
	if _, err := fmt.Sscanf(answer, "started %s %g %g", &c.id, &c.startMs, &c.firstWriteMs); err != nil {
		d.stop(t)
		t.Fatalf("the driver answers %s", answer)
	}
	return c
}

func (d *driver) stop(t testing.TB) {
	t.Helper()
	if answer := d.ask(t, "stop"); answer != "stopped" {
		t.Fatalf("the driver answers %s, want stopped", answer)
	}
}
