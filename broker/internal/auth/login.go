package auth

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

// Login is the SASL state of one connection. Only the connection's reader may use it, except for CheckRevoked and LimitWait.
// After any error the connection must be closed.
type Login struct {
	realm *Realm
	state loginState
	// mechanism is the name that the last accepted handshake gave.
	mechanism string
	// exchange is the attempt in progress, or nil.
	exchange Exchange
	// claimedUser is the name in the newest attempt, proved or not.
	claimedUser string
	// cause says why a token or a ticket was refused. It is for the log, and the client is not told.
	cause error

	// identity is nil until the first login has succeeded. Its user never changes after that.
	identity atomic.Pointer[Identity]
	// expires is when the client must have logged in again (KIP-368), or nil if it need not.
	expires atomic.Pointer[time.Time]
	// lifetime is the time from the newest login to expires.
	lifetime time.Duration
	// checkedIndex is the index of the newest image in which CheckRequest has found the credential.
	checkedIndex uint64
}

type loginState int8

const (
	wantsHandshake loginState = iota
	// wantsToken follows a handshake of version 1. Tokens then come in SaslAuthenticate requests (KIP-152).
	wantsToken
	// wantsBareToken follows a handshake of version 0. Tokens then come in frames without Kafka's header.
	wantsBareToken
	loggedIn
	failed
)

// NewLogin returns the state of a new connection.
func (r *Realm) NewLogin() *Login { return &Login{realm: r} }

// Settings returns the settings of the connection's listener.
func (l *Login) Settings() *config.Security { return &l.realm.settings }

// Done reports whether the client has logged in, and is not in the middle of doing so again.
func (l *Login) Done() bool { return l.state == loggedIn }

// WantsBareToken reports whether the next frame is a token and not a request.
func (l *Login) WantsBareToken() bool { return l.state == wantsBareToken }

// Principal names who has logged in. It may be called once Done has been true.
func (l *Login) Principal() string { return UserPrefix + l.identity.Load().User }

// Attempt describes the newest login, which may be unfinished. The mechanism is empty until a handshake has been accepted, and the
// user is only what the client has claimed.
func (l *Login) Attempt() (mechanism, user string, refused bool) {
	return l.mechanism, l.claimedUser, l.state == failed
}

// Cause returns why a token or a ticket was refused, or nil.
func (l *Login) Cause() error { return l.cause }

// WrapError adds to an error, for the log, who tried to log in.
func (l *Login) WrapError(err error) error {
	if l.cause != nil {
		err = fmt.Errorf("%w (%w)", err, l.cause)
	}
	return fmt.Errorf("login as %.100q: %w", l.claimedUser, err)
}

// Lifetime returns how long the newest login lasts, or 0 if it lasts for ever.
func (l *Login) Lifetime() time.Duration { return l.lifetime }

// SkipsLastBareToken reports whether the login has ended in a step that a client of bare tokens expects no answer to.
func (l *Login) SkipsLastBareToken() bool { return l.Done() && l.mechanism == config.GSSAPI }

// Abandon is called when the connection has closed. It returns the failure of a client that was told that its token is bad,
// and left without the acknowledgement at which Step would have failed.
func (l *Login) Abandon() error {
	exchange, ok := l.exchange.(*oauthExchange)
	if !ok || exchange.refused == nil || l.state == failed {
		return nil
	}
	_, err := l.Step(nil)
	return l.WrapError(err)
}

// CheckRevoked returns an error if the credential with which the client logged in has been deleted. Any goroutine may call it.
func (l *Login) CheckRevoked() error {
	identity := l.identity.Load()
	if identity != nil && identity.Revoked != nil && identity.Revoked() {
		return fmt.Errorf("the user %.100q has been deleted", identity.User)
	}
	return nil
}

