//go:build clients

package clients

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/integration/process"
)

// startSecured runs Klamm with ACLs and two listeners: one for the test's own, anonymous super user, and SASL_SSL at addr.
func startSecured(t *testing.T) (c *cluster, addr, certificate string) {
	dir := t.TempDir()
	certificate, key := filepath.Join(dir, "certificate.pem"), filepath.Join(dir, "key.pem")
	if out, err := exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
		"-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate).CombinedOutput(); err != nil {
		t.Fatalf("make a certificate: %v\n%s", err, out)
	}
	brokers, err := process.New(process.Options{Settings: map[string]string{
		"ssl.keystore.type": "PEM", "ssl.keystore.key": strings.Join(fileLines(t, key), "\n"),
		"ssl.keystore.certificate.chain": strings.Join(fileLines(t, certificate), "\n"),
		"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_ssl.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required ` +
			`user_alice="wonder";`,
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS",
	}})
	must(t, err)
	n := brokers.Nodes[0]
	addr = n.PeerAddr // which a lone broker does not use
	listen := slices.Index(n.Command, "--listen")
	n.Command[listen], n.Command[listen+1] = "--set", fmt.Sprintf("listeners=PLAINTEXT://%s,SASL_SSL://%s", n.Addr, addr)
	brokers.StartFor(t)
	return connect(t, brokers), addr, certificate
}

// Kafka's tools set up a user, her ACLs and her quota. Each client then logs in as her over TLS, with each mechanism.
func TestLogin(t *testing.T) {
	t.Parallel()
	c, addr, certificate := startSecured(t)
	k := startTools(c)
	mechanisms := []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
	for _, setting := range []string{
		"SCRAM-SHA-256=[password=wonder]", "SCRAM-SHA-512=[iterations=8192,password=wonder]", "producer_byte_rate=1048576",
	} {
		k.run("configs", "--alter --user alice --add-config "+setting).has(`^Completed updating config for user alice`)
	}
	k.run("configs", "--describe --user alice").has(`SCRAM-SHA-256=iterations=4096`,
		`SCRAM-SHA-512=iterations=8192`, `producer_byte_rate=1048576`, `!wonder`)
	const hers = "--allow-principal User:alice --producer --consumer --resource-pattern-type prefixed --topic alice. --group alice."
	k.run("acls", "--add "+hers)
	k.run("acls", "--list --principal User:alice").has(`resourceType=TOPIC, name=alice\., patternType=PREFIXED`,
		`principal=User:alice, host=\*, operation=WRITE, permissionType=ALLOW`)

	as := func(mechanism string) string { return fmt.Sprintf("LOGIN=%s alice wonder %s", mechanism, certificate) }
	for _, d := range drivers() {
		if !slices.Contains([]string{"java", "confluent-kafka", "kafka-python", "kafkajs", "sarama"}, d.name) {
			continue
		}
		t.Run(d.name, func(t *testing.T) {
			c, topic, input := c.in(t), "alice."+d.name, numbered(0, len(mechanisms))
			c.createTopic(topic, 1)
			for i, mechanism := range mechanisms {
				producer := start(t, mechanism, d.command(t, "produce", addr, topic, "none"), as(mechanism))
				producer.send(input[i])
				producer.finish()
			}
			records := c.records(topic)
			must(t, same(each(records, asInput), input))
			consumer := start(t, "consumer", d.command(t, "consume", addr, topic, topic), as("SCRAM-SHA-512"))
			must(t, same(awaitLines(t, len(input), consumer), each(records, asOutput)))
			consumer.stop()
		})
	}

	k.run("acls", "--remove --force "+hers)
	k.run("acls", "--list").has(`!alice`)
	refused := start(t, "refused", java(t, "java", "Driver", "produce", addr, "alice.java", "none"), as("PLAIN"))
	refused.send(numbered(0, 1)...)
	must(t, refused.stdin.Close())
	if err := refused.wait(); err == nil || !strings.Contains(process.Tail(refused.stderr), "AuthorizationException") {
		t.Errorf("without her ACLs the producer ended with %v, want an AuthorizationException", err)
	}
}
