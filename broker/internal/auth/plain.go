package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"strings"
)

var errPlainRefused = errors.New("the PLAIN message is malformed, or its password is wrong")

// plainMechanism is SASL/PLAIN (RFC 4616), with the users in a listener's sasl.jaas.config.
type plainMechanism struct {
	passwords map[string]string
}

func (m plainMechanism) Begin() Exchange { return &plainExchange{mechanism: m} }

// checkPassword compares hashes, so that its time depends neither on the password's length nor on whether the user exists.
func (m plainMechanism) checkPassword(user, password string) bool {
	stored, known := m.passwords[user]
	want, got := sha256.Sum256([]byte(stored)), sha256.Sum256([]byte(password))
	return hmac.Equal(want[:], got[:]) && known && password != ""
}

type plainExchange struct {
	mechanism plainMechanism
	user      string
}

func (e *plainExchange) ClaimedUser() string { return e.user }

// Step checks the exchange's only message, which is "authorization ID, NUL, user, NUL, password".
func (e *plainExchange) Step(token []byte) ([]byte, *Identity, error) {
	fields := strings.Split(string(token), "\x00")
	if len(fields) != 3 {
		return nil, nil, errPlainRefused
	}
	authorizationID, user, password := fields[0], fields[1], fields[2]
	e.user = user

	// As in Kafka, a user cannot ask to act as another.
	actsAsItself := authorizationID == "" || authorizationID == user
	if !e.mechanism.checkPassword(user, password) || !actsAsItself || user == "" {
		return nil, nil, errPlainRefused
	}
	return nil, &Identity{User: user}, nil
}
