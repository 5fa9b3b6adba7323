package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// runHeartbeats keeps the broker's lease until the node stops. Heartbeats go to the controller's memory and not to the log,
// so an idle cluster writes nothing. A lone broker that is well sends none.
func (s *Session) runHeartbeats() {
	cfg := &s.cfg
	for {
		changed := cfg.Changed.Next()
		heartbeatWanted := cfg.Health.HeartbeatWanted()
		img, replaced := cfg.Images.Watch()
		self := img.Broker(cfg.Peers.Self().NodeID)
		if err := s.checkStillRegistered(self); err != nil {
			cfg.Fail(err)
			return
		}

		// Only a broker that has seen its own fencing asks to be unfenced. By then it has also seen the loss of its
		// leaderships, so it never resumes one in an old leader epoch.
		wantsUnfencing := self.Fenced && s.serving.Load() && !s.stopping.Load()
		s.adjustLease(wantsUnfencing)
		alone := cfg.Quorum.Alone()
		cfg.Clock.SetAlone(alone)

		if alone && !wantsUnfencing && self.Sickness == image.Well {
			select {
			case <-changed:
			case <-replaced:
			case <-s.ctx.Done():
				return
			}
			continue
		}

		s.abdicateIfUnfit()
		s.sendHeartbeat(wantsUnfencing)
		if !retry.Sleep(s.ctx, heartbeatWanted, cfg.Clock.HeartbeatInterval(cfg.Settings.BrokerHeartbeatInterval)) {
			return
		}
	}
}

// checkStillRegistered fails if the image shows that this process is no longer its node's broker.
func (s *Session) checkStillRegistered(self *image.Broker) error {
	switch {
	case self == nil:
		return fmt.Errorf("node %d was unregistered from the cluster", s.cfg.Peers.Self().NodeID)
	case self.Incarnation != s.cfg.Peers.Identity().Incarnation:
		return ReplacedError(self)
	}
	return nil
}

// ReplacedError tells a process that another has registered in its place.
func ReplacedError(by *image.Broker) error {
	return fmt.Errorf("%w: the process at %q has registered as node %d while this one was unreachable",
		peer.ErrDuplicate, by.PeerAddr, by.ID)
}

// adjustLease follows the changes that no response to a heartbeat would bring.
func (s *Session) adjustLease(fenced bool) {
	switch {
	case fenced:
		s.cfg.Lease.Drop()
	case s.cfg.Quorum.SoleVoter():
		s.cfg.Lease.MakeEndless()
	default:
		s.cfg.Lease.MakeFinite(s.cfg.Settings.BrokerSessionTimeout) // The quorum may just have got its second voter.
	}
}

// requestContext leaves time for a second request before the lease runs out.
func (s *Session) requestContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.ctx, s.cfg.Settings.BrokerSessionTimeout/2)
}

func (s *Session) sendHeartbeat(wantsUnfencing bool) {
	ctx, cancel := s.requestContext()
	defer cancel()
	broker := s.Broker()
	reading := s.cfg.Clock.Read()
	witnesses := s.chooseWitnesses()
	s.cfg.Lease.ProposeWitnesses(witnesses)
	sentAt := time.Now()
	heartbeat := &rpc.Heartbeat{
		Seed: s.cfg.Peers.Seeds().Contains(broker.ID), NowMs: reading.Time.UnixMilli(), Sickness: s.cfg.Health.Sickness(),
	}
	if witnesses != nil {
		heartbeat.Witnesses = &rpc.Witnesses{IDs: witnesses, Limit: liveness.SilenceLimit(s.cfg.Settings.BrokerSessionTimeout)}
	}
	resp, err := s.call(ctx, &rpc.Request{Broker: broker, Heartbeat: heartbeat})
	if resp == nil {
		return // No controller has answered. The lease runs out by itself if that goes on.
	}
	if err != nil {
		// The registration is gone. A removed node is no longer sent the log, so its image would never have said so.
		s.cfg.Fail(err)
		return
	}

	if resp.Lease > 0 {
		s.cfg.Lease.SetWitnesses(witnesses)
	}
	s.cfg.Clock.ApplyVerdict(reading, time.Since(sentAt), resp.Clock)
	if wantsUnfencing && !resp.StayFenced {
		s.requestUnfencing()
	}
}

// chooseWitnesses returns the other voters, or nil if they are too few to bear each other out.
func (s *Session) chooseWitnesses() (ids []int32) {
	for _, voter := range s.cfg.Quorum.Voters() {
		if voter.NodeID != s.cfg.Peers.Self().NodeID {
			ids = append(ids, voter.NodeID)
		}
	}
	if len(ids) < liveness.MinWitnesses {
		return nil
	}
	return ids
}

// requestUnfencing ignores a refusal. The controller makes sure of its office only before it refuses a heartbeat, so only
// that refusal is a reason to stop.
func (s *Session) requestUnfencing() {
	ctx, cancel := s.requestContext()
	defer cancel()
	if _, err := s.call(ctx, &rpc.Request{Broker: s.Broker(), Unfence: true}); err == nil {
		s.cfg.Log.Info().Msg("this broker was fenced, and has rejoined")
	}
}

// abdicateIfUnfit has another voter become the controller, if this node is the controller and may be unable to commit or to
// take connections. A broker that is sick in any other way can still do the controller's work.
func (s *Session) abdicateIfUnfit() {
	img := s.cfg.Images.Current()
	self := img.Broker(s.cfg.Peers.Self().NodeID)
	sickness := s.cfg.Health.Sickness()
	// A broker that is out of files cannot dial its successor, so it first commits the move of its own partitions.
	partitionsMoved := self != nil && (self.Sickness == sickness || self.Fenced)
	if s.cfg.WriteStalled() {
		sickness = image.DiskHung
	}
	unfit := sickness == image.DiskHung || sickness == image.OutOfFiles && partitionsMoved
	if !unfit {
		s.cfg.Quorum.CancelAbdication()
		return
	}

	successor, asked := s.cfg.Quorum.Abdicate(func(voter rpc.Server) bool {
		broker := img.Broker(voter.NodeID)
		return broker.Active() && broker.Sickness < image.DiskHung
	})
	if asked {
		s.cfg.Log.Warn().Int32("successor", successor.NodeID).Msg("this broker gives up the controller's seat: " + sickness.String())
	}
}
