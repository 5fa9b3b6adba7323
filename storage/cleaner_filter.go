package storage

import "github.com/klamm-mq/klamm/protocol/batch"

// filter returns what is left of a batch, or nil.
func (p *pass) filter(b batch.Batch, aborted bool) (batch.Batch, error) {
	if b.BaseOffset() >= p.end {
		return b, nil
	}
	pinned := p.pinned[b.BaseOffset()] || p.pinned[b.LastOffset()]
	if b.Control() {
		return p.filterMarker(b, pinned)
	}
	var tombstones bool
	out, err := b.Filter(func(r batch.Record) bool {
		if aborted || r.Key == nil || p.keys.newest[p.keys.hash(r.Key)] > r.Offset {
			return false
		}
		if r.Value != nil {
			return true
		}
		keep := !p.expires(b, r.Offset)
		tombstones = tombstones || keep
		return keep
	}, -1)
	if err == nil && tombstones {
		out, err = p.stamp(out)
	}
	if err != nil || out.Count() == 0 && !pinned {
		return nil, err
	}
	if b.Transactional() {
		p.inTxn[b.ProducerID()] = true
	}
	return out, nil
}

// filterMarker starts a marker's clock once none of its transaction is left.
func (p *pass) filterMarker(b batch.Batch, pinned bool) (batch.Batch, error) {
	needed := p.inTxn[b.ProducerID()]
	delete(p.inTxn, b.ProducerID())
	if needed || pinned {
		return b, nil
	}
	if p.expires(b, b.BaseOffset()) {
		return nil, nil
	}
	return p.stamp(b)
}

// expires decides whether the tombstone or marker at offset goes now. If not,
// it notes what to wait for.
func (p *pass) expires(b batch.Batch, offset int64) bool {
	horizonMs, stamped := b.DeleteHorizon()
	switch {
	case !stamped:
	case horizonMs > p.nowMs:
		p.result.horizonMs = min(p.result.horizonMs, horizonMs)
	case offset >= p.bound:
		p.result.heldAt = min(p.result.heldAt, offset)
	default:
		p.removed = max(p.removed, offset)
		return true
	}
	return false
}

// stamp gives a batch its delete horizon, unless it has one.
func (p *pass) stamp(b batch.Batch) (batch.Batch, error) {
	if _, stamped := b.DeleteHorizon(); stamped {
		return b, nil
	}
	horizonMs := p.nowMs + p.config.DeleteRetention.Milliseconds()
	p.result.horizonMs = min(p.result.horizonMs, horizonMs)
	return b.Filter(func(batch.Record) bool { return true }, horizonMs)
}
