package broker

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/broker/internal/websession"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

// maxSSOTime is how long a user has to log in at the issuer.
const maxSSOTime = 10 * time.Minute

// browserSessions implements console.Logins, and finds the session of a request.
type browserSessions struct {
	*Broker
	login config.ConsoleLogin
	// sso is nil without http.oidc.client.id.
	sso *websession.OIDC
	// issuerLog is sampled, since any visitor can make the broker call the issuer.
	issuerLog zerolog.Logger
	// hashing has one slot, so that guessing at passwords takes no more than one core from the clients.
	hashing chan struct{}
	// These name the cookies of a session and of a login at the issuer.
	sessionCookie, ssoCookie string
}

func (b *Broker) newBrowserSessions() *browserSessions {
	// A browser takes a cookie with this prefix only over TLS and only from this very host, so no neighbouring domain can plant one.
	// It does not tell ports or paths apart, so the name tells the clusters on one host apart.
	name := fmt.Sprintf("__Host-klamm-%.4x", sha256.Sum256([]byte(b.images.Current().ClusterID())))
	s := &browserSessions{
		Broker: b, login: b.static.ConsoleLogin(), hashing: make(chan struct{}, 1), sessionCookie: name, ssoCookie: name + "-sso",
	}
	if s.login.OIDCClientID != "" {
		s.issuerLog = b.log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})
		s.sso = websession.NewOIDC(s.login, b.ssoListener().realm.Tokens())
	}
	return s
}

// ssoListener returns the first listener that takes tokens, or else the zero one.
func (b *Broker) ssoListener() listener {
	if i := slices.IndexFunc(b.listeners, listener.takesTokens); i >= 0 {
		return b.listeners[i]
	}
	return listener{}
}

// checkSSO refuses settings with which nobody could log in by single sign-on.
func (b *Broker) checkSSO(hasTLS bool) error {
	login, l := b.static.ConsoleLogin(), b.ssoListener()
	switch {
	case login.OIDCClientID+login.OIDCClientSecret+login.OIDCRedirectURL == "":
		return nil
	case login.OIDCClientID == "" || login.OIDCRedirectURL == "":
		return errors.New("single sign-on needs both http.oidc.client.id and http.oidc.redirect.url")
	case !l.takesTokens() || !strings.HasPrefix(l.realm.Tokens().Issuer(), "http"):
		return errors.New("http.oidc.client.id needs a listener with OAUTHBEARER, and the issuer's URL in sasl.oauthbearer.expected.issuer")
	case !hasTLS && login.TrustedProxies == nil:
		return errors.New("http.oidc.client.id needs HTTPS: set http.ssl.enable, or name a proxy that has it in http.trusted.proxies")
	}
	return nil
}

// identify prefers what the request itself says to its cookie, and that to the certificate of its connection.
func (s *browserSessions) identify(w http.ResponseWriter, r *http.Request) (httpIdentity, error) {
	if _, _, hasPassword := r.BasicAuth(); hasPassword || s.hasToken(r) {
		return s.logIn(r, s.hashing, httpService)
	}

	session, err := s.sessionOf(r)
	who := httpIdentity{principal: principalOf(session.User), mechanism: session.Mechanism, expires: time.UnixMilli(session.ExpiresMs)}
	switch {
	case err == nil:
		who.hasEnded = func() bool { return s.sessionKeys.HasEnded(session) }
		return who, nil
	case errors.Is(err, websession.ErrEnded):
		_ = s.audit.Login(audit.HTTPActor(r, who.principal, httpService), byCookie, err) // It returns err.
		setCookie(w, s.sessionCookie, "", 0)
	}
	return s.logIn(r, s.hashing, httpService)
}

func (s *browserSessions) sessionOf(r *http.Request) (websession.Session, error) {
	cookie, err := r.Cookie(s.sessionCookie)
	if err != nil || !isOverTLS(r) {
		return websession.Session{}, errNoCredentials
	}
	return s.sessionKeys.Verify(r.Context(), cookie.Value, func(session websession.Session) string {
		return s.bindingOf(r, session.User, session.Mechanism)
	})
}

// bindingOf returns what a login has rested on. A session lasts only while that stays the same: the user's password, and a certificate
// that the listener trusts if it requires one.
func (s *browserSessions) bindingOf(r *http.Request, user, mechanism string) string {
	if mechanism == byOIDC {
		return fmt.Sprint(s.Offer(r).SSO)
	}
	fingerprints := fingerprintsOf(user, s.realmsFor(r))
	slices.Sort(fingerprints)
	return strings.Join(slices.Compact(fingerprints), "")
}

// setCookie deletes the cookie unless it has some time to live. Lax lets it follow a link from another site, such as the issuer's.
func setCookie(w http.ResponseWriter, name, value string, lifetime time.Duration) {
	cookie := &http.Cookie{Name: name, Value: value, Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode, MaxAge: -1}
	if lifetime > 0 {
		cookie.MaxAge = int(lifetime.Seconds()) + 1
	}
	http.SetCookie(w, cookie)
}

// Offer implements console.Logins.
func (s *browserSessions) Offer(r *http.Request) console.LoginOffer {
	return console.LoginOffer{
		Needed: s.authenticatesClients(), TLS: isOverTLS(r), Password: s.takesPasswords(),
		SSO:         s.sso != nil && !s.ssoListener().lacksCertificate(r),
		Certificate: userOf(s.certificateUser(r)), TakesCertificates: slices.ContainsFunc(s.listeners, listener.takesCertificates),
	}
}

