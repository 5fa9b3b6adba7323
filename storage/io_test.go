package storage

import (
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func oneSegment(r *rig) { r.topic.SegmentBytes = 1 << 30 }

func TestAppendsShareOneWrite(t *testing.T) {
	r := newRig(t, oneSegment)
	r.fill(1)
	ops := countOps(r.disk, "")
	r.Append(0, sequenced(1, 0, 0, record("k", "v")), plain(record("k", "v")), sequenced(1, 0, 1, record("k", "v")))
	equal(t, "end", r.Offsets().End, 4)
	equal(t, "disk operations", ops.Load(), 1)
}

func TestAppendsThatShareAWriteRollByTheirTimestamps(t *testing.T) {
	for before := range 2 {
		r := newRig(t, oneSegment, func(r *rig) { r.topic.Segment = time.Hour })
		stamped := func(ms int64) *Append { return plain(batch.Record{Timestamp: ms}) }
		for range before {
			r.put(stamped(0))
		}
		r.Append(0, stamped(1), stamped(2*time.Hour.Milliseconds()), stamped(2))
		equal(t, "end", r.Offsets().End, int64(before)+3)
		equal(t, "base of the last segment", r.activeSegment().Base(), int64(before)+1)
	}
}

func TestAppendsOfOneCallCountTogetherAgainstTheFloor(t *testing.T) {
	r := newRig(t, oneSegment, func(r *rig) { r.broker.LogFreeSpaceFloorBytes = 10000 })
	r.disk.SetCapacity(r.disk.Used() + 11500)
	appends := []*Append{sized(1000), sized(1000), sized(1000), sized(100)}
	r.Append(0, appends...)
	for i, want := range []error{nil, ErrDiskFull, ErrDiskFull, nil} {
		wantError(t, appends[i].Err, want)
	}
}

func TestSyncsAreSharedAndHoldUpNoAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneSegment)
		r.fill(1)
		must(t, r.Sync(1))
		var syncs atomic.Int32
		r.disk.SetHook(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync {
				syncs.Add(1)
				time.Sleep(time.Second)
			}
			return nil
		})
		var waiters sync.WaitGroup
		began := time.Now()
		for i := range int64(50) {
			r.fill(1)
			waiters.Go(func() { must(t, r.Sync(i+2)) })
			synctest.Wait()
		}
		equal(t, "time that appends took", time.Since(began), 0)
		waiters.Wait()
		equal(t, "syncs", syncs.Load(), 2)

		r.topic.SegmentBytes = 700
		waiters.Go(func() { must(t, r.store.Flush()) })
		synctest.Wait()
		began = time.Now()
		r.fill(50)
		equal(t, "time that rolls took during a flush", time.Since(began), 0)
		waiters.Wait()
	})
}

func TestReadsNeedLittleIOToLocate(t *testing.T) {
	const batches = 20000
	r := newRig(t, oneSegment)
	for i := range int64(batches) {
		rec := record("k", "v")
		rec.Timestamp = i
		r.put(plain(rec))
	}
	must(t, r.store.Flush())
	equal(t, "index rows are in memory", r.activeSegment().HasPendingRows(), false)
	reads := countOps(r.disk, vfs.OpRead)
	atMost := func(what string, most int64) {
		t.Helper()
		if n := reads.Swap(0); n > most {
			t.Fatalf("%s took %d reads, want at most %d", what, n, most)
		}
	}
	read := func(offset int64) int64 {
		slice, err := r.Read(offset, batches, 5000, true)
		must(t, err)
		defer slice.Release()
		return slice.EndOffset()
	}
	read(batches - 100)
	atMost("a read near the end", 0)
	next := read(7777)
	atMost("a read anywhere", 15)
	for range 20 {
		next = read(next)
		atMost("the next read", 2)
	}
	for ms := int64(0); ms < batches; ms += 997 {
		found, _, err := r.OffsetForTime(ms, batches)
		must(t, err)
		equal(t, "offset for time", found.Offset, ms)
		atMost("a look-up by time", 12)
	}
}

func TestTruncationFailsSlices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.fill(4)
		slice, err := r.Read(0, 4, 1000, true)
		must(t, err)
		defer slice.Release()
		conn, stalled := net.Pipe()
		defer stalled.Close()
		sent := make(chan error)
		go func() { sent <- slice.SendTo(conn) }()
		synctest.Wait()
		must(t, r.Truncate(2))
		r.fill(2)
		wantError(t, <-sent, ErrTruncated)
		wantError(t, slice.CopyTo(make([]byte, slice.Len())), ErrTruncated)
	})
}

func TestSliceOutlivesItsSegment(t *testing.T) {
	r := newRig(t)
	r.fill(20)
	slice, err := r.Read(0, 4, 1000, true)
	must(t, err)
	must(t, r.AdvanceStart(20))
	data := make([]byte, slice.Len())
	must(t, slice.CopyTo(data))
	equal(t, "batches", len(split(t, data)), 4)
	slice.Release()
	r.stop()
}

// A slice outlives its segment, but the segment's aborts go with it.
func TestAbortsOfDeletedRecordsAreNotReportedAsNone(t *testing.T) {
	r := newRig(t)
	r.put(r.transactional(1, 0, 0, record("k", "aborted")), endTxn(1, 0, false))
	r.commitAll()
	slice, err := r.Read(0, 2, 1000, true)
	must(t, err)
	defer slice.Release()
	must(t, r.AdvanceStart(2))
	_, err = r.AbortedTransactions(0, slice.EndOffset())
	wantError(t, err, ErrOffsetOutOfRange)
}

func TestReadersBesideEverythingElse(t *testing.T) {
	r := newRig(t, compacted, func(r *rig) { r.topic.Delete, r.topic.RetentionBytes = true, 3000 })
	var stop atomic.Bool
	var others sync.WaitGroup
	repeat := func(f func() error) {
		others.Go(func() {
			for !stop.Load() {
				if err := f(); err != nil && !errors.Is(err, ErrOffsetOutOfRange) && !errors.Is(err, ErrTruncated) {
					t.Error(err)
					return
				}
				time.Sleep(10 * time.Microsecond) // lets the others in
			}
		})
	}
	read := func() error {
		offsets := r.Offsets()
		offset := offsets.Start + time.Now().UnixNano()%(offsets.End-offsets.Start+1)
		data, _, err := r.bytes(offset, math.MaxInt64, 400, true)
		if err == nil && data != nil && split(t, data)[0].LastOffset() < offset {
			return fmt.Errorf("a read at %d began too early", offset)
		}
		_, _, byTime := r.MaxTimestamp(offset)
		_, aborted := r.AbortedTransactions(offsets.Start, offset)
		return errors.Join(byTime, aborted, err)
	}
	repeat(read)
	repeat(read)
	repeat(r.store.Flush)
	repeat(func() error { return r.Sync(math.MaxInt64) })
	repeat(func() error { r.store.compactLogs(); r.store.applyRetention(); r.scrub(); return nil })
	for i := range int32(400) {
		r.put(r.transactional(1, 0, i, record("k", "v")), endTxn(1, 0, i%2 == 0), plain(record(fmt.Sprint(i), "v")))
		r.commitAll()
		if i%20 == 0 {
			end := r.Offsets().End
			r.put(plain(record("cut", "v")))
			must(t, r.Truncate(end))
		}
		time.Sleep(10 * time.Microsecond)
	}
	stop.Store(true)
	others.Wait()
	equal(t, "damage", r.Damage(), nil)
	r.restart()
	r.scrub()
	equal(t, "damage after a restart", r.Damage(), nil)
	equal(t, "end", r.Offsets().End, 1200)
}
