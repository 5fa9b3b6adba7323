package storage

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const testDir = "/var/data"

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

// alike compares by printed form, so a nil and an empty slice are the same.
func alike(t tester, what string, got, want any) {
	t.Helper()
	equal(t, what, fmt.Sprint(got), fmt.Sprint(want))
}

func wantError(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("error = %v, want %v", err, want)
	}
}

func testID() ID { return ID{Topic: "t", TopicID: [16]byte{1}} }

// rig is a store with one log on a fake disk. Unless background is set, no
// goroutine runs, and a test calls Flush, applyRetention and compactLogs itself.
type rig struct {
	t tester
	*Log
	disk       *vfs.Mem
	broker     *config.Broker
	topic      *config.Topic
	background bool

	fatals, damages, starts atomic.Int32
}

func newRig(t tester, adjust ...func(*rig)) *rig {
	r := &rig{t: t, disk: vfs.NewMem(), broker: config.Defaults()}
	r.broker.LogOpenFilesMax, r.broker.LogFreeSpaceFloorBytes = 4, 0
	r.topic = new(*r.broker.Topic(nil)) // a copy: the defaults are shared
	r.topic.SegmentBytes, r.topic.IndexIntervalBytes, r.topic.Retention = 700, 1, -1
	for _, f := range adjust {
		f(r)
	}
	r.open()
	return r
}

func inBackground(r *rig) { r.background = true }

func compacted(r *rig) {
	r.topic.Compact, r.topic.Delete, r.topic.MinCleanableDirtyRatio, r.topic.DeleteRetention = true, false, 0, 0
}

func (r *rig) options() Options {
	return Options{FS: r.disk, Dir: testDir, NodeID: 1, Log: zerolog.Nop(), Config: func() *config.Broker { return r.broker },
		Fatal: func(error) { r.fatals.Add(1) }, OnDamage: func(*Log) { r.damages.Add(1) }, OnLogStart: func(*Log) { r.starts.Add(1) }}
}

func (r *rig) open() {
	r.t.Helper()
	start := openWithoutWorkers
	if r.background {
		start = Open
	}
	s, err := start(r.options())
	must(r.t, err)
	r.Log = s.Log(testID(), r.topic)
	r.SetLeading(true)
}

// on opens another rig with the same settings.
func (r *rig) on(disk *vfs.Mem) *rig {
	r.t.Helper()
	other := &rig{t: r.t, disk: disk, broker: r.broker, topic: r.topic}
	other.open()
	return other
}

func (r *rig) crash(how vfs.Crash) {
	r.t.Helper()
	r.disk = r.disk.Clone(how)
	r.open()
}

func (r *rig) stop() {
	r.t.Helper()
	must(r.t, r.store.Close(7))
	equal(r.t, "files left open", r.disk.OpenFiles(), 0)
}

func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.crash(vfs.LoseUnsynced())
	equal(r.t, "previous broker epoch", r.store.PreviousBrokerEpoch(), 7)
}

func (r *rig) commitAll() { r.SetHighWatermark(math.MaxInt64) }

func record(key, value string) batch.Record {
	r := batch.Record{Key: []byte(key), Timestamp: time.Now().UnixMilli()}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

func plain(records ...batch.Record) *Append {
	return &Append{Batch: batch.Build(batch.NoProducer(), records), Decision: -1}
}

func sequenced(pid int64, epoch int16, sequence int32, records ...batch.Record) *Append {
	return &Append{Batch: batch.Build(batch.Header{ProducerID: pid, ProducerEpoch: epoch, BaseSequence: sequence}, records)}
}

// transactional builds a batch, and verifies it as the replica layer would.
func (r *rig) transactional(pid int64, epoch int16, sequence int32, records ...batch.Record) *Append {
	guard, _, _ := r.BeginVerification(pid, epoch, sequence, false)
	h := batch.Header{ProducerID: pid, ProducerEpoch: epoch, BaseSequence: sequence, Transactional: true}
	return &Append{Batch: batch.Build(h, records), Guard: guard}
}

func endTxn(pid int64, epoch int16, commit bool) *Append {
	return &Append{Batch: batch.BuildMarker(pid, epoch, 0, commit, 1), Origin: Coordinator, Decision: -1}
}

func (r *rig) try(a *Append) error {
	r.Append(max(0, r.latestEpoch()), a)
	return a.Err
}

func (r *rig) put(appends ...*Append) {
	r.t.Helper()
	for _, a := range appends {
		must(r.t, r.try(a))
	}
}

// fill appends n committed batches of one record each.
func (r *rig) fill(n int) {
	r.t.Helper()
	for range n {
		r.put(plain(record("filler", "0123456789")))
	}
	r.commitAll()
}

func (r *rig) bytes(offset, limit int64, maxBytes int, atLeastOne bool) ([]byte, *Slice, error) {
	slice, err := r.Read(offset, limit, maxBytes, atLeastOne)
	if slice == nil {
		return nil, nil, err
	}
	defer slice.Release()
	data := make([]byte, slice.Len())
	return data, slice, slice.CopyTo(data)
}

func split(t tester, data []byte) (batches []batch.Batch) {
	t.Helper()
	for len(data) > 0 {
		b, rest, err := batch.Next(data)
		must(t, err)
		must(t, b.CheckCRC())
		batches, data = append(batches, b), rest
	}
	return batches
}

// batches reads the whole log.
func (r *rig) batches() (all []batch.Batch) {
	r.t.Helper()
	for offset := r.Offsets().Start; ; {
		data, slice, err := r.bytes(offset, math.MaxInt64, 300, true)
		must(r.t, err)
		if slice == nil {
			return all
		}
		all, offset = append(all, split(r.t, data)...), slice.EndOffset()
	}
}

// follow copies the rest of the leader's log.
func (r *rig) follow(leader *rig) {
	r.t.Helper()
	for r.Offsets().End < leader.Offsets().End {
		data, _, err := leader.bytes(r.Offsets().End, math.MaxInt64, 1000, true)
		must(r.t, err)
		equal(r.t, "leader has more to give", len(data) > 0, true)
		must(r.t, r.AppendReplica(data, math.MaxInt32))
	}
	r.SetHighWatermark(leader.Offsets().HighWatermark)
}

func (r *rig) files() (names []string) {
	entries, _ := r.disk.ReadDir(r.dir) // a log that was never written has no directory
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

func (r *rig) flipBit(path string, position int64) {
	r.t.Helper()
	data, err := vfs.ReadFile(r.disk, path)
	must(r.t, err)
	data[position] ^= 4
	must(r.t, errors.Join(vfs.WriteFile(r.disk, path, data), r.disk.Sync(path)))
}

func (r *rig) appendCommitted(a *Append) *Append {
	r.Append(0, a)
	must(r.t, a.Err)
	r.commitAll()
	return a
}

// latestEpoch returns the newest leader epoch, whether or not it has written anything.
func (r *rig) latestEpoch() int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epochs.Latest()
}
