//go:build clients

package clients

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/kdc"
	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/internal/kerberos"
)

// loginAttempt is a connection on which a handshake has been accepted.
type loginAttempt struct {
	t    *testing.T
	conn net.Conn
}

func beginLogin(t *testing.T, config *clientconfig.Config, mechanism string) loginAttempt {
	conn, err := config.Dial(t.Context(), config.Brokers[0])
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(*patience)))
	a := loginAttempt{t, conn}
	resp := a.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).(*kmsg.SASLHandshakeResponse)
	must(t, kerr.ErrorForCode(resp.ErrorCode))
	return a
}

func (a loginAttempt) ask(req kmsg.Request) kmsg.Response {
	_, err := a.conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, req, 1))
	must(a.t, err)
	var size uint32
	must(a.t, binary.Read(a.conn, binary.BigEndian, &size))
	body := make([]byte, size)
	_, err = io.ReadFull(a.conn, body)
	must(a.t, err)
	resp := req.ResponseKind()
	must(a.t, resp.ReadFrom(body[4:]))
	return resp
}

func (a loginAttempt) send(message []byte) *kmsg.SASLAuthenticateResponse {
	return a.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}).(*kmsg.SASLAuthenticateResponse)
}

// outcomeOf describes the last answer of a login. Only the message for a bad token is one that programs read.
func outcomeOf(resp *kmsg.SASLAuthenticateResponse) string {
	switch {
	case resp.ErrorCode == 0:
		return fmt.Sprint("accepted, and the session ends: ", resp.SessionLifetimeMillis > 0)
	case resp.ErrorMessage != nil && strings.HasPrefix(*resp.ErrorMessage, "{"):
		return kerr.TypedErrorForCode(resp.ErrorCode).Message + " " + *resp.ErrorMessage
	}
	return kerr.TypedErrorForCode(resp.ErrorCode).Message
}

func tokenOutcomes(co *company, config *clientconfig.Config) map[string]string {
	message := func(header, token string) string { return header + "\x01auth=Bearer " + token + "\x01\x01" }
	good := co.issuer.Token("alice")
	messages := map[string]string{
		"good token": message("n,,", good), "good token, naming its user": message("n,a=alice,", good),
		"another's name": message("n,a=admin,", good), "malformed message": "Bearer " + good,
	}
	for what, token := range co.issuer.BadTokens("alice") {
		messages[what] = message("n,,", token)
	}

	outcomes := map[string]string{}
	for what, text := range messages {
		attempt := beginLogin(co.t, config, "OAUTHBEARER")
		resp := attempt.send([]byte(text))
		if len(resp.SASLAuthBytes) > 0 {
			outcomes[what] = string(resp.SASLAuthBytes) + ", then "
			resp = attempt.send([]byte{1})
		}
		outcomes[what] += outcomeOf(resp)
	}
	return outcomes
}

func ticketOutcomes(co *company, config *clientconfig.Config) map[string]string {
	outcomes := map[string]string{}
	logIn := func(what, service string, change func([]byte) []byte) (first []byte) {
		alice := kerberos.Initiator{
			Service: service, ConfigPath: co.kdc.Config, KeyTab: co.aliceKeytab, Principal: "alice", ReadFile: os.ReadFile,
		}
		session, first, err := alice.Authenticate(co.t.Context(), config.Brokers[0])
		must(co.t, err)
		attempt := beginLogin(co.t, config, "GSSAPI")
		resp := attempt.send(change(first))
		if resp.ErrorCode == 0 {
			_, last, err := session.Challenge(resp.SASLAuthBytes)
			must(co.t, err)
			resp = attempt.send(last)
		}
		outcomes[what] = outcomeOf(resp)
		return first
	}

	used := logIn("good ticket", "kafka", slices.Clone)
	logIn("replayed ticket", "kafka", func([]byte) []byte { return used })
	logIn("altered ticket", "kafka", func(first []byte) []byte { first[len(first)-1]++; return first })
	logIn("ticket for another service", "other", slices.Clone)
	logIn("no ticket", "kafka", func([]byte) []byte { return []byte("abc") })

	// The KDC now uses the new key, which the broker finds in its keytab.
	co.kdc.AddKey(kdc.Service, co.brokerKeytab)
	logIn("good ticket, after a new key", "kafka", slices.Clone)
	return outcomes
}

func TestRefusalsAreKafkas(t *testing.T) {
	t.Parallel()
	co := startCompany(t)
	co.kdc.AddPrincipal("other/127.0.0.1")
	outcomesOn := func(name string) map[string]string {
		_, addr := co.startBroker(name)
		config := co.clientConfig(addr, "GSSAPI")
		outcomes := tokenOutcomes(co, config)
		maps.Copy(outcomes, ticketOutcomes(co, config))
		return outcomes
	}

	got, want := outcomesOn("klamm"), outcomesOn("kafka")
	for _, what := range slices.Sorted(maps.Keys(want)) {
		t.Logf("%s: %s", what, want[what])
		if got[what] != want[what] || strings.HasPrefix(got[what], "accepted") != strings.HasPrefix(what, "good") {
			t.Errorf("%s: Klamm has %q, and Kafka %q", what, got[what], want[what])
		}
	}
}
