package api

import (
	"context"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// senderOf returns whom to charge for what a request stores.
func senderOf(r *server.Request) fairshare.Client {
	return fairshare.Client{Principal: r.Principal, Host: r.ClientHost, ID: r.ClientID}
}

func withSender(ctx context.Context, r *server.Request) context.Context {
	return fairshare.WithClient(ctx, senderOf(r))
}
