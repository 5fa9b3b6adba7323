package storage

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/cleaner"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// fold applies the records of batches that skip does not reject to a map.
func fold(t tester, batches []batch.Batch, skip func(batch.Batch) bool) map[string]string {
	values := map[string]string{}
	for _, b := range batches {
		if skip(b) || b.Control() {
			continue
		}
		must(t, b.Each(func(r batch.Record) error {
			values[string(r.Key)] = fmt.Sprint(r.Offset, ":", string(r.Value))
			if r.Value == nil {
				delete(values, string(r.Key))
			}
			return nil
		}))
	}
	return values
}

// committed is what a read_committed consumer makes of the log.
func (r *rig) committed() map[string]string {
	offsets := r.Offsets()
	aborts, err := r.AbortedTransactions(offsets.Start, offsets.LastStable)
	must(r.t, err)
	aborting := map[int64]bool{}
	return fold(r.t, r.batches(), func(b batch.Batch) bool {
		aborts = slices.DeleteFunc(aborts, func(a AbortedTransaction) bool {
			aborting[a.ProducerID] = aborting[a.ProducerID] || a.FirstOffset <= b.LastOffset()
			return a.FirstOffset <= b.LastOffset()
		})
		if b.Control() {
			delete(aborting, b.ProducerID())
		}
		return b.BaseOffset() >= offsets.LastStable || b.Transactional() && aborting[b.ProducerID()]
	})
}

func (m *model) committed(t tester) map[string]string {
	txns, stable := m.transactions(), m.lastStable()
	return fold(t, m.history, func(b batch.Batch) bool {
		return b.BaseOffset() >= stable || slices.ContainsFunc(txns, func(x modelTxn) bool {
			return x.aborted && x.pid == b.ProducerID() && x.first <= b.BaseOffset() && b.BaseOffset() < x.marker
		})
	})
}

func (r *rig) clean() {
	for r.store.compactLogs() {
	}
}

// count returns how many records, tombstones and markers the log holds.
func (r *rig) count() (n struct{ records, tombstones, markers int }) {
	for _, b := range r.batches() {
		must(r.t, b.Each(func(rec batch.Record) error {
			switch {
			case b.Control():
				n.markers++
			case rec.Value == nil:
				n.tombstones++
			case string(rec.Key) != "filler":
				n.records++
			}
			return nil
		}))
	}
	return n
}

func sequences(r *rig) (list [][4]int64) {
	for _, p := range r.Producers() {
		list = append(list, [4]int64{p.ProducerID, int64(p.ProducerEpoch), int64(p.LastSequence), p.TxnFirstOffset})
	}
	return list
}

func TestCompactionMatchesMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{rig: newRig(t, compacted)}
		m.broker.LogCleanerDedupeBufferSize = cleaner.BytesPerKey * rapid.Int64Range(2, 8).Draw(t, "keys")
		away := m.on(vfs.NewMem())
		commit := func() { m.commitAll(); m.model.highWatermark = m.model.end() }
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append, "append more": m.append, "retry": m.retry,
			"truncate": func(t *rapid.T) {
				end := max(m.offset(t), m.model.highWatermark)
				must(t, m.Truncate(end))
				m.model.truncate(end)
			},
			"clean": func(t *rapid.T) {
				commit()
				must(t, m.store.Flush())
				m.SetRemovalBound(min(m.CleanedOffset(), away.CleanedOffset()))
				if disks := crashPoints(m.disk, 0, func() { m.store.compactLogs() }); len(disks) > 0 && rapid.Bool().Draw(t, "crash") {
					m.disk = disks[rapid.IntRange(0, len(disks)-1).Draw(t, "at")]
					m.open()
				}
			},
			"replica returns": func(t *rapid.T) {
				commit()
				away.follow(m.rig)
				away.crash(vfs.Kill())
				away.commitAll()
				away.clean()
				alike(t, "replica's map", away.committed(), m.model.committed(t))
				alike(t, "replica's producers", sequences(away), sequences(m.rig))
			},
			"": func(t *rapid.T) {
				equal(t, "damage", m.Damage(), nil)
				equal(t, "last stable offset", m.Offsets().LastStable, m.model.lastStable())
				alike(t, "map", m.committed(), m.model.committed(t))
			},
		})
		commit()
		fresh := m.on(vfs.NewMem())
		fresh.follow(m.rig)
		alike(t, "new replica's map", fresh.committed(), m.model.committed(t))
		alike(t, "new replica's producers", sequences(fresh), sequences(m.rig))
		for offset := range m.model.end() {
			equal(t, "new replica's epoch", fresh.EpochAt(offset), m.EpochAt(offset))
		}
	})
}

// churn leaves one live key, a deleted one, and a transaction of each outcome.
func churn(r *rig) {
	r.fill(1)
	for i := range 12 {
		r.put(plain(record("live", fmt.Sprint(i)), record("dead", "v")))
	}
	r.put(r.transactional(1, 0, 0, record("live", "aborted")), endTxn(1, 0, false))
	r.put(r.transactional(1, 0, 1, record("dead", "committed")), endTxn(1, 0, true), plain(record("dead", "")))
	r.put(r.transactional(1, 0, 2, record("filler", "v")), endTxn(1, 0, true))
	r.fill(10)
}

