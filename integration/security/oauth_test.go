package security

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/issuer"
)

const invalidToken = `{"status":"invalid_token"}`

func withTokens(mock *issuer.Mock, more settings) settings {
	s := withACLs(mock.Settings())
	s["sasl.enabled.mechanisms"] = "OAUTHBEARER"
	maps.Copy(s, more)
	return s
}

func bearing(token string) kgo.Opt { return kgo.SASL(oauth.Auth{Token: token}.AsMechanism()) }

// authenticate sends one message of SASL, after a handshake if it names a mechanism.
func (w wire) authenticate(mechanism, message string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	if mechanism != "" {
		resp := w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).(*kmsg.SASLHandshakeResponse)
		wantCode(w.t, "handshake", resp.ErrorCode, nil)
	}
	return w.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(message)}).(*kmsg.SASLAuthenticateResponse)
}

func (w wire) showToken(token string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	return w.authenticate("OAUTHBEARER", "n,,\x01auth=Bearer "+token+"\x01\x01")
}

func getWithToken(ctx context.Context, b *broker.Broker, path, token string) (*http.Response, string) {
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+b.HTTPAddr()+path, nil))
	req.Close = true
	req.Header.Set("Authorization", "Bearer "+token)
	resp := must(new(http.Transport).RoundTrip(req))
	defer resp.Body.Close()
	return resp, string(must(io.ReadAll(resp.Body)))
}

func TestTokensOnBothPorts(t *testing.T) {
	t.Parallel()
	mock := issuer.StartMock(t)
	b, written, err := startWithConfig(t, broker.Config{HTTP: "127.0.0.1:0", Settings: withTokens(mock, nil)})
	check(t, err)

	bad := mock.BadTokens("admin")
	for what, token := range bad {
		w := dial(t, b.Addr())
		first, second := w.showToken(token), w.authenticate("", "\x01")
		wantCode(t, what, second.ErrorCode, kerr.SaslAuthenticationFailed)
		if first.ErrorCode != 0 || string(first.SASLAuthBytes) != invalidToken || w.served() {
			t.Errorf("%s: got %+v, or was served", what, first)
		}
		resp, _ := getWithToken(bounded(t), b, "/metrics", token)
		if resp.StatusCode != http.StatusUnauthorized || !strings.HasPrefix(resp.Header.Get("WWW-Authenticate"), "Bearer") {
			t.Errorf("%s over HTTP: %s, %v", what, resp.Status, resp.Header)
		}
		if len(token) > 100 && strings.Contains(written.String(), strings.Split(token, ".")[1]) {
			t.Errorf("%s: the token is in the log", what)
		}
	}
	_, metrics := getWithToken(bounded(t), b, "/metrics", mock.Token("admin"))
	for _, want := range []string{
		fmt.Sprintf(`klamm_logins_total{listener="SASL_PLAINTEXT",mechanism="OAUTHBEARER",outcome="failure"} %d`, len(bad)),
		`klamm_issuer_keys{listener="SASL_PLAINTEXT"} 1`,
	} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("no %s in the metrics", want)
		}
	}

	// The subject is the principal, on both ports.
	large := mock.Token("admin", issuer.Claims{"groups": strings.Repeat("g", 40_000)})
	admin, alice := client(t, b.Addr(), bearing(large)), client(t, b.Addr(), bearing(mock.Token("alice")))
	createTopics(t, admin, "orders")
	wantError(t, "without a right", produce(t, alice, "orders", "a"), kerr.TopicAuthorizationFailed)
	if resp, _ := getWithToken(bounded(t), b, "/metrics", mock.Token("alice")); resp.StatusCode != http.StatusForbidden {
		t.Errorf("without a right over HTTP: %s", resp.Status)
	}
	other := oauth.Auth{Zid: "admin", Token: mock.Token("alice")}.AsMechanism()
	wantError(t, "acting as another user", ping(t, b.Addr(), kgo.SASL(other)), kerr.SaslAuthenticationFailed)

	w := dial(t, b.Addr())
	w.showToken(bad["expired"])
	if w.served() {
		t.Error("served between the refusal and its acknowledgement")
	}
	if !bareLogin(t, b.Addr(), oauth.Auth{Token: large}.AsMechanism()) {
		t.Error("bare tokens do not log in")
	}
}

func TestTokensFromOtherHostsNeedHTTPS(t *testing.T) {
	t.Parallel()
	mock := issuer.StartMock(t)
	b, _, err := startWithConfig(t, broker.Config{
		HTTP: "127.0.0.1:0", Registry: "127.0.0.1:0", Settings: withTokens(mock, settings{"http.trusted.proxies": "127.0.0.1"}),
	})
	check(t, err)

	local := newTab(t, nil).with(map[string]string{"Authorization": "Bearer " + mock.Token("admin")})
	remote := local.with(map[string]string{"X-Forwarded-For": "192.0.2.7"})
	for _, address := range []string{"http://" + b.HTTPAddr() + "/metrics", "http://" + b.RegistryAddr() + "/subjects"} {
		local.ask(address, "", http.StatusOK, "")
		remote.ask(address, "", http.StatusUnauthorized, "over HTTPS")
		remote.with(map[string]string{"X-Forwarded-Proto": "https"}).ask(address, "", http.StatusOK, "")
	}
}

