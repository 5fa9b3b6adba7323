package schedule

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// Check refuses a client's batch for a schedule unless each of its records can
// be delivered, as far as is known now.
func (m *Manager) Check(topicID [16]byte, b batch.Batch, now time.Time) error {
	var target *config.Topic
	if r := m.view.Load().routes[topicID]; r != nil {
		target = r.targetConfig
	}
	return check(b, target, now.UnixMilli())
}

// check takes a nil target for one that does not exist.
func check(b batch.Batch, target *config.Topic, nowMs int64) error {
	var faults []batch.RecordError
	var index int32
	err := b.EachEncoded(func(r batch.Record, encoded []byte) error {
		if err := checkRecord(r, len(encoded), target, nowMs); err != nil && len(faults) < batch.MaxRecordErrors {
			faults = append(faults, batch.RecordError{Index: index, Message: err.Error()})
		}
		index++
		return nil
	})
	if len(faults) > 0 {
		return &batch.RecordsError{Code: kerr.InvalidRecord, Records: faults}
	}
	return err
}

func checkRecord(r batch.Record, size int, target *config.Topic, nowMs int64) error {
	req, err := requestOf(r, nowMs)
	switch {
	case err != nil || req.cancel:
		return err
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
