package rpc

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
)

// WaitingLogSpacing is how often a node that cannot start yet says what it is waiting for.
const WaitingLogSpacing = 5 * time.Second

// ErrNoController says that this node knows of no controller.
var ErrNoController = errors.New("no controller is elected")

// Locator says whom to ask for a decision.
type Locator interface {
	// Leader returns the server that Raft on this node takes for its leader.
	Leader() (s Server, known bool)
	// Abdicated reports whether this node has asked another voter to take over, which Leader may not show yet.
	Abdicated() bool
	// Others returns the other nodes that are worth asking for one.
	Others() []Server
}

// Forwarder takes requests to the controller, wherever that is at the time.
type Forwarder struct {
	peers   *Peers
	locator Locator
	local   Handler
}

// NewForwarder returns a Forwarder that calls local directly while this node is the controller.
func NewForwarder(peers *Peers, locator Locator, local Handler) *Forwarder {
	return &Forwarder{peers: peers, locator: locator, local: local}
}

// Call has the controller decide a request, and repeats it through elections until there is a decision or ctx ends.
//
// A refusal comes as an error together with its response. An error with a nil response means that there was no answer, and
// the request may still take effect.
func (f *Forwarder) Call(ctx context.Context, req *Request) (*Response, error) {
	ctx, cancel := notify.WithStop(ctx, f.peers.ctx)
	defer cancel()

	backoff := NewBackoff()
	loggedAt := time.Now()
	var hint *Route
	for attempts := 0; ; attempts++ {
		changed := f.peers.cfg.Changed.Next()
		sentAt := time.Now()
		resp, err := f.attempt(ctx, req, hint, attempts)
		if err == nil && resp.Retry == "" {
			resp.SentAt = sentAt
			return resp, resp.refusal()
		}

		hint = nil
		if err == nil {
			hint = resp.Leader
			req.Replaces = cmp.Or(resp.Epoch, req.Replaces)
			err = errors.New(resp.Retry)
		}
		if !backoff.Wait(ctx, changed) {
			return nil, f.unansweredError(ctx, err)
		}
		if req.Register != nil && time.Since(loggedAt) >= WaitingLogSpacing {
			loggedAt = time.Now()
			f.peers.cfg.Log.Warn().Err(err).Msg("waiting to register with the controller")
		}
	}
}

func (f *Forwarder) unansweredError(ctx context.Context, lastFailure error) error {
	if f.peers.ctx.Err() != nil {
		return protocol.Errorf(kerr.RequestTimedOut, "%w", context.Cause(f.peers.ctx))
	}
	return protocol.Errorf(kerr.RequestTimedOut, "the controller has not answered (%s): %w", lastFailure.Error(), ctx.Err())
}

// attempt asks the controller once. A node that knows of none, because it is new or has been replaced, follows the hint in
// the last response, or else asks the other nodes one after another.
func (f *Forwarder) attempt(ctx context.Context, req *Request, hint *Route, attempts int) (*Response, error) {
	self := f.peers.Self()
	leader, known := f.controller()
	// For a moment after this node has abdicated, the others still name it. Any other hint at this very server is followed,
	// because it may lead to another process, and the handshake then shows this one to be a duplicate.
	if hint != nil && hint.Server == self && f.locator.Abdicated() {
		hint = nil
	}

	var to Route
	switch others := f.locator.Others(); {
	case known && leader == self:
		return f.local(ctx, req, f.peers.Identity()), nil
	case known:
		to = f.peers.Resolve(leader)
	case hint != nil:
		to = *hint
	case len(others) > 0:
		to = f.peers.Resolve(others[attempts%len(others)])
	default:
		return nil, ErrNoController
	}

	// The node that is asked may be frozen, so the wait for it ends as soon as another is elected.
	ctx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		f.awaitOtherController(ctx, to.Server.NodeID)
		cancel()
	})
	return f.peers.Exchange(ctx, to, req)
}

// controller returns the server that this node takes for the controller.
func (f *Forwarder) controller() (s Server, known bool) {
	leader, known := f.locator.Leader()
	return leader, known && (leader != f.peers.Self() || !f.locator.Abdicated())
}

// awaitOtherController returns when the controller is known to be another node than the one asked, or ctx ends.
func (f *Forwarder) awaitOtherController(ctx context.Context, asked int32) {
	for {
		changed := f.peers.cfg.Changed.Next()
		if leader, known := f.controller(); known && leader.NodeID != asked {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// AwaitIndex waits until the feed has an image at or past index, such as that of a Response.
func (f *Forwarder) AwaitIndex(ctx context.Context, feed *image.Feed, index uint64) error {
	ctx, cancel := notify.WithStop(ctx, f.peers.ctx)
	defer cancel()
	if _, err := feed.Wait(ctx, func(img *image.Image) bool { return img.Index() >= index }); err != nil {
		return protocol.Errorf(kerr.RequestTimedOut, "this broker's metadata has not caught up: %w", context.Cause(ctx))
	}
	return nil
}
