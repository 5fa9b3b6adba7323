package share

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// maxReads bounds the reads of one fetch from one partition, which may find nothing but aborted records or scattered released ones.
const maxReads = 256

// partitionFetch is what one fetch may take from one partition, and what it has taken so far.
type partitionFetch struct {
	sharestate.Acquisition
	isolation  replica.Isolation
	maxBytes   int
	atLeastOne bool // The first batch need not fit in maxBytes, so that a large one cannot block the group.

	records []byte // The batches that hold the acquired records.
	more    bool   // Another fetch might get more at once.
	// holdsWindow says that there are more records than the window has room for, and that this member has locks in it.
	holdsWindow bool
}

// nextAvailable returns the first run of offsets, at from or above, that may be acquired and read. limit is where the readable
// log ends. On the way it moves the window past records that retention has deleted.
func (p *partition) nextAvailable(fetch *partitionFetch, from int64) (first, end, limit int64, err error) {
	start, limit, err := p.leader.Readable(fetch.isolation)
	if err != nil {
		return 0, 0, 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.maybeStoreLocked(p.window.Advance(start))
	first, end = p.window.Next(from, fetch.Limits)
	if first < start {
		end = first // Dead records hold the window below the log's start until their letters are written.
	}
	fetch.holdsWindow = first >= end && first < limit && p.window.HasLocks(fetch.Owner)
	return first, min(end, limit), limit, nil
}

// availableBytes estimates the bytes that a fetch would get, up to enough.
func (p *partition) availableBytes(r *partitionFetch, enough int) int {
	first, end, limit, err := p.nextAvailable(r, 0)
	switch {
	case err != nil:
		return enough // The fetch then goes ahead, and reports the error.
	case first >= end:
		return 0
	default:
		return p.leader.BytesBetween(first, limit, enough)
	}
}

// acquire locks records for a fetch and reads their batches. It fails only if it has locked none, since the member must learn
// of every record that it holds.
func (p *partition) acquire(fetch *partitionFetch, lockDuration time.Duration) error {
	p.readLock <- struct{}{}
	defer func() { <-p.readLock }()
	defer p.maybeDropIndexed()
	fetch.Deadline, fetch.more = time.Now().Add(lockDuration), true
	if err := p.acquireRuns(fetch); err != nil && fetch.Count == 0 {
		return err
	}
	return nil
}

// acquireRuns goes through the runs of available offsets until the fetch is full or none is left. The caller holds readLock.
func (p *partition) acquireRuns(fetch *partitionFetch) error {
	from := int64(0)
	for reads := 0; fetch.Wanted > 0 && reads < maxReads; reads++ {
		first, end, limit, err := p.nextAvailable(fetch, from)
		if err != nil {
			return err
		}
		if first >= end {
			fetch.more = false
			return nil
		}
		if first < from {
			return nil // The window has made room for more of a batch that is in the reply already.
		}

		if p.indexed.canServe(fetch, first, limit) {
			from = p.acquireIndexed(fetch)
			continue
		}
		read, err := p.readBatches(fetch, first, min(end, first+fetch.Wanted), limit)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			continue // The log's start has just moved.
		}
		if replica.IsDownloading(err) {
			fetch.more = false // The end of the download wakes the partition, which marks its entries.
			return nil
		}
		if err != nil {
			return err
		}
		if read.Bytes == nil {
			// Either the next batch does not fit, or compaction has left nothing below limit. A first batch always fits.
			fetch.more = fetch.Count > 0 || !fetch.atLeastOne
			return nil
		}

		from, err = p.acquireBatches(fetch, first, read)
		if err != nil {
			return err
		}
	}
	return nil
}

// readBatches returns the batches from first up to end, or else the one that holds first and reaches beyond end.
func (p *partition) readBatches(fetch *partitionFetch, first, end, limit int64) (replica.Batches, error) {
	room, atLeastOne := fetch.maxBytes-len(fetch.records), fetch.atLeastOne && fetch.Count == 0
	read, err := p.leader.ReadBatches(first, end, room, atLeastOne, fetch.isolation)
	if err != nil || read.Bytes != nil {
		return read, err
	}
	read, err = p.leader.ReadBatches(first, limit, 0, true, fetch.isolation)
	if len(read.Bytes) > room && !atLeastOne {
		return replica.Batches{}, err
	}
	return read, err
}

// takenBatch is a batch of which a fetch has acquired count records.
type takenBatch struct {
	batch batch.Batch
	count int64
}

// acquireBatches acquires what it can of batches that were read from the offset from, and adds the batches with such records
// to the reply. It returns the offset after the last batch that it looked at.
func (p *partition) acquireBatches(fetch *partitionFetch, from int64, read replica.Batches) (next int64, err error) {
	aborted := replica.NewAbortedFilter(read.Aborted)
	var taken []takenBatch
	p.mu.Lock()
	changed := false
	for rest := read.Bytes; len(rest) > 0 && fetch.Wanted > 0; {
		var b batch.Batch
		b, rest, err = batch.Next(rest)
		if err != nil {
			err = kerr.CorruptMessage
			break
		}

		// Offsets with nothing to deliver are finished at once, or they would hold the window back.
		first, end := b.BaseOffset(), b.LastOffset()+1
		if aborted.Covers(b) || b.Control() || b.Count() == 0 {
			first = end
		}
		changed = p.window.Skip(from, first) || changed
		if before := fetch.Count; p.window.Acquire(&fetch.Acquisition, first, end) {
			taken = append(taken, takenBatch{b, fetch.Count - before})
		}
		from = end
	}
	p.maybeStoreLocked(changed)
	if len(taken) > 0 {
		p.expireByLocked(fetch.Deadline)
	}
	windowEnd := p.window.End()
	p.mu.Unlock()

	kept := read.Bytes[:0] // The batches are filtered in place.
	for _, t := range taken {
		kept = append(kept, p.shorten(fetch, t.batch, t.count, windowEnd <= t.batch.LastOffset())...)
	}

	// The buffer that was read goes into the reply as it is, unless most of it would be wasted.
	if fetch.records == nil && len(kept) > len(read.Bytes)/2 {
		fetch.records = kept
	} else {
		fetch.records = append(fetch.records, kept...)
	}
	return from, err
}
