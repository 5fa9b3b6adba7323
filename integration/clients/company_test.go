//go:build clients

package clients

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	krbclient "github.com/jcmturner/gokrb5/v8/client"
	krbconfig "github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"

	"github.com/klamm-mq/klamm/integration/issuer"
	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/kdc"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/clientconfig"
)

const (
	kafkaSecurity = "org.apache.kafka.common.security."
	oauthModule   = kafkaSecurity + "oauthbearer.OAuthBearerLoginModule required"
	storePassword = "store-secret"
	keyPassword   = "key-secret"
)

// company is what a company has before it has a broker: a real issuer, a real KDC, and JKS stores that keytool has made.
type company struct {
	t      *testing.T
	dir    string
	issuer *issuer.Provider
	kdc    *kdc.KDC
	// brokerKeytab has the key of kdc.Service, and aliceKeytab that of alice.
	brokerKeytab, aliceKeytab string
}

func startCompany(t *testing.T) *company {
	co := &company{t: t, dir: t.TempDir(), issuer: issuer.StartProvider(t, issuer.ProviderOptions{}), kdc: kdc.Start(t)}
	co.brokerKeytab, co.aliceKeytab = co.kdc.AddPrincipal(kdc.Service), co.kdc.AddPrincipal("alice")
	must(t, os.WriteFile(co.path("hosts"), nil, 0o600))

	home, err := kafka.JavaHome()
	must(t, err)
	keytool := func(store string, args ...string) {
		run(t, "keytool", append([]string{
			filepath.Join(home, "bin", "keytool"), "-J-XX:TieredStopAtLevel=1", "-noprompt", "-alias", "broker",
			"-keystore", co.path(store), "-storetype", "JKS", "-storepass", storePassword,
		}, args...))
	}
	keytool("keystore.jks", "-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1", "-keypass", keyPassword)
	keytool("keystore.jks", "-exportcert", "-rfc", "-file", co.path("broker.pem"))
	keytool("truststore.jks", "-importcert", "-file", co.path("broker.pem"))
	return co
}

func (co *company) path(name string) string { return filepath.Join(co.dir, name) }

func krb5Module(keytab, principal string) string {
	return fmt.Sprintf(`com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=%q principal="%s@%s";`,
		keytab, principal, kdc.Realm)
}

// jvmFlags lead Java to the issuer and the KDC. With an empty hosts file it takes 127.0.0.1 for the broker's name, as the others do.
func (co *company) jvmFlags() []string {
	return []string{
		"-Djava.security.krb5.conf=" + co.kdc.Config, "-Djdk.net.hosts.file=" + co.path("hosts"),
		"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + co.issuer.KeysURL() + "," + co.issuer.TokenURL(),
	}
}

// startBroker gives Klamm or Kafka the very same settings. The test's own client is an anonymous super user on another listener.
func (co *company) startBroker(name string) (c *cluster, addr string) {
	const own = "listener.name.sasl_ssl."
	settings := co.issuer.Settings()
	maps.Copy(settings, map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
		"ssl.keystore.location":          co.path("keystore.jks"),
		"ssl.keystore.password":          storePassword,
		"ssl.key.password":               keyPassword,
		own + "sasl.enabled.mechanisms":  "OAUTHBEARER,GSSAPI",
		"sasl.kerberos.service.name":     "kafka",

		own + "gssapi.sasl.jaas.config":                        krb5Module(co.brokerKeytab, kdc.Service),
		own + "oauthbearer.sasl.jaas.config":                   oauthModule + ";",
		own + "oauthbearer.sasl.server.callback.handler.class": kafkaSecurity + "oauthbearer.OAuthBearerValidatorCallbackHandler",

		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS",
	})

	var brokers *process.Cluster
	network := process.Network{SecureProtocols: []string{"SASL_SSL"}}
	if name == "kafka" {
		flags := append(kafka.QuickFlags(), co.jvmFlags()...)
		brokers = kafka.Start(co.t, kafka.Options{Settings: settings, Network: network, JVMFlags: flags})
	} else {
		brokers = process.Start(co.t, process.Options{Settings: settings, Network: network})
	}
	return connect(co.t, brokers), brokers.Node(1).SecureAddrs["SASL_SSL"]
}

// properties writes the client.properties of a Java client, and returns its path.
func (co *company) properties(addr, mechanism string) string {
	settings := map[string]string{
		"bootstrap.servers": addr, "security.protocol": "SASL_SSL", "sasl.mechanism": mechanism,
		"ssl.truststore.location": co.path("truststore.jks"), "ssl.truststore.password": storePassword,
		"sasl.kerberos.service.name": "kafka", "sasl.jaas.config": krb5Module(co.aliceKeytab, "alice"),
	}
	if mechanism == "OAUTHBEARER" {
		maps.Copy(settings, map[string]string{
			"sasl.jaas.config":                  oauthModule + ";",
			"sasl.login.callback.handler.class": kafkaSecurity + "oauthbearer.OAuthBearerLoginCallbackHandler",
			clientconfig.TokenURLSetting:        co.issuer.TokenURL(),
			clientconfig.ClientIDSetting:        issuer.ClientID, clientconfig.ClientSecretSetting: issuer.ClientSecret,
		})
	}
	path := filepath.Join(co.t.TempDir(), "client.properties")
	must(co.t, kafka.WriteProperties(path, settings))
	return path
}

