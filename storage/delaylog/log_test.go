package delaylog

import (
	"bytes"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The tests that need rounds of retention and compaction at chosen moments are storage's hold_*_test.go.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withDelayedLog runs f on a leader's log that has a delay of one second, and three records that were stamped 100 ms apart.
func withDelayedLog(t *testing.T, f func(t *testing.T, log *storage.Log, firstStampMs int64)) {
	synctest.Test(t, func(t *testing.T) {
		settings := config.Defaults()
		store, err := storage.Open(storage.Options{
			FS: vfs.NewMem(), Dir: "/data", Config: func() *config.Broker { return settings }, NewHold: NewHold,
		})
		must(t, err)
		defer func() { must(t, store.Close(-1)) }()

		topic := *settings.Topic(nil)
		topic.DeliveryDelay, topic.LogAppendTime = time.Second, true
		log, firstStampMs := store.Log(storage.ID{Topic: "t"}, &topic), time.Now().UnixMilli()
		_, err = Of(log).SetDelay(1000, firstStampMs)
		must(t, err)
		for range 3 {
			a := &storage.Append{Batch: batch.Build(batch.NoProducer(), make([]batch.Record, 1))}
			log.Append(0, a)
			must(t, a.Err)
			time.Sleep(100 * time.Millisecond)
		}
		f(t, log, firstStampMs)
	})
}

func TestWhatIsDueStaysDueUntilItIsTruncated(t *testing.T) {
	withDelayedLog(t, func(t *testing.T, log *storage.Log, stampMs int64) {
		for _, step := range []struct{ nowMs, due, nextMs int64 }{
			{stampMs + 1000, 0, stampMs + 1001},
			{stampMs + 1101, 2, stampMs + 1201},
			{stampMs + 500, 2, stampMs + 1201}, // The clock has gone back.
			{0, 2, stampMs + 1201},             // The clock is not trusted.
			{stampMs + 1201, 3, math.MaxInt64},
		} {
			_, nextMs, err := Of(log).AdvanceDue(step.nowMs)
			must(t, err)
			if due := Of(log).Delay().Due; due != step.due || nextMs != step.nextMs {
				t.Fatalf("%+v: due up to %d, and the next at %d", step, due, nextMs)
			}
		}

		must(t, log.Truncate(1))
		if got := Of(log).Delay(); got != (Delay{Ms: 1000, Due: 1}) {
			t.Fatalf("after a truncation, the delay is %+v", got)
		}
	})
}

func TestStoredFieldsStayTheSame(t *testing.T) {
	withDelayedLog(t, func(t *testing.T, log *storage.Log, stampMs int64) {
		Of(log).CopyDelay(Delay{Ms: 1000, Due: 2})
		Of(log).RaiseFloor(1)
		Of(log).CopyGrace(Grace{FormerDelayMs: 1, ShortenedMs: 2, Pending: Pending{End: 3, LastDueMs: 4}})

		log.WithLock(func(storage.LockedLog) {
			saved := log.Hold().Save()
			if saved.Fields != [...]int64{1000, 2, stampMs + 200, 1} || !bytes.Equal(saved.Section, []byte{2, 4, 6, 8}) {
				t.Errorf("saved %+v", saved)
			}
			var restored Log
			if err := restored.Restore(saved); err != nil || restored.state != Of(log).state {
				t.Errorf("restored %+v and %v", restored.state, err)
			}
		})
	})
}
