package security

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker"
)

// visit is a request to the HTTP port, over TLS if it has settings for that, and what must come back.
type visit struct {
	tls        *tls.Config
	user, path string
	status     int
	shows      string
}

func (v visit) run(t *testing.T, b *broker.Broker) {
	t.Helper()
	url := "http://127.0.0.1" + b.HTTPAddr()[strings.LastIndex(b.HTTPAddr(), ":"):] + v.path
	if v.tls != nil {
		url = strings.Replace(url, "http", "https", 1)
	}
	req := must(http.NewRequestWithContext(bounded(t), http.MethodGet, url, nil))
	req.Close = true
	if v.user != "" {
		req.SetBasicAuth(v.user, v.user+"-secret")
	}
	resp, err := (&http.Transport{TLSClientConfig: v.tls}).RoundTrip(req)
	check(t, err)
	defer resp.Body.Close()
	body := string(must(io.ReadAll(resp.Body)))
	if resp.StatusCode != v.status || !strings.Contains(body, v.shows) {
		t.Errorf("%s as %q: got %d, want %d and %q: %.500s", url, v.user, resp.StatusCode, v.status, v.shows, body)
	}
	if v.status == http.StatusForbidden && resp.Header.Get("WWW-Authenticate") != "" {
		t.Errorf("%s asks for a password", url)
	}
}

func TestHTTPPortFollowsTheClientsTLS(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	stores := settings{"ssl.keystore.location": file(t, ca.issue("broker").bothPEM()), "ssl.truststore.location": file(t, ca.certPEM())}
	bare, root, bob := ca.trusted(nil), ca.trusted(ca.issue("root")), ca.trusted(ca.issue("bob"))
	forged := ca.trusted(newAuthority().issue("root"))
	sasl := func(more settings) settings {
		s := withACLs(settings{
			"listener.security.protocol.map": "SASL_PLAINTEXT:SASL_SSL", "super.users": "User:admin;User:CN=root,O=Example",
		})
		maps.Copy(s, more)
		return s
	}
	const needsTLS = "use https://"
	for name, c := range map[string]struct {
		http     string
		settings settings
		visits   []visit
	}{
		"no logins": {":0", settings{"listeners": "SSL://:0"}, []visit{
			{nil, "", "/topics", 403, needsTLS}, {nil, "", "/records?topic=a", 403, needsTLS},
			{nil, "", "/metrics", 200, "klamm_brokers 1"},
			{bare, "", "/topics", 200, ""}, {bare, "", "/readyz", 200, "ok"},
		}},
		"on loopback": {"127.0.0.1:0", settings{"listeners": "SSL://:0"}, []visit{{nil, "", "/topics", 200, ""}}},
		"turned off":  {":0", settings{"listeners": "SSL://:0", "http.ssl.enable": "false"}, []visit{{nil, "", "/topics", 200, ""}}},
		"turned on": {"127.0.0.1:0", settings{"listeners": "PLAINTEXT://:0", "http.ssl.enable": "true"}, []visit{
			{nil, "", "/metrics", 403, needsTLS}, {bare, "", "/metrics", 200, `listener="http"`},
		}},
		"passwords": {":0", sasl(nil), []visit{
			{nil, "", "/topics", 403, needsTLS}, {nil, "admin", "/metrics", 403, needsTLS},
			{bare, "", "/topics", 401, ""}, {root, "", "/topics", 401, ""}, {bare, "admin", "/metrics", 200, "klamm_brokers 1"},
		}},
		"certificates": {":0", settings{
			"listeners": "SSL://:0", "ssl.client.auth": "required",
			"authorizer.class.name": standardAuthorizer, "super.users": "User:CN=root,O=Example",
		}, []visit{
			{nil, "", "/metrics", 403, needsTLS}, {bare, "", "/readyz", 200, "ok"}, {bare, "", "/topics", 401, "certificate"},
			{forged, "", "/topics", 401, ""}, {bob, "", "/metrics", 403, "DESCRIBE"}, {root, "", "/metrics", 200, "klamm_brokers 1"},
		}},
		"both at once": {":0", sasl(settings{"listener.name.sasl_plaintext.ssl.client.auth": "required"}), []visit{
			{root, "", "/topics", 401, ""}, {bare, "admin", "/topics", 401, ""}, {forged, "admin", "/topics", 401, ""},
			{bob, "admin", "/metrics", 200, ""},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			maps.Copy(c.settings, stores)
			b, _, err := startWithConfig(t, broker.Config{Settings: c.settings, HTTP: c.http, Env: broker.Env{Listen: listenOnLoopback}})
			check(t, err)
			for _, v := range append(c.visits, visit{nil, "", "/healthz", 200, "ok"}, visit{nil, "", "/readyz", 200, "ok"}) {
				v.run(t, b)
			}
		})
	}
}

func TestExpiredCertificates(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	expired := ca.issue("expired", func(c *x509.Certificate) { c.NotAfter = time.Unix(1e9, 0) })
	early := ca.issue("early", func(c *x509.Certificate) { c.NotBefore = c.NotAfter })
	good := ca.issue("good")
	expiry := func(id *identity) string {
		return fmt.Sprintf(`klamm_certificate_expiry_timestamp_seconds{listener="SSL",store="keystore",subject="%s"} %g`,
			id.cert.Subject, float64(id.cert.NotAfter.Unix()))
	}
	path := file(t, expired.bothPEM())
	b, log, err := startWithConfig(t, broker.Config{
		Settings: settings{"listeners": "SSL://127.0.0.1:0", "ssl.keystore.location": path}, HTTP: "127.0.0.1:0",
	})
	check(t, err)
	visit{path: "/readyz", status: 503, shows: "expired at 2001-09-09"}.run(t, b)
	visit{path: "/metrics", status: 200, shows: expiry(expired)}.run(t, b)
	visit{path: "/metrics", status: 200, shows: `klamm_health_findings{kind="certificate_expired",level="problem"} 1`}.run(t, b)
	visit{path: "/", status: 200, shows: "the certificate of broker 1 for SSL expired at 2001-09-09"}.run(t, b)

	for i, next := range []*identity{good, expired, early} {
		check(t, os.WriteFile(path, []byte(next.bothPEM()), 0o600))
		check(t, os.Chtimes(path, time.Time{}, time.Unix(int64(i), 0)))
		visit{path: "/readyz", status: 200}.run(t, b)
		visit{path: "/metrics", status: 200, shows: expiry(good)}.run(t, b)
		check(t, client(t, b.Addr(), kgo.DialTLSConfig(ca.trusted(nil))).Ping(bounded(t)))
	}
	if loaded, kept := strings.Count(log.String(), "loaded new"), strings.Count(log.String(), "keeping the old"); loaded != 1 || kept != 2 {
		t.Errorf("want one certificate logged as loaded and two as refused:\n%s", log)
	}
}
