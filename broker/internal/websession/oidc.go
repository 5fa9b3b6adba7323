package websession

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
)

const (
	// discoveryMaxAge is how long the issuer's endpoints are taken to stay the same.
	discoveryMaxAge   = time.Hour
	maxDiscoveryBytes = 1 << 20
	// maxIssuerCalls bounds the calls under way, since a visitor who has not logged in can cause one.
	maxIssuerCalls = 8
)

// ErrIssuer marks a failure that is no fault of the user's. It is never written.
var ErrIssuer = errors.New("the issuer cannot be used")

// OIDC is the authorization code flow of OpenID Connect, with PKCE (RFC 7636). It is safe for concurrent use. What it has to remember
// between its two steps is in the browser, so that each may go to another broker.
type OIDC struct {
	settings config.ConsoleLogin
	tokens   *auth.TokenVerifier
	calls    chan struct{}
	// discovered is nil until the first login.
	discovered atomic.Pointer[discovery]
}

// discovery is what the issuer says of itself.
type discovery struct {
	Issuer   string `json:"issuer"`
	AuthURL  string `json:"authorization_endpoint"`
	TokenURL string `json:"token_endpoint"`
	// AuthMethods lists the ways in which a client may present its secret. Without it, that is HTTP Basic.
	AuthMethods []string `json:"token_endpoint_auth_methods_supported"`

	fetched time.Time
}

// NewOIDC asks nothing of the issuer, which is that of tokens.
func NewOIDC(settings config.ConsoleLogin, tokens *auth.TokenVerifier) *OIDC {
	return &OIDC{settings: settings, tokens: tokens, calls: make(chan struct{}, maxIssuerCalls)}
}

// Begin returns where to send the browser, and the attempt, which only that browser may hold. Finish returns next again.
func (o *OIDC) Begin(ctx context.Context, next string) (location, attempt string, err error) {
	client, err := o.client(ctx)
	if err != nil {
		return "", "", err
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	location = client.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("nonce", nonce))
	return location, url.Values{"state": {state}, "nonce": {nonce}, "verifier": {verifier}, "next": {next}}.Encode(), nil
}

// Finish takes the parameters with which the issuer has sent the browser back, and returns who that is and until when. With an error,
// the token has at most a User, which is only a claim.
func (o *OIDC) Finish(ctx context.Context, attempt string, answer url.Values) (token auth.Token, next string, err error) {
	begun, _ := url.ParseQuery(attempt) // What cannot be parsed has no state.
	next = begun.Get("next")
	switch {
	case !isSame(begun.Get("state"), answer.Get("state")):
		return token, "", errors.New("this login was not begun in this browser and under this host name, or it has taken too long")
	case answer.Has("iss") && answer.Get("iss") != o.tokens.Issuer():
		return token, next, errors.New("the answer comes from another issuer")
	case answer.Has("error"):
		return token, next, fmt.Errorf("the issuer has refused the login (%.60q)", answer.Get("error"))
	}

	granted, err := o.redeem(ctx, answer.Get("code"), begun.Get("verifier"))
	if err != nil {
		return token, next, err
	}
	idToken, _ := granted.Extra("id_token").(string)
	token, err = o.tokens.VerifyFor(ctx, idToken, o.settings.OIDCClientID)
	nonce, _ := token.Claims["nonce"].(string)
	party, hasParty := token.Claims["azp"]
	switch {
	case err != nil:
		return token, next, fmt.Errorf("the ID token is refused: %w", err)
	case !isSame(begun.Get("nonce"), nonce) || hasParty && party != o.settings.OIDCClientID:
		return auth.Token{User: token.User}, next, errors.New("the ID token belongs to another login")
	}

	// Issuers often limit access by the other token, and let the ID token last much longer.
	if !granted.Expiry.IsZero() && granted.Expiry.Before(token.Expires) {
		token.Expires = granted.Expiry
	}
	return token, next, nil
}

