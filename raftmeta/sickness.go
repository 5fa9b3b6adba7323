package raftmeta

import (
	"context"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// SetDiskSickness says what is wrong with this broker's disk, or that nothing is. A heartbeat goes out at once.
func (n *Node) SetDiskSickness(s image.Sickness) {
	n.session.diskSickness.Store(int32(s))
	n.session.healthChanged.fire()
}

// Sickness returns the worst that ails this broker. The image shows it a moment later, if there are other brokers
// and the format level can record it.
func (n *Node) Sickness() image.Sickness {
	s := image.Sickness(n.session.diskSickness.Load())
	if n.stuckBehind() {
		s = max(s, image.MetadataBehind)
	}
	if n.session.wrongClock.Load() {
		return max(s, image.WrongClock)
	}
	return s
}

// heedSickness commits what follows from a heartbeat's word on its broker's health, which is nearly always nothing.
func (l *leadership) heedSickness(ctx context.Context, resp *response, from controller.Member, s image.Sickness) (*response, error) {
	decide := func(img *image.Image) ([]image.Record, error) { return controller.ReportSickness(img, from, s) }
	img := l.Images().Current()
	resp.StayFenced = controller.MustStayFenced(img, from.ID, s)
	if records, err := decide(img); err != nil || len(records) == 0 {
		return resp, nil //nolint:nilerr // the next heartbeat finds a registration that has changed
	}
	return l.decide(ctx, resp, func(img *image.Image) ([]image.Record, error) {
		records, err := decide(img)
		if err != nil {
			return nil, retryError{err} // a refusal would stop the broker, and this one is not certain
		}
		if len(records) > 0 && s != image.Well {
			l.log.Warn().Int32("broker", from.ID).Msg("moving partitions off a sick broker: " + s.String())
		}
		return records, nil
	})
}

// leaveOfficeIfUnfit has another voter call an election, if this controller may be unable to commit or to take
// connections. Raft's own transfer would need this node's disk. The seat is no burden to a broker that is otherwise sick.
func (n *Node) leaveOfficeIfUnfit() {
	img, l, sickness := n.Images().Current(), n.leading.Load(), n.Sickness()
	self := img.Broker(n.self.NodeID)
	// A broker with no files cannot dial its successor, so it first hands over its partitions itself.
	handedOver := self != nil && (self.Sickness == sickness || self.Fenced)
	if n.stores.Stalled() {
		sickness = image.DiskHung
	}
	unfit := sickness == image.DiskHung || sickness == image.OutOfFiles && handedOver
	if !unfit || l == nil {
		n.session.leftOfficeIn.Store(0)
		return
	}
	var heir server
	var best uint64
	for _, voter := range n.voters() {
		b, match := img.Broker(voter.NodeID), n.transport.progress(voter.id(), l.term).match
		if match > best && n.peers.link(voter).up && b.Active() && b.Sickness < image.DiskHung {
			heir, best = voter, match
		}
	}
	if best == 0 || n.session.leftOfficeIn.Load() == l.term {
		return
	}
	if n.transport.sinceQuorum(l.term) > raftTimeout {
		n.session.leftOfficeIn.Store(l.term) // the others have a new leader or are electing one, which is best left alone
		return
	}
	req := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	if err := n.transport.TimeoutNow(heir.id(), heir.address(), req, &raft.TimeoutNowResponse{}); err != nil {
		n.log.Debug().Err(err).Msg("could not ask another voter to become the controller")
		return
	}
	n.session.leftOfficeIn.Store(l.term)
	n.log.Warn().Int32("successor", heir.NodeID).Msg("this broker gives up the controller's seat: " + sickness.String())
}

// controllerToAsk is Raft's leader, unless that is this node and it has left office. Raft cannot learn of the
// successor while its disk hangs.
func (n *Node) controllerToAsk() (server, bool) {
	leader, known := n.leader()
	return leader, known && (leader != n.self || n.session.leftOfficeIn.Load() != n.raft.CurrentTerm())
}
