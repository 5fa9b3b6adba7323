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
		m := managerOf(t, &c.schedule, zerolog.New(&log))

		toAppend := &storage.Append{Batch: batch.Build(batch.NoProducer(), []batch.Record{c.record})}
		_, err := m.Check(storage.ID{}, &config.Topic{ScheduleTarget: "due"}, toAppend, fairshare.Client{}, time.UnixMilli(startMs))
		if err != nil || strings.Contains(log.String(), "klamm cluster upgrade") != c.warns {
			t.Errorf("%s: got %v and the log %q", c.name, err, log.String())
		}
	}
}

func TestRefusalsAreLoggedWithCauseAndClientAtABoundedRate(t *testing.T) {
	var log strings.Builder
	m := managerOf(t, &scheduleInfo{}, zerolog.New(&log))
	toAppend := &storage.Append{Batch: batch.Build(batch.NoProducer(), []batch.Record{record("v", headerAfter, "P1M")})}
	for range 2 * refusalsLoggedEachMinute {
		_, err := m.Check(storage.ID{}, &config.Topic{ScheduleTarget: "due"}, toAppend, fairshare.Client{ID: "shop"},
			time.UnixMilli(startMs))
		if err == nil {
			t.Fatal("the batch was taken")
		}
	}
	for _, want := range []string{"\n", `"client_id":"shop"`, "no fixed length"} {
		if got := strings.Count(log.String(), want); got != refusalsLoggedEachMinute {
			t.Errorf("the log has %q %d times:\n%s", want, got, log.String())
		}
	}
}

// managerOf returns a Manager that leads one partition, which has the zero ID.
func managerOf(t *testing.T, schedule *scheduleInfo, log zerolog.Logger) *Manager {
	m := New(Options{Config: config.Defaults, Log: log})
	m.metadata.Load().schedules[[16]byte{}] = schedule
	m.led[partitionID{}] = &ledPartition{runner: newRig(t).runner, load: newScheduleLoad(), levelWarnings: log}
	return m
}
