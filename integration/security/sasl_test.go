package security

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/broker"
)

func mechanisms(user, password string) []sasl.Mechanism {
	return []sasl.Mechanism{
		plain.Auth{User: user, Pass: password}.AsMechanism(),
		scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}
}

func ping(t *testing.T, addr string, opts ...kgo.Opt) error {
	c := client(t, addr, opts...)
	defer c.Close()
	return c.Ping(bounded(t))
}

// bareLogin logs in as clients do that know only the first version of the handshake.
func bareLogin(t *testing.T, addr string, m sasl.Mechanism) bool {
	w := dial(t, addr)
	w.ask(&kmsg.SASLHandshakeRequest{Mechanism: m.Name()})
	session, token, err := m.Authenticate(t.Context(), addr)
	for done := false; !done; {
		check(t, err)
		answer := w.exchange(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
		if answer == nil {
			return false
		}
		done, token, err = session.Challenge(answer)
	}
	return err == nil && w.served()
}

func TestLogin(t *testing.T) {
	t.Parallel()
	b, log, err := startWithConfig(t, broker.Config{Settings: withACLs(settings{
		"initial.user.name": "admin", "initial.user.password": "admin-secret", "ssl.key.password": "key-secret",
	})})
	check(t, err)
	for i, m := range mechanisms("admin", "admin-secret") {
		check(t, ping(t, b.Addr(), kgo.SASL(m)))
		wrong, unknown := mechanisms("admin", "wrong-secret")[i], mechanisms("nobody", "admin-secret")[i]
		wantError(t, m.Name()+", wrong password", ping(t, b.Addr(), kgo.SASL(wrong)), kerr.SaslAuthenticationFailed)
		wantError(t, m.Name()+", unknown user", ping(t, b.Addr(), kgo.SASL(unknown)), kerr.SaslAuthenticationFailed)
		if !bareLogin(t, b.Addr(), m) || bareLogin(t, b.Addr(), wrong) {
			t.Errorf("%s with bare tokens does not go by the password", m.Name())
		}
	}
	other := plain.Auth{Zid: "admin", User: "bob", Pass: "bob-secret"}.AsMechanism()
	wantError(t, "acting as another user", ping(t, b.Addr(), kgo.SASL(other)), kerr.SaslAuthenticationFailed)

	configs := must(kadm.NewClient(client(t, b.Addr(), as("admin"))).DescribeBrokerConfigs(bounded(t), 1))[0].Configs
	shown := log.String()
	for _, c := range configs {
		shown += fmt.Sprintln(c.Key, c.MaybeValue())
		for _, s := range c.Synonyms {
			if s.Value != nil {
				shown += *s.Value
			}
		}
	}
	if strings.Contains(shown, "-secret") || !strings.Contains(shown, "initial.user.name admin") ||
		!strings.Contains(shown, `login as \"nobody\"`) {
		t.Errorf("want the settings and the failed logins, and no secret, in:\n%s", shown)
	}
}

func TestAnUnknownUserHasOneSaltOnEveryBroker(t *testing.T) {
	t.Parallel()
	salts := map[string]bool{}
	for _, addr := range cluster(t, 2, withACLs(nil)).Addrs() {
		w := dial(t, addr)
		w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
		first := w.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=nobody,r=nonce")}).(*kmsg.SASLAuthenticateResponse)
		_, salt, _ := strings.Cut(string(first.SASLAuthBytes), ",s=")
		salts[salt] = true
	}
	if len(salts) != 1 || salts[""] {
		t.Errorf("salts %v", salts)
	}
}

func TestNothingIsServedBeforeLogin(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(nil)).Addr()
	for _, api := range dial(t, addr).apis() {
		req := kmsg.RequestForKey(api.ApiKey)
		req.SetVersion(api.MaxVersion)
		if key := kmsg.Key(api.ApiKey); key != kmsg.ApiVersions && key != kmsg.SASLHandshake && dial(t, addr).ask(req) != nil {
			t.Errorf("%s is answered before login", key.Name())
		}
	}
	w := dial(t, addr)
	resp := w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}).(*kmsg.SASLHandshakeResponse)
	wantCode(t, "GSSAPI", resp.ErrorCode, kerr.UnsupportedSaslMechanism)
	if !slices.Equal(resp.SupportedMechanisms, []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}) || w.served() {
		t.Errorf("mechanisms %v, or the connection stayed open", resp.SupportedMechanisms)
	}
	w = dial(t, addr)
	if w.login("alice", "wrong").ErrorCode == 0 || w.served() {
		t.Error("served after a failed login")
	}
	w = dial(t, addr)
	w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	if w.served() {
		t.Error("served after the handshake alone")
	}
	oversized := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("a", 20_000), ClientSoftwareVersion: "1"}
	if dial(t, addr).ask(oversized) != nil {
		t.Error("a large request is answered before login")
	}
	again := dialAs(t, addr, "alice").ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse)
	wantCode(t, "a second login", again.ErrorCode, kerr.IllegalSaslState)
}

