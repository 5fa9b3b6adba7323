package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/issuer"
	"github.com/klamm-mq/klamm/internal/clientconfig"
)

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTokens(t *testing.T) {
	mock := issuer.StartMock(t)
	pairs := []string{
		"listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=OAUTHBEARER", "connection.failed.authentication.delay.ms=1",
	}
	for name, value := range mock.Settings() {
		pairs = append(pairs, name+"="+value)
	}
	sh, c := startShell(t, append(settings(pairs...), brokertest.Registry())...)
	sh.fails("schema list --registry "+c.RegistryURL(), "or the token")
	sh.with("KLAMM_TOKEN=" + mock.Token("alice")).ok("schema list --registry " + c.RegistryURL())
	sh.fails("topic list --sasl oauthbearer", "$KLAMM_TOKEN")
	sh.with("KLAMM_TOKEN=" + mock.Token("alice")).fed("a\n").ok("produce t --sasl oauthbearer")
	sh.with("KLAMM_TOKEN="+mock.Token("alice")+"\r\n").prints("consume t -e", "a\n")
	sh.with("KLAMM_TOKEN="+mock.BadTokens("alice")["expired"]).fails("topic list", "invalid_token", "may have expired")
	sh.shows("topic list --token-url file://"+writeFile(t, "\uFEFF"+mock.Token("alice")+"\n"), "t")

	flow := "consume t -e --token-url " + mock.TokenURL() + " --oauth-client-id " + issuer.ClientID
	sh.fails(flow, "$KLAMM_OAUTH_CLIENT_SECRET")
	sh.with("KLAMM_OAUTH_CLIENT_SECRET="+issuer.ClientSecret).prints(flow, "a\n")
	if grants := mock.Grants.Load(); grants != 1 {
		t.Errorf("one command took %d tokens", grants)
	}
	// A refusal ends the command at once, whatever --wait says.
	refused := sh.with("KLAMM_OAUTH_CLIENT_SECRET=wrong-secret").fails(flow+" --wait 1h", "invalid_client", "--token-url")
	if strings.Contains(refused.errors, "wrong-secret") {
		t.Errorf("the secret is in: %s", refused.errors)
	}
}

func TestFlagsChooseTheKindOfLogin(t *testing.T) {
	for _, c := range []struct {
		flags                connectionFlags
		variable, want, user string
	}{
		{connectionFlags{}, "", "SCRAM-SHA-256", "admin"},
		{connectionFlags{tokenURL: "https://issuer.test"}, "", "OAUTHBEARER", ""},
		{connectionFlags{tokenURL: "https://issuer.test"}, "plain", "OAUTHBEARER", ""},
		{connectionFlags{mechanism: "gssapi"}, "plain", "GSSAPI", ""},
		{connectionFlags{user: "alice"}, "plain", "PLAIN", "alice"},
		{connectionFlags{user: "alice"}, "oauthbearer", "SCRAM-SHA-256", "alice"},
	} {
		env := map[string]string{"KLAMM_USER": "admin", "KLAMM_PASSWORD": "secret", "KLAMM_TOKEN": "token", "KLAMM_SASL": c.variable}
		got, err := c.flags.settings(nil, func(name string) string { return env[name] })
		if err != nil || got[mechanismSetting] != c.want || got[userSetting] != c.user || (got[passwordSetting] == "") != (c.user == "") {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestALineEndIsNoPartOfAPassword(t *testing.T) {
	env := map[string]string{"KLAMM_USER": "admin", "KLAMM_PASSWORD": "two words\r\n"}
	for _, file := range []map[string]string{nil, {protocolSetting: "SASL_SSL", mechanismSetting: "PLAIN", userSetting: "admin"}} {
		got, err := connectionFlags{}.settings(file, func(name string) string { return env[name] })
		if err != nil || got[passwordSetting] != "two words" {
			t.Errorf("with the file %v: got %q, %v", file, got[passwordSetting], err)
		}
	}
}

func TestLoginWithTLSIsNotSentToARegistryInClear(t *testing.T) {
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" && r.URL.Path != "/open" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer registry.Close()
	// Every name leads to that server.
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, registry.Listener.Addr().String())
	}}

	for _, c := range []struct {
		protocol, url string
		served        bool
	}{
		{"SASL_SSL", "http://registry.test/", false},
		{"SASL_SSL", "http://registry.test/open", true},
		{"SASL_SSL", "http://bob:own@registry.test/", true},
		{"SASL_SSL", "http://localhost/", true},
		{"SASL_PLAINTEXT", "http://registry.test/", true},
	} {
		cluster, err := clientconfig.New(map[string]string{
			protocolSetting: c.protocol, mechanismSetting: "PLAIN", userSetting: "alice", passwordSetting: "secret",
		}, clientconfig.Env{})
		must(t, err)
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.url, nil)
		must(t, err)
		resp, err := (&http.Client{Transport: registryLogin{transport, cluster}}).Do(req)
		if err == nil {
			must(t, resp.Body.Close())
		}
		if (err == nil) != c.served || err == nil && resp.StatusCode != http.StatusOK {
			t.Errorf("%+v: got %v, %v", c, resp, err)
		}
	}
}

// startWithLogin returns a shell that names no cluster, and a broker with TLS and the user admin.
func startWithLogin(t *testing.T) (sh shell, addr, certificate string) {
	certificate, withKey := selfSigned(t)
	sh, c := startShell(t, settings("listeners=SASL_SSL://127.0.0.1:0", "ssl.keystore.location="+withKey,
		"initial.user.name=admin", `initial.user.password=se\cr=t`, "connection.failed.authentication.delay.ms=1")...)
	return sh.with("KLAMM_BROKERS=", "HOME="+t.TempDir()), c.Addr(), certificate
}

