package auth

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Login is the SASL state of one connection. It belongs to the connection's reader, except for Revoked. After any error
// the connection must be closed.
type Login struct {
	realm     *Realm
	state     loginState
	mechanism string
	exchange  *scram.Exchange
	claimed   string // the name in the newest attempt
	user      string // empty until the first login
	expires   time.Time

	// scramUser is set once a SCRAM login has succeeded.
	scramUser atomic.Pointer[scramUser]
	// checkedIndex is that of the newest image in which Admit has found the user.
	checkedIndex uint64
}

type scramUser struct {
	name      string
	mechanism image.Mechanism
}

type loginState int8

const (
	wantsHandshake loginState = iota
	wantsToken
	wantsBareToken // after a handshake of version 0, tokens come without Kafka's header
	loggedIn
	failed
)

// NewLogin returns the state of a new connection.
func (r *Realm) NewLogin() *Login { return &Login{realm: r} }

// Settings returns the listener's.
func (l *Login) Settings() *config.Security { return &l.realm.settings }

// Done reports whether the client has logged in, and is not doing so again.
func (l *Login) Done() bool { return l.state == loggedIn }

// WantsBareToken reports whether the next frame is a token and not a request.
func (l *Login) WantsBareToken() bool { return l.state == wantsBareToken }

// Principal is who has logged in.
func (l *Login) Principal() string { return UserPrefix + l.user }

// Refusal adds to an error, for the log, who tried to log in.
func (l *Login) Refusal(err error) error { return fmt.Errorf("login as %.100q: %w", l.claimed, err) }

// Lifetime is how long a login lasts, or 0 if for ever.
func (l *Login) Lifetime() time.Duration { return l.realm.settings.MaxReauth[l.mechanism] }

// Revoked returns an error if the credential with which the client logged in has been deleted. A change of password revokes nothing,
// so that it can be rolled out to the clients. Any goroutine may call it.
func (l *Login) Revoked() error {
	user := l.scramUser.Load()
	if user != nil && l.realm.users.Load().Credential(user.name, user.mechanism) == nil {
		return fmt.Errorf("the user %.100q has been deleted", user.name)
	}
	return nil
}

// Admit says why a request for that API may not come now.
func (l *Login) Admit(key kmsg.Key) error {
	// A login that ends while its user is being deleted can be missed by the server's search for revoked logins.
	if index := l.realm.users.Load().Index(); l.state == loggedIn && index != l.checkedIndex {
		if err := l.Revoked(); err != nil {
			return err
		}
		l.checkedIndex = index
	}
	switch {
	case l.state == loggedIn:
		if key != kmsg.SASLHandshake && !l.expires.IsZero() && time.Now().After(l.expires) {
			return errors.New("the login is older than connections.max.reauth.ms")
		}
		return nil
	case l.state == wantsHandshake && (key == kmsg.ApiVersions || key == kmsg.SASLHandshake), l.state == wantsToken && key == kmsg.SASLAuthenticate:
		return nil
	}
	return fmt.Errorf("%s request before login: is the client set up for SASL?", key.Name())
}

// TakesHandshake reports whether a login can start. As in Kafka, only one that expires can be repeated.
func (l *Login) TakesHandshake() bool { return l.state == wantsHandshake || !l.expires.IsZero() }

// Handshake starts a login.
func (l *Login) Handshake(mechanism string, bareTokens bool) error {
	l.state = failed
	if !slices.Contains(l.realm.settings.Mechanisms, mechanism) || l.user != "" && mechanism != l.mechanism {
		return protocol.Errorf(kerr.UnsupportedSaslMechanism, "the mechanism %.40q is not on offer", mechanism)
	}
	l.mechanism, l.exchange, l.state = mechanism, nil, wantsToken
	if bareTokens {
		l.state = wantsBareToken
	}
	return nil
}

// Step answers one token.
func (l *Login) Step(token []byte) ([]byte, error) {
	answer, done, ok := l.step(token)
	switch {
	case !ok:
		l.state = failed
		return nil, protocol.Errorf(kerr.SaslAuthenticationFailed, "Authentication failed: Invalid username or password for %s", l.mechanism)
	case done && l.user != "" && l.user != l.claimed:
		l.state = failed
		return nil, protocol.Errorf(kerr.SaslAuthenticationFailed, "Authentication failed: a connection cannot change its user")
	case done:
		l.user, l.exchange, l.state = l.claimed, nil, loggedIn
		if l.mechanism != config.Plain {
			l.scramUser.Store(&scramUser{l.user, scramNumber(l.mechanism)})
		}
		if l.Lifetime() > 0 {
			l.expires = time.Now().Add(l.Lifetime())
		}
	}
	return answer, nil
}

func (l *Login) step(token []byte) (answer []byte, done, ok bool) {
	var err error
	var c *image.CredentialRecord
	switch {
	case l.mechanism == config.Plain:
		l.claimed, ok = l.realm.plain(token)
		return nil, true, ok && l.claimed != ""
	case l.exchange == nil:
		if l.exchange, err = scram.Begin(token); err != nil {
			return nil, false, false
		}
		l.claimed = l.exchange.User
		c = l.realm.credential(l.claimed, l.mechanism)
		return l.exchange.Challenge(c.Salt, c.Iterations), false, true
	}
	c = l.realm.credential(l.claimed, l.mechanism)
	answer, err = l.exchange.Verify(scram.HashOf(int8(c.Mechanism)), token, c.StoredKey, c.ServerKey)
	return answer, true, err == nil
}
