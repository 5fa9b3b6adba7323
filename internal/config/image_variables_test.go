package config

import (
	"slices"
	"strings"
	"testing"
)

const (
	sslListener  = "KAFKA_ADVERTISED_LISTENERS=SSL://a:1 "
	saslListener = "KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://:1 "
	jaasOfAlice  = `KafkaServer { PlainLoginModule required user_alice="apple"; };`
)

func ssl(o outcome) Security { return o.Security("SSL") }

func logins(o outcome) any { return []any{o.Security("SASL_PLAINTEXT").PlainUsers, o.InitialUsers()} }

// A trial shows that a variable is obeyed: with it the start leads to want, and without it to something else.
type trial struct {
	value, beside string
	get           func(outcome) any
	want          string
}

func trialsOfVariables() map[string]trial {
	const asking = sslListener + "KAFKA_SSL_CLIENT_AUTH=required"
	const internal = saslListener + "KAFKA_CFG_INTER_BROKER_LISTENER_NAME=SASL_PLAINTEXT "
	trials := map[string]trial{
		"KAFKA_SSL_KEYSTORE_FILENAME": {"store", sslListener + "KAFKA_SSL_KEYSTORE_LOCATION=/other",
			func(o outcome) any { return ssl(o).KeystoreLocation }, "/etc/kafka/secrets/store"},
		"KAFKA_SSL_TRUSTSTORE_FILENAME": {"store", asking,
			func(o outcome) any { return ssl(o).TruststoreLocation }, "/etc/kafka/secrets/store"},
		"KAFKA_SSL_KEY_CREDENTIALS":        {"creds", sslListener, func(o outcome) any { return ssl(o).KeyPassword }, "pear"},
		"KAFKA_SSL_KEYSTORE_CREDENTIALS":   {"creds", "", func(o outcome) any { return ssl(o).KeystorePassword }, "pear"},
		"KAFKA_SSL_TRUSTSTORE_CREDENTIALS": {"creds", asking, func(o outcome) any { return ssl(o).TruststorePassword }, "pear"},
		"KAFKA_TLS_TYPE": {"PEM", sslListener + "KAFKA_MOUNTED_CONF_DIR=ROOT/tls",
			func(o outcome) any {
				return []string{ssl(o).KeystoreKey, ssl(o).KeystoreCertificateChain, ssl(o).TruststoreLocation}
			},
			"[key chain /tls/certs/kafka.truststore.pem]"},
		"KAFKA_CLIENT_USERS":      {"a;b", saslListener + "KAFKA_CLIENT_PASSWORDS=1,2", logins, "[map[a:1 b:2] map[a:1 b:2]]"},
		"KAFKA_CLIENT_PASSWORDS":  {`1"`, saslListener, logins, `[map[user:1"] map[user:1"]]`},
		"KAFKA_BROKER_USER":       {"a", saslListener + "KAFKA_BROKER_PASSWORD=1", logins, "[map[a:1] map[a:1]]"},
		"KAFKA_BROKER_PASSWORD":   {"1", saslListener, logins, "[map[user:1] map[user:1]]"},
		"KAFKA_INTER_BROKER_USER": {"a", internal + "KAFKA_INTER_BROKER_PASSWORD=1", logins, "[map[a:1] map[]]"},
		"KAFKA_INTER_BROKER_PASSWORD": {"1", internal + "KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL=SCRAM-SHA-512",
			logins, "[map[user:1] map[user:1]]"},
		"KAFKA_INITIAL_CONTROLLERS": {"1@a:1:dirA,2@b:2:dirB", "",
			func(o outcome) any { return o.ControllerQuorumVoters }, "[{1 a:1} {2 b:2}]"},
		"KAFKA_MOUNTED_CONF_DIR":   {"ROOT/conf", "", func(o outcome) any { return o.NumPartitions }, "7"},
		"ALLOW_PLAINTEXT_LISTENER": {"no", "", nil, "ALLOW_PLAINTEXT_LISTENER forbids a broker with neither TLS nor SASL"},
	}
	for _, name := range javaOptionVariables() {
		trials[name] = trial{"-Xmx1g~-Djava.security.auth.login.config=ROOT/jaas~-Da=b", saslListener, logins, "[map[alice:apple] map[]]"}
	}
	return trials
}

