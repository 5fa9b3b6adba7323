// Package api holds one handler for each Kafka API, and the table that lists them.
// Handlers decode, call and encode; they own no logic and no locks.
package api

import (
	"context"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fetch"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Handlers is what the handlers call.
type Handlers struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	// Config gives the settings in effect now.
	Config func() *config.Broker
	// Images gives the newest image that this broker has acted on.
	Images    *image.Feed
	Meta      *raftmeta.Node
	Groups    *group.Coordinator
	Txns      *txn.Coordinator
	Replicas  *replica.Manager
	Produce   *produce.Pipeline
	Fetches   *fetch.Service
	Envelopes EnvelopeAnswerer
	Shares    *share.Manager
	// WasDeleted reports whether a topic of this name is among those that this broker saw deleted last.
	WasDeleted func(topic string) bool
	// Report gives what only this broker knows of its state.
	Report func() *health.Report
	// Authorizer is nil if everyone may do everything.
	Authorizer *auth.Authorizer
}

// admin has the controller decide a request, and waits until every live broker shows the result.
func (h *Handlers) admin(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	resp, index, err := h.Meta.Admin(ctx, req)
	if err == nil {
		_, err = h.Images.Wait(ctx, func(img *image.Image) bool { return img.Index() >= index })
	}
	if err == nil {
		h.Meta.Announce(ctx, index)
	}
	return resp, err
}
