package broker

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type rightsKey struct{}

func rightsOf(r *http.Request) console.Rights { return r.Context().Value(rightsKey{}).(console.Rights) }

// admit refuses a request, or passes it on with its user's rights.
func (b *Broker) admit(next http.Handler) http.Handler {
	// One password at a time, so that guessing takes no more than one core from the clients.
	hashing := make(chan struct{}, 1)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		principal := auth.Anonymous
		if b.authenticatesClients() {
			user, ok := b.logIn(r, hashing)
			if !ok {
				w.Header().Set("WWW-Authenticate", `Basic realm="Klamm", charset="UTF-8"`)
				http.Error(w, "log in with the name and password of a PLAIN or SCRAM user", http.StatusUnauthorized)
				return
			}
			principal = auth.UserPrefix + user
		} else if !b.isOwnHost(r.Host) {
			http.Error(w, fmt.Sprintf("%q is not a name of this broker; to use it, add it to http.allowed.hosts", r.Host), http.StatusForbidden)
			return
		}
		from, _ := netip.ParseAddrPort(r.RemoteAddr) // no address matches only ACLs for any host
		var rights console.Rights = b.authorizer.For(principal, from.Addr()).Allows
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), rightsKey{}, rights)))
	})
}

func (b *Broker) logIn(r *http.Request, hashing chan struct{}) (user string, ok bool) {
	user, password, ok := r.BasicAuth()
	if !ok {
		return "", false
	}
	select {
	case hashing <- struct{}{}:
		defer func() { <-hashing }()
		return user, b.checkPassword(user, password)
	case <-r.Context().Done():
		return "", false
	}
}

// isOwnHost keeps a web page from reading the console through a name of its own
// that it has pointed at this broker. An IP address cannot be used in that way.
func (b *Broker) isOwnHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	same := func(name string) bool { return name != "" && strings.EqualFold(name, host) }
	return net.ParseIP(host) != nil || same("localhost") || slices.ContainsFunc(b.static.HTTPAllowedHosts, same) ||
		slices.ContainsFunc(b.endpoints(), func(e image.Endpoint) bool { return same(e.Host) })
}

// needs guards a route with a right on the cluster.
func needs(op kmsg.ACLOperation, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !rightsOf(r)(op, auth.Cluster, auth.ClusterName) {
			http.Error(w, fmt.Sprintf("this needs the right to %s the cluster", op), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}
}
