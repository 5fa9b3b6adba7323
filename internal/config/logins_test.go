package config

import (
	"testing"
	"time"
)

func TestOAuthNeedsKeysIssuerAndAudience(t *testing.T) {
	const offered = "listeners=SASL_SSL://:1 sasl.enabled.mechanisms=OAUTHBEARER "
	const keys, prefix = offered + jwksURLSetting + "=https://issuer/jwks ", " sasl.oauthbearer."
	for settings, want := range map[string]string{
		offered:                                 "unsecured tokens are not supported",
		offered + jwksURLSetting + "=/jwks":     "must be a URL",
		keys + prefix + "expected.audience=a":   "expected.issuer",
		keys + prefix + "expected.issuer=i":     "expected.audience",
		keys + prefix + "jwt.validator.class=x": "a token validator",
		keys + prefix + "allow.unverified.issuer=true" + prefix + "allow.unverified.audience=true": "",
		"listeners=SASL_SSL://:1 sasl.enabled.mechanisms=GSSAPI":                                   "keyTab and principal",
	} {
		_, _, err := Load(FromMap(pairs(settings)))
		failsWith(t, settings, err, want)
	}
}

func TestLoginsFromTheImagesVariables(t *testing.T) {
	const own = " KAFKA_LISTENER_NAME_OUT_OAUTHBEARER_SASL_"
	mounted := files{"/jaas": `KafkaServer { com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true
		keyTab="${dir}/kafka.keytab" principal="kafka/host@REALM"; };`}
	o := mustStart(t, mounted, "KAFKA_LISTENERS=IN://:1,OUT://:2 KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=IN:SASL_PLAINTEXT,OUT:SASL_SSL "+
		"KAFKA_SASL_ENABLED_MECHANISMS=GSSAPI KAFKA_SASL_KERBEROS_SERVICE_NAME=kafka "+
		"KAFKA_SASL_KERBEROS_PRINCIPAL_TO_LOCAL_RULES=RULE:[1:$1]/L,DEFAULT "+
		"KAFKA_OPTS=-Ddir=/etc~-Djava.security.auth.login.config=ROOT/jaas "+
		"KAFKA_LISTENER_NAME_OUT_SASL_ENABLED_MECHANISMS=OAUTHBEARER KAFKA_LISTENER_NAME_OUT_SASL_SERVER_MAX_RECEIVE_SIZE=9000 "+
		"KAFKA_SASL_OAUTHBEARER_EXPECTED_ISSUER=i KAFKA_SASL_OAUTHBEARER_EXPECTED_AUDIENCE=weaker"+
		own+"OAUTHBEARER_EXPECTED_AUDIENCE=a,b"+own+"OAUTHBEARER_JWKS_ENDPOINT_URL=file:/keys"+
		own+"SERVER_CALLBACK_HANDLER_CLASS=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler")

	in, out := o.Security("IN"), o.Security("OUT")
	equal(t, "Kerberos", in.Kerberos, Kerberos{"kafka", []string{"RULE:[1:$1]/L", "DEFAULT"}, "/etc/kafka.keytab", "kafka/host@REALM"})
	equal(t, "OAuth", out.OAuth, OAuth{
		KeysURL: "file:/keys", Refresh: time.Hour, RetryBackoff: 100 * time.Millisecond, RetryBackoffMax: 10 * time.Second,
		Issuer: "i", Audience: []string{"a", "b"}, UserClaim: "sub", ClockSkew: 30 * time.Second,
	})
	equal(t, "sizes", []int{in.MaxLoginBytes, out.MaxLoginBytes}, []int{65536, 9000})
}
