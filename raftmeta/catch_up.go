package raftmeta

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// indexQueries lets concurrent callers of CatchUp share one question to the controller.
type indexQueries struct {
	asked atomic.Uint64 // how many questions have been begun

	turn     chan struct{} // held while asking, and guards the fields below
	answered uint64        // the number of the last question that got an answer
	index    uint64        // that answer
}

// CatchUp returns once this broker has acted on every change that was committed before the call. Whatever cannot be
// undone comes after it, since a broker that is cut off hears no announcement. It needs a controller.
func (n *Node) CatchUp(ctx context.Context) error {
	index, err := n.controllerIndex(ctx)
	if err != nil {
		return err
	}
	return n.awaitActedOn(ctx, index)
}

func (n *Node) controllerIndex(ctx context.Context) (uint64, error) {
	q := &n.indexQueries
	earlier := q.asked.Load() // the answers to these may predate the call
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
		return 0, protocol.Errorf(kerr.RequestTimedOut, "the controller has not answered: %w", ctx.Err())
	}
	if q.answered <= earlier {
		number := q.asked.Add(1)
		// The controller of every release answers this with its index, and only while it is sure to lead.
		resp, err := n.call(ctx, &request{Quorum: true})
		if err != nil {
			return 0, err
		}
		q.answered = number
		q.index = resp.Index
	}
	return q.index, nil
}

// actedOn returns the feed of the images that clients' requests see.
func (n *Node) actedOn() *image.Feed { return cmp.Or(n.cfg.ActedOn, n.Images()) }

func (n *Node) awaitActedOn(ctx context.Context, index uint64) error {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	if _, err := n.actedOn().Wait(ctx, func(img *image.Image) bool { return img.Index() >= index }); err != nil {
		return protocol.Errorf(kerr.RequestTimedOut, "this broker's metadata has not caught up: %w", context.Cause(ctx))
	}
	return nil
}
