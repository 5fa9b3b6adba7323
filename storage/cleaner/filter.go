package cleaner

import (
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/segment"
)

// keepHorizon tells batch.Filter to leave a batch's delete horizon as it is.
const keepHorizon = -1

// Filter returns the function that compacts a segment's batches. It must be given them in order, and returns what is left
// of each, or nil. That is valid until the next call.
func (p *Pass) Filter(log Log, v *segment.View) (func(batch.Batch) (batch.Batch, error), error) {
	aborts, err := loadAborts(log, v.Base(), v.End())
	if err != nil {
		return nil, err
	}

	return func(b batch.Batch) (batch.Batch, error) {
		if err := log.Throttle(int64(b.Size())); err != nil {
			return nil, err
		}
		// A replica that is rebuilt from this log needs the reset for as long as any batch before it is left.
		if b.BaseOffset() >= p.end || b.ResetsProducers() {
			return b, nil
		}

		pinned := p.pinned[b.BaseOffset()] || p.pinned[b.LastOffset()]
		if b.Control() {
			return p.filterMarker(b, pinned)
		}
		return p.filterRecords(b, aborts.covers(b), pinned)
	}, nil
}

func (p *Pass) filterRecords(b batch.Batch, aborted, pinned bool) (batch.Batch, error) {
	var keptTombstone bool
	kept, err := b.FilterInto(&p.filtered, func(r batch.Record) bool {
		if aborted || r.Key == nil || p.keys.supersedes(&r) {
			return false
		}
		if r.Value != nil {
			return true
		}
		if p.maybeExpire(b, r.Offset) {
			return false
		}
		keptTombstone = true
		return true
	}, keepHorizon)
	if err == nil && keptTombstone {
		kept, err = p.ensureDeleteHorizon(kept)
	}
	if err != nil {
		return nil, err
	}

	if kept.Count() == 0 && !pinned {
		return nil, nil
	}
	if b.Transactional() {
		p.hasLiveBatch[b.ProducerID()] = true
	}
	return kept, nil
}

// filterMarker keeps a marker for as long as any batch of its transaction is left. From then on it is like a tombstone: a
// consumer that has read the batches gets delete.retention.ms to learn how they ended.
func (p *Pass) filterMarker(b batch.Batch, pinned bool) (batch.Batch, error) {
	needed := p.hasLiveBatch[b.ProducerID()]
	delete(p.hasLiveBatch, b.ProducerID())

	switch {
	case needed, pinned:
		return b, nil
	case p.maybeExpire(b, b.BaseOffset()):
		return nil, nil
	}
	return p.ensureDeleteHorizon(b)
}

// maybeExpire reports whether the tombstone or marker at offset goes now. If it stays, the progress notes what it waits for.
func (p *Pass) maybeExpire(b batch.Batch, offset int64) bool {
	horizonMs, hasHorizon := b.DeleteHorizon()
	switch {
	case !hasHorizon:
		return false // This is its first pass, which gives it one.
	case horizonMs > p.nowMs:
		p.progress.NextHorizonMs = min(p.progress.NextHorizonMs, horizonMs)
		return false
	case offset >= p.removalBound:
		p.progress.HeldAt = min(p.progress.HeldAt, offset)
		return false
	}
	p.maxRemoved = max(p.maxRemoved, offset)
	return true
}

// ensureDeleteHorizon writes into a batch the time from which its tombstones or its marker may go, unless it has one.
func (p *Pass) ensureDeleteHorizon(b batch.Batch) (batch.Batch, error) {
	if _, hasHorizon := b.DeleteHorizon(); hasHorizon {
		return b, nil
	}
	horizonMs := p.nowMs + p.config.DeleteRetention.Milliseconds()
	p.progress.NextHorizonMs = min(p.progress.NextHorizonMs, horizonMs)
	return b.Filter(func(batch.Record) bool { return true }, horizonMs)
}
