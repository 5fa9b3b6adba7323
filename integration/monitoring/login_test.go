//go:build monitoring

package monitoring

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/issuer"
)

// proxiedConsole starts three brokers behind a TLS proxy, which serves them in turn under /kafka/. The issuer is another site.
func proxiedConsole(t *testing.T) (base string) {
	proxy := httptest.NewUnstartedServer(nil)
	base = "https://console.test" + strings.TrimPrefix(proxy.Listener.Addr().String(), "127.0.0.1") + "/kafka/"
	provider := issuer.StartProvider(t, issuer.ProviderOptions{RedirectURLs: []string{base + "oauth/callback"}})

	settings := provider.Settings()
	maps.Copy(settings, map[string]string{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "SCRAM-SHA-256,OAUTHBEARER",
		"initial.user.name": "admin", "initial.user.password": "admin-secret", "super.users": "User:admin;User:alice",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "audit.enable": "true",
		"http.oidc.client.id": issuer.ConsoleID, "http.oidc.client.secret": issuer.ConsoleSecret,
		"http.oidc.redirect.url": base + "oauth/callback", "http.trusted.proxies": "127.0.0.1",
	})
	options := []brokertest.Option{brokertest.Nodes(3)}
	for name, value := range settings {
		options = append(options, brokertest.Set(name, value))
	}
	c := brokertest.Start(t, options...)

	var turn atomic.Int32
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: c.Node(1 + turn.Add(1)%3).HTTPAddr()})
		r.SetXForwarded()
	}}
	// As proxies do, it goes on to the next broker if one is not ready, which a broker is not while it acts on a change.
	forward.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode == http.StatusServiceUnavailable {
			resp.StatusCode = http.StatusTemporaryRedirect
			resp.Header.Set("Location", "/kafka"+resp.Request.URL.RequestURI())
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	}
	mux := http.NewServeMux()
	mux.Handle("/kafka/", http.StripPrefix("/kafka", forward))
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the browser has left the prefix for %s", r.URL)
	})
	proxy.Config.Handler = mux
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	return base
}

func TestSingleSignOnAndTheAuditLogUnderAPrefix(t *testing.T) {
	base, b := proxiedConsole(t), startBrowser(t)
	b.call("Security.setIgnoreCertificateErrors", object{"ignore": true}, nil)

	b.open(base + "topics")
	b.inspect("login")
	b.fill("user", "admin")
	b.fill("password", "wrong")
	b.follow("Log in")
	b.waitForText("The user or the password is wrong.")
	b.inspect("login-refused")
	b.open(base + "oauth/callback?code=stale&state=stale")
	b.waitUntil(`getComputedStyle($("main")).maxWidth === "400px"`)

	b.open(base + "create-topic")
	b.follow("Log in with single sign-on")
	b.fill("login", "alice")
	b.fill("password", "any")
	b.leavePage(func() { b.click("button.login-submit") })
	b.waitForText("alice")
	b.fill("name", "orders")
	b.follow("Create")
	b.waitForText("High watermark")

	// An open page notices that another tab has signed out.
	b.eval(`void fetch("logout", {method: "POST"})`)
	b.waitUntil(`location.pathname === "/kafka/login" && document.readyState === "complete"`)
	b.fill("user", "admin")
	b.fill("password", "admin-secret")
	b.follow("Log in")
	b.waitForText("High watermark")

	b.waitUntil(`(await (await fetch("audit?resource=orders")).text()).includes("CreateTopics")`)
	b.open(base + "audit")
	b.inspect("audit")
	b.fill("resource", "orders")
	b.follow("Filter")
	b.waitForText("alice 127.0.0.1 CreateTopics topic orders success")
	if rows := b.eval(`document.querySelectorAll("#events tbody tr").length`); rows != "1" {
		t.Errorf("the filter leaves %s rows", rows)
	}

	b.leavePage(func() { b.click(".sign-out button") })
	b.waitForText("You have signed out.")
	b.open(base)
	b.waitForText("Log in with single sign-on")
}
