package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Write is a batch in the leader's log that may still have to be replicated or synced before it is acknowledged. It holds no
// resources, so it may be dropped. The zero Write is settled.
type Write struct {
	partition *Partition
	epoch     int32 // The leader epoch of the append.
	end       int64 // The offset after the batch.

	needsCommit bool // The high watermark has to reach end, as acks=all asks.
	needsSync   bool // This broker's fsync has to reach end, as flush.messages asks.

	// LogStart is the log's start offset at the time of the append, or -1 if this broker does not lead.
	LogStart int64
}

// Settled reports whether the write has an outcome, and which. An error does not mean that the batch is gone: it may still
// commit, which is why a producer's retry has to be recognized.
func (w Write) Settled() (bool, error) {
	if !w.needsCommit && !w.needsSync {
		return true, nil
	}

	p := w.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.leadsLocked(w.epoch) {
		// Even if this broker leads again, a leader in between may have put other records at the same offsets, so the high
		// watermark says nothing about this batch (TestWaitingProduceFailsOnceItsEpochIsOver).
		return true, kerr.NotLeaderForPartition
	}

	offsets := p.log.Offsets()
	uncommitted := w.needsCommit && offsets.HighWatermark < w.end
	unsynced := w.needsSync && offsets.Synced < w.end
	if uncommitted && p.underMinISRLocked() {
		// The high watermark stands still until the ISR grows again, so there is no point in waiting.
		return true, kerr.NotEnoughReplicasAfterAppend
	}
	return !uncommitted && !unsynced, nil
}

// Wait blocks until the write is settled, the deadline passes or ctx ends. A zero deadline means none.
func (w Write) Wait(ctx context.Context, deadline time.Time) error {
	if w.partition == nil {
		return nil
	}
	return w.partition.await(ctx, deadline, w.Settled)
}
