package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Realm is the users of one SASL listener.
type Realm struct {
	settings config.Security
	images   *image.Feed
}

// NewRealm returns the users in a listener's settings and in the metadata.
func NewRealm(settings config.Security, images *image.Feed) *Realm {
	return &Realm{settings, images}
}

func scramNumber(mechanism string) image.Mechanism {
	if mechanism == config.ScramSHA256 {
		return image.ScramSHA256
	}
	return image.ScramSHA512
}

// credential makes one up, which no password fits, for an unknown user: the exchange then does not stop short.
func (r *Realm) credential(user, mechanism string) *image.CredentialRecord {
	img := r.images.Current()
	if c := img.Credential(user, scramNumber(mechanism)); c != nil {
		return c
	}
	// Like a real salt, it is the same on every broker and after a restart.
	salt := sha256.Sum256([]byte(img.ClusterID() + mechanism + user))
	return &image.CredentialRecord{Mechanism: scramNumber(mechanism), Iterations: scram.MinIterations, Salt: salt[:24]}
}

func (r *Realm) checkPlain(user, password string) bool {
	want, known := r.settings.PlainUsers[user]
	a, b := sha256.Sum256([]byte(want)), sha256.Sum256([]byte(password))
	return hmac.Equal(a[:], b[:]) && known && password != ""
}

// CheckPassword reports whether the user could log in with the password, by any of the listener's mechanisms.
func (r *Realm) CheckPassword(user, password string) bool {
	return slices.ContainsFunc(r.settings.Mechanisms, func(mechanism string) bool {
		if mechanism == config.Plain {
			return r.checkPlain(user, password)
		}
		c := r.credential(user, mechanism)
		h := scram.HashOf(int8(c.Mechanism))
		salted, err := h.Salted(password, c.Salt, c.Iterations)
		stored, _ := h.Keys(salted)
		return err == nil && hmac.Equal(stored, c.StoredKey)
	})
}

// plain checks the one message of PLAIN (RFC 4616).
func (r *Realm) plain(message []byte) (user string, ok bool) {
	fields := strings.Split(string(message), "\x00")
	if len(fields) != 3 {
		return "", false
	}
	return fields[1], r.checkPlain(fields[1], fields[2]) && (fields[0] == "" || fields[0] == fields[1])
}