func TestCommandConfig(t *testing.T) {
	sh, addr, certificate := startWithLogin(t)
	text := fmt.Sprintf(`# As Kafka's tools read it.
bootstrap.servers=%s
security.protocol = sasl_ssl 
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
  username="admin" password="se\\\\cr=t";
linger.ms=5
`, addr, certificate)
	list := "topic list --command-config " + writeFile(t, text)
	sh.ok(list)
	sh.ok("topic list --command-config " + writeFile(t, utf16(t, strings.ReplaceAll(text, "\n", "\r\n"))))
	sh.with("KLAMM_BROKERS=127.0.0.1:1", "KLAMM_USER=bob", "KLAMM_PASSWORD=other").ok(list)
	sh.fails(list+" -b 127.0.0.1:1", "127.0.0.1:1")

	// The certificate is not for the name localhost. Without the check of names, its authority still counts.
	const anyName = "ssl.endpoint.identification.algorithm=\n"
	byName := "topic list -b " + strings.Replace(addr, "127.0.0.1", "localhost", 1) + " --command-config "
	stranger, _ := selfSigned(t)
	sh.fails(byName+writeFile(t, text), "x509")
	sh.ok(byName + writeFile(t, text+anyName))
	sh.fails(byName+writeFile(t, text+anyName+"ssl.truststore.location="+stranger), "x509")

	sh.fails(list+" --password wrong", "the password")
	sh.fails(list+" --user bob", "$KLAMM_PASSWORD")
	sh.fails(list+" --profile p", "not both")
	sh.fails("topic list --command-config=", "is empty")
	sh.fails("topic list --command-config "+writeFile(t, text+"sasl.mechanism=AWS_MSK_IAM"), "file: sasl.mechanism")
}

func TestProfiles(t *testing.T) {
	sh, addr, certificate := startWithLogin(t)
	here, err := os.Getwd()
	must(t, err)
	relative, err := filepath.Rel(here, certificate)
	must(t, err)
	flags := " -b " + addr + " --tls-ca " + relative + " --user admin"
	sh.fails("topic list --profile prod", `there is no profile "prod"`)
	sh.fails("profile create ../prod"+flags, "cannot name a profile")
	sh.fails("profile create prod --tls-ca /nonexistent", "--tls-ca")
	sh.onTerminal().fed(`se\cr=t`).ok("profile create prod" + flags)
	sh.fails("profile create prod"+flags, "--replace")
	sh.remarks("profile create bare"+flags, "Saved", "$KLAMM_PASSWORD")

	sh.ok("topic create t --profile prod")
	sh.with("KLAMM_PROFILE=prod").shows("topic list", "t")
	sh.fails("topic list --profile bare", "$KLAMM_PASSWORD")
	sh.with(`KLAMM_PASSWORD=se\cr=t`).ok("topic list --profile bare")

	sh.ok("profile use prod")
	sh.ok("topic describe t")
	// The default profile's login does not go to a cluster that is named in another way.
	sh.fails("topic list --tls-ca "+certificate+" -b "+addr, "may want a login")
	sh.shows("profile list", "bare - "+addr, "prod yes "+addr+" SASL_SSL SCRAM-SHA-256 admin")
	if listed := sh.ok("profile list --json"); strings.Contains(listed, "cr=t") {
		t.Errorf("the password is in: %s", listed)
	}

	path := decoded[[]profileSummary](sh, "profile list")[1].File
	saved, err := os.ReadFile(path)
	must(t, err)
	contains(t, string(saved), "ssl.ca.location="+certificate)
	must(t, os.Chmod(path, 0o644))
	sh.fails("topic list", "chmod 600 "+path)
	sh.with(`KLAMM_PASSWORD=se\cr=t`).ok("profile create prod --replace --profile bare")
	sh.ok("topic list")

	sh.ok("profile delete prod")
	sh.ok("profile create prod" + flags)
	if listed := decoded[[]profileSummary](sh, "profile list"); len(listed) != 2 || listed[1].Default {
		t.Errorf("a deleted profile is still the default: %v", listed)
	}
}

func TestAProfilesFilesAreTheSameInAnyDirectory(t *testing.T) {
	here, err := os.Getwd()
	must(t, err)
	const keytab, jaas, plain = "sasl.kerberos.keytab", "sasl.jaas.config", `PlainLoginModule required username="a" password="b";`
	for _, c := range []struct{ name, given, want string }{
		{keytab, "FILE:/etc/a.keytab", "/etc/a.keytab"},
		{keytab, "FILE:a.keytab", here + "/a.keytab"},
		{clientconfig.TokenURLSetting, "file:token", (&url.URL{Scheme: "file", Path: here + "/token"}).String()},
		{clientconfig.TokenURLSetting, "file:///run/a%20token", "file:///run/a%20token"},
		{clientconfig.TokenURLSetting, "https://issuer.test/token", "https://issuer.test/token"},
		{jaas, `Krb5LoginModule required keyTab="a.keytab" x=y;`, `Krb5LoginModule required "keyTab"="` + here + `/a.keytab" "x"="y";`},
		{jaas, plain, plain},
		{jaas, "malformed", "malformed"},
	} {
		values := map[string]string{c.name: c.given}
		if err := makePathsAbsolute(values); err != nil || values[c.name] != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.given, values[c.name], err, c.want)
		}
	}
}
