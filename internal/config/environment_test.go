package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// files holds the content of files by their paths in a container.
type files = map[string]string

// newRoot writes the files below a new directory, whose path replaces ROOT in them.
func newRoot(t *testing.T, mounted files) string {
	t.Helper()
	root := t.TempDir()
	for path, content := range mounted {
		path = filepath.Join(root, path)
		failsWith(t, path, os.MkdirAll(filepath.Dir(path), 0o700), "")
		failsWith(t, path, os.WriteFile(path, []byte(strings.ReplaceAll(content, "ROOT", root)), 0o600), "")
	}
	return root
}

// An outcome is what a start leads to.
type outcome struct {
	*Broker
	notes []string
	err   error
	root  string
}

// startImage starts with the files, and with variables that spaces separate. A tilde in a variable stands for a space.
func startImage(t *testing.T, mounted files, variables string) outcome {
	t.Helper()
	o := outcome{root: newRoot(t, mounted)}
	environ := []string{"KLAMM_IN_IMAGE=true"}
	for pair := range strings.SplitSeq(variables, " ") {
		environ = append(environ, strings.NewReplacer("=ROOT", "="+o.root, ":ROOT", ":"+o.root, "~", " ").Replace(pair))
	}
	o.Broker, o.notes, o.err = Start{Environ: environ, root: o.root}.Load(t.Context())
	return o
}

func mustStart(t *testing.T, mounted files, variables string) outcome {
	t.Helper()
	o := startImage(t, mounted, variables)
	if o.err != nil {
		t.Fatalf("%s: %v", variables, o.err)
	}
	return o
}

// show prints values, with paths as the container sees them.
func (o outcome) show(values ...any) string {
	return strings.ReplaceAll(strings.TrimSpace(fmt.Sprintln(values...)), o.root, "")
}

func notesWith(notes []string, text string) int {
	return len(slices.DeleteFunc(slices.Clone(notes), func(note string) bool { return !strings.Contains(note, text) }))
}

func TestEnvironmentOfKafkasImages(t *testing.T) {
	const kubernetes = "KAFKA_PORT=tcp://10.0.0.1:9092 KAFKA_PORT_9092_TCP_PORT=9092 KAFKA_SERVICE_HOST=10.0.0.1 " +
		"KAFKA_0_SERVICE_PORT_CLIENT=9092 KLAMM_PORT=tcp://10.0.0.2:9092 KAFKA_UI_PORT=tcp://10.0.0.3:80"
	const usual = " /var/lib/kafka/data [{PLAINTEXT  9092}]"
	const advertised = "KAFKA_ADVERTISED_LISTENERS=IN://k:29092,OUT://localhost:9092 " +
		"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=IN:PLAINTEXT,OUT:PLAINTEXT"
	for variables, want := range map[string]string{
		kubernetes: "1 " + usual,
		advertised: "1  /var/lib/kafka/data [{IN  29092} {OUT  9092}]",

		"KAFKA_NODE_ID=4 CLUSTER_ID=a KAFKA_LOG_DIRS=/tmp/k KAFKA_PROCESS_ROLES=broker,controller": "4 a /tmp/k [{PLAINTEXT  9092}]",
		"KAFKA_CFG_NODE_ID=0 KAFKA_BROKER_ID=5 KAFKA_KRAFT_CLUSTER_ID=b CLUSTER_ID=a":              "0 b" + usual,

		"KLAMM_NODE_ID=2 KAFKA_CFG_NODE_ID=3 KAFKA_LOG_DIR=/x KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://a:1": "2  /x [{PLAINTEXT  9092}]",
	} {
		o := mustStart(t, nil, variables)
		equal(t, variables, o.show(o.NodeID, o.ClusterID, o.LogDir, o.Listeners), want)
		equal(t, "notes for "+variables, o.notes, nil)
	}
	layer, _ := environment{"KAFKA_A_B__C___D": "1"}.settings("KAFKA_")
	equal(t, "separators", layer.Values, pairs("a.b_c-d=1"))
}

