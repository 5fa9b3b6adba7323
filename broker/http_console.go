package broker

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/protocol/peer"
)

func (b *Broker) consoleOptions() console.Options {
	return console.Options{
		NodeID: b.static.NodeID, Images: b.images, Dial: b.dialBroker, Controller: b.meta.ControllerID, User: b.consoleUser,
		ReadableAfter: b.deliveryDelay,
		Audited:       b.audit != nil,
	}
}

// consoleUser gives the console the rights of a request's caller, and connections that have no others.
func (b *Broker) consoleUser(r *http.Request) console.User {
	caller := callerOf(r)
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // An address that cannot be parsed matches only ACLs for any host.
	forwarded := peer.User{Principal: caller.Principal.Name, Addr: from}

	user := console.User{
		May: func(op kmsg.ACLOperation, resourceType kmsg.ACLResourceType, name string) bool {
			return caller.Allows(op, auth.Resource{Type: resourceType, Name: name})
		},
		Dial: func(ctx context.Context, id int32) (net.Conn, error) {
			if id == b.static.NodeID {
				return b.server.PipeAs(forwarded), nil
			}
			return b.meta.DialBrokerAs(ctx, id, forwarded)
		},
	}
	user.Registry = b.handlers.Registry.ClientAs(caller.Principal)
	if b.handlers.Registry.InUse() {
		user.Schemas = b.handlers.Schemas
	}
	if caller.Principal.Name == auth.Anonymous {
		user.ReadOnly = b.checkAnonymousChanges(r)
	} else {
		user.Name, user.HasSignedOut = userOf(caller.Principal.Name), identityOf(r).hasEnded
		user.MaySwitch = identityOf(r).mechanism == byCertificate
	}
	return user
}

// checkAnonymousChanges returns why a visitor who has not logged in may change nothing, or nil.
func (b *Broker) checkAnonymousChanges(r *http.Request) error {
	const advice = " Set up logins, or start the broker with http.anonymous.changes.enable=true."
	host, _, _ := net.SplitHostPort(b.httpAddr)
	var reason string
	switch {
	case b.static.HTTPAnonymousChanges == "true":
		return nil
	case b.static.HTTPAnonymousChanges == "false":
		reason = "You have not logged in, and http.anonymous.changes.enable is false."
	case !isLoopback(host):
		reason = "You have not logged in, and other hosts can reach this port." + advice
	case isProxiedFromElsewhere(r.Header):
		reason = "You have not logged in, and you come from another host through a proxy." + advice
	default:
		return nil
	}
	return errors.New(reason)
}

// isProxiedFromElsewhere reports whether a proxy says that it has opened a loopback port to another host. The headers can only take
// rights away, so it does not matter that a client can forge them.
func isProxiedFromElsewhere(header http.Header) bool {
	clients := strings.Split(strings.Join(slices.Concat(header.Values("X-Forwarded-For"), header.Values("X-Real-Ip")), ","), ",")
	for pair := range strings.SplitSeq(strings.ReplaceAll(strings.Join(header.Values("Forwarded"), ","), ";", ","), ",") {
		if client, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(pair)), "for="); ok {
			clients = append(clients, client)
		}
	}
	return slices.ContainsFunc(clients, func(client string) bool {
		client = strings.Trim(client, `" `)
		if host, _, err := net.SplitHostPort(client); err == nil {
			client = host
		}
		return client != "" && !isLoopback(strings.Trim(client, "[]"))
	})
}
