package clientfaults

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// startWithSASL runs a broker whose one user is "user", with the password "secret".
func startWithSASL(t *testing.T) (*brokertest.Cluster, conn) {
	return start(t, brokertest.Set("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
		brokertest.Set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256"),
		brokertest.Set("sasl.jaas.config", `PlainLoginModule required user_user="secret";`),
		brokertest.Set("connection.failed.authentication.delay.ms", "0"),
		brokertest.Set("initial.user.name", "user"), brokertest.Set("initial.user.password", "secret"))
}

func (c conn) handshake(version int16, mechanism string) {
	c.Helper()
	c.ok(ask[*kmsg.SASLHandshakeResponse](c, version, &kmsg.SASLHandshakeRequest{Mechanism: mechanism}).ErrorCode)
}

// librdkafka looks for v0, and otherwise refuses SCRAM by itself.
// https://github.com/confluentinc/librdkafka/pull/4983
func TestBothHandshakeVersionsAreAdvertised(t *testing.T) {
	_, c := startWithSASL(t)
	c.advertises(kmsg.SASLHandshake, 0)
	c.advertises(kmsg.SASLHandshake, 1)
}

// kafka-python 2.0 sends a v0 handshake, and then tokens with a length and no header.
// https://github.com/redpanda-data/redpanda/issues/1270
func TestBareTokensFollowAHandshakeOfVersionZero(t *testing.T) {
	cluster, c := startWithSASL(t)
	c.handshake(0, "SCRAM-SHA-256")
	session, token, err := scram.Auth{User: "user", Pass: "secret"}.AsSha256Mechanism().Authenticate(t.Context(), cluster.Addr())
	for done := false; !done && err == nil; {
		c.write(kbin.AppendBytes(nil, token))
		done, token, err = session.Challenge(c.read())
	}
	c.must(err)
	if brokers := c.metadata(1).Brokers; len(brokers) != 1 {
		t.Errorf("%d brokers after the login, want 1", len(brokers))
	}
}

// Java throws on a length of -1. ask fails on one too.
// https://github.com/Azure/azure-event-hubs-for-kafka/issues/169
func TestSaslAuthenticateNeverHasNullBytes(t *testing.T) {
	cluster, _ := startWithSASL(t)
	for version := range int16(3) {
		authenticate := func(c conn, token string) int16 {
			return ask[*kmsg.SASLAuthenticateResponse](c, version, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)}).ErrorCode
		}
		c := dial(t, cluster.Addr())
		c.handshake(1, "PLAIN")
		c.ok(authenticate(c, "\x00user\x00secret"))
		c.refused(authenticate(c, "again"), kerr.IllegalSaslState)
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256"} {
			c = dial(t, cluster.Addr())
			c.handshake(1, mechanism)
			c.refused(authenticate(c, "\x00user\x00wrong"), kerr.SaslAuthenticationFailed)
		}
	}
}
