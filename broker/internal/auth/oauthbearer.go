package auth

import (
	"context"
	"errors"
	"strings"
	"time"
)

// invalidToken is all that a client learns of why its token was refused (RFC 7628, section 3.2.2).
const invalidToken = `{"status":"invalid_token"}`

// oauthMechanism is SASL/OAUTHBEARER (RFC 7628, KIP-768).
type oauthMechanism struct{ tokens *TokenVerifier }

func (m oauthMechanism) Begin() Exchange { return &oauthExchange{tokens: m.tokens} }

type oauthExchange struct {
	tokens *TokenVerifier
	user   string
	// refused is set once the client has been sent invalidToken. The login fails when it acknowledges that.
	refused *refusal
}

func (e *oauthExchange) ClaimedUser() string { return e.user }

// Step verifies the token in the client's first message.
func (e *oauthExchange) Step(message []byte) ([]byte, *Identity, error) {
	if e.refused != nil {
		return nil, nil, e.refused
	}
	authorizationID, raw, ok := parseOAuthMessage(string(message))
	if !ok {
		const told = "Authentication failed: Invalid OAUTHBEARER client first message"
		return nil, nil, &refusal{told, errors.New("the message is not that of RFC 7628")}
	}

	// The wait for a fetch of the keys has a bound of its own, and ends when the broker stops.
	token, err := e.tokens.Verify(context.Background(), raw)
	e.user = token.User
	if err != nil {
		e.refused = &refusal{invalidToken, err}
		return []byte(invalidToken), nil, nil
	}
	if authorizationID != "" && authorizationID != token.User {
		const told = "Authentication failed: Client requested an authorization id that is different from the token's principal name"
		return nil, nil, &refusal{told, errors.New("a user cannot act as another")}
	}

	// The client is told the lifetime in milliseconds, where 0 would mean for ever.
	return nil, &Identity{User: token.User, Lifetime: max(token.Expires.Sub(e.tokens.now()), time.Millisecond)}, nil
}

// parseOAuthMessage reads "n,[a=ID],", and then pairs "key=value" of which each lies between two bytes 1, and a last byte 1. The
// pair with the key "auth" has the token. The others are extensions (KIP-342), which are ignored as Kafka's own handler does.
func parseOAuthMessage(message string) (authorizationID, token string, ok bool) {
	header, pairs, _ := strings.Cut(message, ",\x01")
	pairs, ended := strings.CutSuffix(pairs, "\x01\x01")
	escapedID, namesUser := strings.CutPrefix(header, "n,a=")
	if !ended || !namesUser && header != "n," {
		return "", "", false
	}
	if namesUser {
		authorizationID = strings.NewReplacer("=2C", ",", "=3D", "=").Replace(escapedID)
	}

	for pair := range strings.SplitSeq(pairs, "\x01") {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair || key == "auth" && token != "" {
			return "", "", false
		}
		if key == "auth" {
			token = BearerToken(value)
		}
	}
	return authorizationID, token, token != ""
}

// BearerToken returns the token in the value of an Authorization header (RFC 6750), or "" if it has another scheme.
func BearerToken(authorization string) string {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
