package broker

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
)

// The ways to log in over HTTP, as the audit log names them.
const (
	byBasic       = "Basic"
	byBearer      = "Bearer"
	byCertificate = "TLS"
	byPassword    = "Password"
	byOIDC        = "OpenID"
	byCookie      = "Cookie"
)

// These errors are never written.
var (
	errNoCredentials = errors.New("the request does not say who sends it")
	errWrongPassword = errors.New("the credentials were refused")
	errNoCertificate = errors.New("a password needs a client certificate beside it, and none that the broker trusts was shown")
)

// httpIdentity is who has sent an HTTP request.
type httpIdentity struct {
	principal, mechanism string
	// expires is zero for credentials that have no end.
	expires time.Time
	// hasEnded is set only for a session of the console. It reports whether that has been signed out since.
	hasEnded func() bool
}

// logIn returns who the request's token or password, or else its certificate, would be on some client listener. It records the
// attempt as one on the named service. Passwords are checked only while hashing has room.
func (b *Broker) logIn(r *http.Request, hashing chan struct{}, service string) (who httpIdentity, err error) {
	user, password, hasPassword := r.BasicAuth()
	switch {
	case b.hasToken(r):
		var token auth.Token
		token, err = b.logInByToken(r)
		who = httpIdentity{principal: principalOf(token.User), mechanism: byBearer, expires: token.Expires}
	case hasPassword && b.takesPasswords():
		who, err = httpIdentity{principal: principalOf(user), mechanism: byBasic}, b.checkPassword(r, hashing, user, password)
	default:
		who = httpIdentity{principal: b.certificateUser(r), mechanism: byCertificate}
		if who.principal == "" {
			return httpIdentity{principal: auth.Anonymous}, errNoCredentials
		}
	}

	if err != nil {
		b.log.Debug().Err(err).Str("client", r.RemoteAddr).Str("mechanism", who.mechanism).Msg("refused a login over HTTP")
	}
	if err := b.auditHTTPLogin(r, who, service, err); err != nil {
		return httpIdentity{principal: auth.Anonymous}, err
	}
	return who, nil
}

func principalOf(user string) string {
	if user == "" {
		return ""
	}
	return auth.UserPrefix + user
}

// lastLoginKey is the context key of a connection's *atomic.Pointer[httpLogin].
type lastLoginKey struct{}

type httpLogin struct {
	actor     audit.Actor
	mechanism string
}

// auditHTTPLogin returns failure, or else audit.ErrFull if the login cannot be recorded. A client repeats its credentials with every
// request, so a success is recorded once for each connection.
func (b *Broker) auditHTTPLogin(r *http.Request, who httpIdentity, service string, failure error) error {
	if b.audit == nil {
		return failure
	}
	login := httpLogin{audit.HTTPActor(r, who.principal, service), who.mechanism}
	last, _ := r.Context().Value(lastLoginKey{}).(*atomic.Pointer[httpLogin])
	if failure != nil || last == nil {
		return b.audit.Login(login.actor, login.mechanism, failure)
	}
	if previous := last.Load(); previous != nil && *previous == login {
		return nil
	}

	err := b.audit.Login(login.actor, login.mechanism, nil)
	switch {
	case err == nil:
		last.Store(&login)
	case r.URL.Path == metricsPath:
		// Scrapes go on, since they are how an operator learns that the queue is full.
		return nil
	}
	return err
}

// checkPassword returns nil if the user could log in with the password on some client listener.
func (b *Broker) checkPassword(r *http.Request, hashing chan struct{}, user, password string) error {
	realms := b.realmsFor(r)
	if !slices.ContainsFunc(realms, (*auth.Realm).TakesPasswords) {
		return errNoCertificate
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // Addresses that cannot be parsed count as one host.
	currentTag := func() loginTag {
		return b.verified.tag(from.Addr().String(), user, password, fingerprintsOf(user, realms))
	}
	if b.verified.has(currentTag()) {
		return nil
	}

	select {
	case hashing <- struct{}{}:
		defer func() { <-hashing }()
	case <-r.Context().Done():
		return errors.New("the client did not wait for the outcome")
	}
	tag := currentTag()
	if b.verified.has(tag) { // A request that was ahead in the queue had the same password.
		return nil
	}
	if !slices.ContainsFunc(realms, func(realm *auth.Realm) bool { return realm.CheckPassword(user, password) }) {
		return errWrongPassword
	}
	if tag == currentTag() { // Otherwise the password may have been checked against other credentials than the tag's.
		b.verified.add(tag)
	}
	return nil
}

func fingerprintsOf(user string, realms []*auth.Realm) (fingerprints []string) {
	for _, realm := range realms {
		fingerprints = append(fingerprints, realm.Fingerprints(user)...)
	}
	return fingerprints
}

// realmsFor returns the realms of the SASL listeners, but for those that want a certificate which the request lacks.
func (b *Broker) realmsFor(r *http.Request) (realms []*auth.Realm) {
	for _, l := range b.listeners {
		if l.realm != nil && !l.lacksCertificate(r) {
			realms = append(realms, l.realm)
		}
	}
	return realms
}

// certificateUser returns the principal of the request's certificate, or "". It passes over the SASL listeners, where a certificate
// does not say who the user is.
func (b *Broker) certificateUser(r *http.Request) string {
	state := tlsStateOf(r)
	for _, l := range b.listeners {
		if state == nil || isProxied(r) || !l.takesCertificates() {
			continue
		}
		if principal, ok := l.tls.Identify(*state); ok {
			return principal
		}
	}
	return ""
}

func (l listener) takesCertificates() bool {
	return l.tls != nil && l.realm == nil && l.clientAuth != "none"
}

// lacksCertificate reports whether the listener wants a certificate besides the password, and an HTTPS client has shown none
// that it trusts. A proxy's visitor never has: a certificate on that connection is the proxy's own.
func (l listener) lacksCertificate(r *http.Request) bool {
	state := tlsStateOf(r)
	switch {
	case l.clientAuth != "required":
		return false
	case isProxied(r):
		return true
	case state == nil:
		return false
	}
	_, ok := l.tls.Identify(*state)
	return !ok
}

// identityKey is the context key of a request's httpIdentity.
type identityKey struct{}

// withIdentity also ends the request when its credentials expire, which matters for one that streams.
func (b *Broker) withIdentity(r *http.Request, who httpIdentity) (*http.Request, context.CancelFunc) {
	ctx, cancel := context.WithValue(r.Context(), identityKey{}, who), func() {}
	if !who.expires.IsZero() {
		ctx, cancel = context.WithTimeout(ctx, who.expires.Sub(b.clock.Now()))
	}
	return r.WithContext(ctx), cancel
}

func identityOf(r *http.Request) httpIdentity {
	who, _ := r.Context().Value(identityKey{}).(httpIdentity)
	return who
}

func userOf(principal string) string { return strings.TrimPrefix(principal, auth.UserPrefix) }
