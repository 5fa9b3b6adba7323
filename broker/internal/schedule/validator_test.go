package schedule

import (
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

func TestAnIDThatCannotReachOtherPartitionsIsTakenWithAWarning(t *testing.T) {
	for _, c := range []struct {
		name     string
		schedule scheduleInfo
		record   batch.Record
		warns    bool
	}{
		{"a cancellation at format level 1", scheduleInfo{needsHigherLevel: true}, cancellation("a"), true},
		{"a timer without an ID", scheduleInfo{needsHigherLevel: true}, record("v", headerAfter, "1s"), false},
		{"one partition", scheduleInfo{}, cancellation("a"), false},
		{"format level 2", scheduleInfo{generation: 2}, cancellation("a"), false},
	} {
		var log strings.Builder
		m := New(Options{Config: config.Defaults})
		m.metadata.Store(&metadata{schedules: map[[16]byte]*scheduleInfo{{}: &c.schedule}})
		m.led[partitionID{}] = &ledPartition{load: newScheduleLoad(), levelWarnings: zerolog.New(&log)}

		toAppend := &storage.Append{Batch: batch.Build(batch.NoProducer(), []batch.Record{c.record})}
		_, err := m.Check(storage.ID{}, &config.Topic{ScheduleTarget: "due"}, toAppend, fairshare.Client{}, time.UnixMilli(startMs))
		if err != nil || strings.Contains(log.String(), "klamm cluster upgrade") != c.warns {
			t.Errorf("%s: got %v and the log %q", c.name, err, log.String())
		}
	}
}