func isSame(want, got string) bool {
	return want != "" && subtle.ConstantTimeCompare([]byte(want), []byte(got)) == 1
}

// redeem exchanges a code for tokens.
func (o *OIDC) redeem(ctx context.Context, code, verifier string) (*oauth2.Token, error) {
	client, err := o.client(ctx)
	if err != nil {
		return nil, err
	}
	release, err := o.takeCall()
	if err != nil {
		return nil, err
	}
	defer release()

	granted, err := client.Exchange(context.WithValue(ctx, oauth2.HTTPClient, o.tokens.Client()), code, oauth2.VerifierOption(verifier))
	// The library's errors can hold the issuer's answer, in which some issuers repeat the request with its secret.
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, fmt.Errorf("the issuer has refused the code with status %d (%.60q)", refused.Response.StatusCode, refused.ErrorCode)
	}
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("%w: %w", ErrIssuer, unreachable)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: its answer holds no token", ErrIssuer)
	}
	return granted, nil
}

func (o *OIDC) takeCall() (release func(), err error) {
	select {
	case o.calls <- struct{}{}:
		return func() { <-o.calls }, nil
	default:
		return nil, fmt.Errorf("%w: %d calls to it are under way", ErrIssuer, maxIssuerCalls)
	}
}

func (o *OIDC) client(ctx context.Context) (*oauth2.Config, error) {
	found := o.discovered.Load()
	if found == nil || time.Since(found.fetched) > discoveryMaxAge {
		var err error
		found, err = o.discover(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrIssuer, err)
		}
		o.discovered.Store(found)
	}

	style := oauth2.AuthStyleInHeader
	if o.settings.OIDCClientSecret == "" || found.AuthMethods != nil && !slices.Contains(found.AuthMethods, "client_secret_basic") {
		style = oauth2.AuthStyleInParams
	}
	scopes := strings.Fields("openid " + strings.ReplaceAll(o.settings.OIDCScope, ",", " "))
	slices.Sort(scopes)
	return &oauth2.Config{
		ClientID: o.settings.OIDCClientID, ClientSecret: o.settings.OIDCClientSecret, RedirectURL: o.settings.OIDCRedirectURL,
		Scopes: slices.Compact(scopes), Endpoint: oauth2.Endpoint{AuthURL: found.AuthURL, TokenURL: found.TokenURL, AuthStyle: style},
	}, nil
}

func (o *OIDC) discover(ctx context.Context) (*discovery, error) {
	release, err := o.takeCall()
	if err != nil {
		return nil, errors.New("it is slow to answer")
	}
	defer release()

	location := strings.TrimSuffix(o.tokens.Issuer(), "/") + "/.well-known/openid-configuration"
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	resp, err := o.tokens.Client().Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers with status %d", location, resp.StatusCode)
	}
	return parseDiscovery(resp.Body, o.tokens.Issuer())
}

func parseDiscovery(body io.Reader, issuer string) (*discovery, error) {
	found := &discovery{fetched: time.Now()}
	if err := json.NewDecoder(io.LimitReader(body, maxDiscoveryBytes)).Decode(found); err != nil {
		return nil, fmt.Errorf("its openid-configuration is not JSON of at most 1 MiB: %w", err)
	}
	// The endpoints get the user's password and the client's secret, so they must be as well protected as the issuer.
	isSafe := func(endpoint string) bool {
		return strings.HasPrefix(endpoint, "https://") || strings.HasPrefix(endpoint, "http://") && strings.HasPrefix(issuer, "http://")
	}
	switch {
	case found.Issuer != issuer:
		return nil, fmt.Errorf("it calls itself %.200q, and sasl.oauthbearer.expected.issuer is %q", found.Issuer, issuer)
	case !isSafe(found.AuthURL) || !isSafe(found.TokenURL):
		return nil, errors.New("it has no authorization_endpoint and token_endpoint with HTTPS")
	}
	return found, nil
}