func TestEveryVariableOfTheImages(t *testing.T) {
	mounted := files{
		"/etc/kafka/secrets/store": "", "/etc/kafka/secrets/creds": "\uFEFFpear\r\n", "/jaas": jaasOfAlice,
		"/conf/server.properties":       "num.partitions=7",
		"/tls/certs/kafka.keystore.pem": "chain", "/tls/certs/kafka.keystore.key": "key", "/tls/certs/kafka.truststore.pem": "",
	}
	trials, seen := trialsOfVariables(), map[string]bool{}
	for _, v := range imageVariables {
		equal(t, v.name+" is in the table twice", seen[v.name], false)
		seen[v.name] = true
		switch v.treatment {
		case refused:
			failsWith(t, v.name, startImage(t, nil, v.name+"=x").err, v.name)
		case ignored, forJVM:
			o := mustStart(t, nil, v.name+"=x")
			equal(t, v.name, o.notes, []string{"environment: no effect in Klamm: " + v.name})
			equal(t, "settings with "+v.name, len(o.static), 2) // the listeners and the data directory
		case renamed, fallback:
			for _, name := range v.settings {
				value := slices.Concat(brokerTable.find(name).bounds.words, []string{"2000000"})[0]
				equal(t, v.name+" as "+name, mustStart(t, nil, v.name+"="+value).static[name], value)
			}
		case read:
			trial := trials[v.name]
			result := func(variable string) string {
				o := startImage(t, mounted, trial.beside+" "+variable)
				if o.err != nil || trial.get == nil {
					return o.show(o.err)
				}
				return o.show(trial.get(o))
			}
			equal(t, v.name, result(v.name+"="+trial.value), trial.want)
			equal(t, v.name+" makes the difference", result("") != trial.want, true)
		}
	}
}

func TestImagesRefuseWhatCannotBeObeyed(t *testing.T) {
	const jaas = saslListener + "KAFKA_OPTS=-Djava.security.auth.login.config=ROOT/jaas"
	for _, c := range []struct {
		mounted         files
		variables, want string
	}{
		{nil, sslListener + "KAFKA_SSL_KEY_CREDENTIALS=hunter2", "KAFKA_SSL_KEY_CREDENTIALS must name a file in /etc/kafka/secrets"},
		{nil, sslListener + "KAFKA_OPTS=-Dcom.sun.net.ssl.checkRevocation=true", "revoked certificates"},
		{nil, sslListener + "KAFKA_TLS_TYPE=DER", "KAFKA_TLS_TYPE"},
		{nil, sslListener + "KAFKA_TLS_CLIENT_AUTH=need", "KAFKA_TLS_CLIENT_AUTH"},
		{nil, sslListener + "KAFKA_TLS_INTER_BROKER_AUTH=required", "KAFKA_TLS_INTER_BROKER_AUTH"},
		{nil, sslListener + "KAFKA_LISTENER_NAME_TYPO_SSL_CLIENT_AUTH=required", "listener.name.typo.ssl.client.auth"},
		{nil, saslListener + "KAFKA_CLIENT_USERS=a", "KAFKA_CLIENT_PASSWORDS must have one password"},
		{nil, saslListener + "KAFKA_CLIENT_PASSWORDS=${env:hunter2}", "placeholder"},
		{nil, saslListener + "KAFKA_CLIENT_PASSWORDS_FILE=ROOT/missing", "KAFKA_CLIENT_PASSWORDS_FILE"},
		{nil, jaas, "no such file"},
		{files{"/jaas": `Client { PlainLoginModule required password="hunter2"; };`}, jaas, "has no section KafkaServer"},
		{files{"/jaas": `KafkaServer { a.LdapLoginModule required password="hunter2"; };`}, jaas, "the login module must be"},
		{files{"/jaas": `KafkaServer { PlainLoginModule required user_a="hunter2; };`}, jaas, "quote"},
		{files{"/jaas": `KafkaServer { PlainLoginModule required user_a="hunter2${p}"; };`}, jaas, "placeholder"},
		{files{"/docker-entrypoint-initdb.d/acls.sh": ""}, "", "acls.sh"},
		{files{"/var/lib/kafka/data/klamm.meta": "", "/bitnami/kafka/data/klamm.meta": ""}, "", "choose one with log.dirs"},
	} {
		err := startImage(t, c.mounted, c.variables).err
		failsWith(t, c.variables, err, c.want)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the password is in the error: %v", err)
		}
	}
}

