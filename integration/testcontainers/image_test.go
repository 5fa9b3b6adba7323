//go:build testcontainers

package testcontainers

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// TestImage covers what no module's ordinary use reaches. It needs no driver.
func TestImage(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"restart": testRestart, "early-stop": testEarlyStop, "bad-setting": testBadSetting, "scram": testSCRAM, "bad-scram": testBadSCRAM,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// startContainer takes the arguments of docker run, and returns the container's ID.
func startContainer(t testing.TB, args ...string) string {
	t.Helper()
	id := run(t, append([]string{"docker", "run", "--detach"}, args...)...)
	t.Cleanup(func() { run(t, "docker", "rm", "--force", id) })
	return id
}

// awaitOutput runs a command until it prints exactly what is wanted.
func awaitOutput(t *testing.T, container, want string, command ...string) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		got := run(t, append(command, container)...)
		if got == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s prints %q, want %q. The log:\n%s", strings.Join(command, " "), got, want, logOf(t, container))
		}
	}
}

func awaitHealth(t *testing.T, container string) {
	t.Helper()
	awaitOutput(t, container, "healthy", "docker", "inspect", "--format", "{{.State.Health.Status}}")
}

// The image's own command serves too, and a container keeps its records when it is started again.
func testRestart(t *testing.T) {
	id := startContainer(t, "--network", "none", image)
	awaitHealth(t, id)
	wantOutput(t, "uid=1000 ", "docker", "exec", id, "bash", "-c", "klamm topic create kept && echo hello | klamm produce kept && id")
	stopCleanly(t, id)
	run(t, "docker", "start", id)
	awaitHealth(t, id)
	wantOutput(t, "hello", "docker", "exec", id, "klamm", "consume", "kept", "--exit")
}

// SIGTERM also ends a container that is still waiting for a module's script.
func testEarlyStop(t *testing.T) {
	const command = "echo waiting; while [ ! -f /tmp/testcontainers_start.sh ]; do sleep 0.1; done"
	id := startContainer(t, "--network", "none", image, "sh", "-c", command)
	awaitOutput(t, id, "waiting", "docker", "logs")
	run(t, "docker", "stop", "-t", "60", id)
	wantOutput(t, "143", "docker", "wait", id)
}

func testBadSetting(t *testing.T) {
	id := startContainer(t, "--network", "none", "--env", "KAFKA_NUM_PARTITIONS=many", image, "sh", "-c", "/etc/kafka/docker/run")
	status, log := run(t, "docker", "wait", id), logOf(t, id)
	if status != "1" || !strings.Contains(log, "num.partitions") || strings.Contains(log, "started") {
		t.Errorf("want status 1 and only an error that names num.partitions, got status %s after\n%s", status, log)
	}
}

// withSCRAMUser returns the arguments of docker run that add a user as Node's module does. The user is read from $SCRAM.
func withSCRAMUser(user string) []string {
	const script = `echo 'kafka-storage format -t "$(kafka-storage random-uuid)" --add-scram "$SCRAM"' >>/etc/confluent/docker/configure
/etc/confluent/docker/run`
	return []string{"--network", "none", "--env", "SCRAM=" + user, image, "sh", "-c", script}
}

func testSCRAM(t *testing.T) {
	const password = `a"b'c $(d) \e=[f]`
	id := startContainer(t, slices.Concat([]string{
		"--env", "KAFKA_LISTENERS=SASL_PLAINTEXT://:9092", "--env", "KAFKA_SASL_ENABLED_MECHANISMS=SCRAM-SHA-256",
	}, withSCRAMUser(`SCRAM-SHA-256=[name="app",password=`+password+`]`))...)
	awaitHealth(t, id)
	wantOutput(t, "app", "docker", "exec", id, "klamm", "user", "list", "--user", "app", "--password", password)
}

// A user that cannot be added stops the start, and the password stays out of the log.
func testBadSCRAM(t *testing.T) {
	id := startContainer(t, withSCRAMUser("SCRAM-SHA-256=[name=app,password=app-secret,iterations=8192]")...)
	status, log := run(t, "docker", "wait", id), logOf(t, id)
	if status != "1" || !strings.Contains(log, "--add-scram") || strings.Contains(log, "app-secret") {
		t.Errorf("want status 1 and an error that names --add-scram, got status %s after\n%s", status, log)
	}
}
