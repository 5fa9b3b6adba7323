package delay

import (
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

// A schedule keeps its own control records in its log, and consumers skip those by the control bit. But kafka-go's Reader ignores
// that bit and would return them as messages. It also fails on a batch without records, so for the versions of Fetch that it may
// send, those batches are left out whole. So is the control record with which a mirrored partition is promoted.

// firstUnfilteredVersion is the first version of Fetch that gets a schedule's log as it is.
const firstUnfilteredVersion = 11

// offsetRange is the offsets from start up to end.
type offsetRange struct {
	start, end int64
	// lastEpoch is the leader epoch of the batch before end. It shows whether an unclean election has put other batches there.
	lastEpoch int32
}

// Filters implements replica.BatchFilter.
func (e *extension) Filters(log *storage.Log, fetchVersion int16, mirrored bool) bool {
	return fetchVersion < firstUnfilteredVersion && (mirrored || delaylog.Of(log).HoldsSchedule())
}

// ReadFiltered implements replica.BatchFilter. It reads on until it finds a batch to keep, because a consumer that gets no batch
// asks for the same offset again. It remembers how far it got, so that those repeats do not read the same batches each time.
func (e *extension) ReadFiltered(log *storage.Log, offset, limit int64, maxBytes int, atLeastOne bool) (replica.FilteredRead, error) {
	skipped := e.knownControlRange(log, offset)
	for skipped.end < limit {
		slice, err := log.Read(skipped.end, limit, maxBytes, atLeastOne)
		if err != nil || slice == nil {
			return replica.FilteredRead{}, err
		}
		kept, err := withoutScheduleControl(slice)
		if err != nil || len(kept) > 0 {
			return replica.FilteredRead{Source: slice, Kept: kept}, err
		}

		skipped.end = slice.EndOffset()
		skipped.lastEpoch = log.EpochAt(skipped.end - 1)
		e.onlyControl.Store(new(skipped))
		slice.Release()
	}
	return replica.FilteredRead{NothingLeft: true}, nil
}

// knownControlRange returns a range around offset that holds only control records. It is empty if none is known.
func (e *extension) knownControlRange(log *storage.Log, offset int64) offsetRange {
	known := e.onlyControl.Load()
	coversOffset := known != nil && known.start <= offset && offset < known.end
	if coversOffset && known.lastEpoch == log.EpochAt(known.end-1) {
		return *known
	}
	return offsetRange{start: offset, end: offset}
}

// withoutScheduleControl copies the batches that are not a schedule's own. Transaction markers stay: they are control batches
// too, but have a producer.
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