func TestBitnamisClientCertificates(t *testing.T) {
	const both = "KAFKA_CFG_LISTENERS=SSL://:1,SASL_SSL://:2 "
	for variables, want := range map[string]string{
		"KAFKA_LISTENERS=SSL://:1,SASL_SSL://:2": "none none",
		both:                                     "required none",
		both + "KAFKA_TLS_CLIENT_AUTH=none":      "none none",
		both + "KAFKA_TLS_CLIENT_AUTH=none KAFKA_CFG_SSL_CLIENT_AUTH=requested":          "requested none",
		both + "KAFKA_TLS_CLIENT_AUTH=required KAFKA_SSL_CLIENT_AUTH=none":               "required none",
		both + "KAFKA_CFG_LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH=required":               "required required",
		both + "KAFKA_TLS_SSL_CLIENT_AUTH=none KAFKA_TLS_SASL_SSL_CLIENT_AUTH=requested": "none requested",
	} {
		o := mustStart(t, nil, variables)
		equal(t, variables, o.show(ssl(o).ClientAuth, o.Security("SASL_SSL").ClientAuth), want)
	}
}

func TestBitnamisMountedFiles(t *testing.T) {
	const conf = "/bitnami/kafka/config/"
	o := mustStart(t, files{
		conf + "server.properties": "listeners=SASL_SSL://:1\nsasl.enabled.mechanisms=PLAIN\n" +
			"ssl.keystore.location=/opt/bitnami/kafka/config/certs/k",
		conf + "certs/k": "", conf + "kafka_jaas.conf": jaasOfAlice,
	}, "KAFKA_CFG_LISTENERS=PLAINTEXT://:2")
	s := o.Security("SASL_SSL")
	equal(t, "the file", o.show(o.Listeners, s.KeystoreLocation, s.PlainUsers),
		"[{SASL_SSL  1}] /bitnami/kafka/config/certs/k map[alice:apple]")

	certs := "/opt/bitnami/kafka/config/certs/"
	o = mustStart(t, files{certs + "kafka.keystore.jks": "", certs + "kafka.truststore.jks": "", "/run/p": "pear\n"},
		sslListener+"KAFKA_CERTIFICATE_PASSWORD_FILE=ROOT/run/p")
	equal(t, "the stores", o.show(ssl(o).KeystoreLocation, ssl(o).TruststoreLocation, ssl(o).KeystorePassword, ssl(o).ClientAuth),
		certs+"kafka.keystore.jks "+certs+"kafka.truststore.jks pear required")

	o = mustStart(t, nil, saslListener)
	equal(t, "no well-known login", o.show(logins(o), notesWith(o.notes, "KAFKA_CLIENT_PASSWORDS")), "[map[] map[]] 1")
}

func TestTheImagesDataDirectoryFollowsTheDisk(t *testing.T) {
	const apache, bitnami = "/var/lib/kafka/data", "/bitnami/kafka/data"
	for _, c := range []struct{ mounts, used, want string }{
		{"/ /tmp", "", apache},
		{apache, "", apache},
		{apache + " /bitnami", "", bitnami},
		{apache + " /bitnami/kafka/config /bitnami/kafka/database", "", apache},
		{apache + " /tmp/kraft-combined-logs", "", "/tmp/kraft-combined-logs"},
		{apache + " /bitnami/kafka", apache, apache},
		{apache, bitnami, bitnami},
	} {
		mounted := files{}
		for mount := range strings.FieldsSeq(c.mounts) {
			mounted["/proc/self/mountinfo"] += "36 35 98:0 /volumes/a " + mount + " rw - ext4 /dev/sda rw\n"
		}
		if c.used != "" {
			mounted[c.used+"/klamm.meta"] = ""
		}
		for _, variables := range []string{"", "KAFKA_CFG_NUM_PARTITIONS=3"} {
			o := mustStart(t, mounted, variables)
			equal(t, c.mounts+" with data in "+c.used+" and "+variables, o.show(o.LogDir), c.want)
		}
	}
}
