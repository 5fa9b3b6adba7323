package quorum

import (
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// maxVoterLag is how many entries a new voter may lack, which is as many as Raft sends in one request. On a busy cluster an
// observer may never have them all.
const maxVoterLag = 64

// Heartbeats is what the controller has heard from the brokers.
type Heartbeats interface {
	// LastHeartbeat returns when the broker's last heartbeat came, which is zero if none has come to this controller, and
	// whether it said that the broker's own --peers lists the broker.
	LastHeartbeat(*image.Broker) (at time.Time, seed bool)
}

// PromoteObservers gives a vote to each observer that has caught up, if it is meant to be a voter or there is a vacancy. An
// observer that is still catching up would only make the majority harder to reach (section 4.2.1 of Ongaro's thesis).
func (l *Leadership) PromoteObservers(img *image.Image, heartbeats Heartbeats) error {
	q := l.quorum
	for _, member := range q.Members() {
		if member.Voter || !l.fitToVote(img, heartbeats, member.Server) {
			continue
		}
		if !l.meantToVote(img, heartbeats, member.NodeID) && !l.hasVacancy(img, heartbeats) {
			continue
		}

		change := q.raft.AddVoter(raftID(member.Server), raftAddress(member.Server), l.configIndex, enqueueTimeout)
		if err := l.awaitChange(change); err != nil {
			return err
		}
		q.cfg.Log.Info().Int32("broker", member.NodeID).Msg("a broker has become a voter")
	}
	return nil
}

// fitToVote reports whether the observer has caught up and answers. It must have sent a heartbeat, which a broker does only
// once it has applied its own registration.
func (l *Leadership) fitToVote(img *image.Image, heartbeats Heartbeats, observer rpc.Server) bool {
	broker := img.Broker(observer.NodeID)
	if broker == nil || broker.Stopping || broker.DirectoryID != observer.DirectoryID {
		return false
	}
	if heardAt, _ := heartbeats.LastHeartbeat(broker); heardAt.IsZero() {
		return false
	}

	q := l.quorum
	state := q.transport.follower(observer, l.term)
	caughtUp := state.matchIndex+maxVoterLag >= q.LastIndex()
	answersRaft := time.Since(state.lastContact) < ElectionTimeout/2
	return caughtUp && answersRaft && q.cfg.Probes.Up(observer)
}

// meantToVote reports whether a registered broker is in the controller's --peers and in its own. Until its first heartbeat
// has told, it is assumed to be in its own, so that no other observer takes its place meanwhile.
func (l *Leadership) meantToVote(img *image.Image, heartbeats Heartbeats, nodeID int32) bool {
	broker := img.Broker(nodeID)
	if broker == nil || !l.quorum.cfg.Peers.Seeds().Contains(nodeID) {
		return false
	}
	heardAt, seed := heartbeats.LastHeartbeat(broker)
	return seed || heardAt.IsZero()
}

// hasVacancy reports whether the quorum is short of a voter, and nobody in --peers is on the way to make up for that.
func (l *Leadership) hasVacancy(img *image.Image, heartbeats Heartbeats) bool {
	q := l.quorum
	seeds := q.cfg.Peers.Seeds()
	expected := len(q.Voters())
	for _, seed := range seeds {
		member, _ := q.Member(seed.ID)
		if !member.Voter && l.meantToVote(img, heartbeats, seed.ID) {
			expected++
		}
	}

	// The quorum grows back only to a size that it has had. Anything more is for the seeds, which may be yet to start.
	mostVoters := q.progress.get().MostVoters
	hasShrunk := expected < min(mostVoters, len(seeds))
	// An even number of voters survives no more losses than the odd number below it, so it is rounded up.
	isEven := expected%2 == 0 && expected < max(mostVoters, 3)
	return hasShrunk || isEven
}
