package storage_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func (r *delayRig) delayBy(ms int64) {
	r.topic.DeliveryDelay, r.topic.LogAppendTime = time.Duration(ms)*time.Millisecond, ms > 0
	_, err := r.delays.SetDelay(ms, time.Now().UnixMilli())
	must(r.t, err)
	must(r.t, r.store.Flush())
}

func TestDueMatchesAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			r := newDelayRig(t, func(r *delayRig) { r.topic.Retention = 0 })
			var stamps []int64
			var due, delayMs int64
			release := func() {
				for due < int64(len(stamps)) && (delayMs == 0 || stamps[due]+delayMs < time.Now().UnixMilli()) {
					due++
				}
			}
			r.delayBy(0)
			for range rapid.IntRange(1, 80).Draw(t, "steps") {
				switch rapid.IntRange(0, 9).Draw(t, "step") {
				case 0:
					delayMs = rapid.SampledFrom([]int64{0, 1, 20, 300}).Draw(t, "delay")
					r.delayBy(delayMs)
				case 1:
					must(t, r.Sync(math.MaxInt64))
					r.crash(vfs.LoseUnsynced())
					r.delayBy(delayMs) // as a leader does
					r.commitAll()
				case 2:
					r.store.ApplyRetention()
					if start := r.Offsets().Start; start > due {
						t.Fatalf("retention reached %d, and only %d is due", start, due)
					}
				case 3, 4:
					time.Sleep(time.Duration(rapid.IntRange(1, 40).Draw(t, "ms")) * time.Millisecond)
				case 5:
					_, nextMs, err := r.delays.AdvanceDue(time.Now().UnixMilli())
					must(t, err)
					want := int64(math.MaxInt64)
					if due < int64(len(stamps)) {
						want = stamps[due] + delayMs + 1
					}
					equal(t, "first offset held back", r.due(), due)
					equal(t, "next due time", nextMs, want)
				default:
					rec := record("k", "v")
					rec.Timestamp += rapid.Int64Range(-1000, 1000).Draw(t, "producer's skew")
					stamps = append(stamps, r.appendCommitted(plain(rec)).LogAppendTime)
				}
				release()
			}
		})
	})
}

func TestStampsDoNotFallForASmallDifferenceOfClocks(t *testing.T) {
	r := newDelayRig(t)
	r.delayBy(1000)
	ahead, fromOldLeader := time.Now().Add(delaylog.MaxStampSkew).UnixMilli(), plain(record("k", "v")).Batch
	fromOldLeader.SetLeaderEpoch(0)
	fromOldLeader.SetLogAppendTime(ahead)
	must(t, r.AppendReplica(fromOldLeader, 0))
	equal(t, "stamp", r.appendCommitted(plain(record("k", "v"))).LogAppendTime, ahead)
	must(t, r.AdvanceStart(2))
	r.restart()
	equal(t, "stamp in an emptied log", r.appendCommitted(plain(record("k", "v"))).LogAppendTime, ahead)
}

func TestCompactionWaitsUntilTheNewerRecordIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newDelayRig(t, compacted, func(r *delayRig) { r.topic.SegmentBytes = 100 })
		r.delayBy(0)
		r.appendCommitted(plain(record("other", "v")))
		r.appendCommitted(plain(record("k", "visible")))
		r.delayBy(1000)
		for range 3 {
			r.appendCommitted(plain(record("k", "held back")))
		}
		r.store.CompactLogs()
		equal(t, "cleaned offset", r.CleanedOffset(), 2)
		time.Sleep(2 * time.Second)
		r.store.CompactLogs()
		equal(t, "cleaned offset once due", r.CleanedOffset(), 4)
	})
}

func TestTheNextDueTimeIsRightAfterTheDelayWasOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newDelayRig(t)
		r.delayBy(1000)
		r.appendCommitted(plain(record("k", "released")))
		r.delayBy(0)
		time.Sleep(time.Millisecond)
		r.delayBy(1000)
		stamp := r.appendCommitted(plain(record("k", "held back"))).LogAppendTime
		_, nextMs, err := r.delays.AdvanceDue(stamp)
		must(t, err)
		equal(t, "next due time", nextMs, stamp+1001)
	})
}