func TestIssuerWithAPrivateAuthority(t *testing.T) {
	t.Parallel()
	mock := issuer.NewMock("https://issuer.test")
	server := httptest.NewUnstartedServer(mock)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)

	for authority, want := range map[string]error{
		armor("CERTIFICATE", server.Certificate().Raw): nil, newAuthority().certPEM(): kerr.SaslAuthenticationFailed,
	} {
		addr := cluster(t, 1, withTokens(mock, settings{
			"sasl.oauthbearer.jwks.endpoint.url": server.URL + "/jwks",
			"listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": fmt.Sprintf(
				"OAuthBearerLoginModule required ssl.truststore.location=%q;", file(t, authority)),
		})).Addr()
		wantError(t, "a login", ping(t, addr, bearing(mock.Token("alice"))), want)
	}
}

func TestSessionEndsWithItsToken(t *testing.T) {
	t.Parallel()
	mock := issuer.StartMock(t)
	addr := cluster(t, 1, withTokens(mock, settings{
		"connections.max.reauth.ms": "7200000", "sasl.oauthbearer.clock.skew.seconds": "3600",
	})).Addr()
	lasting := func(user string, d time.Duration) string {
		return mock.Token(user, issuer.Claims{"exp": float64(time.Now().Add(d).UnixMilli()) / 1000})
	}

	renewing := dial(t, addr)
	if ms := renewing.showToken(lasting("alice", 24*time.Hour)).SessionLifetimeMillis; ms != 7_200_000 {
		t.Errorf("a token that outlasts connections.max.reauth.ms gives %d ms", ms)
	}

	// On a slow machine a brief token expires before it is shown, and then gets the allowance for clocks. So it is made ever longer.
	briefly := func(w wire) time.Duration {
		for d := 200 * time.Millisecond; ; d *= 2 {
			if lifetime := time.Duration(w.showToken(lasting("alice", d)).SessionLifetimeMillis) * time.Millisecond; lifetime <= d {
				return lifetime
			}
			if d > patience {
				t.Fatal("sessions outlast their tokens")
			}
		}
	}
	lapsing := dial(t, addr)
	time.Sleep(max(briefly(renewing), briefly(lapsing)) + 2*time.Millisecond)
	if lapsing.served() {
		t.Error("served after the token has expired")
	}
	if resp := renewing.showToken(lasting("alice", time.Hour)); resp.SessionLifetimeMillis <= 0 || !renewing.served() {
		t.Errorf("with a new token: %+v", resp)
	}
	wantCode(t, "changing the user", renewing.showToken(lasting("admin", time.Hour)).ErrorCode, kerr.SaslAuthenticationFailed)
}

func TestFetchWaitsNoLongerThanItsSession(t *testing.T) {
	t.Parallel()
	mock := issuer.StartMock(t)
	addr := cluster(t, 1, withTokens(mock, settings{"sasl.oauthbearer.clock.skew.seconds": "0"})).Addr()
	admin := client(t, addr, bearing(mock.Token("admin")))
	createTopics(t, admin, "orders")
	check(t, produce(t, admin, "orders", "a"))

	fetch := kmsg.NewPtrFetchRequest()
	fetch.Version, fetch.MinBytes, fetch.MaxWaitMillis = 4, 1<<20, math.MaxInt32
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "orders", Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}}}}

	// On a slow machine a brief token expires before the fetch arrives, which closes the connection. So it is made ever longer.
	for d := 200 * time.Millisecond; d < patience; d *= 2 {
		w := dial(t, addr)
		w.showToken(mock.Token("admin", issuer.Claims{"exp": float64(time.Now().Add(d).UnixMilli()) / 1000}))
		if resp, answered := w.ask(fetch).(*kmsg.FetchResponse); answered {
			wantCode(t, "the fetch", resp.Topics[0].Partitions[0].ErrorCode, nil)
			return
		}
	}
	t.Fatal("no fetch was answered")
}

func TestRotatedKeysOutlastTheIssuerAndARestart(t *testing.T) {
	t.Parallel()
	mock, next := issuer.StartMock(t), issuer.NewKey(jose.ES256)
	node := cluster(t, 1, withTokens(mock, nil)).Node(1)
	logIn := func(n *brokertest.Node, token string) error { return ping(t, n.Addr(), bearing(token)) }
	check(t, logIn(node, mock.Token("alice")))
	mock.Publish(next)
	check(t, logIn(node, mock.TokenBy(next, "alice")))

	mock.Down.Store(true)
	node.Stop()
	node.Start()
	check(t, logIn(node, mock.TokenBy(next, "alice")))
	wantError(t, "the withdrawn key", logIn(node, mock.Token("alice")), kerr.SaslAuthenticationFailed)
}
