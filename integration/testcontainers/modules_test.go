//go:build testcontainers

package testcontainers

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// setup is one way to use a module.
type setup struct {
	options   string // words for the driver, with spaces between them
	variables []string
	inside    string // If it is set, another container of the network reads the record at this address.
	clusterID string // If it is set, the cluster must have it.
}

// plainLogins is how the documentation of Java's module turns on SASL.
var plainLogins = []string{
	"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:SASL_PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
	"KAFKA_LISTENER_NAME_PLAINTEXT_SASL_ENABLED_MECHANISMS=PLAIN",
	"KAFKA_LISTENER_NAME_PLAINTEXT_PLAIN_SASL_JAAS_CONFIG=org.apache.kafka.common.security.plain.PlainLoginModule required " +
		`username="app" password="app-secret" user_app="app-secret";`,
}

// The ID that the modules of Java and Node give a cluster.
const defaultClusterID = "4L6g3nShT-eMCtK--X86sw"

var setups = map[string]map[string]setup{
	"java": {
		"apache":              {clusterID: defaultClusterID},
		"apache-listener":     {options: "network listener", inside: "kafka:19092"},
		"confluent":           {options: "confluent"},
		"confluent-listener":  {options: "confluent network listener", inside: "kafka:19092"},
		"confluent-sasl":      {options: "confluent sasl", variables: plainLogins},
		"deprecated":          {options: "deprecated"},
		"deprecated-kraft":    {options: "deprecated kraft network", inside: "kafka:9092", clusterID: defaultClusterID},
		"deprecated-listener": {options: "deprecated network listener", inside: "kafka:19092"},
	},
	"go": {
		"default": {},
		"network": {options: "network cluster-id", inside: "kafka:9092", clusterID: "test-cluster"},
	},
	"python": {
		"default": {},
		"kraft":   {options: "kraft network", inside: "kafka:9092", clusterID: "MkU3OEVBNTcwNTJENDM2Qk"},
	},
	"node": {
		"default":   {clusterID: defaultClusterID},
		"health":    {options: "health"},
		"ports":     {options: "ports"},
		"network":   {options: "network", inside: "kafka:9092"},
		"sasl":      {options: "sasl"},
		"zookeeper": {options: "zookeeper"},
	},
}

// brokerPort returns the port of the listener that a module names BROKER, which needs no login.
func (s setup) brokerPort(language string) int {
	if language == "java" && !strings.Contains(s.options, "deprecated") {
		return 9093
	}
	return 9092
}

func TestModules(t *testing.T) {
	for language, named := range setups {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			d := startDriver(t, language)
			for _, name := range slices.Sorted(maps.Keys(named)) {
				t.Run(name, func(t *testing.T) { testSetup(t, d, language, named[name]) })
			}
			t.Run("bad-setting", func(t *testing.T) {
				defer d.stop(t)
				answer := d.ask(t, image, "fails", "KAFKA_NUM_PARTITIONS=many")
				if !strings.HasPrefix(answer, "failed") || !strings.Contains(answer, "num.partitions") {
					t.Errorf("want a failure that names num.partitions, got %s", answer)
				}
			})
		})
	}
}

func testSetup(t *testing.T, d *driver, language string, s setup) {
	if language == "node" && s.options == "sasl" {
		writeKeyStore(t, d.dir)
	}
	c := d.start(t, slices.Concat([]string{image, "KAFKA_LOG_RETENTION_MS=86400123"}, strings.Fields(s.options), s.variables)...)
	defer d.stop(t)

	brokers := fmt.Sprintf("--brokers=localhost:%d", s.brokerPort(language))
	wantOutput(t, "86400123", "docker", "exec", c.id, "klamm", "topic", "describe", "greetings", "--all", "--json", brokers)
	if s.clusterID != "" {
		wantOutput(t, s.clusterID, "docker", "exec", c.id, "klamm", "cluster", "status", "--json", brokers)
	}
	if s.inside != "" {
		// Node's module leaves the container in the default network too.
		const format = `{{range $name, $_ := .NetworkSettings.Networks}}{{if ne $name "bridge"}}{{$name}}{{end}}{{end}}`
		network := run(t, "docker", "inspect", "--format", format, c.id)
		wantOutput(t, "hello", "docker", "run", "--rm", "--no-healthcheck", "--network", network, image,
			"klamm", "consume", "greetings", "--group", "inside", "--count", "1", "--brokers", s.inside)
	}
	stopCleanly(t, c.id)
}

// writeKeyStore writes the files that Node's driver reads for its SASL_SSL listener.
func writeKeyStore(t *testing.T, dir string) {
	key, certificate := filepath.Join(dir, "key.pem"), filepath.Join(dir, "certificate.pem")
	run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost",
		"-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate)
	run(t, "openssl", "pkcs12", "-export", "-inkey", key, "-in", certificate, "-passout", "pass:store-secret",
		"-out", filepath.Join(dir, "keystore.pfx"))
}

func wantOutput(t *testing.T, want string, command ...string) {
	t.Helper()
	if out := run(t, command...); !strings.Contains(out, want) {
		t.Errorf("%s: want %q in\n%s", strings.Join(command, " "), want, out)
	}
}

// stopCleanly checks that SIGTERM reaches the broker, and that the container waits for it and ends with its status.
func stopCleanly(t *testing.T, container string) {
	t.Helper()
	run(t, "docker", "stop", "-t", "60", container)
	status, log := run(t, "docker", "wait", container), logOf(t, container)
	if status != "0" || !strings.Contains(log, `"message":"stopped"`) {
		t.Errorf("want a clean stop, got status %s after\n%s", status, log)
	}
}
