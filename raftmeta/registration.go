package raftmeta

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// This file has the controller's side of a broker's coming and going. Each changes two things: the brokers in the image, and
// the members of Raft. Raft goes first, so that a repeated request finishes a job that a crash has interrupted.

// handleRegister makes a process the one incarnation of its node, and adds it to the quorum as an observer if it is new.
func (c *activeController) handleRegister(
	ctx context.Context, registration controller.Registration, replacesEpoch int64, from peer.Identity,
) (*rpc.Response, error) {
	arrivedAt := time.Now()
	if from.Incarnation != c.self.Incarnation {
		if err := c.checkNoDuplicateRuns(ctx, from); err != nil {
			return nil, err
		}
	}

	resp := &rpc.Response{}
	registration.PeerAddr = from.Addr
	return c.decide(ctx, resp, func(img *image.Image) (records []image.Record, err error) {
		switch old := img.Broker(registration.ID); {
		case old == nil:
		case registration.Incarnation == c.self.Incarnation:
			// The controller's own registration cannot be a late one, and needs no checks.
			registration.PeerAddr = withKnownHost(from.Addr, old.PeerAddr)
		case registration.Incarnation == old.Incarnation:
			// The request is a repeat.
		case old.Epoch != replacesEpoch:
			// The sender has to ask again and name the epoch, which a process that has died since cannot do.
			resp.Retry = "the node has an earlier registration"
			resp.Epoch = old.Epoch
			return nil, nil
		case c.heardSince(old, arrivedAt):
			return nil, retryError{fmt.Errorf("another process is still sending heartbeats as node %d", registration.ID)}
		}

		records, resp.Epoch, err = controller.Register(img, registration)
		if errors.Is(err, kerr.DuplicateBrokerRegistration) {
			return nil, retryError{err} // The other process has not answered a probe, so its lease will soon end.
		}
		if err != nil {
			return nil, err
		}
		if err := c.leadership.AddObserver(rpc.ServerOf(from)); err != nil {
			return nil, retryError{err}
		}
		return records, nil
	})
}

func (c *activeController) heardSince(broker *image.Broker, since time.Time) bool {
	heardAt, _ := c.leases.LastHeartbeat(broker)
	return heardAt.After(since)
}

// withKnownHost replaces a wildcard host by that of an earlier address. Another node's host is taken from its connection, but
// the controller has no connection to itself.
func withKnownHost(addr, known string) string {
	host, port, err := net.SplitHostPort(addr)
	knownHost, _, knownErr := net.SplitHostPort(known)
	wildcard := host == "" || net.ParseIP(host).IsUnspecified()
	if err != nil || knownErr != nil || !wildcard {
		return addr
	}
	return net.JoinHostPort(knownHost, port)
}

// checkNoDuplicateRuns refuses a newcomer if another process answers to its node ID. It dials, and so runs outside the
// controller's loop. A predecessor that does not answer is no obstacle, so a restart need not wait for the old lease.
func (c *activeController) checkNoDuplicateRuns(ctx context.Context, newcomer peer.Identity) error {
	if err := c.awaitReady(ctx); err != nil {
		return err
	}
	holder, mayRun := c.findOtherHolder(newcomer)
	if !mayRun {
		return nil
	}
	conn, answered, err := c.peers.Dial(ctx, holder, peer.Probe)
	if err != nil {
		return nil //nolint:nilerr // Nobody answers there, so there is no duplicate.
	}
	conn.Close()
	if answered.Incarnation == newcomer.Incarnation {
		return nil
	}

	err = protocol.Errorf(kerr.DuplicateBrokerRegistration, "%w: node %d is already running at %q",
		peer.ErrDuplicate, newcomer.NodeID, holder.Addr)
	c.log.Warn().Err(err).Str("from", newcomer.Addr).Msg("refused a registration")
	return err
}

// findOtherHolder returns where another process with the newcomer's node ID would be, unless none can be running.
func (c *activeController) findOtherHolder(newcomer peer.Identity) (holder rpc.Route, mayRun bool) {
	member, ok := c.quorum.Member(newcomer.NodeID)
	if !ok {
		return rpc.Route{}, false
	}
	link := c.links.To(member.Server)
	holder = rpc.Route{Server: member.Server, Addr: link.Addr}
	if registered := c.images.Current().Broker(newcomer.NodeID); holder.Addr == "" && registered != nil {
		holder.Addr = registered.PeerAddr
	}

	isNewcomer := link.Incarnation == newcomer.Incarnation
	addressTakenOver := holder.Addr == newcomer.Addr && !link.Up
	gone := link.Dead() || holder.Addr == "" || addressTakenOver
	return holder, !isNewcomer && !gone
}

// removeFromQuorum completes the decision on an UnregisterBroker request, whose records and reply it is given. It may turn the
// reply into a refusal, and returns the records that still apply.
func (c *activeController) removeFromQuorum(
	img *image.Image, nodeID int32, records []image.Record, reply *kmsg.UnregisterBrokerResponse,
) ([]image.Record, error) {
	member, isMember := c.quorum.Member(nodeID)
	// The image knows nothing of an observer whose registration was never committed.
	onlyInRaft := isMember && reply.ErrorCode == kerr.BrokerIDNotRegistered.Code
	if len(records) == 0 && !onlyInRaft {
		return nil, nil
	}

	refusal := c.leadership.CheckRemovable(nodeID)
	// A node that never registered has no lease to show that it runs, so its probe has to tell.
	if img.Broker(nodeID) == nil && isMember && c.links.Up(member.Server) {
		refusal = protocol.Errorf(kerr.InvalidRequest, "node %d is running; stop it first", nodeID)
	}
	reply.ErrorCode, reply.ErrorMessage = controller.Outcome(refusal)
	if refusal != nil {
		return nil, nil
	}

	if err := c.leadership.Remove(nodeID); err != nil {
		return nil, retryError{err}
	}
	return records, nil
}
