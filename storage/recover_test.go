package storage

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// manyLogs returns a rig with logs enough for several workers. Each has one batch in the checkpoint, and one past it.
func manyLogs(t *testing.T) (*rig, []*Log) {
	r := newRig(t)
	var logs []*Log
	for i := range 3 * minLogsPerWorker {
		id := ID{Topic: fmt.Sprint("many", i/100), Partition: int32(i % 100), TopicID: [16]byte{2, byte(i / 100)}}
		logs = append(logs, r.store.Log(id, r.topic))
	}

	appendToAll := func() {
		for _, l := range logs {
			a := plain(record("k", "v"))
			l.Append(0, a)
			must(t, a.Err)
		}
	}
	appendToAll()
	must(t, r.store.Flush())
	appendToAll()
	return r, logs
}

func TestEveryWorkerOfARecoveryChecksAndSyncsItsLogs(t *testing.T) {
	r, logs := manyLogs(t)
	loses := func(i int) bool { return i%50 == 7 }
	hasStray := func(i int) bool { return i%50 == 9 }
	for i, l := range logs {
		if loses(i) {
			must(t, r.disk.RemoveAll(l.path(0, segment.LogSuffix)))
		}
		if hasStray(i) {
			must(t, vfs.WriteFile(r.disk, l.path(9, segment.IndexSuffix), nil))
			must(t, r.disk.Sync(l.dir))
		}
	}

	r.crash(vfs.Kill())
	afterPowerCut := r.disk.Clone(vfs.LoseUnsynced())
	for _, l := range logs {
		listing, err := afterPowerCut.ReadDir(l.dir)
		must(t, err)
		equal(t, l.id.String()+" has its stray file back", slices.Contains(segment.OffsetsOf(listing, segment.IndexSuffix), 9), false)
	}

	r.crash(vfs.LoseUnsynced())
	isSorted := slices.IsSortedFunc(r.store.Logs(), func(a, b *Log) int { return a.id.Compare(b.id) })
	equal(t, "the logs are in order", isSorted, true)
	equal(t, "logs", len(r.store.Logs()), len(logs)+1)
	for i, before := range logs {
		l := r.store.Log(before.id, r.topic)
		equal(t, l.id.String()+" is damaged", l.Damage() != nil, loses(i))
		equal(t, l.id.String()+" has its tail", l.Offsets().End == 2, !loses(i))
	}
}

func TestTheFailureOfAnyWorkerStopsARecovery(t *testing.T) {
	r, logs := manyLogs(t)
	for _, l := range []*Log{logs[0], logs[minLogsPerWorker], logs[len(logs)-1]} {
		options, disk := r.options(), r.disk.Clone(vfs.Kill())
		disk.SetHook(func(op vfs.Op) error {
			if op.Path == l.dir {
				return syscall.EIO
			}
			return nil
		})
		options.FS = disk
		_, err := openWithoutWorkers(options)
		wantError(t, err, syscall.EIO)
	}
}

func TestAFailedEarlySyncStopsARecovery(t *testing.T) {
	r, logs := manyLogs(t)
	options, disk := r.options(), r.disk.Clone(vfs.Kill())
	// Only the first sync fails, as on Linux, which reports a lost write once.
	var failed atomic.Bool
	disk.SetHook(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && op.Path == logs[0].dir && !failed.Swap(true) {
			return syscall.EIO
		}
		return nil
	})
	options.FS = disk
	_, err := openWithoutWorkers(options)
	wantError(t, err, syscall.EIO)
}
