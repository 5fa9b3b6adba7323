package api

import (
	"context"
	"strings"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// senderOf returns whom to charge for what a request stores, such as a producer's state or a group's member.
func senderOf(r *server.Request) fairshare.Client {
	return fairshare.Client{Principal: r.Principal, Host: r.ClientHost, ID: r.ClientID}
}

// quotaSenderOf returns the client that withSender has named, as the controller's quotas know it.
func quotaSenderOf(ctx context.Context) controller.Sender {
	client := fairshare.ClientOf(ctx)
	return controller.Sender{User: strings.TrimPrefix(client.Principal, auth.UserPrefix), ClientID: client.ID}
}

// withSender passes the sender on to a coordinator or the controller.
func withSender(ctx context.Context, r *server.Request) context.Context {
	return fairshare.WithClient(ctx, senderOf(r))
}

// groupClient returns what a group remembers of a member's client, to show when it is described.
func groupClient(r *server.Request) group.Client {
	return group.Client{ID: r.ClientID, Host: r.ClientHost}
}
