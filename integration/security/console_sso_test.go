package security

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/issuer"
)

// codeIssuer adds the code flow to a mock issuer. A test plays the user's part in it with approve.
type codeIssuer struct {
	*issuer.Mock
	grants sync.Map // It has a codeGrant for each code that has not been used.
}

type codeGrant struct{ challenge, idToken string }

func startCodeIssuer(t *testing.T) *codeIssuer {
	server := httptest.NewUnstartedServer(nil)
	i := &codeIssuer{Mock: issuer.NewMock("http://" + server.Listener.Addr().String())}
	server.Config.Handler = i
	server.Start()
	t.Cleanup(server.Close)
	return i
}

func (i *codeIssuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	reply := json.NewEncoder(w)
	switch {
	case i.Down.Load() || r.URL.Path == "/jwks":
		i.Mock.ServeHTTP(w, r)
	case r.URL.Path == "/.well-known/openid-configuration":
		_ = reply.Encode(map[string]string{"issuer": i.URL, "authorization_endpoint": i.URL + "/auth", "token_endpoint": i.TokenURL()})
	default:
		stored, _ := i.grants.LoadAndDelete(r.PostFormValue("code"))
		grant, _ := stored.(codeGrant)
		_, secret, _ := r.BasicAuth()
		if secret != issuer.ConsoleSecret || oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier")) != grant.challenge {
			w.WriteHeader(http.StatusBadRequest)
			_ = reply.Encode(map[string]string{"error": "invalid_grant", "error_description": secret})
			return
		}
		_ = reply.Encode(map[string]any{"access_token": "opaque", "token_type": "Bearer", "expires_in": 1800, "id_token": grant.idToken})
	}
}

// approve begins a login, and returns the path and the query with which the issuer sends the browser back.
func (i *codeIssuer) approve(b *tab, base string, changes issuer.Claims) string {
	b.t.Helper()
	asked := must(b.ask(base+"/login?with=sso&next=groups", "", http.StatusSeeOther, i.URL+"/auth?").Location()).Query()
	token, code := i.Token("alice", issuer.Claims{"aud": issuer.ConsoleID, "nonce": asked.Get("nonce")}, changes), rand.Text()
	i.grants.Store(code, codeGrant{asked.Get("code_challenge"), token})
	return "/oauth/callback?" + url.Values{"code": {code}, "state": {asked.Get("state")}}.Encode()
}

func (i *codeIssuer) settings() settings {
	s := withACLs(i.Settings())
	maps.Copy(s, settings{
		"sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER", "sasl.oauthbearer.clock.skew.seconds": "0",
		"http.oidc.client.id": issuer.ConsoleID, "http.oidc.client.secret": issuer.ConsoleSecret,
		"http.oidc.redirect.url": "https://console.test/oauth/callback",
	})
	return s
}

func TestSingleSignOn(t *testing.T) {
	t.Parallel()
	ca, i := newAuthority(), startCodeIssuer(t)
	s := withHTTPS(t, ca, i.settings())
	s["audit.enable"] = "true"
	c := cluster(t, 3, s)
	first, second, b := "https://"+c.Node(1).HTTPAddr(), "https://"+c.Node(2).HTTPAddr(), newTab(t, ca.trusted(nil))
	b.ask(first+"/login", "", http.StatusOK, "single sign-on")

	for reason, changes := range map[string]issuer.Claims{
		"audience": {"aud": issuer.Audience}, "issuer": {"iss": "https://other.test"}, "expired": {"exp": 1},
		"another login": {"nonce": "other"}, "belongs to another": {"azp": "other"},
	} {
		b.ask(first+i.approve(b, first, changes), "", http.StatusUnauthorized, reason)
		b.expectNoUser(first)
	}

	// Nobody can finish a login in another's browser, nor use a code that was taken from there.
	attacker := newTab(t, ca.trusted(nil))
	ofAttacker, ofVictim := i.approve(attacker, first, nil), i.approve(b, first, nil)
	b.ask(first+ofAttacker, "", http.StatusUnauthorized, "not begun in this browser")
	stolenCode, _, _ := strings.Cut(ofVictim, "&")
	_, ownState, _ := strings.Cut(ofAttacker, "&")
	refusal := attacker.ask(first+stolenCode+"&"+ownState, "", http.StatusUnauthorized, "invalid_grant")
	if strings.Contains(refusal.text, issuer.ConsoleSecret) || !strings.Contains(refusal.text, `href="./../static/login.css"`) {
		t.Errorf("the refusal is %s", refusal.text)
	}

	callback := i.approve(b, first, nil)
	for _, cookie := range b.ask(second+callback, "", http.StatusSeeOther, second+"/groups\n").Cookies() {
		if cookie.MaxAge > 1801 {
			t.Errorf("the cookie outlasts the access token: %+v", cookie)
		}
	}
	b.ask(second+callback, "", http.StatusUnauthorized, "not begun in this browser")
	i.Down.Store(true)
	b.expectUser(first, "alice")
	attacker.ask("https://"+c.Node(3).HTTPAddr()+"/login?with=sso", "", http.StatusBadGateway, "The issuer cannot be used.")
	awaitEvents(t, auditor(t, c.Node(1).Addr(), as("admin")), "alice|Login OpenID||success", "alice|Login OpenID||failure|the ID token")
}

func TestSingleSignOnEndsWithTheToken(t *testing.T) {
	t.Parallel()
	ca, i := newAuthority(), startCodeIssuer(t)
	var ahead atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	s := withHTTPS(t, ca, i.settings())
	node, _, err := startWithConfig(t, broker.Config{HTTP: "127.0.0.1:0", Settings: s, Env: broker.Env{Now: now}})
	check(t, err)
	base, b := "https://"+node.HTTPAddr(), newTab(t, ca.trusted(nil))

	b.ask(base+i.approve(b, base, issuer.Claims{"exp": time.Now().Add(15 * time.Minute).Unix()}), "", http.StatusSeeOther, "/groups")
	b.expectUser(base, "alice")
	ahead.Store(int64(15 * time.Minute))
	b.expectNoUser(base)
}

func TestSingleSignOnThatCannotWorkStopsTheStart(t *testing.T) {
	t.Parallel()
	i := startCodeIssuer(t)
	for want, change := range map[string]settings{
		"needs HTTPS":              nil,
		"OAUTHBEARER":              {"sasl.enabled.mechanisms": "PLAIN"},
		"must begin with https://": {"http.oidc.redirect.url": "http://console.test/oauth/callback"},
	} {
		s := i.settings()
		maps.Copy(s, change)
		_, _, err := startWithConfig(t, broker.Config{HTTP: "127.0.0.1:0", Settings: s})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
