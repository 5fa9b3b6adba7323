package issuer

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

const (
	// ConsoleID and ConsoleSecret are a client of the code flow, which must use PKCE. The provider's login form has the fields "login"
	// and "password", and takes any: the first becomes the user's name. No page of consent follows it.
	ConsoleID     = "console"
	ConsoleSecret = "console-secret"

	providerPackage = "oidc-provider@9.16.1"
	startTimeout    = 2 * time.Minute
)

//go:embed provider.mjs
var providerScript []byte

// ProviderOptions describes an oidc-provider.
type ProviderOptions struct {
	// RedirectURLs are where the console's client may be sent back to. Without any, there is no such client.
	RedirectURLs []string
	// TokenLifetime is that of access tokens and ID tokens. Zero is an hour.
	TokenLifetime time.Duration
}

// Provider is a running oidc-provider. Its metadata is at URL + "/.well-known/openid-configuration".
type Provider struct {
	Issuer
	*process.Child
}

// StartProvider runs oidc-provider for the length of a test. It needs node and npm, and installs the package on first use.
func StartProvider(t testing.TB, o ProviderOptions) *Provider {
	t.Helper()
	script, err := installProvider()
	if err != nil {
		t.Fatal(err)
	}
	port := must(process.ReservePort())
	t.Cleanup(port.Release)
	p := &Provider{Issuer: Issuer{URL: "http://" + port.Addr, Key: NewKey(jose.RS256)}}

	settings := must(json.Marshal(map[string]any{
		"url": p.URL, "key": p.Key, "audience": Audience, "lifetime": int(cmp.Or(o.TokenLifetime, time.Hour).Seconds()),
		"clientId": ClientID, "clientSecret": ClientSecret,
		"consoleId": ConsoleID, "consoleSecret": ConsoleSecret, "redirectUrls": o.RedirectURLs,
	}))
	log := must(os.Create(filepath.Join(t.TempDir(), "provider.log")))
	defer log.Close()
	cmd := exec.Command("node", script)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "PROVIDER="+string(settings)), log, log
	p.Child, err = process.Spawn(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("--- oidc-provider\n%s", process.Tail(log.Name()))
		}
	})

	for deadline := time.Now().Add(startTimeout); p.Running() && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if conn, err := net.Dial("tcp", port.Addr); err == nil {
			_ = conn.Close()
			return p
		}
	}
	t.Fatal("oidc-provider did not start")
	return nil
}

// installProvider returns the path of the script. That is written last, and so shows that the package is there.
func installProvider() (script string, err error) {
	cache, err := kafka.CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, providerPackage)
	unlock, err := process.Lock(filepath.Join(dir, "lock"))
	if err != nil {
		return "", err
	}
	defer unlock()

	script = filepath.Join(dir, fmt.Sprintf("provider-%.6x.mjs", sha256.Sum256(providerScript)))
	if _, err := os.Stat(script); err == nil {
		return script, nil
	}
	npm := exec.Command("npm", "install", "--prefix", dir, "--no-audit", "--no-fund", "--ignore-scripts", providerPackage)
	if out, err := npm.CombinedOutput(); err != nil {
		return "", fmt.Errorf("install %s: %w\n%s", providerPackage, err, out)
	}
	return script, os.WriteFile(script, providerScript, 0o600)
}
