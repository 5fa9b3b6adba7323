// Package scram is the server's side of SCRAM (RFC 5802) as Kafka speaks it: no channel binding, and names and
// passwords taken as they are. It is not a supported API.
//
// General libraries refuse librdkafka before 2.6.1, which repeats its own nonce in its last message.
package scram

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"regexp"
	"strings"
)

// Kafka's bounds on the iterations of a credential.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// Hash is a mechanism's hash function.
type Hash func() hash.Hash

// HashOf returns nil unless mechanism is one of Kafka's numbers for them.
func HashOf(mechanism int8) Hash {
	switch mechanism {
	case 1:
		return sha256.New
	case 2:
		return sha512.New
	}
	return nil
}

// Salted derives what a client proves that it knows.
func (h Hash) Salted(password string, salt []byte, iterations int32) ([]byte, error) {
	return pbkdf2.Key(h, password, salt, int(iterations), h().Size())
}

// Keys derives what the server stores.
func (h Hash) Keys(salted []byte) (storedKey, serverKey []byte) {
	return h.sum(h.mac(salted, "Client Key")), h.mac(salted, "Server Key")
}

func (h Hash) mac(key []byte, text string) []byte {
	m := hmac.New(h, key)
	m.Write([]byte(text))
	return m.Sum(nil)
}

func (h Hash) sum(b []byte) []byte {
	s := h()
	s.Write(b)
	return s.Sum(nil)
}

var (
	clientFirst = regexp.MustCompile(`^[ny],(?:a=([^,]*))?,(n=((?:[^,=]|=2C|=3D)+),r=([^,]+)(?:,[a-zA-Z]+=[^,]*)*)$`)
	clientFinal = regexp.MustCompile(`^(c=[^,]*,r=([^,]+)(?:,[^,]*)*),p=([^,]*)$`)
	nameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")

	errMalformed = errors.New("not a SCRAM message")
	errProof     = errors.New("wrong proof")
)

// Exchange is one login.
type Exchange struct {
	// User is who the client claims to be.
	User              string
	nonce, transcript string
}

// Begin reads the client's first message.
func Begin(message []byte) (*Exchange, error) {
	m := clientFirst.FindStringSubmatch(string(message))
	if m == nil {
		return nil, errMalformed
	}
	if m[1] != "" && m[1] != m[3] {
		return nil, errors.New("the client asks to act as another user")
	}
	return &Exchange{User: nameEscapes.Replace(m[3]), nonce: m[4] + rand.Text(), transcript: m[2]}, nil
}

// Challenge returns the server's first message.
func (e *Exchange) Challenge(salt []byte, iterations int32) []byte {
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", e.nonce, base64.StdEncoding.EncodeToString(salt), iterations)
	e.transcript += "," + challenge
	return []byte(challenge)
}

// Verify checks the client's last message, and returns the server's.
func (e *Exchange) Verify(h Hash, message, storedKey, serverKey []byte) ([]byte, error) {
	m := clientFinal.FindStringSubmatch(string(message))
	if m == nil || !strings.HasSuffix(m[2], e.nonce) {
		return nil, errMalformed
	}
	signed := e.transcript + "," + m[1]
	key, err := base64.StdEncoding.DecodeString(m[3])
	if err != nil || len(key) != h().Size() {
		return nil, errMalformed
	}
	subtle.XORBytes(key, key, h.mac(storedKey, signed))
	if !hmac.Equal(h.sum(key), storedKey) {
		return nil, errProof
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(h.mac(serverKey, signed))), nil
}
