package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
)

const (
	maxTokenBytes = 64 << 10
	maxUserBytes  = 1024
	// maxKeysTried bounds the work for a token that does not say which key has signed it.
	maxKeysTried = 16
	// maxTokenLifetime bounds the session of a token that never seems to expire. Clients count a lifetime in nanoseconds, and a
	// longer one could overflow there.
	maxTokenLifetime = 10 * 365 * 24 * time.Hour
)

// TokenVerifier verifies the signed JSON Web Tokens (RFC 7519) of one issuer. It is safe for concurrent use.
type TokenVerifier struct {
	settings config.OAuth
	now      func() time.Time
	keys     *issuerKeys
}

// Token is what a verified token says.
type Token struct {
	// User is the name without "User:".
	User string
	// Expires is when a session that begins now with this token must end.
	Expires time.Time
	Claims  map[string]any
}

// NewTokenVerifier asks nothing of the issuer. Unless the keys are in a file, the verifier needs Run.
func NewTokenVerifier(settings config.OAuth, env Env) (*TokenVerifier, error) {
	location, err := config.ParseIssuerURL(settings.KeysURL)
	if err != nil {
		return nil, err
	}
	client, err := keystore.IssuerClient(settings.ModuleOptions, env.Dial, os.ReadFile)
	if err != nil {
		return nil, err
	}
	return &TokenVerifier{settings: settings, now: env.Now, keys: newIssuerKeys(location, settings, client, env)}, nil
}

// Run keeps the issuer's keys fresh until ctx ends. It returns at once if they are in a file.
func (v *TokenVerifier) Run(ctx context.Context) { v.keys.run(ctx) }

// Issuer returns sasl.oauthbearer.expected.issuer, which is empty if any issuer will do.
func (v *TokenVerifier) Issuer() string { return v.settings.Issuer }

// Client returns the client with which the issuer is reached.
func (v *TokenVerifier) Client() *http.Client { return v.keys.client }

// Verify accepts a token that the issuer has signed for this cluster, and that is valid now. If its key is unknown, the call may
// wait for a fetch. An error never holds the token. With one, the Token has at most a User, which is good only for the log.
func (v *TokenVerifier) Verify(ctx context.Context, raw string) (Token, error) {
	return v.verify(ctx, raw, v.settings.Audience)
}

// VerifyFor is Verify with another audience. An ID token of OpenID Connect has the client's ID as its audience.
func (v *TokenVerifier) VerifyFor(ctx context.Context, raw, audience string) (Token, error) {
	return v.verify(ctx, raw, []string{audience})
}

func (v *TokenVerifier) verify(ctx context.Context, raw string, audience []string) (Token, error) {
	payload, err := v.verifySignature(ctx, raw)
	if err != nil {
		return Token{}, err
	}

	var claims map[string]any
	if err := json.Unmarshal(payload, &claims); err != nil {
		return Token{}, errors.New("the token's claims are not a JSON object")
	}
	user, _ := claims[v.settings.UserClaim].(string)
	if strings.TrimSpace(user) == "" || len(user) > maxUserBytes {
		return Token{}, fmt.Errorf("the token's claim %q is not a name of 1 to %d bytes", v.settings.UserClaim, maxUserBytes)
	}

	expires, err := v.checkTimes(claims)
	if err == nil {
		err = checkParties(claims, v.settings.Issuer, audience)
	}
	if err != nil {
		return Token{User: user}, err
	}
	return Token{User: user, Expires: expires, Claims: claims}, nil
}

// signatureAlgorithms are the asymmetric ones. With a symmetric one, whoever can verify a token can also make one.
func signatureAlgorithms() []jose.SignatureAlgorithm {
	return []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	}
}

// verifySignature returns the token's payload. Keys come only from the issuer, and never from the token's own header.
func (v *TokenVerifier) verifySignature(ctx context.Context, raw string) ([]byte, error) {
	if len(raw) > maxTokenBytes {
		return nil, fmt.Errorf("the token has %d bytes, and the limit is %d", len(raw), maxTokenBytes)
	}
	signed, err := jose.ParseSignedCompact(raw, signatureAlgorithms())
	if unexpected, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return nil, fmt.Errorf("the token's algorithm is %.20q, and not an asymmetric signature", unexpected.Got)
	}
	if err != nil {
		return nil, errors.New("the token is not a signed JSON Web Token")
	}

	id := signed.Signatures[0].Header.KeyID
	payload, tried := tryKeys(signed, v.keys.current())
	if payload == nil && (tried == 0 || id == "") {
		v.keys.refetch(ctx)
		payload, tried = tryKeys(signed, v.keys.current())
	}
	switch {
	case payload != nil:
		return payload, nil
	case tried == 0:
		return nil, fmt.Errorf("the token's key %.100q is not among the issuer's keys that the broker has", id)
	}
	return nil, errors.New("the token's signature is wrong")
}

// tryKeys returns the payload if one of the keys has signed it, and how many of them fitted the token's header.
func tryKeys(signed *jose.JSONWebSignature, keys []jose.JSONWebKey) (payload []byte, tried int) {
	header := signed.Signatures[0].Header
	for _, key := range keys {
		isNamed := header.KeyID == "" || header.KeyID == key.KeyID
		allowsAlgorithm := key.Algorithm == "" || key.Algorithm == header.Algorithm
		if !isNamed || !allowsAlgorithm || tried == maxKeysTried {
			continue
		}
		tried++
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload, tried
		}
	}
	return nil, tried
}

// checkTimes returns when a session must end.
func (v *TokenVerifier) checkTimes(claims map[string]any) (expires time.Time, err error) {
	now, skew := v.now(), v.settings.ClockSkew
	timeOf := func(claim string) (time.Time, bool) {
		seconds, ok := claims[claim].(float64)
		latest := float64(now.Add(maxTokenLifetime).Unix())
		return time.UnixMilli(int64(1000 * min(max(seconds, 0), latest))).UTC(), ok
	}

	expires, hasExpiry := timeOf("exp")
	begins, hasBeginning := timeOf("nbf")
	switch {
	case !hasExpiry:
		return expires, errors.New("the token has no time in its claim exp")
	case !hasBeginning && claims["nbf"] != nil:
		return expires, errors.New("the token's claim nbf is not a time")
	case !now.Before(expires.Add(skew)):
		return expires, fmt.Errorf("the token expired at %s", expires.Format(time.RFC3339))
	case now.Add(skew).Before(begins):
		return expires, fmt.Errorf("the token is not valid before %s", begins.Format(time.RFC3339))
	case !now.Before(expires):
		// Only the allowance for the issuer's clock lets this token in, so its session lasts as long as that does.
		return expires.Add(skew), nil
	}
	return expires, nil
}

// checkParties checks who has issued the token and for whom, unless nothing is expected.
func checkParties(claims map[string]any, issuer string, audience []string) error {
	if got, _ := claims["iss"].(string); issuer != "" && got != issuer {
		return fmt.Errorf("the token's issuer is %.200q, and not %q", got, issuer)
	}

	// The claim is one text or a list of them.
	got, isList := claims["aud"].([]any)
	if !isList {
		got = []any{claims["aud"]}
	}
	isNamed := func(expected string) bool { return slices.Contains(got, any(expected)) }
	if len(audience) > 0 && !slices.ContainsFunc(audience, isNamed) {
		return fmt.Errorf("the token's audience is %.200q, and not one of %q", fmt.Sprint(claims["aud"]), audience)
	}
	return nil
}