// clientConfig reads those properties as the CLI and a mirror do.
func (co *company) clientConfig(addr, mechanism string) *clientconfig.Config {
	getenv := func(name string) string { return map[string]string{"KRB5_CONFIG": co.kdc.Config}[name] }
	config, err := clientconfig.Load(co.properties(addr, mechanism), clientconfig.Env{Getenv: getenv})
	must(co.t, err)
	return config
}

// aliceInGo is franz-go's own mechanism.
func (co *company) aliceInGo() kgo.Opt {
	settings, err := krbconfig.Load(co.kdc.Config)
	must(co.t, err)
	keys, err := keytab.Load(co.aliceKeytab)
	must(co.t, err)
	alice := krbclient.NewWithKeytab("alice", kdc.Realm, keys, settings)
	return kgo.SASL(kerberos.Auth{Client: alice, Service: "kafka"}.AsMechanismWithClose())
}

// topicOf makes a topic with the name of the user who alone may write to it, so that a record there proves who logged in.
func topicOf(c *cluster, user string) string {
	c.createTopic(user, 1)
	_, err := c.admin.CreateACLs(c.t.Context(), kadm.NewACLs().Allow("User:"+user).Topics(user).Operations(kadm.OpWrite).
		ResourcePatternType(kadm.ACLPatternLiteral))
	must(c.t, err)
	return user
}

// Each client logs in with a token and with a ticket, and writes its own name.
func TestCompanyLogins(t *testing.T) {
	t.Parallel()
	co := startCompany(t)
	c, addr := co.startBroker(*broker)
	klamm, err := process.Binary()
	must(t, err)
	co.kdc.Kinit("alice", co.aliceKeytab)
	withKDC := append([]string{"env"}, co.kdc.Env()...)

	for mechanism, user := range map[string]string{"OAUTHBEARER": issuer.ClientID, "GSSAPI": "alice"} {
		topic, properties := topicOf(c, user), co.properties(addr, mechanism)
		producer := java(t, "java", "org.apache.kafka.tools.ConsoleProducer",
			"--bootstrap-server", addr, "--topic", topic, "--command-config", properties, "--sync")
		commands := map[string][]string{
			"java":  slices.Insert(producer, 1, co.jvmFlags()...),
			"klamm": slices.Concat(withKDC, []string{klamm, "produce", topic, "--command-config", properties}),
		}
		opts := co.clientConfig(addr, mechanism).Options()
		if mechanism == "GSSAPI" {
			// These two use the ticket from kinit. kcat asks the broker to prove who it is.
			commands["klamm with flags"] = slices.Concat(withKDC,
				[]string{klamm, "produce", topic, "-b", addr, "--tls-ca", co.path("broker.pem"), "--sasl", "gssapi"})
			commands["kcat"] = slices.Concat(withKDC, []string{
				filepath.Join(install(t, "kcat"), "kcat"), "-P", "-t", topic, "-b", addr, "-X", "security.protocol=SASL_SSL",
				"-X", "ssl.ca.location=" + co.path("broker.pem"), "-X", "sasl.kerberos.min.time.before.relogin=0",
			})
			opts[len(opts)-1] = co.aliceInGo()
		}

		client, err := kgo.NewClient(opts...)
		must(t, err)
		t.Cleanup(client.Close)
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("franz-go")}).FirstErr())
		for name, command := range commands {
			run(t, name+" with "+mechanism, command, name)
		}
		want := append(slices.Collect(maps.Keys(commands)), "franz-go")
		must(t, same(sorted(each(c.records(topic), value)), sorted(want)))
	}
}

// Debian's librdkafka lacks the client-credentials flow, and Python's lacks Kerberos.
func TestLibrdkafkaGetsItsOwnToken(t *testing.T) {
	t.Parallel()
	co := startCompany(t)
	c, addr := co.startBroker(*broker)
	topic := topicOf(c, issuer.ClientID)
	run(t, "confluent-kafka", python(t, "oidc.py", topic, "bootstrap.servers="+addr, "security.protocol=SASL_SSL",
		"ssl.ca.location="+co.path("broker.pem"), "sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.method=oidc",
		clientconfig.TokenURLSetting+"="+co.issuer.TokenURL(),
		"sasl.oauthbearer.client.id="+issuer.ClientID, "sasl.oauthbearer.client.secret="+issuer.ClientSecret), "python")
	must(t, same(each(c.records(topic), value), []string{"python"}))
}