func TestCompactionSurvivesEveryCrashAndFailure(t *testing.T) {
	r := newRig(t, compacted)
	churn(r)
	must(t, r.store.Flush())
	want, dirty := r.committed(), r.disk.Clone(vfs.Kill())
	cleanFully := func(r *rig) {
		r.SetRemovalBound(math.MaxInt64)
		r.clean()
		r.clean()
	}
	check := func(r *rig) {
		equal(t, "damage", r.Damage(), nil)
		equal(t, "same map", maps.Equal(r.committed(), want), true)
		cleanFully(r)
		equal(t, "same map once finished", maps.Equal(r.committed(), want), true)
		alike(t, "records, tombstones and markers", r.count(), "{1 0 1}")
		must(t, r.store.Flush())
		equal(t, "temporary files", strings.Contains(fmt.Sprint(r.files()), segment.CleanedSuffix), false)
	}
	for _, disk := range crashPoints(r.disk, 0, func() { cleanFully(r) }) {
		check(r.on(disk))
	}
	for n := 0; ; n++ {
		r := r.on(dirty.Clone(vfs.Kill()))
		failed := failNth(r.disk, n, syscall.EIO)
		cleanFully(r)
		r.disk.SetHook(nil)
		equal(t, "fatal", r.fatals.Load() == 1, failed.Kind == vfs.OpSync)
		if failed.Kind != vfs.OpSync {
			equal(t, "same map after a failure", maps.Equal(r.committed(), want), true)
		}
		r.crash(vfs.Kill())
		check(r)
		if failed.Kind == "" {
			return
		}
	}
}

func TestTombstonesAndMarkersWaitForTimeAndReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, compacted, inBackground, func(r *rig) { r.topic.DeleteRetention = time.Minute })
		defer r.stop()
		after := func(d time.Duration, want string) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			alike(t, "records, tombstones and markers", r.count(), want)
		}
		churn(r)
		r.SetRemovalBound(math.MaxInt64)
		after(50*time.Second, "{1 1 3}")
		r.SetRemovalBound(0)
		after(5*time.Minute, "{1 1 3}")
		r.restart()
		r.SetRemovalBound(r.CleanedOffset())
		after(20*time.Second, "{1 0 1}")
	})
}

func TestCompactionLagsAndRatio(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, compacted, func(r *rig) {
			r.topic.MinCompactionLag, r.topic.MaxCompactionLag, r.topic.MinCleanableDirtyRatio = time.Minute, time.Hour, 0.99
		})
		churn(r)
		r.clean()
		equal(t, "cleaned before the least lag", r.CleanedOffset(), 0)
		time.Sleep(2 * time.Minute)
		r.clean()
		cleaned := r.CleanedOffset()
		equal(t, "cleaned after the least lag", cleaned > 0, true)
		r.fill(10)
		time.Sleep(2 * time.Minute)
		r.clean()
		equal(t, "cleaned below the ratio", r.CleanedOffset(), cleaned)
		time.Sleep(time.Hour)
		r.clean()
		equal(t, "cleaned after the greatest lag", r.CleanedOffset(), r.Offsets().End)
	})
}

func TestCompactionIsCancelled(t *testing.T) {
	for name, interfere := range map[string]func(*rig){
		"by truncation":       func(r *rig) { must(r.t, r.Truncate(r.Offsets().End-1)) },
		"by a falling bound":  func(r *rig) { r.SetRemovalBound(0) },
		"by the log's delete": func(r *rig) { must(r.t, r.store.Delete(r.Log)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, compacted)
			churn(r)
			r.store.compactLogs()
			r.SetRemovalBound(math.MaxInt64)
			r.disk.SetHook(func(op vfs.Op) error {
				if op.Kind == vfs.OpSync {
					r.disk.SetHook(nil)
					interfere(r)
				}
				return nil
			})
			r.store.compactLogs()
			if r.checkOpen() == nil {
				equal(t, "tombstones", r.count().tombstones, 1)
			}
			equal(t, "temporary files", strings.Contains(fmt.Sprint(r.files()), segment.CleanedSuffix), false)
			r.stop()
		})
	}
}

func TestCompactionLeavesFewEmptyBatches(t *testing.T) {
	r := newRig(t, compacted)
	for i := range int32(100) {
		r.put(sequenced(0, 0, i, record("k", "v")))
		r.commitAll()
		r.clean()
	}
	empty := slices.DeleteFunc(r.batches(), func(b batch.Batch) bool { return b.Count() > 0 })
	equal(t, "empty batches, of which the epoch's first must stay", len(empty), 1)
	equal(t, "at most two segments' worth is left", r.Size() < 2*r.topic.SegmentBytes, true)
}

func TestCompactionAndRetentionWorkTogether(t *testing.T) {
	for _, deletes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, compacted, func(r *rig) { r.topic.Delete, r.topic.Retention, r.topic.SegmentBytes = deletes, time.Hour, 100 })
			r.put(plain(record("old", "v")))
			time.Sleep(40 * time.Minute)
			r.put(plain(record("young", "first")), plain(record("young", "second")))
			r.fill(1)
			r.clean()
			equal(t, "records after compaction", r.count().records, 2)
			time.Sleep(40 * time.Minute)
			r.store.applyRetention()
			left := r.committed()
			equal(t, "the old key is gone", left["old"] == "", deletes)
			equal(t, "the young key", left["young"], "2:second")
		})
	}
}
