package storage_test

import (
	"math"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

// delayRig is a store with delaylog's Hold and one log that leads, on a fake disk. No goroutine runs.
type delayRig struct {
	t tester
	*storage.Log
	delays *delaylog.Log
	store  *storage.Store
	disk   *vfs.Mem
	broker *config.Broker
	topic  *config.Topic
}

func newDelayRig(t tester, adjust ...func(*delayRig)) *delayRig {
	r := &delayRig{t: t, disk: vfs.NewMem(), broker: config.Defaults()}
	r.broker.LogOpenFilesMax, r.broker.LogFreeSpaceFloorBytes = 4, 0
	r.topic = new(*r.broker.Topic(nil)) // The defaults are shared, so this is a copy.
	r.topic.SegmentBytes, r.topic.IndexIntervalBytes, r.topic.Retention = 700, 1, -1
	for _, f := range adjust {
		f(r)
	}
	r.open()
	return r
}

func compacted(r *delayRig) {
	r.topic.Compact, r.topic.Delete, r.topic.MinCleanableDirtyRatio, r.topic.DeleteRetention = true, false, 0, 0
}

func (r *delayRig) open() {
	r.t.Helper()
	store, err := storage.OpenWithoutWorkers(storage.Options{
		FS: r.disk, Dir: "/data", Config: func() *config.Broker { return r.broker }, NewHold: delaylog.NewHold,
	})
	must(r.t, err)
	r.store, r.Log = store, store.Log(storage.ID{Topic: "t"}, r.topic)
	r.delays = delaylog.Of(r.Log)
	r.SetLeading(true)
}

func (r *delayRig) crash(how vfs.Crash) {
	r.t.Helper()
	r.disk = r.disk.Clone(how)
	r.open()
}

func (r *delayRig) restart() {
	r.t.Helper()
	must(r.t, r.store.Close(7))
	equal(r.t, "files left open", r.disk.OpenFiles(), 0)
	r.crash(vfs.LoseUnsynced())
	equal(r.t, "previous broker epoch", r.store.PreviousBrokerEpoch(), 7)
}

func (r *delayRig) commitAll() { r.SetHighWatermark(math.MaxInt64) }

func (r *delayRig) appendCommitted(a *storage.Append) *storage.Append {
	r.Append(0, a)
	must(r.t, a.Err)
	r.commitAll()
	return a
}

// due returns the end of what consumers may read.
func (r *delayRig) due() int64 {
	if d := r.delays.Delay(); d.Ms > 0 {
		return d.Due
	}
	return r.Offsets().End
}

func record(key, value string) batch.Record {
	return batch.Record{Key: []byte(key), Value: []byte(value), Timestamp: time.Now().UnixMilli()}
}

func plain(records ...batch.Record) *storage.Append {
	return &storage.Append{Batch: batch.Build(batch.NoProducer(), records)}
}
