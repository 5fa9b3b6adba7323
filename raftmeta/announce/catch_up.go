package announce

import (
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// indexQueries lets concurrent callers of CatchUp share one question to the controller.
type indexQueries struct {
	begun atomic.Uint64 // It counts the questions, and so numbers them.

	asking   chan struct{} // It is held while a question is asked, and guards the fields below.
	answered uint64        // It is the number of the last question that got an answer.
	index    uint64        // It is that answer.
}

// CatchUp returns once this broker has acted on every change that was committed before the call. It is a linearizable read,
// as in section 6.4 of Ongaro's thesis, and so needs a controller.
func (r *Receiver) CatchUp(ctx context.Context) error {
	index, err := r.controllerIndex(ctx)
	if err != nil {
		return err
	}
	return r.awaitActedOn(ctx, index)
}

// controllerIndex returns the controller's answer to a question that was begun after the call.
func (r *Receiver) controllerIndex(ctx context.Context) (uint64, error) {
	queries := &r.queries
	begunEarlier := queries.begun.Load() // The answers to these may be older than the call.
	select {
	case queries.asking <- struct{}{}:
		defer func() { <-queries.asking }()
	case <-ctx.Done():
		return 0, protocol.Errorf(kerr.RequestTimedOut, "the controller has not answered: %w", ctx.Err())
	}
	if queries.answered > begunEarlier {
		return queries.index, nil
	}

	number := queries.begun.Add(1)
	// The controller of every release answers this with its index, and only while it is sure to lead.
	resp, err := r.cfg.Forwarder.Call(ctx, &rpc.Request{Quorum: true})
	if err != nil {
		return 0, err
	}
	queries.answered = number
	queries.index = resp.Index
	return resp.Index, nil
}
