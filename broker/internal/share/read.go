package share

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// maxReads bounds one look at a partition, which may find nothing but aborted records or scattered released ones.
const maxReads = 256

// reading is one fetch's look at one partition.
type reading struct {
	sharestate.Acquisition
	isolation  replica.Isolation
	maxBytes   int
	atLeastOne bool // the first batch need not fit

	records []byte // the batches that hold the acquired records
	more    bool   // another look might yield more
}

// next returns the first run of offsets, at from or above, that may be acquired and read.
func (p *partition) next(r *reading, from int64) (first, end, limit int64, err error) {
	start, limit, err := p.leader.Readable(r.isolation)
	if err != nil {
		return 0, 0, 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changedLocked(p.window.Advance(start))
	first, end = p.window.Next(from, r.Limits)
	return first, min(end, limit), limit, nil
}

// available estimates the bytes that a fetch would get, up to enough.
func (p *partition) available(r *reading, enough int) int {
	switch first, end, limit, err := p.next(r, 0); {
	case err != nil:
		return enough
	case first >= end:
		return 0
	default:
		return p.leader.BytesBetween(first, limit, enough)
	}
}

// acquire locks records for r and reads their batches. It fails only if it has locked none.
func (p *partition) acquire(r *reading, lockDuration time.Duration) error {
	p.gate <- struct{}{}
	defer func() { <-p.gate }()
	r.Deadline, r.more = time.Now().Add(lockDuration), true
	for from, reads := int64(0), 0; r.Wanted > 0 && reads < maxReads; reads++ {
		first, end, limit, err := p.next(r, from)
		if err == nil && first >= end {
			r.more = false
			break
		}
		if err == nil && first < from {
			break // the window has made room for more of a batch that is in the reply already
		}
		var read replica.Batches
		if err == nil {
			read, err = p.read(r, first, min(end, first+r.Wanted), limit)
		}
		if errors.Is(err, kerr.OffsetOutOfRange) {
			continue // the log's start has just moved
		}
		if err == nil && read.Bytes == nil {
			r.more = r.Count > 0 || !r.atLeastOne // for want of room; or else compaction has left nothing below limit
			break
		}
		if err == nil {
			from, err = p.take(r, first, read)
		}
		if err != nil {
			if r.Count > 0 {
				break
			}
			return err
		}
	}
	return nil
}

// read returns the batches from first up to end, or else the one that holds first and reaches beyond end.
func (p *partition) read(r *reading, first, end, limit int64) (replica.Batches, error) {
	room, atLeastOne := r.maxBytes-len(r.records), r.atLeastOne && r.Count == 0
	read, err := p.leader.ReadBatches(first, end, room, atLeastOne, r.isolation)
	if err != nil || read.Bytes != nil {
		return read, err
	}
	read, err = p.leader.ReadBatches(first, limit, 0, true, r.isolation)
	if len(read.Bytes) > room && !atLeastOne {
		return replica.Batches{}, err
	}
	return read, err
}

// take goes through batches that were read from an offset, and returns the offset after them.
func (p *partition) take(r *reading, from int64, read replica.Batches) (next int64, err error) {
	aborted := newAborts(read.Aborted)
	kept := read.Bytes[:0]
	p.mu.Lock()
	changed := false
	for rest := read.Bytes; len(rest) > 0 && r.Wanted > 0; {
		var b batch.Batch
		if b, rest, err = batch.Next(rest); err != nil {
			err = kerr.CorruptMessage
			break
		}
		first, end := b.BaseOffset(), b.LastOffset()+1
		if aborted.covers(b) || b.Control() || b.Count() == 0 {
			first = end
		}
		changed = p.window.Skip(from, first) || changed
		if p.window.Acquire(&r.Acquisition, first, end) {
			kept = append(kept, b...)
		}
		from = end
	}
	p.changedLocked(changed)
	if len(kept) > 0 {
		p.expireByLocked(r.Deadline)
	}
	p.mu.Unlock()
	if r.records == nil && len(kept) > len(read.Bytes)/2 {
		r.records = kept
	} else {
		r.records = append(r.records, kept...)
	}
	return from, err
}

// aborts follows aborted transactions through consecutive batches.
type aborts struct {
	ahead []storage.AbortedTransaction
	open  map[int64]bool // by producer
}

func newAborts(list []storage.AbortedTransaction) *aborts {
	slices.SortFunc(list, func(a, b storage.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &aborts{list, map[int64]bool{}}
}

func (a *aborts) covers(b batch.Batch) bool {
	for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.LastOffset(); a.ahead = a.ahead[1:] {
		a.open[a.ahead[0].ProducerID] = true
	}
	if b.Control() {
		delete(a.open, b.ProducerID())
	}
	return b.Transactional() && a.open[b.ProducerID()]
}
