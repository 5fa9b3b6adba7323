package broker

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const metricsPath = "/metrics"

// callerKey is the context key of a request's auth.Caller.
type callerKey struct{}

func callerOf(r *http.Request) auth.Caller { return r.Context().Value(callerKey{}).(auth.Caller) }

func withCaller(r *http.Request, caller auth.Caller) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
}

// authenticate refuses a request, or passes it on with its caller in the context.
func (b *Broker) authenticate(next http.Handler) http.Handler {
	// Passwords are checked one at a time, so that guessing takes no more than one core from the clients.
	hashing := make(chan struct{}, 1)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		// The users and ACLs may be outdated. Scrapes go on, since they are how an operator learns of that.
		if b.meta.Behind() && r.URL.Path != "/metrics" {
			http.Error(w, "this broker's metadata is behind; try again, or ask another broker", http.StatusServiceUnavailable)
			return
		}

		principal, identified := b.logIn(r, hashing)
		switch {
		case identified:
		case b.authenticatesClients():
			b.askForLogin(w)
			return
		case !b.isOwnHost(r.Host):
			text := fmt.Sprintf("%q is not a name of this broker; to use it, add it to http.allowed.hosts", r.Host)
			http.Error(w, text, http.StatusForbidden)
			return
		}

		// An address that cannot be parsed matches only ACLs for any host.
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		caller := auth.Caller{Principal: auth.Principal{Name: principal, Host: from.Addr()}, Authorize: b.authorize}
		b.serveAudited(w, r, caller, next)
	})
}

// logIn returns who the request's token or password, or else its certificate, would be on some client listener.
func (b *Broker) logIn(r *http.Request, hashing chan struct{}) (principal string, ok bool) {
	state := tlsStateOf(r)
	if b.hasToken(r) {
		token, err := b.logInByToken(r)
		if err != nil {
			b.log.Debug().Err(err).Str("client", r.RemoteAddr).Msg("refused a token on the HTTP port")
			return auth.Anonymous, false
		}
		return auth.UserPrefix + token.User, true
	}
	user, password, hasPassword := r.BasicAuth()
	if !hasPassword || !b.takesPasswords() {
		return b.logInByCertificate(state)
	}

	select {
	case hashing <- struct{}{}:
		defer func() { <-hashing }()
	case <-r.Context().Done():
		return auth.Anonymous, false
	}
	for _, l := range b.listeners {
		if l.realm != nil && !l.lacksCertificate(state) && l.realm.CheckPassword(user, password) {
			return auth.UserPrefix + user, true
		}
	}
	return auth.Anonymous, false
}

// logInByCertificate passes over the SASL listeners, where a certificate does not say who the user is.
func (b *Broker) logInByCertificate(state *tls.ConnectionState) (principal string, ok bool) {
	for _, l := range b.listeners {
		if state == nil || l.tls == nil || l.realm != nil {
			continue
		}
		if principal, ok := l.tls.Identify(*state); ok {
			return principal, true
		}
	}
	return auth.Anonymous, false
}

// lacksCertificate reports whether the listener wants a certificate besides the password, and an HTTPS client has shown none
// that it trusts.
func (l listener) lacksCertificate(state *tls.ConnectionState) bool {
	if state == nil || l.clientAuth != "required" {
		return false
	}
	_, ok := l.tls.Identify(*state)
	return !ok
}

func (b *Broker) takesPasswords() bool {
	return slices.ContainsFunc(b.listeners, func(l listener) bool { return l.realm != nil && l.realm.TakesPasswords() })
}

func (b *Broker) askForLogin(w http.ResponseWriter) {
	var ways []string
	if b.takesPasswords() {
		w.Header().Add("WWW-Authenticate", `Basic realm="Klamm", charset="UTF-8"`)
		ways = append(ways, "with the name and password of a PLAIN or SCRAM user")
	}
	if b.takesTokens() {
		w.Header().Add("WWW-Authenticate", `Bearer realm="Klamm"`)
		ways = append(ways, "with a valid bearer token")
	}
	text := "log in as a Kafka client would: " + strings.Join(ways, " or ") + ", and with a certificate if the listener requires one"
	if ways == nil {
		text = "log in with a client certificate, over HTTPS (http.ssl.enable); this port takes no Kerberos tickets"
	}
	http.Error(w, text, http.StatusUnauthorized)
}

// isOwnHost keeps a web page from reading the console through a name of its own
// that it has pointed at this broker. An IP address cannot be used in that way.
func (b *Broker) isOwnHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	same := func(name string) bool { return name != "" && strings.EqualFold(name, host) }
	return net.ParseIP(host) != nil || same("localhost") || slices.ContainsFunc(b.static.HTTPAllowedHosts, same) ||
		slices.ContainsFunc(b.endpoints(), func(e image.Endpoint) bool { return same(e.Host) })
}

// requireOnCluster guards a route with a right on the cluster.
func requireOnCluster(op kmsg.ACLOperation, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !callerOf(r).Allows(op, auth.Cluster()) {
			http.Error(w, fmt.Sprintf("this needs the right to %s the cluster", op), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}
}
