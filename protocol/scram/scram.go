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

// HashOf returns the hash function of a mechanism, by its number in Kafka's protocol, or nil for an unknown one.
func HashOf(mechanism int8) Hash {
	switch mechanism {
	case 1:
		return sha256.New
	case 2:
		return sha512.New
	}
	return nil
}

// Salted derives the RFC's SaltedPassword, which is what a client proves that it knows.
func (h Hash) Salted(password string, salt []byte, iterations int32) ([]byte, error) {
	return pbkdf2.Key(h, password, salt, int(iterations), h().Size())
}

// Keys derives what the server stores. The stored key checks a client's proof, and the server key signs the server's answer.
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
	// The groups of clientFirst are the authorization ID, the message without its GS2 header, the user and the client's nonce.
	clientFirst = regexp.MustCompile(`^[ny],(?:a=([^,]*))?,(n=((?:[^,=]|=2C|=3D)+),r=([^,]+)(?:,[a-zA-Z]+=[^,]*)*)$`)
	// The groups of clientFinal are the message without its proof, the nonce and the proof.
	clientFinal = regexp.MustCompile(`^(c=[^,]*,r=([^,]+)(?:,[^,]*)*),p=([^,]*)$`)
	nameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")

	errMalformed = errors.New("not a SCRAM message")
	errProof     = errors.New("wrong proof")
)

// Exchange is one login.
type Exchange struct {
	// User is who the client claims to be.
	User string

	nonce      string // the client's nonce followed by the server's
	transcript string // the messages so far, which begin the RFC's AuthMessage
}

// Begin reads the client's first message.
func Begin(message []byte) (*Exchange, error) {
	m := clientFirst.FindStringSubmatch(string(message))
	if m == nil {
		return nil, errMalformed
	}
	authorizationID, bare, user, clientNonce := m[1], m[2], m[3], m[4]
	if authorizationID != "" && authorizationID != user {
		return nil, errors.New("the client asks to act as another user")
	}
	return &Exchange{User: nameEscapes.Replace(user), nonce: clientNonce + rand.Text(), transcript: bare}, nil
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
	if m == nil {
		return nil, errMalformed
	}
	withoutProof, nonce, encodedProof := m[1], m[2], m[3]

	// The nonce only has to end with the expected one, because old versions of librdkafka put their own before it again.
	if !strings.HasSuffix(nonce, e.nonce) {
		return nil, errMalformed
	}
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	if err != nil || len(proof) != h().Size() {
		return nil, errMalformed
	}

	// The proof is the client key XOR a signature of the whole exchange. Undoing that must give the key whose hash is stored.
	authMessage := e.transcript + "," + withoutProof
	clientKey := proof
	subtle.XORBytes(clientKey, proof, h.mac(storedKey, authMessage))
	if !hmac.Equal(h.sum(clientKey), storedKey) {
		return nil, errProof
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(h.mac(serverKey, authMessage))), nil
}
