package raftmeta

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// register admits a process as its node's one incarnation, to the brokers and to the quorum.
func (l *leadership) register(ctx context.Context, reg controller.Registration, replaces int64, from peer.Identity) (*response, error) {
	arrived := time.Now()
	if from.Incarnation != l.incarnation {
		if err := l.checkRival(ctx, from); err != nil {
			return nil, err
		}
	}
	var resp response
	reg.PeerAddr = from.Addr
	return l.decide(ctx, &resp, func(img *image.Image) (records []image.Record, err error) {
		if old := img.Broker(reg.ID); old != nil && old.Incarnation != reg.Incarnation && reg.Incarnation != l.incarnation {
			if old.Epoch != replaces {
				resp.Retry, resp.Epoch = "the node has an earlier registration", old.Epoch
				return nil, nil
			}
			if l.leases.get(old).heard.After(arrived) {
				return nil, retryError{fmt.Errorf("another process is still sending heartbeats as node %d", reg.ID)}
			}
		}
		if old := img.Broker(reg.ID); old != nil && reg.Incarnation == l.incarnation {
			reg.PeerAddr = withKnownHost(from.Addr, old.PeerAddr)
		}
		records, resp.Epoch, err = controller.Register(img, reg)
		if errors.Is(err, kerr.DuplicateBrokerRegistration) {
			return nil, retryError{err} // the other has not answered, so its lease will soon end
		} else if err != nil {
			return nil, err
		}
		return records, l.admit(serverOf(from))
	})
}

// withKnownHost replaces a wildcard host. Another node's is taken from its connection, but the controller has none to itself.
func withKnownHost(addr, known string) string {
	host, port, err := net.SplitHostPort(addr)
	knownHost, _, knownErr := net.SplitHostPort(known)
	if err != nil || knownErr != nil || host != "" && !net.ParseIP(host).IsUnspecified() {
		return addr
	}
	return net.JoinHostPort(knownHost, port)
}

// checkRival refuses a newcomer if another process answers to its node ID.
func (l *leadership) checkRival(ctx context.Context, from peer.Identity) error {
	if err := l.awaitReady(ctx); err != nil {
		return err
	}
	holder, ok := l.member(from.NodeID)
	if !ok {
		return nil
	}
	link, registered := l.peers.link(holder.server), l.Images().Current().Broker(from.NodeID)
	addr := link.addr
	if addr == "" && registered != nil {
		addr = registered.PeerAddr
	}
	if link.down() || link.incarnation == from.Incarnation || addr == "" || addr == from.Addr && !link.up {
		return nil
	}
	conn, rival, err := l.peers.dial(ctx, holder.server, addr, peer.Probe)
	if err != nil {
		return nil
	}
	conn.Close()
	if rival.Incarnation == from.Incarnation {
		return nil
	}
	err = protocol.Errorf(kerr.DuplicateBrokerRegistration, "%w: node %d is already running at %q", peer.ErrDuplicate, from.NodeID, addr)
	l.log.Warn().Err(err).Str("from", from.Addr).Msg("refused a registration")
	return err
}

// admit makes the server a member, in place of one that had its node ID on another disk.
func (l *leadership) admit(s server) error {
	old, ok := l.member(s.NodeID)
	if ok && old.server == s {
		return nil
	}
	if ok {
		l.log.Info().Int32("broker", s.NodeID).Msg("a broker is back with a new disk, and has no vote until it has caught up")
		if err := l.reconfigure(l.raft.RemoveServer(old.id(), l.configIndex, enqueueTimeout)); err != nil {
			return err
		}
	}
	return l.reconfigure(l.raft.AddNonvoter(s.id(), s.address(), l.configIndex, enqueueTimeout))
}

func (l *leadership) reconfigure(change raft.IndexFuture) error {
	l.settled = false
	if err := change.Error(); err != nil {
		return retryError{fmt.Errorf("change the quorum's members: %w", err)}
	}
	l.configIndex = change.Index()
	return nil
}

// leaveQuorum completes the decision on an UnregisterBroker request, and returns the records that still apply. Raft goes
// first: a retry then finishes the job, where the other order would find no such broker.
func (l *leadership) leaveQuorum(img *image.Image, id int32, records []image.Record,
	reply *kmsg.UnregisterBrokerResponse) ([]image.Record, error) {
	m, isMember := l.member(id)
	// The image knows nothing of an observer whose registration was never committed.
	onlyInRaft := isMember && reply.ErrorCode == kerr.BrokerIDNotRegistered.Code
	if len(records) == 0 && !onlyInRaft {
		return nil, nil
	}
	refusal := l.checkRemovable(id)
	if img.Broker(id) == nil && isMember && l.peers.link(m.server).up {
		refusal = protocol.Errorf(kerr.InvalidRequest, "node %d is running; stop it first", id)
	}
	reply.ErrorCode, reply.ErrorMessage = controller.Outcome(refusal)
	if refusal != nil {
		return nil, nil
	}
	return records, l.remove(id)
}

// checkRemovable refuses a removal that would leave the cluster without a controller.
func (l *leadership) checkRemovable(id int32) error {
	m, ok := l.member(id)
	if !ok || !m.voter {
		return nil
	}
	if m.server == l.self {
		return protocol.Errorf(kerr.InvalidRequest, "node %d is the active controller; stop it first", id)
	}
	voters, running := l.voters(), 0
	for _, voter := range voters {
		if voter == l.self || voter != m.server && l.peers.link(voter).up {
			running++
		}
	}
	if running <= (len(voters)-1)/2 {
		return protocol.Errorf(kerr.InvalidRequest, "without node %d, too few of the voters would be running", id)
	}
	return nil
}

func (l *leadership) remove(id int32) error {
	m, ok := l.member(id)
	if !ok {
		return nil
	}
	l.log.Info().Int32("broker", id).Msg("removing a broker from the quorum")
	return l.reconfigure(l.raft.RemoveServer(m.id(), l.configIndex, enqueueTimeout))
}

// resign passes Raft's leadership to the best other voter. It is for just
// before an exit only: Raft may refuse writes for good after an interrupted transfer.
func (l *leadership) resign(img *image.Image) ([]image.Record, error) {
	var heir server
	var best uint64
	for _, voter := range l.voters() {
		b := img.Broker(voter.NodeID)
		match := l.transport.progress(voter.id(), l.term).match
		if match > best && l.peers.link(voter).up && (b == nil || !b.Stopping) {
			heir, best = voter, match
		}
	}
	if best == 0 {
		return nil, nil
	}
	if err := l.raft.LeadershipTransferToServer(heir.id(), heir.address()).Error(); err != nil {
		return nil, fmt.Errorf("hand the controller over to node %d: %w", heir.NodeID, err)
	}
	return nil, nil
}