func TestReauthentication(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(settings{"listener.name.sasl_plaintext.plain.connections.max.reauth.ms": "3600000"})).Addr()
	w := dialAs(t, addr, "alice")
	if resp := w.login("alice", "alice-secret"); resp.ErrorCode != 0 || resp.SessionLifetimeMillis != 3_600_000 || !w.served() {
		t.Errorf("logging in again: %+v", resp)
	}
	wantCode(t, "changing the user", w.login("admin", "admin-secret").ErrorCode, kerr.SaslAuthenticationFailed)

	w = dialAs(t, cluster(t, 1, withACLs(settings{"connections.max.reauth.ms": "1"})).Addr(), "alice")
	time.Sleep(2 * time.Millisecond)
	wantCode(t, "logging in after the expiry", w.login("alice", "alice-secret").ErrorCode, nil)
	time.Sleep(2 * time.Millisecond)
	if w.served() {
		t.Error("served after the login expired")
	}
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	c := cluster(t, 1, withACLs(settings{"initial.user.name": "first", "initial.user.password": "first-secret"}))
	admin, ctx := kadm.NewClient(client(t, c.Addr(), as("admin"))), bounded(t)
	const name = "a,b=c ü"
	upsert := func(user string, m kadm.ScramMechanism, iterations int32) kadm.UpsertSCRAM {
		return kadm.UpsertSCRAM{User: user, Mechanism: m, Iterations: iterations, Password: "pässword"}
	}
	altered := must(admin.AlterUserSCRAMs(ctx,
		[]kadm.DeleteSCRAM{
			{User: "first", Mechanism: kadm.ScramSha256}, {User: "absent", Mechanism: kadm.ScramSha256},
			{User: "twice", Mechanism: kadm.ScramSha256},
		},
		[]kadm.UpsertSCRAM{upsert(name, kadm.ScramSha256, 4097), upsert("twice", kadm.ScramSha256, 4096)}))
	for user, want := range map[string]error{
		"first": nil, name: nil, "absent": kerr.ResourceNotFound, "twice": kerr.DuplicateResource,
	} {
		wantError(t, user, altered[user].Err, want)
	}
	weak := dialAs(t, c.Addr(), "admin").ask(&kmsg.AlterUserSCRAMCredentialsRequest{
		Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: "weak", Mechanism: 1, Iterations: 10, SaltedPassword: []byte{1}},
		},
	})
	wantCode(t, "few iterations", weak.(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode, kerr.UnacceptableCredential)

	c.Node(1).Restart()
	check(t, ping(t, c.Addr(), kgo.SASL(mechanisms(name, "pässword")[1])))
	wantError(t, "the deleted first user",
		ping(t, c.Addr(), kgo.SASL(mechanisms("first", "first-secret")[1])), kerr.SaslAuthenticationFailed)
	all := must(admin.DescribeUserSCRAMs(ctx))
	if len(all) != 2 || !slices.Equal(all[name].CredInfos, []kadm.CredInfo{{Mechanism: kadm.ScramSha256, Iterations: 4097}}) {
		t.Errorf("described %+v", all)
	}
	wantError(t, "describing an unknown user", must(admin.DescribeUserSCRAMs(ctx, "absent"))["absent"].Err, kerr.ResourceNotFound)
}

func TestOpenListenerIsWarnedOf(t *testing.T) {
	t.Parallel()
	for listeners, want := range map[string]int{"PLAINTEXT://:0": 1, "PLAINTEXT://127.0.0.1:0": 0, "SASL_PLAINTEXT://:0": 0} {
		_, log, err := startWithConfig(t, broker.Config{
			Settings: settings{"listeners": listeners}, Env: broker.Env{Listen: listenOnLoopback},
		})
		check(t, err)
		if got := strings.Count(log.String(), "no authentication"); got != want {
			t.Errorf("%s: %d warnings, want %d", listeners, got, want)
		}
	}
}
