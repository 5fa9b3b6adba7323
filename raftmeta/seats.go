package raftmeta

import (
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxVoterLag is how many entries a new voter may lack: as many as Raft sends in one request. On a busy cluster it may
// never have them all.
const maxVoterLag = 64

// promote gives a vote to each member that both its own --peers and the controller's list, and to any other while a
// seat is free.
func (l *leadership) promote(img *image.Image) ([]image.Record, error) {
	for _, m := range l.members() {
		if m.voter || !l.fitToVote(img, m) || !l.hasOwnSeat(img, m.NodeID) && !l.seatIsFree(img) {
			continue
		}
		if err := l.reconfigure(l.raft.AddVoter(m.id(), m.address(), l.configIndex, enqueueTimeout)); err != nil {
			return nil, err
		}
		l.log.Info().Int32("broker", m.NodeID).Msg("a broker has become a voter")
	}
	return nil, nil
}

// fitToVote reports whether the member has caught up and answers. It must have sent a heartbeat, which a broker does
// only once it has applied its own registration.
func (l *leadership) fitToVote(img *image.Image, m member) bool {
	b := img.Broker(m.NodeID)
	if b == nil || b.Stopping || b.DirectoryID != m.DirectoryID || l.leases.get(b).heard.IsZero() {
		return false
	}
	p := l.transport.progress(m.id(), l.term)
	caughtUp := p.match+maxVoterLag >= l.raft.LastIndex()
	return caughtUp && time.Since(p.contact) < raftTimeout/2 && l.peers.link(m.server).up
}

// hasOwnSeat reports whether the controller's --peers lists a registered broker, and its own is not known not to.
func (l *leadership) hasOwnSeat(img *image.Image, id int32) bool {
	b := img.Broker(id)
	if b == nil || l.cfg.seedAddr(id) == "" {
		return false
	}
	lease := l.leases.get(b)
	return lease.seed || lease.heard.IsZero()
}

// seatIsFree reports whether a voter has left the quorum and nobody in --peers is on the way to replace it.
func (l *leadership) seatIsFree(img *image.Image) bool {
	taken := len(l.voters())
	for _, seed := range l.cfg.Peers {
		if m, _ := l.member(seed.ID); !m.voter && l.hasOwnSeat(img, seed.ID) {
			taken++
		}
	}
	// Seats that were never filled are for the nodes that --peers names, which may be yet to start.
	most := l.memo.get().MostVoters
	belowPeers := taken < min(most, len(l.cfg.Peers))
	// An even number survives no more losses than the odd one below it.
	leftEven := taken%2 == 0 && taken < max(most, 3)
	return belowPeers || leftEven
}
