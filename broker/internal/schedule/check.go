package schedule

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// content sums up a client's batch.
type content struct {
	timers int // records that are no cancellations
	hasIDs bool
}

// check takes a nil target for one that does not exist.
func check(b batch.Batch, target *config.Topic, nowMs int64) (c content, err error) {
	var faults []batch.RecordError
	var index int32
	err = b.EachEncoded(func(r batch.Record, encoded []byte) error {
		req, err := requestOf(r, nowMs)
		if err == nil && !req.cancel {
			c.timers++
			err = checkTimer(r, req, len(encoded), target, nowMs)
		}
		if err != nil && len(faults) < batch.MaxRecordErrors {
			faults = append(faults, batch.RecordError{Index: index, Message: err.Error()})
		}
		c.hasIDs = c.hasIDs || req.id != nil
		index++
		return nil
	})
	if len(faults) > 0 {
		return c, &batch.RecordsError{Code: kerr.InvalidRecord, Records: faults}
	}
	return c, err
}

func checkTimer(r batch.Record, req request, size int, target *config.Topic, nowMs int64) error {
	switch {
	case req.tooFar(nowMs):
		return fmt.Errorf("the header %s is too late: %w", headerAt, errTooFar)
	case target == nil:
	case target.ScheduleTarget != "":
		return fmt.Errorf("%s names a topic that is itself a schedule", config.ScheduleTarget)
	case target.Compact && r.Key == nil:
		return fmt.Errorf("the record needs a key, because %s names a compacted topic", config.ScheduleTarget)
	case batch.HeaderSize+size > target.MaxMessageBytes:
		return fmt.Errorf("a record of %d bytes does not fit the target's max.message.bytes, %d", size, target.MaxMessageBytes)
	}
	return nil
}

func (r request) tooFar(appendMs int64) bool {
	return r.dueMs > appendMs+1+config.MaxDelay.Milliseconds()
}