// WithPassword implements console.Logins.
func (s *browserSessions) WithPassword(w http.ResponseWriter, r *http.Request, user, password string) *console.LoginError {
	if offer := s.Offer(r); !offer.TLS || !offer.Password {
		return &console.LoginError{Status: http.StatusForbidden, Message: "No password is taken here."}
	}
	// The binding comes first, so that a password which is changed during the check does not get a session that outlives it.
	binding := s.bindingOf(r, user, byPassword)
	who := httpIdentity{principal: principalOf(user), mechanism: byPassword}
	failure := s.checkPassword(r, s.hashing, user, password)
	if failure == nil && binding == "" {
		// The user was created during the check. Such a session would be good whenever the user does not exist.
		failure = errWrongPassword
	}

	refusal := s.begin(w, r, who, binding, failure)
	wasPassedOver := func(l listener) bool { return l.realm != nil && l.realm.TakesPasswords() && l.lacksCertificate(r) }
	if errors.Is(failure, errWrongPassword) && slices.ContainsFunc(s.listeners, wasPassedOver) {
		refusal.Message += " Some users also need a client certificate, and none that the broker trusts was shown."
	}
	return refusal
}

// BeginSSO implements console.Logins.
func (s *browserSessions) BeginSSO(w http.ResponseWriter, r *http.Request, next string) (string, *console.LoginError) {
	if err := s.checkSSOOffered(r); err != nil {
		return "", err
	}
	location, attempt, err := s.sso.Begin(r.Context(), next)
	if err != nil {
		return "", s.refusal(err)
	}
	setCookie(w, s.ssoCookie, attempt, maxSSOTime)
	return location, nil
}

// FinishSSO implements console.Logins.
func (s *browserSessions) FinishSSO(w http.ResponseWriter, r *http.Request) (string, *console.LoginError) {
	if err := s.checkSSOOffered(r); err != nil {
		return "", err
	}
	var attempt string
	if cookie, err := r.Cookie(s.ssoCookie); err == nil {
		attempt = cookie.Value
	}
	setCookie(w, s.ssoCookie, "", 0)

	token, next, err := s.sso.Finish(r.Context(), attempt, r.URL.Query())
	who := httpIdentity{principal: principalOf(token.User), mechanism: byOIDC, expires: token.Expires}
	return next, s.begin(w, r, who, s.bindingOf(r, token.User, byOIDC), err)
}

func (s *browserSessions) checkSSOOffered(r *http.Request) *console.LoginError {
	if offer := s.Offer(r); !offer.TLS || !offer.SSO {
		return &console.LoginError{Status: http.StatusForbidden, Message: "Single sign-on is not on offer here."}
	}
	return nil
}

// begin records the outcome of a login, and unless that is a failure gives the browser a session that is new in every case.
func (s *browserSessions) begin(
	w http.ResponseWriter, r *http.Request, who httpIdentity, binding string, failure error,
) *console.LoginError {
	if err := s.audit.Login(audit.HTTPActor(r, who.principal, httpService), who.mechanism, failure); err != nil {
		return s.refusal(err)
	}
	now := s.clock.Now()
	expires := now.Add(s.login.SessionMaxAge)
	if !who.expires.IsZero() && who.expires.Before(expires) {
		expires = who.expires
	}
	cookie := s.sessionKeys.Issue(r.Context(), userOf(who.principal), who.mechanism, expires, binding)
	setCookie(w, s.sessionCookie, cookie, expires.Sub(now))
	return nil
}

// refusal says what a visitor may know of a failed login.
func (s *browserSessions) refusal(err error) *console.LoginError {
	switch {
	case errors.Is(err, errWrongPassword):
		return &console.LoginError{Status: http.StatusUnauthorized, Message: "The user or the password is wrong."}
	case errors.Is(err, audit.ErrFull):
		return &console.LoginError{Status: http.StatusServiceUnavailable, Message: "The login was " + err.Error() + "."}
	case errors.Is(err, websession.ErrIssuer):
		// The cause names addresses that lie behind the broker.
		s.issuerLog.Warn().Err(err).Msg("single sign-on has failed")
		return &console.LoginError{Status: http.StatusBadGateway, Message: "The issuer cannot be used. The broker's log says why."}
	}
	return &console.LoginError{Status: http.StatusUnauthorized, Message: "The login has failed: " + err.Error() + "."}
}

// SignOut implements console.Logins.
func (s *browserSessions) SignOut(w http.ResponseWriter, r *http.Request) (everywhere bool) {
	setCookie(w, s.sessionCookie, "", 0)
	session, err := s.sessionOf(r)
	if err != nil {
		return errors.Is(err, errNoCredentials) || errors.Is(err, websession.ErrExpired) || errors.Is(err, websession.ErrEnded)
	}
	s.audit.Record(audit.Event{
		Type: audit.Authenticate, Actor: audit.HTTPActor(r, auth.UserPrefix+session.User, httpService), Operation: audit.Logoff,
		Mechanism: session.Mechanism, Status: ocsf.StatusSuccess,
	})
	return s.sessionKeys.SignOut(r.Context(), session)
}
