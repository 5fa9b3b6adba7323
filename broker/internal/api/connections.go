package api

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// connectionMatcher reports whether a connection passes a filter.
type connectionMatcher = func(private.Connection) bool

// listConnections serves ListConnections.
func (h *Handlers) listConnections(ctx context.Context, r *server.Request, args private.ListConnectionsArgs) (private.Connections, error) {
	return visitConnections(ctx, h, r, args, args.ConnectionFilter, h.Server.ListClients)
}

// closeConnections serves CloseConnections. Nothing keeps a client from connecting again.
func (h *Handlers) closeConnections(
	ctx context.Context, r *server.Request, args private.CloseConnectionsArgs,
) (none private.Connections, err error) {
	if args.ConnectionFilter == (private.ConnectionFilter{}) {
		return none, protocol.Errorf(kerr.InvalidRequest, "say which connections to close: by user, client ID, address or broker")
	}
	return visitConnections(ctx, h, r, args, args.ConnectionFilter, func(matches connectionMatcher) []private.Connection {
		return h.Server.CloseClients(matches, r.Session)
	})
}

// visitConnections calls visit on this broker. For a client it also has the other brokers do so, by sending them args.
func visitConnections[A private.Args](
	ctx context.Context, h *Handlers, r *server.Request, args A, filter private.ConnectionFilter,
	visit func(connectionMatcher) []private.Connection,
) (all private.Connections, err error) {
	matches, err := h.matcherOf(filter)
	if err != nil {
		return all, err
	}
	own := func() private.Connections {
		visited := visit(matches)
		for i := range visited {
			visited[i].Broker = h.NodeID
		}
		return private.Connections{Connections: busiestConnections(visited), Total: len(visited)}
	}
	if r.Peer {
		return own(), nil
	}

	answers, missing := gather(ctx, h, args, own)
	for _, answer := range answers {
		all.Connections = busiestConnections(append(all.Connections, answer.Connections...))
		all.Total += answer.Total
	}
	isOther := func(m private.MissingBroker) bool { return filter.Broker != nil && *filter.Broker != m.Broker }
	all.Missing = slices.DeleteFunc(missing, isOther)
	return all, nil
}

func (h *Handlers) matcherOf(filter private.ConnectionFilter) (connectionMatcher, error) {
	if filter.Broker != nil && h.Images.Current().Broker(*filter.Broker) == nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "there is no broker %d", *filter.Broker)
	}
	address, err := parseAddressFilter(filter.Address)
	if err != nil {
		return nil, err
	}
	user, clientID, ip := traffic.CleanText(principalOf(filter.User)), traffic.CleanText(filter.ClientID), address.Addr().Unmap().String()

	return func(c private.Connection) bool {
		isFromAddress := c.Address == ip && (address.Port() == 0 || c.Port == address.Port())
		isOfClient := (user == "" || c.User == user) && (clientID == "" || c.ClientID == clientID)
		return isOfClient && (!address.IsValid() || isFromAddress) && (filter.Broker == nil || *filter.Broker == h.NodeID)
	}, nil
}

// principalOf takes a user's name with or without its type.
func principalOf(user string) string {
	prefix := user[:min(len(user), len(auth.UserPrefix))]
	switch {
	case user == "":
		return ""
	case strings.EqualFold(prefix, auth.UserPrefix):
		return auth.UserPrefix + user[len(prefix):]
	}
	return auth.UserPrefix + user
}

// parseAddressFilter gives the port 0 if there is none, and the zero value for no text. It also takes Kafka's form, "/10.0.0.7".
func parseAddressFilter(text string) (netip.AddrPort, error) {
	if text == "" {
		return netip.AddrPort{}, nil
	}
	bare := strings.TrimPrefix(strings.TrimSpace(text), "/")
	if withPort, err := netip.ParseAddrPort(bare); err == nil {
		return withPort, nil
	}
	ip, err := netip.ParseAddr(bare)
	if err != nil {
		return netip.AddrPort{}, protocol.Errorf(kerr.InvalidRequest, "%.100q is no IP address, such as 10.0.0.7 or 10.0.0.7:51234", text)
	}
	return netip.AddrPortFrom(ip, 0), nil
}

// busiestConnections sorts the connections by their bytes, and keeps as many as an answer may have.
func busiestConnections(all []private.Connection) []private.Connection {
	slices.SortFunc(all, func(a, b private.Connection) int {
		return cmp.Or(cmp.Compare(b.ReceivedBytes+b.SentBytes, a.ReceivedBytes+a.SentBytes), cmp.Compare(b.AgeMs, a.AgeMs))
	})
	return all[:min(len(all), private.MaxConnections)]
}

// guardListConnections requires Describe on the cluster.
func (c caller) guardListConnections(req *private.ListConnectionsRequest) verdict {
	return refusePrivateIf(c.checkCluster(auth.Describe), req)
}

// guardCloseConnections requires Alter on the cluster.
func (c caller) guardCloseConnections(req *private.CloseConnectionsRequest) verdict {
	return refusePrivateIf(c.checkCluster(auth.Alter), req)
}

func logCloseConnections(
	changes changeLog, req *private.CloseConnectionsRequest, resp *private.Response[private.CloseConnectionsArgs, private.Connections],
) {
	code := resp.ErrorCode
	if slices.ContainsFunc(resp.Result.Missing, func(m private.MissingBroker) bool { return !m.Down }) {
		code = kerr.RequestTimedOut.Code // A broker that did not answer may have closed some.
	}
	filter := req.Args.ConnectionFilter
	filter.User, filter.ClientID = traffic.CleanText(filter.User), traffic.CleanText(filter.ClientID)
	filter.Address = traffic.CleanText(filter.Address)
	changes.entry(code).Interface("filter", filter).Int("connections", resp.Result.Total).Msg("closed connections")
}
