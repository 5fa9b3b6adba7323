package cleaner

import (
	"hash/maphash"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// BytesPerKey is the most memory that one key takes during a pass, the map's spare slots included.
const BytesPerKey = 64

// keyMap holds the newest offset of each key. A key is known only by a 128-bit hash. The seeds are random, so no client can
// craft a collision that would delete another's record.
type keyMap struct {
	seeds  [2]maphash.Seed
	newest map[[2]uint64]int64
}

func newKeyMap() keyMap {
	return keyMap{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, newest: map[[2]uint64]int64{}}
}

func (m *keyMap) hash(key []byte) [2]uint64 {
	return [2]uint64{maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)}
}

func (m *keyMap) supersedes(r batch.Record) bool { return m.newest[m.hash(r.Key)] > r.Offset }

// MapKeys reads the keys of the dirty part. If they need more memory than maxBytes, the pass ends early, and the next one
// goes on from there. It always takes one batch, so that it gets further.
func (p *Pass) MapKeys(log Log, maxBytes int64) error {
	p.keys = newKeyMap()
	for i := range p.segments {
		v := &p.segments[i]
		if v.End() <= p.dirty || v.Base() >= p.end {
			continue
		}
		if err := p.mapSegment(log, v, int(maxBytes/BytesPerKey)); err != nil {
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
		if keys := len(p.keys.newest); keys > 0 && keys+int(b.Count()) > maxKeys {
			p.end = min(p.end, b.BaseOffset())
		}
		if b.BaseOffset() >= p.end {
			return segment.ErrStop
		}

		// An aborted record supersedes nothing.
		if aborts.covers(b) || b.Control() {
			return nil
		}
		return b.Each(func(r batch.Record) error {
			if r.Key != nil {
				p.keys.newest[p.keys.hash(r.Key)] = r.Offset
			}
			return nil
		})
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
