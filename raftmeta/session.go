package raftmeta

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	handOverTimeout = 5 * time.Second
	endlessLease    = math.MaxInt64
)

// session is this broker's standing with the controller.
type session struct {
	epoch    atomic.Int64
	serving  atomic.Bool // it wants to be unfenced
	stopping atomic.Bool
	leaseEnd atomic.Int64 // time since the node started

	diskSickness  atomic.Int32
	wrongClock    atomic.Bool
	healthChanged signal
	leftOfficeIn  atomic.Uint64 // the term in which another voter was asked to take this controller's place
	clock         clockStanding

	mu             sync.Mutex
	begun, stopped bool
}

func (s *session) extendLease(from, lease time.Duration) {
	for end := int64(from + lease); lease > 0; {
		if old := s.leaseEnd.Load(); old >= end || s.leaseEnd.CompareAndSwap(old, end) {
			return
		}
	}
}

// begin runs start unless it has run before or the node is closing.
func (s *session) begin(start func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.begun && !s.stopped {
		s.begun = true
		start()
	}
}

func (s *session) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
}

func (n *Node) registration() controller.Member {
	return controller.Member{ID: n.self.NodeID, Epoch: n.session.epoch.Load()}
}

// Register returns the broker's epoch once this start's registration is in the
// local image, which is then current. The broker is still fenced. A refusal,
// such as of a duplicate node ID, is final.
func (n *Node) Register(ctx context.Context) (brokerEpoch int64, err error) {
	resp, err := n.callAndAwait(ctx, &request{Register: &controller.Registration{
		ID: n.self.NodeID, ClusterID: n.identity().ClusterID, Incarnation: n.incarnation, DirectoryID: n.self.DirectoryID,
		PreviousEpoch: n.cfg.PreviousBrokerEpoch, Rack: n.cfg.Rack, Endpoints: n.cfg.Endpoints, Features: n.cfg.Features,
		Restored: n.restored.Load(),
	}})
	if err != nil {
		return -1, fmt.Errorf("register node %d: %w", n.self.NodeID, err)
	}
	if n.cfg.ClusterID == "" {
		if err := n.cfg.SetClusterID(n.cluster()); err != nil {
			return -1, fmt.Errorf("record the cluster ID: %w", err)
		}
	}
	n.session.epoch.Store(resp.Epoch)
	if n.soleVoter() {
		n.session.leaseEnd.Store(endlessLease)
	}
	n.session.begin(func() {
		n.checkAlone()
		n.wg.Go(n.keepSession)
	})
	return resp.Epoch, nil
}

// Unfence says that the broker has opened its replicas, and returns once the
// local image shows it unfenced. From then on the node undoes any fencing itself.
func (n *Node) Unfence(ctx context.Context) error {
	n.awaitClockVerdict(ctx)
	_, err := n.callAndAwait(ctx, &request{Broker: n.registration(), Unfence: true})
	n.session.serving.Store(err == nil)
	return err
}

// LeaseValid reports whether the controller is sure not to have fenced this
// broker for silence. It is always true on a sole voter.
func (n *Node) LeaseValid() bool {
	end := n.session.leaseEnd.Load()
	return end == endlessLease || int64(time.Since(n.started)) < end
}

// keepSession sends heartbeats. They go to the controller's memory, not to the log.
func (n *Node) keepSession() {
	settings := n.cfg.Settings
	for {
		changed, healthChanged := n.changed.next(), n.session.healthChanged.next()
		img, replaced := n.Images().Watch()
		self := img.Broker(n.self.NodeID)
		if err := n.checkRegistration(self); err != nil {
			n.fail(err)
			return
		}
		// Only a broker that has seen its fencing asks, so it never resumes in an old epoch.
		fenced := self.Fenced && n.session.serving.Load() && !n.session.stopping.Load()
		if n.soleVoter() && !fenced {
			n.session.leaseEnd.Store(endlessLease)
		} else {
			n.session.leaseEnd.CompareAndSwap(endlessLease, int64(time.Since(n.started)+settings.BrokerSessionTimeout))
		}
		alone := n.checkAlone()
		if alone && !fenced && self.Sickness == image.Well {
			select {
			case <-changed:
			case <-replaced:
			case <-n.ctx.Done():
				return
			}
			continue
		}
		n.leaveOfficeIfUnfit()
		n.beat(fenced)
		if !pause(n.ctx, healthChanged, n.heartbeatInterval()) {
			return
		}
	}
}

