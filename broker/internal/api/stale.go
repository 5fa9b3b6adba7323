package api

import (
	"context"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// A broker's metadata can be behind the cluster's, for example while it is cut off from the controller. The steps in this
// file keep a request from being answered, or a caller from being trusted, on metadata that is too old.

// MaxStaleWait is how long a request waits for this broker's metadata before its client is sent to look elsewhere.
const MaxStaleWait = 3 * time.Second

// withWaitWhileBehind keeps a client's request from being judged by metadata that lacks an acknowledged change. Other brokers
// do not wait, since their requests carry epochs.
func (h *Handlers) withWaitWhileBehind(handle server.Handler) server.Handler {
	return func(ctx context.Context, req *server.Request) server.Reply {
		if h.Meta.Behind() && !req.Peer {
			waitCtx, cancel := context.WithTimeout(ctx, MaxStaleWait)
			defer cancel()
			if h.Meta.AwaitAcknowledged(waitCtx) != nil {
				return server.Reply{Close: true}
			}
		}
		return handle(ctx, req)
	}
}

// withControllerCatchUp brings the metadata up to date before the guard runs. Otherwise a broker that was cut off would carry
// out, once it is back, the request of a caller who had long lost the right to it.
func (h *Handlers) withControllerCatchUp(handle server.Handler) server.Handler {
	return func(ctx context.Context, req *server.Request) server.Reply {
		ctx, cancel := context.WithTimeout(ctx, adminTimeout(req.Body))
		defer cancel()
		if h.canLoseRights(req.Session) && h.Meta.CatchUp(ctx) != nil {
			// The handler then forwards nothing, and reports a timeout in its own form.
			cancel()
		}
		return handle(ctx, req)
	}
}

// withCatchUpWhileLive is withControllerCatchUp for a request that has to work while the cluster has no controller.
func (h *Handlers) withCatchUpWhileLive(handle server.Handler) server.Handler {
	return func(ctx context.Context, req *server.Request) server.Reply {
		if h.canLoseRights(req.Session) && !h.CatchUpWhileLive(ctx) {
			return server.Reply{Close: true}
		}
		return handle(ctx, req)
	}
}

// canLoseRights reports whether newer metadata could take anything from a session, by deleting its user or changing an ACL.
// It only saves a call to the controller, and grants nothing.
func (h *Handlers) canLoseRights(session *server.Session) bool {
	dependsOnACLs := h.isChecked(session) && !slices.Contains(h.Config().SuperUsers, session.Principal)
	return dependsOnACLs || session.Login != nil
}

// CatchUpWhileLive brings the metadata up to date, and reports whether the request may go on. A broker whose session has run
// out goes on without that, and leaves it to its partitions to notice whether another broker has taken them over.
func (h *Handlers) CatchUpWhileLive(ctx context.Context) bool {
	if !h.Meta.SessionValid() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, h.Config().BrokerSessionTimeout)
	defer cancel()
	return h.Meta.CatchUp(ctx) == nil || !h.Meta.SessionValid()
}
