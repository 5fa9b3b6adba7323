package clientconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
)

// These are the settings of OAUTHBEARER. All are Kafka's but TokenSetting, which holds a token itself.
const (
	TokenSetting        = "sasl.oauthbearer.token"
	TokenURLSetting     = "sasl.oauthbearer.token.endpoint.url"
	ClientIDSetting     = "sasl.oauthbearer.client.credentials.client.id"
	ClientSecretSetting = "sasl.oauthbearer.client.credentials.client.secret"
	ScopeSetting        = "sasl.oauthbearer.scope"
)

// ErrNoToken is in the error of a login for which no token could be had.
var ErrNoToken = errors.New("cannot get a token")

// tokenSource returns the token for one login.
type tokenSource func(ctx context.Context) (string, error)

func (c *Config) newOAuthMechanism(options map[string]string) (sasl.Mechanism, error) {
	source, err := c.newTokenSource(options)
	if err != nil {
		return nil, err
	}

	// Some services want to be told more than the token (KIP-342).
	extensions := map[string]string{}
	for pair := range strings.SplitSeq(c.Values["sasl.oauthbearer.extensions"], ",") {
		if name, value, ok := strings.Cut(strings.TrimSpace(pair), "="); ok {
			extensions[name] = value
		}
	}
	for option, value := range options {
		if name, ok := strings.CutPrefix(option, "extension_"); ok {
			extensions[name] = value
		}
	}

	authenticate := func(ctx context.Context) (oauth.Auth, error) {
		token, err := source(ctx)
		if err != nil {
			return oauth.Auth{}, fmt.Errorf("%w: %w", ErrNoToken, err)
		}
		return oauth.Auth{Token: strings.TrimSpace(token), Extensions: extensions}, nil
	}
	c.Authorization = func(ctx context.Context) (string, error) {
		login, err := authenticate(ctx)
		return "Bearer " + login.Token, err
	}
	return oauth.Oauth(authenticate), nil
}

func (c *Config) newTokenSource(options map[string]string) (tokenSource, error) {
	if token := c.Values[TokenSetting]; token != "" {
		return func(context.Context) (string, error) { return token, nil }, nil
	}
	if c.Values[TokenURLSetting] == "" {
		return nil, errors.New("OAUTHBEARER needs " + TokenURLSetting + ", or a token in " + TokenSetting)
	}
	endpoint, err := config.ParseIssuerURL(c.Values[TokenURLSetting])
	if err != nil {
		return nil, fmt.Errorf("%s %w", TokenURLSetting, err)
	}
	if endpoint.Scheme == "file" {
		// The file is read for each login, since whatever wrote it renews it.
		return func(context.Context) (string, error) { return c.env.readText(endpoint.Path) }, nil
	}

	flow := &credentialsFlow{turn: make(chan struct{}, 1), settings: clientcredentials.Config{
		TokenURL:     endpoint.String(),
		ClientID:     cmp.Or(c.Values[ClientIDSetting], c.Values["sasl.oauthbearer.client.id"], options["clientId"]),
		ClientSecret: cmp.Or(c.Values[ClientSecretSetting], c.Values["sasl.oauthbearer.client.secret"], options["clientSecret"]),
		Scopes:       strings.Fields(cmp.Or(c.Values[ScopeSetting], options["scope"])),
	}}
	if flow.settings.ClientID == "" || flow.settings.ClientSecret == "" {
		return nil, errors.New("the client-credentials flow needs " + ClientIDSetting + " and " + ClientSecretSetting)
	}
	flow.client, err = keystore.IssuerClient(options, c.env.Dial, c.env.ReadFile)
	return flow.token, err
}

// credentialsFlow gets tokens by the client-credentials grant (RFC 6749, section 4.4), and shares each among connections.
type credentialsFlow struct {
	settings clientcredentials.Config
	client   *http.Client

	// turn has one slot, which is held while the issuer is asked. It guards the fields below.
	turn    chan struct{}
	last    *oauth2.Token
	renewAt time.Time
}

// token renews after four fifths of a token's life, as Kafka's client does. That is before kgo logs in again, which would gain
// nothing with the old token. While the issuer is down, the old token serves for as long as it lasts.
func (f *credentialsFlow) token(ctx context.Context) (string, error) {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if time.Now().Before(f.renewAt) {
		return f.last.AccessToken, nil
	}

	next, err := f.settings.Token(context.WithValue(ctx, oauth2.HTTPClient, f.client))
	if err != nil && (f.last == nil || !time.Now().Before(f.last.Expiry)) {
		// The library's text has the issuer's whole answer, which may repeat the request.
		if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			return "", fmt.Errorf("the issuer answers with status %d and the error %.100q", refused.Response.StatusCode, refused.ErrorCode)
		}
		return "", err
	}
	if err == nil {
		f.last = next
	}
	// A token that came without a lifetime has a zero Expiry, and so is not used again.
	f.renewAt = time.Now().Add(max(time.Until(f.last.Expiry), 0) / 5 * 4)
	return f.last.AccessToken, nil
}
