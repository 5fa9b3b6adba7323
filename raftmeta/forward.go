package raftmeta

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	attemptTimeout = 10 * time.Second
	// maxAdminSize leaves room for base64, and for a reply larger than its request.
	maxAdminSize = maxMessageSize / 4
)

var errNoController = errors.New("no controller is elected")

// call has the controller decide a request, wherever it is, and repeats it
// until there is a decision or ctx ends. In that case it may still take effect.
func (n *Node) call(ctx context.Context, req *request) (*response, error) {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	var retry backoff
	var hint *route
	for turn, logged := 0, time.Now(); ; turn++ {
		changed := n.changed.next()
		sent := time.Now()
		resp, err := n.attempt(ctx, req, hint, turn)
		if hint = nil; err == nil && resp.Retry == "" {
			n.session.extendLease(sent.Sub(n.started), resp.Lease)
			return resp, resp.refusal()
		} else if err == nil {
			hint, req.Replaces, err = resp.Leader, cmp.Or(resp.Epoch, req.Replaces), errors.New(resp.Retry)
		}
		if !retry.wait(ctx, changed) {
			if n.ctx.Err() != nil {
				return nil, protocol.Errorf(kerr.RequestTimedOut, "%w", context.Cause(n.ctx))
			}
			return nil, protocol.Errorf(kerr.RequestTimedOut, "the controller has not answered (%s): %w", err.Error(), ctx.Err())
		}
		if req.Register != nil && time.Since(logged) >= waitingLogSpacing {
			logged = time.Now()
			n.log.Warn().Err(err).Msg("waiting to register with the controller")
		}
	}
}

// attempt asks Raft's leader. A node that knows none, as it is new or was
// replaced, follows the last hint or else asks the others in turn.
func (n *Node) attempt(ctx context.Context, req *request, hint *route, turn int) (*response, error) {
	leader, known := n.controllerToAsk()
	to := route{Server: leader}
	switch others := n.others(); {
	case known && leader == n.self:
		return n.handle(ctx, req, n.identity()), nil
	case known:
		to.Addr = n.peers.resolve(leader)
	case hint != nil && hint.Server != n.self: // the others may still name a controller that has left office
		to = *hint
	case len(others) > 0:
		to.Server = others[turn%len(others)]
		to.Addr = n.peers.resolve(to.Server)
	default:
		return nil, errNoController
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		n.awaitOtherLeader(ctx, to.Server.NodeID)
		cancel()
	}()
	resp, err := n.exchange(ctx, to, req)
	cancel()
	<-watched
	return resp, err
}

// awaitOtherLeader ends the wait for a node that may be frozen, once it cannot be the controller.
func (n *Node) awaitOtherLeader(ctx context.Context, asked int32) {
	for {
		changed := n.changed.next()
		if leader, known := n.controllerToAsk(); known && leader.NodeID != asked {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// await waits until the local image satisfies ok.
func (n *Node) await(ctx context.Context, ok func(*image.Image) bool) error {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	if _, err := n.Images().Wait(ctx, ok); err != nil {
		return protocol.Errorf(kerr.RequestTimedOut, "this broker's metadata has not caught up: %w", context.Cause(ctx))
	}
	return nil
}

// callAndAwait is call, but returns only once the local image holds the result.
func (n *Node) callAndAwait(ctx context.Context, req *request) (*response, error) {
	resp, err := n.call(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp, n.await(ctx, func(img *image.Image) bool { return img.Index() >= resp.Index })
}

// Admin has the controller decide an admin request. It returns the response,
// and the index from which images hold the result. However often the request
// has to be sent, it takes effect once.
func (n *Node) Admin(ctx context.Context, req kmsg.Request) (kmsg.Response, uint64, error) {
	body := req.AppendTo(nil)
	if len(body) > maxAdminSize {
		return nil, 0, protocol.Errorf(kerr.InvalidRequest, "the request takes %d bytes, over the limit of %d", len(body), maxAdminSize)
	}
	resp, err := n.call(ctx, &request{Admin: &adminRequest{ID: randomID(), Key: req.Key(), Version: req.GetVersion(), Body: body}})
	if err != nil {
		return nil, 0, err
	}
	reply := req.ResponseKind()
	if err := reply.ReadFrom(resp.Body); err != nil {
		return nil, 0, protocol.Errorf(kerr.UnknownServerError, "decode the controller's reply: %w", err)
	}
	return reply, resp.Index, nil
}

// AlterISR proposes ISR changes as their partitions' leader. After a nil error
// each was decided; the image shows how.
func (n *Node) AlterISR(ctx context.Context, changes []controller.ISRChange) error {
	if len(changes) == 0 {
		return nil
	}
	_, err := n.call(ctx, &request{Broker: n.registration(), AlterISR: changes})
	return err
}

// ReportLogEnds tells the controller how far this broker's logs reach, for
// partitions that have no replica known to be complete.
func (n *Node) ReportLogEnds(ctx context.Context, ends []controller.LogEnd) error {
	if len(ends) == 0 {
		return nil
	}
	_, err := n.call(ctx, &request{Broker: n.registration(), LogEnds: ends})
	return err
}

// ReportDamage takes this broker out of the partitions' ISR and ELR, unless no
// other member is left. It returns once the local image shows the result.
func (n *Node) ReportDamage(ctx context.Context, partitions []controller.PartitionRef) error {
	if len(partitions) == 0 {
		return nil
	}
	_, err := n.callAndAwait(ctx, &request{Broker: n.registration(), Damage: partitions})
	return err
}

// AllocateProducerIDs returns a block of IDs that nobody else has had or will
// have. A block whose reply is lost is abandoned.
func (n *Node) AllocateProducerIDs(ctx context.Context) (first, count int64, err error) {
	resp, err := n.call(ctx, &request{Broker: n.registration(), ProducerIDs: true})
	if err != nil {
		return 0, 0, err
	}
	return resp.First, resp.Count, nil
}
