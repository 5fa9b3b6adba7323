package schedule

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// batchSummary is what the append of a client's batch needs to know about its records.
type batchSummary struct {
	timers int // It counts the records that are no cancellations.
	hasIDs bool
}

// checkBatch refuses a batch with a record that could not be delivered. Now is the last moment at which a client can be told. The
// error names the records at fault (KIP-467). target is nil while the target topic does not exist.
func checkBatch(b batch.Batch, target *config.Topic, level format.Level, nowMs int64) (summary batchSummary, err error) {
	var faults []batch.RecordError
	var index int32
	err = b.EachEncoded(func(r batch.Record, encoded []byte) error {
		var req request
		err := req.parse(&r, nowMs)
		if err == nil && !req.cancel {
			summary.timers++
			err = cmp.Or(req.checkLevel(level), checkTimer(&r, &req, len(encoded), target, nowMs))
		}
		summary.hasIDs = summary.hasIDs || req.id != nil

		if err != nil {
			faults = append(faults, batch.RecordError{Index: index, Message: err.Error()})
		}
		if len(faults) == batch.MaxRecordErrors {
			return err // The rest would not be reported, and a bad time zone is slow to look for.
		}
		index++
		return nil
	})

	if len(faults) > 0 {
		return summary, &batch.RecordsError{Code: kerr.InvalidRecord, Records: faults}
	}
	return summary, err
}

// checkLevel refuses what a broker of the first release would pass over, should it come to lead the partition.
func (req *request) checkLevel(level format.Level) error {
	switch {
	case req.repeats:
		return level.Require(format.ScheduleRepeats, "a repeating timer")
	case req.isoWait:
		return level.Require(format.ScheduleISODurations, "a "+headerAfter+" in ISO 8601")
	}
	return nil
}

func checkTimer(r *batch.Record, req *request, size int, target *config.Topic, nowMs int64) error {
	if req.repeats {
		size += dueHeaderBytes
	}
	switch {
	case req.badRepeat != nil:
		return req.badRepeat
	case req.tooFar(nowMs):
		return fmt.Errorf("the header %s is too late: %w", headerAt, errTooFar)
	case target == nil:
		return nil // The record waits until the target is created.
	case target.ScheduleTarget != "":
		return fmt.Errorf("%s names a topic that is itself a schedule", config.ScheduleTarget)
	case target.Compact && r.Key == nil:
		return fmt.Errorf("the record needs a key, because %s names a compacted topic", config.ScheduleTarget)
	case batch.HeaderSize+size > target.MaxMessageBytes:
		return fmt.Errorf("a record of %d bytes does not fit the target's max.message.bytes, %d", size, target.MaxMessageBytes)
	}
	return nil
}

// tooFar allows for the millisecond that countFromAppend adds to a deliver-after.
func (req *request) tooFar(appendMs int64) bool {
	return req.startMs > appendMs+1+config.MaxDelay.Milliseconds()
}
