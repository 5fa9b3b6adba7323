package raftmeta

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// handle answers a control request from another node, or from this one.
func (n *Node) handle(ctx context.Context, req *rpc.Request, from peer.Identity) *rpc.Response {
	// Any node answers these.
	if req.Progress != nil && !n.reports.Receive(from, *req.Progress) {
		return &rpc.Response{Retry: "another process has that node ID"}
	}
	if req.Status {
		return &rpc.Response{Status: n.identity.Status()}
	}
	if req.Announce > 0 {
		n.receiver.Receive(ctx, req.Announce)
		return &rpc.Response{}
	}
	if req.Inquiry != nil {
		return n.answerInquiry(req.Inquiry)
	}
	if req.Usage != nil {
		return n.answerUsage(req.Usage)
	}

	// The rest are for the controller.
	active := n.active.Load()
	if active == nil {
		return n.redirect()
	}
	resp, err := active.handle(ctx, req, from)
	if _, undecided := errors.AsType[retryError](err); undecided {
		return &rpc.Response{Retry: err.Error()}
	}
	if err != nil {
		return &rpc.Response{Code: protocol.Code(err), Message: *protocol.Message(err)}
	}
	return resp
}

// redirect tells the sender to try again, and where the controller is if this node knows.
func (n *Node) redirect() *rpc.Response {
	if leader, known := n.quorum.Leader(); known && leader != n.self {
		return &rpc.Response{Retry: errNotController.Error(), Leader: new(n.peers.Resolve(leader))}
	}
	return &rpc.Response{Retry: rpc.ErrNoController.Error()}
}

// resign passes Raft's leadership on before a clean stop, if this node has it.
func (n *Node) resign(ctx context.Context) error {
	active := n.active.Load()
	if active == nil {
		return nil
	}

	// A follower learns of a commit only from a leader, and the next one may take an election to find. Until then it would send
	// clients to this broker for the partitions that it has just handed over (TestRollingRestartFailsNoRequest).
	n.Announce(ctx, n.images.Current().Index())

	_, err := active.propose(ctx, active.transferLeadership)
	if errors.Is(err, errNotController) {
		return nil // The transfer itself ends the controller, often before it can reply.
	}
	return err
}

// transferLeadership is a decision with no records. It runs in the controller's loop so that no append is under way.
func (c *activeController) transferLeadership(img *image.Image) ([]image.Record, error) {
	return nil, c.leadership.Transfer(func(voter rpc.Server) bool {
		broker := img.Broker(voter.NodeID)
		return broker == nil || !broker.Stopping
	})
}

// handle answers a request that only the controller can. A retryError has the sender try again, and any other is a refusal.
func (c *activeController) handle(ctx context.Context, req *rpc.Request, from peer.Identity) (*rpc.Response, error) {
	// These three have work to do before they enter the controller's loop.
	switch {
	case req.Heartbeat != nil:
		return c.handleHeartbeat(ctx, req.Broker, req.Heartbeat)
	case req.Register != nil:
		return c.handleRegister(ctx, *req.Register, req.Replaces, from)
	case req.Admin != nil:
		return c.handleAdmin(ctx, req.Admin)
	}

	resp := &rpc.Response{}
	return c.decide(ctx, resp, func(img *image.Image) (records []image.Record, err error) {
		switch {
		case req.Quorum:
			resp.Quorum = c.leadership.Describe()
			return nil, nil
		case req.Unfence:
			return c.unfence(img, req.Broker, resp)
		case req.HandOver && req.IfSafe:
			return controller.HandOverIfSafe(img, req.Broker)
		case req.HandOver:
			return controller.HandOver(img, req.Broker)
		case req.ProducerIDs:
			records, resp.First, resp.Count, err = controller.AllocateProducerIDs(img, req.Broker)
			return records, err
		case req.AlterISR != nil:
			return controller.AlterISR(img, req.Broker, req.AlterISR)
		case req.LogEnds != nil:
			return c.logEnds.Report(img, req.Broker, req.LogEnds)
		case req.Remote != nil:
			return controller.ChangeRemote(img, req.Broker, req.Remote)
		case req.Damage != nil:
			return controller.ReportDamage(img, req.Broker, req.Damage)
		}
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "the controller runs an older release, which does not know this request")
	})
}

// decide proposes a decision that fills resp in, and returns resp once the decision is committed.
func (c *activeController) decide(ctx context.Context, resp *rpc.Response, decide decision) (*rpc.Response, error) {
	index, err := c.propose(ctx, decide)
	if err != nil {
		return nil, err
	}
	resp.Index = index
	return resp, nil
}

// handleAdmin decides a Kafka request that a broker has forwarded from its client.
func (c *activeController) handleAdmin(ctx context.Context, admin *rpc.AdminRequest) (*rpc.Response, error) {
	req := private.RequestForKey(admin.Key)
	if req == nil || admin.Version < 0 || admin.Version > req.MaxVersion() {
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "the controller does not know version %d of API %d", admin.Version, admin.Key)
	}
	req.SetVersion(admin.Version)
	if err := req.ReadFrom(admin.Body); err != nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "decode the forwarded request: %w", err)
	}
	switch req := req.(type) {
	case *private.DescribeBalance:
		return c.describeBalance(ctx, req)
	case *private.AlterBalance:
		return c.alterBalance(ctx, req)
	}

	resp := &rpc.Response{}
	return c.decide(ctx, resp, func(img *image.Image) ([]image.Record, error) {
		quota := c.mutations.QuotaFor(img, c.settings, admin.Sender, req, time.Now())
		records, reply, err := controller.AdminWithinQuota(img, c.settings, admin.ID, req, quota)
		if err != nil {
			return nil, err
		}
		// This is the one admin request that changes Raft's members as well as the image.
		if unregister, ok := req.(*kmsg.UnregisterBrokerRequest); ok {
			records, err = c.removeFromQuorum(img, unregister.BrokerID, records, reply.(*kmsg.UnregisterBrokerResponse))
			if err != nil {
				return nil, err
			}
		}
		if quota != nil {
			resp.ThrottleMillis, _ = reply.(kmsg.ThrottleResponse).Throttle()
		}
		resp.Body = reply.AppendTo(nil)
		return records, nil
	})
}
