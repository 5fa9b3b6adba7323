package auth

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Realm is the users of one SASL listener.
type Realm struct {
	settings config.Security
	users    atomic.Pointer[scramUsers]
}

// scramUsers is the SCRAM users of one image.
type scramUsers struct {
	*image.Image
	// shapes is worked out at the first login after a change of the credentials.
	shapes func() []credentialShape
}

// NewRealm returns the users in a listener's settings and in img.
func NewRealm(settings config.Security, img *image.Image) *Realm {
	r := &Realm{settings: settings}
	r.Update(img)
	return r
}

// Update puts img's SCRAM users in force. Calls must not overlap.
func (r *Realm) Update(img *image.Image) {
	next := &scramUsers{Image: img}
	if old := r.users.Load(); old != nil && img.SameCredentials(old.Image) {
		next.shapes = old.shapes
	} else {
		next.shapes = sync.OnceValue(func() []credentialShape { return shapesOf(img) })
	}
	r.users.Store(next)
}

func scramNumber(mechanism string) image.Mechanism {
	if mechanism == config.ScramSHA256 {
		return image.ScramSHA256
	}
	return image.ScramSHA512
}

// ScramName returns the name of a SCRAM mechanism, or "" for a number that stands for none.
func ScramName(mechanism image.Mechanism) string {
	switch mechanism {
	case image.ScramSHA256:
		return config.ScramSHA256
	case image.ScramSHA512:
		return config.ScramSHA512
	}
	return ""
}

// credential makes one up, which no password fits, for an unknown user: the exchange then does not stop short.
func (r *Realm) credential(user, mechanism string) *image.CredentialRecord {
	users := r.users.Load()
	decoy := users.decoy(user, scramNumber(mechanism)) // It is made for a known user too, so that both take the same time.
	return cmp.Or(users.Credential(user, scramNumber(mechanism)), decoy)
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