func (n *Node) checkRegistration(self *image.Broker) error {
	switch {
	case self == nil:
		return fmt.Errorf("node %d was unregistered from the cluster", n.self.NodeID)
	case self.Incarnation != n.incarnation:
		return errReplaced(self)
	}
	return nil
}

func errReplaced(by *image.Broker) error {
	return fmt.Errorf("%w: the process at %q has registered as node %d while this one was unreachable",
		peer.ErrDuplicate, by.PeerAddr, by.ID)
}

func (n *Node) beat(fenced bool) {
	if fenced {
		n.session.leaseEnd.Store(0)
	}
	ctx, cancel := context.WithTimeout(n.ctx, n.cfg.Settings.BrokerSessionTimeout/2)
	defer cancel()
	reading, sent := n.cfg.Clock.Read(), time.Now()
	resp, err := n.call(ctx, &request{Broker: n.registration(), Heartbeat: &heartbeat{
		Seed: n.cfg.seedAddr(n.self.NodeID) != "", NowMs: reading.Time.UnixMilli(), Sickness: n.Sickness(),
	}})
	if resp == nil {
		return
	}
	if err != nil {
		// The registration is gone, and with it the feed of the log that would have said so.
		n.fail(err)
		return
	}
	if time.Since(sent) <= maxClockRoundTrip {
		n.heedClockVerdict(reading, resp.Clock)
	}
	if fenced && !resp.StayFenced {
		n.rejoinAfterFencing()
	}
}

// rejoinAfterFencing ignores a refusal: only a heartbeat's is certain.
func (n *Node) rejoinAfterFencing() {
	ctx, cancel := context.WithTimeout(n.ctx, n.cfg.Settings.BrokerSessionTimeout/2)
	defer cancel()
	if _, err := n.call(ctx, &request{Broker: n.registration(), Unfence: true}); err == nil {
		n.log.Info().Msg("this broker was fenced, and has rejoined")
	}
}

// HandOver prepares a clean stop: the broker gives up its partitions and ISRs,
// and then the node gives up Raft's leadership. It takes a few seconds at most.
// After an error it is still safe to stop; the others just take longer to notice.
func (n *Node) HandOver(ctx context.Context) error {
	n.session.stopping.Store(true)
	if len(n.members()) <= 1 || n.session.epoch.Load() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer giveUp(nil)
	watcher.Go(func() {
		for changed := n.changed.next(); n.quorumRuns() && pause(ctx, changed, handOverTimeout); {
			changed = n.changed.next()
		}
		giveUp(errNoQuorum)
	})
	var err error
	if n.cfg.Settings.ControlledShutdownEnable {
		_, err = n.callAndAwait(ctx, &request{Broker: n.registration(), HandOver: true})
	}
	if l := n.leading.Load(); l != nil && err == nil {
		if _, err = l.propose(ctx, l.resign); errors.Is(err, errNotController) {
			err = nil
		}
	}
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errNoQuorum) {
		return cause
	}
	return err
}

var errNoQuorum = errors.New("too few voters are running to hand over to")

// quorumRuns reports whether a majority of the voters may be running.
func (n *Node) quorumRuns() bool {
	voters, running := n.voters(), 0
	for _, voter := range voters {
		if !n.peers.link(voter).down() {
			running++
		}
	}
	return running > len(voters)/2
}
