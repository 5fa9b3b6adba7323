package group

import (
	"bytes"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// rewindsPerBatch keeps each batch of corrections small.
const rewindsPerBatch = 100

// Rewinder reads a partition of __consumer_offsets that is being restored from a bucket, and finds the positions that lie beyond the
// restored ends of their partitions. Left there, a group would pass over the records that are written next.
type Rewinder struct {
	img   *image.Image
	endOf func(t *image.Topic, partition int32) (end int64, lastEpoch int32)
	// committed holds the last value of each key, and pending those of each open transaction, by producer ID.
	committed map[recordKey]rewind
	pending   map[int64]map[recordKey]rewind
}

// rewind is what became of one record. The value that is to replace it is nil if it may stay.
type rewind struct {
	position int64
	value    recordValue
}

// NewRewinder returns a Rewinder for the restored cluster whose image is img.
func NewRewinder(img *image.Image, endOf func(t *image.Topic, partition int32) (end int64, lastEpoch int32)) *Rewinder {
	return &Rewinder{img: img, endOf: endOf, committed: map[recordKey]rewind{}, pending: map[int64]map[recordKey]rewind{}}
}

// Apply takes in the partition's next batch.
func (r *Rewinder) Apply(b batch.Batch) error {
	if b.Control() {
		commit, _, err := b.Marker()
		for key, pending := range r.pending[b.ProducerID()] {
			// As in a coordinator, the record that comes later in the log wins.
			if last, known := r.committed[key]; commit && err == nil && (!known || last.position < pending.position) {
				r.committed[key] = pending
			}
		}
		delete(r.pending, b.ProducerID())
		return nil
	}
	into := r.committed
	if b.Transactional() {
		if r.pending[b.ProducerID()] == nil {
			r.pending[b.ProducerID()] = map[recordKey]rewind{}
		}
		into = r.pending[b.ProducerID()]
	}
	return b.Each(func(record batch.Record) error {
		key, err := decodeKey(record.Key)
		if err != nil || !key.kind.hasPartition() {
			return nil // A coordinator skips a key that it does not know, too.
		}
		var value any
		if record.Value != nil {
			value, err = decodeValue(key.kind, record.Value)
		}
		if err != nil && !errors.Is(err, coord.ErrUnknownRecord) {
			return err
		}
		into[key] = rewind{record.Offset, r.rewound(key, value)}
		return nil
	})
}

// rewound returns nil unless the value reaches beyond its partition's end.
func (r *Rewinder) rewound(key recordKey, value any) recordValue {
	switch value := value.(type) {
	case offset:
		// A topic that the snapshot lacks can be created again, and then starts at 0.
		end, lastEpoch := r.endOf(r.img.Topic(key.name), key.partition)
		if value.offset > end {
			value.offset, value.leaderEpoch = end, lastEpoch
			return value
		}
	case *shareState:
		end, _ := r.endOf(r.img.TopicByID([16]byte([]byte(key.name))), key.partition)
		if cut, changed := cutSnapshot(value.Snapshot, end); changed {
			value.Snapshot = cut
			return value
		}
	}
	return nil
}

// cutSnapshot forgets what a share group knew of the offsets from end on.
func cutSnapshot(s sharestate.Snapshot, end int64) (cut sharestate.Snapshot, changed bool) {
	cut = sharestate.Snapshot{Start: min(s.Start, end), Letters: s.Letters}
	left := end - cut.Start
	for _, span := range s.Spans {
		changed = changed || span.Length > left
		if left > 0 {
			span.Length = min(span.Length, left)
			cut.Spans, left = append(cut.Spans, span), left-span.Length
		}
	}
	return cut, changed || cut.Start != s.Start
}

// Batches returns the records to append, once all batches have been applied.
func (r *Rewinder) Batches(nowMs int64) (batches []batch.Batch) {
	var records []batch.Record
	for key, last := range r.committed {
		if value := last.value; value != nil {
			records = append(records, batch.Record{Timestamp: nowMs, Key: key.appendTo(nil), Value: value.AppendTo(nil)})
		}
	}
	slices.SortFunc(records, func(a, b batch.Record) int { return bytes.Compare(a.Key, b.Key) })
	for some := range slices.Chunk(records, rewindsPerBatch) {
		batches = append(batches, batch.Build(batch.NoProducer(), some))
	}
	return batches
}
