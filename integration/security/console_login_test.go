package security

import (
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/broker"
)

// tab is a browser that follows no redirect by itself.
type tab struct {
	t *testing.T
	http.Client
	// headers go with every request.
	headers map[string]string
}

type answer struct {
	*http.Response
	text string
}

func newTab(t *testing.T, secured *tls.Config) *tab {
	return &tab{t: t, headers: map[string]string{"Accept": "text/html"}, Client: http.Client{
		Jar: must(cookiejar.New(nil)), Transport: &http.Transport{TLSClientConfig: secured, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// with returns a tab that has the same cookies, and more headers.
func (b *tab) with(headers map[string]string) *tab {
	other := *b
	other.headers = maps.Clone(b.headers)
	maps.Copy(other.headers, headers)
	return &other
}

// thief returns a tab that has a copy of the cookies, and never lets go of them.
func (b *tab) thief(base string) *tab {
	var cookies []string
	for _, cookie := range b.Jar.Cookies(must(url.Parse(base))) {
		cookies = append(cookies, cookie.String())
	}
	other := b.with(map[string]string{"Cookie": strings.Join(cookies, "; ")})
	other.Jar = nil
	return other
}

// ask sends a GET, or a POST if there is a form. The status must be as given, and the page or the place that it leads to must have
// the text.
func (b *tab) ask(address, form string, status int, text string) answer {
	b.t.Helper()
	ctx := bounded(b.t)
	got := b.send(ctx, address, form)
	// A broker serves nothing between hearing of a change, such as the creation of the audit log, and acting on it.
	for strings.Contains(got.text, "metadata is behind") {
		time.Sleep(10 * time.Millisecond)
		got = b.send(ctx, address, form)
	}
	if got.StatusCode != status || !strings.Contains(got.text, text) {
		b.t.Fatalf("%s: got %d, want %d and %q: %.2000s", address, got.StatusCode, status, text, got.text)
	}
	return got
}

func (b *tab) send(ctx context.Context, address, form string) answer {
	b.t.Helper()
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, address, nil))
	if form != "" {
		req = must(http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(form)))
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for name, value := range b.headers {
		req.Header.Set(name, value)
	}
	resp, err := b.Do(req)
	check(b.t, err)
	defer resp.Body.Close()

	got := answer{resp, string(must(io.ReadAll(resp.Body)))}
	if target, err := resp.Location(); err == nil {
		got.text = target.String() + "\n"
	}
	return got
}

func (b *tab) logIn(base, user, password string) {
	b.t.Helper()
	b.ask(base+"/login", "user="+user+"&password="+password, http.StatusSeeOther, base+"/\n")
}

func (b *tab) expectUser(base, user string) {
	b.t.Helper()
	b.ask(base+"/topics", "", http.StatusOK, `<span id="who">`+user+"</span>")
}

func (b *tab) expectNoUser(base string) {
	b.t.Helper()
	b.ask(base+"/topics", "", http.StatusSeeOther, base+"/login?next=topics\n")
}

func withHTTPS(t *testing.T, ca *identity, s settings) settings {
	s["http.ssl.enable"], s["ssl.keystore.location"] = "true", file(t, ca.issue("broker").bothPEM())
	return s
}

func TestConsoleSessionHoldsOnEveryBrokerUntilItEnds(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	c := cluster(t, 3, withHTTPS(t, ca, withACLs(settings{"audit.enable": "true"})))
	base := func(id int32) string { return "https://" + c.Node(id).HTTPAddr() }
	root, b := auditor(t, c.Node(2).Addr(), as("admin")), newTab(t, ca.trusted(nil))

	b.ask(base(1)+"/topic?name=a+b", "", http.StatusSeeOther, "/login?next=topic%3Fname%3Da%2Bb\n")
	b.ask(base(1)+"/static/login.css", "", http.StatusOK, ".login")
	b.ask(base(1)+"/login", "user=admin&password=a-private-word", http.StatusUnauthorized, "The user or the password is wrong.")
	b.expectNoUser(base(1))
	cookie := b.ask(base(1)+"/login", "user=admin&password=admin-secret&next=groups", http.StatusSeeOther, base(1)+"/groups\n").Cookies()[0]
	if !cookie.Secure || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || !strings.HasPrefix(cookie.Name, "__Host-") {
		t.Errorf("the cookie is %+v", cookie)
	}
	b.ask(base(3)+"/create-topic", "name=orders", http.StatusSeeOther, "orders")

	thief := b.thief(base(1))
	b.ask(base(2)+"/logout", "", http.StatusOK, "Sign out?")
	thief.expectUser(base(3), "admin")
	b.ask(base(2)+"/logout", "x=y", http.StatusSeeOther, "/login?signed-out=everywhere")
	for id := range int32(3) {
		b.expectNoUser(base(id + 1))
		thief.expectNoUser(base(id + 1))
	}

	b.logIn(base(1), "alice", "alice-secret")
	b.ask(base(2)+"/metrics", "", http.StatusForbidden, "DESCRIBE")
	b.ask(base(2)+"/audit", "", http.StatusForbidden, "Your ACLs do not allow this")
	lines := awaitEvents(t, root, "admin|Login Password||failure", "admin|Login Password||success",
		"admin|CreateTopics|topic orders|success", "admin|Sign-out||success", "admin|Login Cookie||failure",
		"alice|GET /metrics|cluster|denied")
	if text := strings.Join(lines, "\n"); strings.Contains(text, "a-private") || strings.Contains(text, cookie.Value[:40]) {
		t.Errorf("the audit log has a secret:\n%s", text)
	}

	c.Node(1).Stop()
	b.expectUser(base(3), "alice")
	c.Node(1).Start()
	b.expectUser(base(1), "alice")
	thief.expectNoUser(base(1))
}

func TestConsoleSessionEndsWithThePassword(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	node := cluster(t, 1, withHTTPS(t, ca, withACLs(nil))).Node(1)
	base, admin, b := "https://"+node.HTTPAddr(), kadm.NewClient(client(t, node.Addr(), as("admin"))), newTab(t, ca.trusted(nil))
	alter := func(deletions []kadm.DeleteSCRAM, upsertions ...kadm.UpsertSCRAM) {
		check(t, must(admin.AlterUserSCRAMs(bounded(t), deletions, upsertions)).Error())
	}
	carol := kadm.UpsertSCRAM{User: "carol", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "first"}
	alter(nil, carol)
	b.logIn(base, "carol", "first")
	b.expectUser(base, "carol")

	carol.Password = "second"
	alter(nil, carol)
	b.expectNoUser(base)
	b.logIn(base, "carol", "second")
	thief := b.thief(base)
	alter([]kadm.DeleteSCRAM{{User: "carol", Mechanism: kadm.ScramSha256}})
	thief.expectNoUser(base)
	alter(nil, carol)
	thief.expectNoUser(base)
}

func TestLoginPageResistsOtherSitesAndLeavesScriptsAlone(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	node := cluster(t, 1, withHTTPS(t, ca, withACLs(settings{"audit.enable": "true"}))).Node(1)
	base, b := "https://"+node.HTTPAddr(), newTab(t, ca.trusted(nil))
	const asAdmin = "user=admin&password=admin-secret"

	foreign := b.with(map[string]string{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document", "Origin": "https://evil.test"})
	foreign.ask(base+"/login", asAdmin, http.StatusForbidden, "another site")
	b.expectNoUser(base)
	for _, next := range []string{"//evil.test", "https://evil.test", "%5Cevil.test", "../x"} {
		b.ask(base+"/login", asAdmin+"&next="+next, http.StatusSeeOther, base+"/\n")
	}
	foreign.ask(base+"/logout", "x=y", http.StatusForbidden, "another site")
	foreign.ask(base+"/create-topic", "name=orders", http.StatusForbidden, "another site")
	b.expectUser(base, "admin")

	// Whoever has planted a cookie keeps only what it was good for.
	b.logIn(base, "bob", "bob-secret")
	planter := b.thief(base)
	b.logIn(base, "admin", "admin-secret")
	planter.expectUser(base, "bob")

	script := newTab(t, ca.trusted(nil)).with(map[string]string{"Accept": "*/*"})
	for _, path := range []string{"/topics", "/metrics"} {
		if got := script.ask(base+path, "", http.StatusUnauthorized, ""); !strings.HasPrefix(got.Header.Get("WWW-Authenticate"), "Basic") {
			t.Errorf("%s does not ask for a password", path)
		}
	}
	script.ask("https://admin:admin-secret@"+node.HTTPAddr()+"/metrics", "", http.StatusOK, "klamm_audit_enabled 1")
	script.ask("https://bob:wrong@"+node.HTTPAddr()+"/metrics", "", http.StatusUnauthorized, "")
	awaitEvents(t, auditor(t, node.Addr(), as("admin")), "admin|Login Basic||success", "bob|Login Basic||failure")
	b.ask(base+"/audit?user=bob&type=authenticate&since=1h", "", http.StatusOK, "Login Basic")
	b.ask(base+"/audit?resource=none", "", http.StatusOK, "No event matches.")
	b.ask(base+"/audit?since=soon", "", http.StatusBadRequest, "not a time")
}

func TestCookiesNeedTLSThatOnlyATrustedProxyCanVouchFor(t *testing.T) {
	t.Parallel()
	const form = "user=admin&password=admin-secret"
	vouching := map[string]string{"X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.7"}
	base := "http://" + cluster(t, 1, withACLs(settings{"http.trusted.proxies": "192.0.2.0/24"})).Node(1).HTTPAddr()
	b := newTab(t, nil).with(vouching)
	b.ask(base+"/topics", "", http.StatusUnauthorized, "")
	b.ask(base+"/login", form, http.StatusForbidden, "needs HTTPS")

	base = "http://" + cluster(t, 1, withACLs(settings{"http.trusted.proxies": "127.0.0.1", "audit.enable": "true"})).Node(1).HTTPAddr()
	cookie := b.ask(base+"/login", form, http.StatusSeeOther, "").Cookies()[0]
	b = b.with(map[string]string{"Cookie": cookie.Name + "=" + cookie.Value})
	b.Jar = nil
	b.ask(base+"/connections", "", http.StatusOK, "192.0.2.7")
	b.with(map[string]string{"X-Forwarded-Proto": "http"}).ask(base+"/topics", "", http.StatusUnauthorized, "")
}

func TestLoginPageOffersTheCertificate(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	node, _, err := startWithConfig(t, broker.Config{HTTP: "127.0.0.1:0", Registry: "127.0.0.1:0", Settings: withHTTPS(t, ca, settings{
		"listeners": "SSL://127.0.0.1:0", "ssl.client.auth": "required", "ssl.truststore.location": file(t, ca.certPEM()),
		"http.trusted.proxies": "127.0.0.1",
	})})
	check(t, err)
	base, bob := "https://"+node.HTTPAddr(), newTab(t, ca.trusted(ca.issue("bob")))
	newTab(t, ca.trusted(nil)).ask(base+"/login", "", http.StatusOK, "no client certificate")
	bob.ask(base+"/login", "", http.StatusOK, "Continue as CN=bob,O=Example")
	bob.expectUser(base, "CN=bob,O=Example")
	// A proxy's own certificate logs none of its visitors in.
	proxy, subjects := bob.with(map[string]string{"X-Forwarded-Proto": "https"}), "https://"+node.RegistryAddr()+"/subjects"
	proxy.expectNoUser(base)
	proxy.ask(subjects, "", http.StatusUnauthorized, "")
	bob.ask(subjects, "", http.StatusOK, "[]")
}

func TestProxyDoesNotStandInForARequiredCertificate(t *testing.T) {
	t.Parallel()
	const form = "user=admin&password=admin-secret"
	ca, vouching := newAuthority(), map[string]string{"X-Forwarded-Proto": "https"}
	for scheme, hasTLS := range map[string]string{"https://": "true", "http://": "false"} {
		s := withHTTPS(t, ca, withACLs(settings{
			"listener.security.protocol.map": "SASL_PLAINTEXT:SASL_SSL", "listener.name.sasl_plaintext.ssl.client.auth": "required",
			"ssl.truststore.location": file(t, ca.certPEM()), "http.trusted.proxies": "127.0.0.1",
		}))
		s["http.ssl.enable"] = hasTLS
		node, _, err := startWithConfig(t, broker.Config{HTTP: "127.0.0.1:0", Settings: s})
		check(t, err)

		base, direct := scheme+node.HTTPAddr(), newTab(t, ca.trusted(ca.issue("bob")))
		direct.with(vouching).ask(base+"/login", form, http.StatusUnauthorized, "needs a client certificate")
		if hasTLS == "true" {
			newTab(t, ca.trusted(nil)).ask(base+"/login", form, http.StatusUnauthorized, "needs a client certificate")
			direct.ask(base+"/login", "user=admin&password=other", http.StatusUnauthorized, "the password is wrong")
			direct.logIn(base, "admin", "admin-secret")
			// The login that has just been verified is no good without the certificate either.
			newTab(t, ca.trusted(nil)).ask(base+"/login", form, http.StatusUnauthorized, "needs a client certificate")
		}
		direct.with(vouching).ask(scheme+"admin:admin-secret@"+node.HTTPAddr()+"/metrics", "", http.StatusUnauthorized, "")
		direct.ask(scheme+"admin:admin-secret@"+node.HTTPAddr()+"/metrics", "", http.StatusOK, "klamm_brokers 1")
	}
}
