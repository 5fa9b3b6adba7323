package auth

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Realm is the mechanisms and the users of one SASL listener. It is safe for concurrent use.
type Realm struct {
	settings config.Security
	// mechanisms has the enabled mechanisms by their SASL names. It does not change.
	mechanisms map[string]Mechanism
	users      atomic.Pointer[scramUsers]
}

// scramUsers is the SCRAM users of one image.
type scramUsers struct {
	*image.Image
	// shapes takes a scan of all credentials, so it is worked out only at the first login after they have changed.
	shapes func() []credentialShape
}

// NewRealm returns a realm with the users in a listener's settings and in img.
func NewRealm(settings config.Security, img *image.Image) *Realm {
	realm := &Realm{settings: settings, mechanisms: map[string]Mechanism{}}
	for _, name := range settings.Mechanisms {
		realm.mechanisms[name] = realm.newMechanism(name)
	}
	realm.Update(img)
	return realm
}

// newMechanism returns nil for a name that it does not know, and a handshake for that name is then refused.
func (r *Realm) newMechanism(name string) Mechanism {
	switch name {
	case config.Plain:
		return plainMechanism{passwords: r.settings.PlainUsers}
	case config.ScramSHA256:
		return scramMechanism{realm: r, id: image.ScramSHA256}
	case config.ScramSHA512:
		return scramMechanism{realm: r, id: image.ScramSHA512}
	}
	return nil
}

// Update puts img's SCRAM users in force. Calls must not overlap.
func (r *Realm) Update(img *image.Image) {
	old, next := r.users.Load(), &scramUsers{Image: img}
	if old != nil && img.SameCredentials(old.Image) {
		next.shapes = old.shapes
	} else {
		next.shapes = sync.OnceValue(func() []credentialShape { return shapesOf(img) })
	}
	r.users.Store(next)
}

// CheckPassword reports whether the user could log in with the password, by any of the listener's mechanisms.
func (r *Realm) CheckPassword(user, password string) bool {
	return slices.ContainsFunc(r.settings.Mechanisms, func(name string) bool {
		checker, ok := r.mechanisms[name].(passwordChecker)
		return ok && checker.checkPassword(user, password)
	})
}
