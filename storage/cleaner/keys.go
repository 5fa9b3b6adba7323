package cleaner

import (
	"runtime/debug"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// manyKeys take some 12 MiB, and a pass over them is long enough to be worth a collection.
const manyKeys = 500_000

// MapKeys reads the keys of the dirty part. If they need more memory than maxBytes, the pass ends early, and the next one
// goes on from there. It always takes one batch, so that it gets further.
func (p *Pass) MapKeys(log Log, maxBytes int64) error {
	maxKeys := int(maxBytes / BytesPerKey)
	p.keys = newKeyMap(p.dirty, p.end, maxKeys)
	for i := range p.segments {
		v := &p.segments[i]
		if v.End() <= p.dirty || v.Base() >= p.end {
			continue
		}
		if err := p.mapSegment(log, v, maxKeys); err != nil {
			return err
		}
	}

	// Only now is the end of the pass known.
	p.segments = slices.DeleteFunc(p.segments, func(v segment.View) bool { return v.Base() >= p.end })
	p.progress = ProgressAt(p.end)

	// A consumer moves on by the offsets of the batches that it gets, and could not get past a gap just before the end.
	p.Pin(p.end - 1)
	return nil
}

// ReleaseKeys ends the pass, and gives the memory of a large table back to the system. The collector, which has seen that table
// alive, would otherwise wait until the heap is twice its size, so that the next pass would put its own table on top of it.
func (p *Pass) ReleaseKeys() {
	isLarge := p.keys != nil && p.keys.keys >= manyKeys
	p.keys = nil
	if isLarge {
		debug.FreeOSMemory()
	}
}

func (p *Pass) mapSegment(log Log, v *segment.View, maxKeys int) error {
	from, _, err := v.Seek(v.Head(), segment.UpTo(p.dirty))
	if err != nil {
		return err
	}
	aborts, err := loadAborts(log, from.Offset, v.End())
	if err != nil {
		return err
	}

	return v.EachBatch(from, func(b batch.Batch) error {
		if err := log.Throttle(int64(b.Size())); err != nil {
			return err
		}
		if !p.keys.hasRoomFor(b, maxKeys) {
			p.end = min(p.end, b.BaseOffset())
		}
		if b.BaseOffset() >= p.end {
			return segment.ErrStop
		}

		// An aborted record supersedes nothing.
		if aborts.covers(b) || b.Control() {
			return nil
		}
		return p.keys.addBatch(b)
	})
}

// abortsByProducer holds each producer's aborted transactions, in the order of their markers.
type abortsByProducer map[int64][]producer.AbortedTxn

func loadAborts(log Log, from, to int64) (abortsByProducer, error) {
	aborts := abortsByProducer{}
	err := log.EachAbort(from, to, func(txn producer.AbortedTxn) {
		aborts[txn.ProducerID] = append(aborts[txn.ProducerID], txn)
	})
	return aborts, err
}

// covers reports whether a batch belongs to an aborted transaction. Batches must come in order, since it forgets the
// transactions that ended before them.
func (a abortsByProducer) covers(b batch.Batch) bool {
	txns := a[b.ProducerID()]
	for len(txns) > 0 && txns[0].MarkerOffset < b.BaseOffset() {
		txns = txns[1:]
		a[b.ProducerID()] = txns
	}
	return b.Transactional() && len(txns) > 0 && txns[0].FirstOffset <= b.LastOffset()
}
