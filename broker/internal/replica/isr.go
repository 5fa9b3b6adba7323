package replica

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/storage"
)

// Only the controller changes an ISR (KIP-497). The leader proposes a change to the state that it knows, which it names by its
// partition epoch, and learns the outcome from the metadata. It has at most one proposal in flight for a partition.

const proposalRetryDelay = 100 * time.Millisecond

// isrProposal is an ISR change that the controller may or may not have made. It ends only when the partition epoch moves, which
// a refusal also causes, so no late copy of it can take effect afterwards.
type isrProposal struct {
	partitionEpoch int32
	isr            []controller.Member
}

// includes is false for a nil proposal.
func (c *isrProposal) includes(broker int32) bool {
	return c != nil && slices.ContainsFunc(c.isr, func(member controller.Member) bool { return member.ID == broker })
}

func (p *Partition) clearDecidedProposalLocked() {
	if p.proposal != nil && p.state.PartitionEpoch > p.proposal.partitionEpoch {
		p.proposal = nil
	}
}

// maybeExpandISRLocked proposes to add f to the ISR if it holds every record that may be committed.
func (p *Partition) maybeExpandISRLocked(f *follower, offsets storage.Offsets, now time.Time) {
	if p.proposal != nil || p.inISRLocked(f.id) {
		return
	}

	// An earlier leader may have committed the records below epochStart, although this one's high watermark has not passed them.
	hasCommitted := f.end >= max(offsets.HighWatermark, p.epochStart)
	// Reaching a high watermark that stands still proves nothing. A stuck follower would rejoin after each removal, and producers
	// would get timeouts in place of NOT_ENOUGH_REPLICAS.
	mayBeStuck := p.underMinISRLocked() && f.end == offsets.HighWatermark && f.end < offsets.End
	if !hasCommitted || mayBeStuck {
		return
	}

	if p.mayJoinISRLocked(f) && f.isFetching(p.m.Config(), now) {
		f.caughtUpAt = now
		p.proposeISRLocked(append(slices.Clone(p.state.ISR), f.id))
	}
}

// mayJoinISRLocked reports whether f's broker is fit for the ISR (KIP-841), and is still the run that reported f's progress.
func (p *Partition) mayJoinISRLocked(f *follower) bool {
	broker := p.m.image.Load().Broker(f.id)
	if !broker.MayJoinISR(p.id.Topic, p.underMinISRLocked()) || broker.Epoch != f.brokerEpoch {
		return false
	}
	// A follower whose disk is full is of use only for committing what it already holds.
	return broker.Sickness.MayStore(p.id.Topic) || f.end > p.log.Offsets().HighWatermark
}

// maybeShrinkISRLocked proposes to remove the followers that have not caught up for replica.lag.time.max.ms. It need not look
// for dead brokers: the controller removes those when it fences them.
func (p *Partition) maybeShrinkISRLocked(offsets storage.Offsets, now time.Time) {
	if p.proposal != nil {
		return
	}

	maxLag := p.m.Config().ReplicaLagTimeMax
	lags := func(broker int32) bool {
		f := p.followerLocked(broker)
		return f != nil && f.end < offsets.End && now.Sub(f.caughtUpAt) > maxLag
	}
	if !slices.ContainsFunc(p.state.ISR, lags) {
		return
	}

	isr := slices.DeleteFunc(slices.Clone(p.state.ISR), lags)
	p.Annotate(p.m.Log.Warn()).Ints32("from", p.state.ISR).Ints32("to", isr).Msg("shrinking the ISR: a follower lags")
	p.proposeISRLocked(isr)
}

func (p *Partition) proposeISRLocked(isr []int32) {
	members := make([]controller.Member, len(isr))
	for i, id := range isr {
		members[i] = controller.Member{ID: id, Epoch: p.proposedBrokerEpochLocked(id)}
	}
	p.proposal = &isrProposal{partitionEpoch: p.state.PartitionEpoch, isr: members}
	p.m.toPropose.add(p)
}

// proposedBrokerEpochLocked names a new member by the epoch seen in its fetch, so that the controller refuses a replica that
// has since come back empty (KIP-903, TestLateProposalDoesNotAdmitAnEmptiedReplica).
func (p *Partition) proposedBrokerEpochLocked(id int32) int64 {
	if !p.inISRLocked(id) {
		return p.followerLocked(id).brokerEpoch
	}
	if broker := p.m.image.Load().Broker(id); broker != nil {
		return broker.Epoch
	}
	return -1
}

// runProposals sends the proposals of all partitions together, and repeats them until the controller has decided them.
func (m *Manager) runProposals() {
	for m.toPropose.wait(m.ctx) {
		partitions := m.toPropose.take()
		var changes []controller.ISRChange
		for p := range partitions {
			if change, ok := p.proposedChange(); ok {
				changes = append(changes, change)
			}
		}
		if len(changes) == 0 {
			continue
		}

		err := m.Cluster.AlterISR(m.ctx, changes)
		if err != nil {
			m.Log.Debug().Err(err).Msg("ISR changes were not decided; retrying")
			for p := range partitions {
				m.toPropose.add(p)
			}
			retry.Sleep(m.ctx, nil, proposalRetryDelay)
		}
	}
}

func (p *Partition) proposedChange() (controller.ISRChange, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.proposal == nil {
		return controller.ISRChange{}, false
	}
	return controller.ISRChange{
		TopicID:        p.id.TopicID,
		Partition:      p.id.Partition,
		LeaderEpoch:    p.state.LeaderEpoch,
		PartitionEpoch: p.proposal.partitionEpoch,
		ISR:            p.proposal.isr,
	}, true
}
