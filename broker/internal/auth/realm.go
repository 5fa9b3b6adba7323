package auth

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kerberos"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Realm is the mechanisms and the users of one SASL listener. It is safe for concurrent use.
type Realm struct {
	settings config.Security
	// mechanisms has the enabled mechanisms by their SASL names. It does not change once Open has returned.
	mechanisms map[string]Mechanism
	// outcomes has an entry for each of the settings' mechanisms. The map does not change.
	outcomes map[string]*outcomeCounters
	users    atomic.Pointer[scramUsers]
	// tokens is nil without OAUTHBEARER.
	tokens *TokenVerifier
}

// Env is the world outside the broker, for the mechanisms that rely on an issuer or on a clock that others share.
type Env struct {
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// Now is the wall clock, by which tokens and tickets expire.
	Now func() time.Time
	// ReadData and WriteData read and durably replace a file in the data directory. Only TokenVerifier.Run calls them.
	ReadData  func(name string) ([]byte, error)
	WriteData func(name string, content []byte) error
	// Replays is shared by the broker's listeners, so that a ticket which one has seen is refused by all.
	Replays *kerberos.ReplayCache
	Log     zerolog.Logger

	// listener is set by Realm.Open.
	listener string
}

// scramUsers is the SCRAM users of one image.
type scramUsers struct {
	*image.Image
	// shapes takes a scan of all credentials, so it is worked out only at the first login after they have changed.
	shapes func() []credentialShape
}

// NewRealm returns a realm with the users in a listener's settings and in img.
func NewRealm(settings config.Security, img *image.Image) *Realm {
	realm := &Realm{settings: settings, mechanisms: map[string]Mechanism{}, outcomes: map[string]*outcomeCounters{}}
	for _, name := range settings.Mechanisms {
		realm.mechanisms[name] = realm.newMechanism(name)
		realm.outcomes[name] = new(outcomeCounters)
	}
	realm.Update(img)
	return realm
}

// Open sets up OAUTHBEARER and GSSAPI, if the listener has them. It reads files, and asks no other server. It must return before
// the first login.
func (r *Realm) Open(env Env) (err error) {
	env.listener = r.settings.Listener
	env.Log = env.Log.With().Str("listener", r.settings.Listener).Logger()
	if slices.Contains(r.settings.Mechanisms, config.OAuthBearer) {
		r.tokens, err = NewTokenVerifier(r.settings.OAuth, env)
		if err != nil {
			return fmt.Errorf("OAUTHBEARER: %w", err)
		}
		r.mechanisms[config.OAuthBearer] = oauthMechanism{r.tokens}
	}
	if slices.Contains(r.settings.Mechanisms, config.GSSAPI) {
		mechanism, err := newGSSAPIMechanism(r.settings.Kerberos, env)
		if err != nil {
			return fmt.Errorf("GSSAPI: %w", err)
		}
		r.mechanisms[config.GSSAPI] = mechanism
	}
	return nil
}

// Tokens returns the verifier of the listener's tokens, or nil if it does not offer OAUTHBEARER.
func (r *Realm) Tokens() *TokenVerifier { return r.tokens }

// TakesPasswords reports whether any of the listener's mechanisms has passwords.
func (r *Realm) TakesPasswords() bool {
	return slices.ContainsFunc(r.settings.Mechanisms, func(name string) bool {
		_, ok := r.mechanisms[name].(passwordChecker)
		return ok
	})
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
