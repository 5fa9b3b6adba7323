package api

import (
	"context"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// senderOf returns whom to charge for what a request stores, such as a producer's state or a group's member.
func senderOf(r *server.Request) fairshare.Client {
	return fairshare.Client{Principal: r.Principal, Host: r.ClientHost, ID: r.ClientID}
}

// withSender passes the sender on to a coordinator.
func withSender(ctx context.Context, r *server.Request) context.Context {
	return fairshare.WithClient(ctx, senderOf(r))
}

// groupClient returns what a group remembers of a member's client, to show when it is described.
func groupClient(r *server.Request) group.Client {
	return group.Client{ID: r.ClientID, Host: r.ClientHost}
}
