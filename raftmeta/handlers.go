package raftmeta

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// handle answers a request from another node or from this one.
func (n *Node) handle(ctx context.Context, req *request, from peer.Identity) *response {
	if req.Progress != nil && !n.noteProgress(from, *req.Progress) {
		return &response{Retry: "another process has that node ID"}
	}
	if req.Status {
		return &response{Status: &status{Self: n.self, Joined: n.cluster() != "", Seeds: n.cfg.seedIDs()}}
	}
	if req.Announce > 0 {
		n.hearAnnouncement(ctx, req.Announce)
		return &response{}
	}
	l := n.leading.Load()
	if l == nil {
		if leader, ok := n.leader(); ok && leader != n.self {
			return &response{Retry: errNotController.Error(), Leader: &route{leader, n.peers.resolve(leader)}}
		}
		return &response{Retry: errNoController.Error()}
	}
	resp, err := l.dispatch(ctx, req, from)
	if _, undecided := errors.AsType[retryError](err); undecided {
		return &response{Retry: err.Error()}
	} else if err != nil {
		return &response{Code: protocol.Code(err), Message: *protocol.Message(err)}
	}
	return resp
}

func (l *leadership) dispatch(ctx context.Context, req *request, from peer.Identity) (*response, error) {
	switch {
	case req.Heartbeat != nil:
		return l.heartbeat(ctx, req)
	case req.Register != nil:
		return l.register(ctx, *req.Register, req.Replaces, from)
	case req.Admin != nil:
		return l.admin(ctx, req.Admin)
	}
	var resp response
	return l.decide(ctx, &resp, func(img *image.Image) (records []image.Record, err error) {
		switch {
		case req.Quorum:
			resp.Quorum = l.quorum()
			return nil, nil
		case req.Unfence:
			if records, err = controller.Unfence(img, req.Broker); err == nil {
				l.leases.restore(img.Broker(req.Broker.ID))
				resp.Lease = l.grant()
			}
			return records, err
		case req.HandOver:
			return controller.HandOver(img, req.Broker)
		case req.ProducerIDs:
			records, resp.First, resp.Count, err = controller.AllocateProducerIDs(img, req.Broker)
			return records, err
		case req.AlterISR != nil:
			return controller.AlterISR(img, req.Broker, req.AlterISR)
		case req.LogEnds != nil:
			return l.logEnds.Report(img, req.Broker, req.LogEnds)
		case req.Damage != nil:
			return controller.ReportDamage(img, req.Broker, req.Damage)
		}
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "the controller runs an older release, which does not know this request")
	})
}

// decide proposes a decision that fills resp in.
func (l *leadership) decide(ctx context.Context, resp *response, decide decision) (*response, error) {
	index, err := l.propose(ctx, decide)
	if err != nil {
		return nil, err
	}
	resp.Index = index
	return resp, nil
}

func (l *leadership) awaitReady(ctx context.Context) error {
	select {
	case <-l.ready:
		return nil
	case <-l.ended:
		return errNotController
	case <-ctx.Done():
		return retryError{ctx.Err()}
	}
}

func (l *leadership) heartbeat(ctx context.Context, req *request) (*response, error) {
	if err := l.awaitReady(ctx); err != nil {
		return nil, err
	}
	var resp response
	id := req.Broker.ID
	img := l.Images().Current()
	if b := img.Broker(id); b != nil && b.Epoch == req.Broker.Epoch {
		// A broker whose disk hangs may never learn that it has lost its partitions, so it is promised nothing.
		if l.leases.renew(b, req.Heartbeat.Seed) && req.Heartbeat.Sickness != image.DiskHung {
			resp.Lease = l.grant()
		}
		resp.Clock = l.judgeClock(img, b, req.Heartbeat.NowMs)
		return l.heedSickness(ctx, &resp, req.Broker, req.Heartbeat.Sickness)
	}
	// The broker will stop on hearing this, so the controller first makes sure that it is the controller.
	return l.decide(ctx, &resp, func(img *image.Image) ([]image.Record, error) {
		if err := l.barrier(); err != nil {
			return nil, errNotController
		}
		if b := img.Broker(id); b == nil {
			return nil, protocol.Errorf(kerr.BrokerIDNotRegistered, "node %d was unregistered from the cluster", id)
		} else if b.Epoch != req.Broker.Epoch {
			return nil, protocol.Errorf(kerr.StaleBrokerEpoch, "%w", errReplaced(b))
		}
		return nil, nil
	})
}

func (l *leadership) admin(ctx context.Context, admin *adminRequest) (*response, error) {
	req := kmsg.RequestForKey(admin.Key)
	if req == nil || admin.Version < 0 || admin.Version > req.MaxVersion() {
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "the controller does not know version %d of API %d", admin.Version, admin.Key)
	}
	req.SetVersion(admin.Version)
	if err := req.ReadFrom(admin.Body); err != nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "decode the forwarded request: %w", err)
	}
	var resp response
	return l.decide(ctx, &resp, func(img *image.Image) ([]image.Record, error) {
		records, reply, err := controller.Admin(img, l.cfg.Settings, admin.ID, req)
		if err != nil {
			return nil, err
		}
		if unregister, ok := req.(*kmsg.UnregisterBrokerRequest); ok {
			records, err = l.leaveQuorum(img, unregister.BrokerID, records, reply.(*kmsg.UnregisterBrokerResponse))
			if err != nil {
				return nil, err
			}
		}
		resp.Body = reply.AppendTo(nil)
		return records, nil
	})
}