// CheckRequest returns an error if the connection may not send a request of that API now.
func (l *Login) CheckRequest(key kmsg.Key) error {
	startsLogin := key == kmsg.ApiVersions || key == kmsg.SASLHandshake
	switch {
	case l.state == loggedIn:
		return l.checkStillValid(key)
	case l.state == wantsHandshake && startsLogin:
		return nil
	case l.state == wantsToken && key == kmsg.SASLAuthenticate:
		return nil
	}
	return fmt.Errorf("%s request before login: is the client set up for SASL?", key.Name())
}

func (l *Login) checkStillValid(key kmsg.Key) error {
	// The server closes revoked connections when a user is deleted, but can miss a login that ends at that very moment.
	index := l.realm.users.Load().Index()
	if index != l.checkedIndex {
		if err := l.CheckRevoked(); err != nil {
			return err
		}
		l.checkedIndex = index
	}

	expires := l.expires.Load()
	expired := expires != nil && time.Now().After(*expires)
	if expired && key != kmsg.SASLHandshake {
		return errors.New("the login has outlasted its token or connections.max.reauth.ms")
	}
	return nil
}

// LimitWait shortens the wait that a request asks for to what is left of the session. A fetch could otherwise wait for days, and return
// records that were written long after its token expired. Any goroutine may call it, and l may be nil.
func (l *Login) LimitWait(millis int32) int32 {
	if l == nil || l.expires.Load() == nil {
		return millis
	}
	left := max(time.Until(*l.expires.Load()), 0)
	return int32(min(int64(millis), left.Milliseconds()))
}

// AcceptsHandshake reports whether a login can start. As in Kafka, only a login that expires can be repeated.
func (l *Login) AcceptsHandshake() bool { return l.state == wantsHandshake || l.expires.Load() != nil }

// Handshake starts a login with the named mechanism. A repeated login must use the same one as the first.
func (l *Login) Handshake(name string, bareTokens bool) error {
	mechanism := l.realm.mechanisms[name]
	changesMechanism := l.identity.Load() != nil && name != l.mechanism
	if mechanism == nil || changesMechanism {
		l.state = failed
		return protocol.Errorf(kerr.UnsupportedSaslMechanism, "the mechanism %.40q is not on offer", name)
	}

	l.mechanism = name
	l.exchange = mechanism.Begin()
	l.state = wantsToken
	if bareTokens {
		l.state = wantsBareToken
	}
	return nil
}

// Step answers one token. It may be called only between an accepted handshake and the end of that login.
func (l *Login) Step(token []byte) ([]byte, error) {
	reply, identity, err := l.exchange.Step(token)
	l.claimedUser = l.exchange.ClaimedUser()
	if refused, ok := errors.AsType[*refusal](err); ok {
		l.cause = refused.cause
		return nil, l.fail(refused.told)
	}
	if err != nil {
		// The cause is left out, so that the client cannot tell an unknown user from a wrong password.
		return nil, l.fail("Authentication failed: Invalid username or password for " + l.mechanism)
	}
	if identity == nil {
		return reply, nil
	}

	earlier := l.identity.Load()
	if earlier != nil && earlier.User != identity.User {
		return nil, l.fail("Authentication failed: a connection cannot change its user")
	}

	l.identity.Store(identity)
	l.exchange = nil
	l.state = loggedIn
	l.realm.outcomes[l.mechanism].succeeded.Add(1)
	l.lifetime = l.realm.settings.MaxReauth[l.mechanism]
	if identity.Lifetime > 0 && (l.lifetime <= 0 || identity.Lifetime < l.lifetime) {
		l.lifetime = identity.Lifetime
	}
	if l.lifetime > 0 {
		l.expires.Store(new(time.Now().Add(l.lifetime)))
	}
	return reply, nil
}

func (l *Login) fail(told string) error {
	l.state = failed
	l.realm.outcomes[l.mechanism].failed.Add(1)
	return protocol.Errorf(kerr.SaslAuthenticationFailed, "%s", told)
}