func TestVariablesOfTheClientCommandsAreNoSettings(t *testing.T) {
	sources, _ := filepath.Glob("../../cmd/klamm/internal/cli/*.go")
	var variables []string
	for _, path := range slices.DeleteFunc(sources, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		source, err := os.ReadFile(path)
		failsWith(t, path, err, "")
		for _, match := range regexp.MustCompile(`"(KLAMM_[A-Z_]+)"`).FindAllStringSubmatch(string(source), -1) {
			variables = append(variables, match[1]+"=x")
		}
	}
	equal(t, "KLAMM_BROKERS is among them", slices.Contains(variables, "KLAMM_BROKERS=x"), true)
	equal(t, "notes", mustStart(t, nil, strings.Join(variables, " ")).notes, nil)
}

func TestBackslashesInVariables(t *testing.T) {
	const listener = "KAFKA_LISTENERS=SASL_SSL://:1 KAFKA_SASL_ENABLED_MECHANISMS=PLAIN "
	const setting = "_LISTENER_NAME_SASL__SSL_PLAIN_SASL_JAAS_CONFIG=PlainLoginModule~required~"
	for variable, password := range map[string]string{
		"KAFKA" + setting + "\\\n~~user_a=\"b\\\r\n~~c\";": "bc",
		"KAFKA" + setting + `\~user_a="b\\"c";`:            `b"c`,
		"KLAMM" + setting + "\\\n~~user_a=\"b\\\\c\";":     `b\c`,
	} {
		equal(t, variable, mustStart(t, nil, listener+variable).Security("SASL_SSL").PlainUsers, map[string]string{"a": password})
	}
}

func TestZooKeeperGetsOneLine(t *testing.T) {
	o := mustStart(t, nil, "KAFKA_ZOOKEEPER_CONNECT=zk:2181 KAFKA_ZOOKEEPER_SESSION_TIMEOUT_MS=1 KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1")
	equal(t, "notes", o.notes, []string{`environment: "zookeeper.connect" ` + zooKeeperNote})
}

func TestOtherTopologiesAreRefused(t *testing.T) {
	host, err := os.Hostname()
	failsWith(t, "the host's name", err, "")
	const bootstrap, another = "controller.listener.names=C controller.quorum.bootstrap.servers=", "names another node"
	for settings, want := range map[string]string{
		"process.roles=controller controller.quorum.voters=1@a:1":      "every Klamm node is a broker",
		"process.roles=broker controller.quorum.bootstrap.servers=a:1": "without a controller",
		"zookeeper.connect=zk:2181 offsets.topic.replication.factor=3": "forms none through zookeeper.connect",
		"zookeeper.connect=zk:2181 broker.id=2":                        "broker.id 2 suggests a cluster",
		"zookeeper.connect=zk:2181 broker.id=1":                        "",
		"process.roles=broker controller.quorum.voters=2@a:1":          "",

		bootstrap + "127.0.0.1:1":                                       another,
		bootstrap + "127.0.0.1:1 listeners=C://127.0.0.1:2":             another,
		bootstrap + "127.0.0.1:1 listeners=C://127.0.0.2:1":             another,
		bootstrap + "192.0.2.1:1 listeners=C://:1":                      another,
		bootstrap + "127.0.0.1:1,192.0.2.1:1 listeners=C://:1":          another,
		bootstrap + "127.0.0.1:1 listeners=C://:1":                      "",
		bootstrap + "localhost:1 listeners=C://127.0.0.1:1":             "",
		bootstrap + host + ".svc:1 listeners=C://0.0.0.0:1":             "",
		bootstrap + "a:2 listeners=C://:1 advertised.listeners=C://a:2": "",
	} {
		_, _, err := Load(FromMap(pairs(settings)))
		failsWith(t, settings, err, want)
	}
}
