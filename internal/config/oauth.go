package config

import (
	"errors"
	"net/url"
	"time"
)

const jwksURLSetting = "sasl.oauthbearer.jwks.endpoint.url"

// OAuth is how one listener verifies the tokens of OAUTHBEARER.
type OAuth struct {
	KeysURL         string        `config:"sasl.oauthbearer.jwks.endpoint.url"`
	Refresh         time.Duration `config:"sasl.oauthbearer.jwks.endpoint.refresh.ms"`
	RetryBackoff    time.Duration `config:"sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"`
	RetryBackoffMax time.Duration `config:"sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"`
	// Issuer and Audience are empty only if AnyIssuer or AnyAudience allows that. One that is set is always checked.
	Issuer      string        `config:"sasl.oauthbearer.expected.issuer"`
	Audience    []string      `config:"sasl.oauthbearer.expected.audience"`
	AnyIssuer   bool          `config:"sasl.oauthbearer.allow.unverified.issuer"`
	AnyAudience bool          `config:"sasl.oauthbearer.allow.unverified.audience"`
	UserClaim   string        `config:"sasl.oauthbearer.sub.claim.name"`
	ClockSkew   time.Duration `config:"sasl.oauthbearer.clock.skew.seconds"`
	// ModuleOptions are those of the listener's OAuthBearerLoginModule.
	ModuleOptions map[string]string
}

// oauthRows are the settings of OAUTHBEARER, which a listener can have for itself.
func oauthRows() []*setting {
	return []*setting{
		row(jwksURLSetting, text, none, parsedBy("an https:, http: or file: URL", ParseIssuerURL), static).
			withHelp("Where the issuer publishes the keys that sign its tokens."),
		row("sasl.oauthbearer.jwks.endpoint.refresh.ms", long, "3600000", atLeast(100), static).
			withHelp("Time between two fetches of the keys. A token with an unknown key brings one about sooner."),
		row("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", long, "100", atLeast(1), static).
			withHelp("Pause after a failed fetch of the keys. It doubles with each further failure."),
		row("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", long, "10000", atLeast(1), static).
			withHelp("Longest such pause."),
		row("sasl.oauthbearer.expected.issuer", text, none, unbounded, static).
			withHelp("What a token's `iss` claim must be."),
		row("sasl.oauthbearer.expected.audience", list, "", unbounded, static).
			withHelp("Values of which a token's `aud` claim must have one."),
		row("sasl.oauthbearer.allow.unverified.issuer", boolean, "false", unbounded, static).
			withHelp("Whether the broker starts without an expected issuer, and then takes any."),
		row("sasl.oauthbearer.allow.unverified.audience", boolean, "false", unbounded, static).
			withHelp("Whether the broker starts without an expected audience, and then takes tokens that are meant for other services."),
		row("sasl.oauthbearer.sub.claim.name", text, "sub", notEmpty(unbounded), static).
			withHelp("The claim that holds the user's name."),
		row("sasl.oauthbearer.scope.claim.name", text, "scope", unbounded, noEffect).
			withHelp("The claim that holds the scopes. As in Kafka, rights come from ACLs and not from scopes."),
		row("sasl.oauthbearer.clock.skew.seconds", integer, "30", atLeast(0), static).
			withHelp("How far the issuer's clock may differ from the broker's."),
	}
}

func newOAuth(value func(name string) string, moduleOptions map[string]string) OAuth {
	o := OAuth{ModuleOptions: moduleOptions}
	fillFields(&o, value)
	return o
}

// ParseIssuerURL reads the URL of an issuer's keys or tokens. The path of a file: URL is in Path, also if it is relative.
func ParseIssuerURL(value string) (*url.URL, error) {
	u, err := url.Parse(value)
	switch {
	case err != nil:
	case (u.Scheme == "https" || u.Scheme == "http") && u.Host != "":
		return u, nil
	case u.Scheme == "file" && (u.Host == "" || u.Host == "localhost") && u.Path+u.Opaque != "":
		u.Path, u.Opaque = u.Path+u.Opaque, ""
		return u, nil
	}
	return nil, errors.New("must be a URL such as https://HOST/PATH or file:///PATH")
}

func (s *Security) checkOAuth() error {
	o := &s.OAuth
	switch {
	case !s.offers(OAuthBearer):
	case o.KeysURL == "":
		return errors.New("OAUTHBEARER needs " + jwksURLSetting + "; Kafka's unsecured tokens are not supported")
	case o.Issuer == "" && !o.AnyIssuer:
		return errors.New("OAUTHBEARER needs sasl.oauthbearer.expected.issuer, or sasl.oauthbearer.allow.unverified.issuer=true")
	case len(o.Audience) == 0 && !o.AnyAudience:
		return errors.New("OAUTHBEARER needs sasl.oauthbearer.expected.audience, or sasl.oauthbearer.allow.unverified.audience=true")
	}
	return nil
}
