package config

import (
	"strings"
	"testing"
)

const twoLogins = "KAFKA_LISTENERS=IN://:1,OUT://:2 KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=IN:SASL_PLAINTEXT,OUT:SASL_SSL " +
	"KAFKA_SASL_ENABLED_MECHANISMS=PLAIN "

func TestWhichListenerGetsWhichUsers(t *testing.T) {
	const bare = `KAFKA_SASL_JAAS_CONFIG=PlainLoginModule~required~user_bare="1"; `
	const file = `KAFKA_OPTS=-Dpw=4~"-Djava.security.auth.login.config==file:ROOT/my~jaas" `
	mounted := files{"/my jaas": "\uFEFF// user_no=\"1\"\r\nKafkaServer {\r\n a.ScramLoginModule required user_no=\"2\"; /* ; */\r\n" +
		" a.PlainLoginModule required user_all=\"//3\";\r\n};\r\nout.KafkaServer { PlainLoginModule required user_out=\"${pw}\"; };\r\n" +
		"Client { any.Module required; };"}
	for variables, want := range map[string]string{
		bare: "map[] map[]",
		bare + "KAFKA_LISTENER_NAME_IN_SASL_ENABLED_MECHANISMS=SCRAM-SHA-256": "map[] map[bare:1]",
		bare + file: "map[all://3] map[out:4]",
		file + `KAFKA_LISTENER_NAME_IN_PLAIN_SASL_JAAS_CONFIG=PlainLoginModule~required~user_in=5;`: "map[in:5] map[out:4]",
	} {
		o := mustStart(t, mounted, twoLogins+variables)
		equal(t, variables, o.show(o.Security("IN").PlainUsers, o.Security("OUT").PlainUsers), want)
		equal(t, "notes on "+variables, notesWith(o.notes, `"sasl.jaas.config"`), strings.Count(variables, bare))
	}
}

func TestProtectionThatIsNotInUseIsNamed(t *testing.T) {
	const acls = " authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	for settings, want := range map[string]string{
		"ssl.client.auth=required":                         "ssl.client.auth",
		"ssl.client.auth=required listeners=SASL_SSL://:1": "ssl.client.auth",
		"ssl.client.auth=required listeners=SSL://:1":      "",
		"listener.name.plaintext.ssl.client.auth=required": "listener.name.plaintext.ssl.client.auth",
		"sasl.enabled.mechanisms=PLAIN":                    "sasl.enabled.mechanisms",
		"super.users=User:a":                               "super.users",
		"super.users=User:a" + acls:                        "super.users",
		"super.users=User:ANONYMOUS" + acls:                "",
		"allow.everyone.if.no.acl.found=false":             "allow.everyone.if.no.acl.found",
		"initial.user.name=a initial.user.password=b":      "initial.user.name",
		"initial.user.name=a initial.user.password=b listeners=SASL_SSL://:1 super.users=User:a" + acls: "",
	} {
		_, notes, err := Load(FromMap(pairs(settings)))
		failsWith(t, settings, err, "")
		named, _, _ := strings.Cut(strings.Join(notes, ""), " protects nothing")
		equal(t, settings, strings.Trim(named, `"`), want)
	}
}
