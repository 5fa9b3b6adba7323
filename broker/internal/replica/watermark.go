package replica

import (
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/storage"
)

// maybeAdvanceHighWatermarkLocked commits the records that every replica which could be elected now holds. It is the only
// place where a leader's high watermark moves, and it runs whenever one of its inputs may have changed: after an append, an
// fsync, a follower's fetch and new metadata.
func (p *Partition) maybeAdvanceHighWatermarkLocked(offsets storage.Offsets) {
	watermark := offsets.End
	if p.cfg.FlushMessages == 1 && offsets.Synced < offsets.End {
		// The topic asks that committed records survive a power cut. Followers sync before they report an offset.
		// A larger flush.messages makes no such promise, and waiting for its fsync would hide the last records until more came.
		watermark = offsets.Synced
		if !p.syncing {
			p.startSyncLocked()
		}
	}

	if p.underMinISRLocked() {
		// The replicas whose leaving took the ISR below its minimum stay electable (KIP-966). That is safe only while nothing
		// commits without them, not even a write with acks=1.
		return
	}
	for i := range p.followers {
		f := &p.followers[i]
		if f.end < watermark && p.waitsForLocked(f) {
			watermark = f.end
		}
	}

	if watermark > offsets.HighWatermark && p.log.SetHighWatermark(watermark) {
		p.notifyLocked(offsetsMoved) // This wakes the waiting Writes and fetches.
	}
}

// waitsForLocked reports whether the high watermark may not pass f.
func (p *Partition) waitsForLocked(f *follower) bool {
	// An addition to the ISR counts as soon as it is proposed, because the controller may have made it, and may elect the
	// follower, before this broker hears (KIP-497, TestWatermarkWaitsForAProposedISRMember). A removal counts only once heard.
	if p.inISRLocked(f.id) || p.proposal.includes(f.id) {
		return true
	}

	// Under steady load a follower is always one fetch behind. It would never reach the high watermark, and so the ISR, unless
	// the high watermark waited for it.
	keepsUp := time.Since(f.caughtUpAt) <= p.m.Config().ReplicaLagTimeMax
	return keepsUp && p.mayJoinISRLocked(f)
}

// mayBeDeposedLocked reports whether another broker may be leading by now, without this one having heard. That takes both a
// lapsed lease and a member of the ISR that has stopped fetching, so losing only the controller stops no client.
//
// An acks=all write needs no such check, since it cannot commit without the followers (TestIsolatedLeaderAcknowledgesNothing).
func (p *Partition) mayBeDeposedLocked() bool {
	if len(p.state.ISR) < 2 || p.m.Cluster.LeaseValid() {
		return false
	}
	// A broker that no voter hears is fenced sooner than a fetch grows old, so only the fetches since then show anything
	// (TestCutOffLeaderRefusesBeforeItIsReplaced).
	since := time.Now().Add(-maxFetchAge(p.m.Config()))
	if cutOffAt := p.m.Cluster.CutOffAt(); cutOffAt.After(since) {
		since = cutOffAt
	}
	return slices.ContainsFunc(p.followers, func(f follower) bool { return p.inISRLocked(f.id) && !f.sentFetchAfter(since) })
}

// updateRemovalBoundLocked lets compaction remove tombstones and transaction markers only where every replica has compacted.
// A replica that missed them would revive deleted keys or aborted records (TestAbsentReplicaRevivesNothing).
func (p *Partition) updateRemovalBoundLocked() {
	if !p.cfg.Compact {
		return
	}

	bound := int64(math.MaxInt64)
	for _, f := range p.followers {
		bound = min(bound, f.cleaned, p.log.CleanedOffset())
	}
	if p.setRemovalBoundLocked(bound) {
		p.notifyLocked(offsetsMoved) // Followers get the bound with the reply to their fetch.
	}
}

func (p *Partition) setRemovalBoundLocked(bound int64) (changed bool) {
	if bound == p.removalBound {
		return false
	}
	p.removalBound = bound
	p.log.SetRemovalBound(bound)
	return true
}
