package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const metricsPath = "/metrics"

// callerKey is the context key of a request's auth.Caller.
type callerKey struct{}

func callerOf(r *http.Request) auth.Caller { return r.Context().Value(callerKey{}).(auth.Caller) }

func withCaller(r *http.Request, caller auth.Caller) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
}

// whileUpToDate refuses requests while the users and ACLs may be outdated. Scrapes go on, since they are how an operator learns of that.
func (b *Broker) whileUpToDate(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if b.meta.Behind() && r.URL.Path != metricsPath {
			http.Error(w, "this broker's metadata is behind; try again, or ask another broker", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// authenticate refuses a request, or passes it on with its caller in the context.
func (b *Broker) authenticate(sessions *browserSessions, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		who, err := sessions.identify(w, r)
		switch {
		case err == nil:
		case errors.Is(err, audit.ErrFull):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		case b.authenticatesClients():
			b.turnAway(w, r)
			return
		case !b.isOwnHost(r.Host):
			text := fmt.Sprintf("%q is not a name of this broker; to use it, add it to http.allowed.hosts", r.Host)
			http.Error(w, text, http.StatusForbidden)
			return
		}

		r, cancel := b.withIdentity(r, who)
		defer cancel()
		// An address that cannot be parsed matches only ACLs for any host.
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		caller := auth.Caller{Principal: auth.Principal{Name: who.principal, Host: from.Addr()}, Authorize: b.authorize}
		b.serveAudited(w, r, caller, next)
	}
}

// turnAway sends a browser to the login page, and asks any other client for its credentials. The page needs TLS.
func (b *Broker) turnAway(w http.ResponseWriter, r *http.Request) {
	switch {
	case !isOverTLS(r):
		b.askForLogin(w)
	case console.SendToLogin(w, r):
	case r.Header.Get("Sec-Fetch-Site") == "same-origin":
		// The request is that of an open page, over which a challenge would make the browser show its own dialog.
		http.Error(w, "you are no longer logged in", http.StatusUnauthorized)
	default:
		b.askForLogin(w)
	}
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
		ways = append(ways, "with a valid bearer token, "+tokenTransport)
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
