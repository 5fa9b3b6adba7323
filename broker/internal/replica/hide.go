package replica

import (
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// kafka-go's Reader ignores the control bit, and would return a schedule's control records as messages. It also fails
// on batches without records, so those batches are left out whole for the Fetch versions that it may send.

// firstVersionWithControl is the first version of Fetch that gets a schedule's log as it is.
const firstVersionWithControl = 11

// offsetRange is the offsets from from up to end.
type offsetRange struct {
	from, end int64
	lastEpoch int32 // of the batch before end; an unclean election may put another there
}

// readClientBatches reads on until it finds a batch that is not a schedule's own, since the client would otherwise ask
// for the same offset for ever. If there is none, the client is told that it is at the end.
func (p *Partition) readClientBatches(log *storage.Log, r *readResult, offset int64, maxBytes int, atLeastOne bool) (err error) {
	skipped := offsetRange{from: offset, end: offset}
	known := p.onlyControl.Load()
	if known != nil && known.from <= offset && offset < known.end && known.lastEpoch == log.EpochAt(known.end-1) {
		skipped = *known
	}
	for skipped.end < r.limit {
		r.records, err = log.Read(skipped.end, r.limit, maxBytes, atLeastOne)
		if err != nil || r.records == nil {
			return err
		}
		r.filtered, err = withoutScheduleControl(r.records)
		if err != nil || len(r.filtered) > 0 {
			return err
		}
		skipped.end = r.records.EndOffset()
		skipped.lastEpoch = log.EpochAt(skipped.end - 1)
		p.onlyControl.Store(new(skipped))
		r.release()
	}
	if r.limit == r.highWatermark {
		r.highWatermark = offset
	}
	r.lastStable = min(r.lastStable, offset)
	r.limit = offset
	return nil
}

func withoutScheduleControl(slice *storage.Slice) ([]byte, error) {
	rest := make([]byte, slice.Len())
	if err := slice.CopyTo(rest); err != nil {
		return nil, err
	}
	kept := rest[:0]
	for len(rest) > 0 {
		b, next, err := batch.Next(rest)
		if err != nil {
			return nil, err
		}
		if !b.Control() || b.ProducerID() >= 0 {
			kept = append(kept, b...)
		}
		rest = next
	}
	return kept, nil
}
