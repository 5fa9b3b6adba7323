//go:build packages

package packages

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

const (
	unitFile = "/usr/lib/systemd/system/klamm.service"
	dropIn   = "/etc/systemd/system/klamm.service.d/override.conf"
)

func TestTheSandboxAndTheRestartPolicy(t *testing.T) {
	t.Parallel()
	m := boot(t)
	m.run(installDeb)
	m.want("systemd-analyze verify "+unitFile+" 2>&1", "")
	m.run("systemd-analyze security --offline=true --threshold=20 " + unitFile)
	m.want(`perl -e 'do "/etc/needrestart/conf.d/klamm.conf"; "klamm.service" =~ $_ and print $nrconf{override_rc}{$_}
		for keys %{$nrconf{override_rc}}'`, "0")

	// Kafka's default directory must fail the start, rather than take records that the next stop deletes.
	m.run("echo log.dirs=/tmp/kafka-logs >>" + settingsFile + "; ! systemctl start klamm")
	m.await("journalctl --identifier klamm --output cat | grep --only-matching 'read-only file system'", "read-only")

	// Beside a quicker restart, these are the changes that docs/install.md describes.
	m.write(dropIn, `[Unit]
StartLimitIntervalSec=0
[Service]
RestartSec=0
ReadWritePaths=/srv/klamm
CapabilityBoundingSet=CAP_NET_BIND_SERVICE
AmbientCapabilities=CAP_NET_BIND_SERVICE
Environment="FLAGS=--registry 127.0.0.1:81"
`)
	m.run(`systemctl stop klamm
		install -d -o klamm -g klamm -m 750 /srv/klamm
		echo log.dirs=/srv/klamm >>` + settingsFile + `
		systemctl daemon-reload; systemctl start klamm
		klamm topic create orders; echo kept | klamm produce orders`)

	pid := m.run(mainPID)
	m.want("awk '/^Uid:/ {print $2}' /proc/"+pid+"/status", m.run("id --user klamm"))
	const onlyNetBindService = "0000000000000400"
	m.want("awk '/^(CapBnd|NoNewPrivs|Seccomp):/ {print $2}' /proc/"+pid+"/status", onlyNetBindService+"\n1\n2")
	// The memory limit is found through these files.
	m.run("nsenter --target " + pid + " --mount setpriv --reuid klamm " +
		"cat /proc/self/cgroup /proc/self/mountinfo /sys/fs/cgroup/system.slice/klamm.service/cgroup.procs")
	if metrics := m.get("/metrics"); !strings.Contains(metrics, "\nprocess_start_time_seconds ") {
		t.Errorf("the metrics lack what is read from /proc/stat:\n%s", metrics)
	}

	for _, signal := range []string{"KILL", "HUP"} {
		before := m.run(mainPID)
		m.run("systemctl kill --signal " + signal + " klamm")
		m.await("test $("+mainPID+") != "+before+" && systemctl is-active klamm", "active")
		m.want("klamm consume orders --exit", "kept")
	}
}

func TestAClusterFormsInAnyOrderAndRestartsInTurn(t *testing.T) {
	t.Parallel()
	m := boot(t)
	m.run(installDeb)
	units := []string{"klamm-1", "klamm-2", "klamm-3"}
	for i, unit := range units {
		addBroker(m, i+1, unit)
	}
	m.run("systemctl daemon-reload")

	// The first broker waits for its peers without a time limit, and the boot does not wait for it.
	m.run("systemctl enable klamm-1; systemctl start multi-user.target")
	m.await("systemctl show --value --property StatusText klamm-1", "Joining the cluster")
	m.want("systemctl show --property ActiveState,TimeoutStartUSec klamm-1 | sort", "ActiveState=activating\nTimeoutStartUSec=infinity")

	m.run("systemctl start " + strings.Join(units, " "))
	m.run("klamm topic create orders --partitions 1 --replication-factor 3 --brokers kafka-1:9092")
	for i, unit := range units {
		m.run(fmt.Sprintf("systemctl restart %s; klamm ready --http kafka-%d:8092", unit, i+1))
		m.run(fmt.Sprintf("echo %d | klamm produce orders --brokers kafka-%[1]d:9092", i+1))
	}
	m.want("klamm consume orders --exit --brokers kafka-1:9092", "1\n2\n3")
}

// addBroker copies the unit, and follows the sample's advice for a cluster. Brokers that share a machine also need their own
// directories and addresses.
func addBroker(m *machine, id int, unit string) {
	m.t.Helper()
	host := fmt.Sprintf("kafka-%d", id)
	uncommented := regexp.MustCompile(`(?m)^#([a-z.]+=)`).ReplaceAllString(read(m.t, m.path(settingsFile)), "$1")
	settings := strings.NewReplacer(
		"\nlisteners=PLAINTEXT://127.0.0.1:9092", "",
		"node.id=1", fmt.Sprintf("node.id=%d", id),
		"cluster.secret=", "cluster.secret="+strings.Repeat("5e", 32),
		"://kafka-1:", "://"+host+":",
		"://:", "://"+host+":",
		"/var/lib/klamm", "/var/lib/"+unit,
	).Replace(uncommented)
	// On a busy host a broker can stall for longer than the default allows, and would then rightly not be ready.
	m.write("/etc/klamm/"+unit, settings+"broker.session.timeout.ms=60000\n")

	m.write("/etc/systemd/system/"+unit+".service", strings.NewReplacer(
		settingsFile, "/etc/klamm/"+unit,
		"StateDirectory=klamm", "StateDirectory="+unit,
	).Replace(read(m.t, m.path(unitFile))))
	m.write("/etc/systemd/system/"+unit+".service.d/override.conf", "[Service]\nEnvironment=\"FLAGS=--http "+host+":8092\"\n")
}
