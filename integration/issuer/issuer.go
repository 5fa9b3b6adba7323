// Package issuer runs issuers of tokens on loopback, for tests. StartMock needs Go alone, and StartProvider runs npm's oidc-provider,
// which is a real one. A test has the key of either, so that it can also make the tokens that a broker must refuse.
package issuer

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	// Audience is that of every access token.
	Audience = "kafka"
	// ClientID and ClientSecret get a token by the client-credentials flow. The ID is also the user's name.
	ClientID     = "orders"
	ClientSecret = "orders-secret"
)

// Claims are a token's content. A nil value leaves the claim out.
type Claims = map[string]any

// Issuer is a running issuer.
type Issuer struct {
	URL string
	// Key is the private key that the issuer began with.
	Key jose.JSONWebKey
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// NewKey makes a private key for ES256, or for RS256, which takes much longer.
func NewKey(algorithm jose.SignatureAlgorithm) jose.JSONWebKey {
	var key crypto.Signer = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if algorithm == jose.RS256 {
		key = must(rsa.GenerateKey(rand.Reader, 2048))
	}
	return jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(algorithm), Use: "sig"}
}

// KeySet returns the public parts of the keys, as an issuer publishes them.
func KeySet(keys ...jose.JSONWebKey) []byte {
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, key := range keys {
		set.Keys = append(set.Keys, key.Public())
	}
	return must(json.Marshal(set))
}

// KeysURL returns where the issuer publishes its keys.
func (i Issuer) KeysURL() string { return i.URL + "/jwks" }

// TokenURL returns where the issuer gives out tokens.
func (i Issuer) TokenURL() string { return i.URL + "/token" }

// Settings returns the settings of a broker that takes this issuer's tokens, once a listener offers OAUTHBEARER.
func (i Issuer) Settings() map[string]string {
	return map[string]string{
		"sasl.oauthbearer.jwks.endpoint.url": i.KeysURL(),
		"sasl.oauthbearer.expected.issuer":   i.URL,
		"sasl.oauthbearer.expected.audience": Audience,
	}
}

func (i Issuer) payload(user string, changes []Claims) []byte {
	now := time.Now().Unix()
	claims := Claims{"iss": i.URL, "aud": Audience, "sub": user, "iat": now, "exp": now + 3600}
	for _, change := range changes {
		maps.Copy(claims, change)
	}
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return must(json.Marshal(claims))
}

// Token returns a token that is good for an hour, unless the changes say otherwise.
func (i Issuer) Token(user string, changes ...Claims) string {
	return i.TokenBy(i.Key, user, changes...)
}

// TokenBy is Token with another key.
func (i Issuer) TokenBy(key jose.JSONWebKey, user string, changes ...Claims) string {
	options := new(jose.SignerOptions)
	if key.KeyID != "" {
		options.WithHeader("kid", key.KeyID)
	}
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key.Key}, options))
	return must(must(signer.Sign(i.payload(user, changes))).CompactSerialize())
}

// BadTokens returns tokens for the user that every broker must refuse, by what is wrong with each.
func (i Issuer) BadTokens(user string) map[string]string {
	stranger := NewKey(jose.SignatureAlgorithm(i.Key.Algorithm))
	impostor := stranger
	impostor.KeyID = i.Key.KeyID
	// A verifier that lets the token choose the algorithm takes the public key for a shared secret.
	symmetric := jose.JSONWebKey{Key: KeySet(i.Key), KeyID: i.Key.KeyID, Algorithm: string(jose.HS256)}

	encode := base64.RawURLEncoding.EncodeToString
	parts, now := strings.Split(i.Token("somebody-else"), "."), time.Now().Unix()
	return map[string]string{
		"expired":          i.Token(user, Claims{"iat": now - 7200, "exp": now - 3600}),
		"not valid yet":    i.Token(user, Claims{"nbf": now + 1800}),
		"no expiry":        i.Token(user, Claims{"exp": nil}),
		"no subject":       i.Token(user, Claims{"sub": nil}),
		"another issuer":   i.Token(user, Claims{"iss": i.URL + "/other"}),
		"no issuer":        i.Token(user, Claims{"iss": nil}),
		"another audience": i.Token(user, Claims{"aud": []string{"billing", Audience + "2"}}),
		"no audience":      i.Token(user, Claims{"aud": nil}),
		"unsigned":         encode([]byte(`{"alg":"none"}`)) + "." + encode(i.payload(user, nil)) + ".",
		"wrongly signed":   i.TokenBy(impostor, user),
		"unknown key":      i.TokenBy(stranger, user),
		"symmetric":        i.TokenBy(symmetric, user),
		"altered":          parts[0] + "." + encode(i.payload(user, nil)) + "." + parts[2],
		"no token":         "abc",
	}
}
