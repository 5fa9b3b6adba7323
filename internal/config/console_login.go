package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// ConsoleLogin holds the settings of the console's login page.
type ConsoleLogin struct {
	OIDCClientID     string        `config:"http.oidc.client.id"` // "": no single sign-on
	OIDCClientSecret string        `config:"http.oidc.client.secret"`
	OIDCRedirectURL  string        `config:"http.oidc.redirect.url"`
	OIDCScope        string        `config:"http.oidc.scope"`
	SessionMaxAge    time.Duration `config:"http.session.max.age.ms"`
	TrustedProxies   []netip.Prefix
}

func consoleLoginRows() []*setting {
	return []*setting{
		row("http.oidc.client.id", text, none, unbounded, static).
			withHelp("The console's client ID at the issuer of the first listener with OAUTHBEARER. It turns single sign-on on."),
		row("http.oidc.client.secret", password, none, unbounded, static).
			withHelp("That client's secret. A public client has none."),
		row("http.oidc.redirect.url", text, none, parsedBy("https://.../oauth/callback", parseRedirectURL), static).
			withHelp("The console's `/oauth/callback` as browsers reach it."),
		row("http.oidc.scope", text, "openid", unbounded, static).
			withHelp("Scopes that the console asks for besides `openid`, such as the one that holds the user's name."),
		row("http.session.max.age.ms", long, "28800000", between(1000, 604_800_000), static).
			withHelp("Longest that a browser stays logged in to the console."),
		row("http.trusted.proxies", list, "", parsedBy("IP addresses and networks", parseNetworks), static).
			withHelp("Proxies whose X-Forwarded-For and X-Forwarded-Proto are believed."),
	}
}

// ConsoleLogin returns the settings of the console's login page.
func (b *Broker) ConsoleLogin() ConsoleLogin {
	var c ConsoleLogin
	fillFields(&c, b.value)
	c.TrustedProxies, _ = parseNetworks(b.value("http.trusted.proxies"))
	return c
}

func parseRedirectURL(value string) (*url.URL, error) {
	parsed, err := url.Parse(value)
	if err != nil || parsed.Scheme != "https" || parsed.Host == "" || !strings.HasSuffix(parsed.Path, "/oauth/callback") {
		return nil, errors.New("must begin with https:// and end with /oauth/callback")
	}
	return parsed, nil
}

func parseNetworks(value string) (networks []netip.Prefix, err error) {
	for _, item := range splitList(value) {
		if addr, err := netip.ParseAddr(item); err == nil {
			networks = append(networks, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
			continue
		}
		network, err := netip.ParsePrefix(item)
		if err != nil {
			return nil, fmt.Errorf("%q is neither an IP address nor a network such as 10.0.0.0/8", item)
		}
		networks = append(networks, network)
	}
	return networks, nil
}
