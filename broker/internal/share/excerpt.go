package share

import (
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// A consumer that takes ten records of a large batch would spend longer on decoding the rest than on its work. So it gets an
// excerpt, which has only its own records. The partition keeps an index of the batch that it is handing out, for the next fetches.

const (
	// minExcerptedBytes is the size below which a batch is always sent as it is stored.
	minExcerptedBytes = 8 << 10
	// maxIndexBytes bounds the index of one batch, and maxIndexedBytes those that all partitions keep.
	maxIndexBytes   = 16 << 20
	maxIndexedBytes = 64 << 20
)

// indexedBatch is a batch of which some records are still to be delivered for the first time.
type indexedBatch struct {
	*batch.Index
	isolation replica.Isolation // The batch may be delivered at this level.
}

// acquiredRanges yields the first and last offsets of what has been acquired.
func (f *partitionFetch) acquiredRanges(yield func(first, last int64) bool) {
	for _, r := range f.Ranges {
		if !yield(r.First, r.Last) {
			return
		}
	}
}

// shorten returns what to send of a batch of which a fetch has acquired count records. It is never longer than b. If the rest
// of the batch is next to be delivered, its index is kept. The caller holds readLock.
func (p *partition) shorten(fetch *partitionFetch, b batch.Batch, count int64, restIsNext bool) []byte {
	if len(b) < minExcerptedBytes || 2*count > int64(b.Count()) {
		return b
	}
	index, err := batch.NewIndex(b, maxIndexBytes)
	if err != nil {
		return b // If it is damaged, the client finds that out from the CRC.
	}
	excerpt := index.AppendExcerpt(nil, fetch.acquiredRanges)
	if len(excerpt) >= len(b) {
		return b // The compressed whole is smaller.
	}
	if restIsNext {
		p.keepIndexed(&indexedBatch{index, fetch.isolation})
	}
	return excerpt
}

// keepIndexed replaces the partition's indexed batch, with none if there is no room for it. The caller holds readLock.
func (p *partition) keepIndexed(next *indexedBatch) {
	total := &p.manager.indexedBytes
	if p.indexed != nil {
		total.Add(-int64(p.indexed.Size()))
		p.indexed = nil
	}
	if next == nil || p.ctx.Err() != nil {
		return
	}
	if total.Add(int64(next.Size())) > maxIndexedBytes {
		total.Add(-int64(next.Size()))
		return
	}
	p.indexed = next
}

// canServe reports whether a fetch can have the record at first, and those after it, from this batch. limit is where the readable
// log ends. The batch may be nil.
func (x *indexedBatch) canServe(fetch *partitionFetch, first, limit int64) bool {
	if x == nil || x.isolation != fetch.isolation || !fetch.Exact {
		return false
	}
	holdsFirst := x.Header.BaseOffset() <= first && first <= x.Header.LastOffset()
	fits := x.MaxExcerptSize(fetch.Wanted) <= fetch.maxBytes-len(fetch.records)
	return holdsFirst && fits && x.Header.LastOffset() < limit
}

// acquireIndexed is acquireBatches for the indexed batch, which needs no read.
func (p *partition) acquireIndexed(fetch *partitionFetch) (next int64) {
	index := p.indexed
	first, end := index.Header.BaseOffset(), index.Header.LastOffset()+1
	p.mu.Lock()
	acquired := p.window.Acquire(&fetch.Acquisition, first, end)
	if acquired {
		p.expireByLocked(fetch.Deadline)
	}
	p.mu.Unlock()

	if acquired {
		fetch.records = index.AppendExcerpt(fetch.records, fetch.acquiredRanges)
	}
	return end
}

// maybeDropIndexed frees the indexed batch once all its records have been handed out. The caller holds readLock.
func (p *partition) maybeDropIndexed() {
	if p.indexed == nil {
		return
	}
	p.mu.Lock()
	handedOut := p.window.End() > p.indexed.Header.LastOffset()
	p.mu.Unlock()
	if handedOut {
		p.keepIndexed(nil)
	}
}
