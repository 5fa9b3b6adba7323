package storage_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

const oneDay = 24 * time.Hour

// graceRig has a segment for each batch, and keeps them for a week.
func graceRig(t *testing.T, adjust ...func(*delayRig)) *delayRig {
	r := newDelayRig(t, append(adjust, func(r *delayRig) { r.topic.SegmentBytes, r.topic.Retention = 100, 7*oneDay })...)
	must(t, r.store.RaiseFormatLevel(format.Newest))
	return r
}

func (r *delayRig) appendSome(n int) {
	for range n {
		r.appendCommitted(plain(record("k", "v")))
	}
}

func (r *delayRig) startAfter(d time.Duration) int64 {
	time.Sleep(d)
	r.store.ApplyRetention()
	return r.Offsets().Start
}

func TestRetentionCountsFromTheTimeThatARecordFellDue(t *testing.T) {
	for name, tc := range map[string]struct {
		changeAt, newDelay, dueAt time.Duration
	}{
		"the delay stays":                   {0, 10 * oneDay, 10 * oneDay},
		"it is removed before that time":    {9 * oneDay, 0, 9 * oneDay},
		"it is shortened before that time":  {9 * oneDay, oneDay, 9 * oneDay},
		"it is removed after that time":     {12 * oneDay, 0, 10 * oneDay},
		"it is shortened and has yet to go": {oneDay, 3 * oneDay, 3 * oneDay},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := graceRig(t)
				r.delayBy((10 * oneDay).Milliseconds())
				r.appendSome(1)
				time.Sleep(tc.changeAt)
				r.delayBy(tc.newDelay.Milliseconds())
				r.restart()
				equal(t, "start a week after it fell due", r.startAfter(tc.dueAt-tc.changeAt+7*oneDay), 0)
				equal(t, "start a moment later", r.startAfter(time.Second), 1)
			})
		})
	}
}

func TestRecordsThatAreHeldBackDoNotCountAgainstRetentionBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := graceRig(t, func(r *delayRig) { r.topic.RetentionBytes = int64(3 * len(plain(record("k", "v")).Batch)) })
		r.delayBy(oneDay.Milliseconds())
		r.appendSome(4)
		time.Sleep(12 * time.Hour)
		r.appendSome(10)
		equal(t, "start with four records due", r.startAfter(13*time.Hour), 1)
		r.delayBy(0)
		equal(t, "start with the rest released early", r.startAfter(time.Hour), 1)
		equal(t, "start once those would have been due", r.startAfter(12*time.Hour), 11)
	})
}

func TestTheCompactionLagCountsFromTheTimeThatARecordFellDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := graceRig(t, compacted, func(r *delayRig) { r.topic.MinCompactionLag = time.Hour })
		r.delayBy(oneDay.Milliseconds())
		r.appendSome(3)
		for _, step := range []struct {
			wait    time.Duration
			cleaned int64
		}{{oneDay + time.Minute, 0}, {time.Hour, 2}} {
			time.Sleep(step.wait)
			r.store.CompactLogs()
			equal(t, "cleaned offset", r.CleanedOffset(), step.cleaned)
		}
	})
}

func TestAFormerScheduleKeepsWhatWasPending(t *testing.T) {
	for name, tc := range map[string]struct {
		counted bool
		dueIn   time.Duration
	}{"the leader counted it": {true, 30 * oneDay}, "no leader saw the target go": {false, config.MaxDelay}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := graceRig(t, func(r *delayRig) { r.topic.ScheduleTarget = "due" })
				r.delays.SparePending(delaylog.Pending{})
				r.appendSome(3)
				r.delays.RaiseFloor(1)
				time.Sleep(8 * oneDay)
				r.topic.ScheduleTarget = ""
				if tc.counted {
					r.delays.SparePending(delaylog.Pending{End: 3, LastDueMs: time.Now().Add(tc.dueIn).UnixMilli()})
				}
				r.restart()
				equal(t, "start at once", r.startAfter(0), 1)
				equal(t, "start a week after the last was due", r.startAfter(tc.dueIn+7*oneDay), 1)
				equal(t, "start a moment later", r.startAfter(time.Second), 3)
			})
		})
	}
}

func TestAStampFromAWrongClockHoldsRecordsForNoMoreThanTheDelay(t *testing.T) {
	for name, restarts := range map[string]bool{"running": false, "restarted": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newDelayRig(t)
				r.delayBy(2000)
				wrong := plain(record("k", "v")).Batch
				wrong.SetLeaderEpoch(0)
				wrong.SetLogAppendTime(time.Now().Add(time.Hour).UnixMilli())
				must(t, r.AppendReplica(wrong, 0))
				if restarts {
					r.restart()
				}
				dueAfter := func(d time.Duration) int64 {
					time.Sleep(d)
					_, _, err := r.delays.AdvanceDue(time.Now().UnixMilli())
					must(t, err)
					return r.due()
				}
				_, nextMs, err := r.delays.AdvanceDue(time.Now().UnixMilli())
				must(t, err)
				equal(t, "next due time", nextMs, time.Now().UnixMilli()+2001)
				equal(t, "due after a second", dueAfter(time.Second), 0)
				equal(t, "the next stamp", r.appendCommitted(plain(record("k", "v"))).LogAppendTime, time.Now().UnixMilli())
				equal(t, "due at the end of the delay", dueAfter(time.Second), 0)
				equal(t, "due just after it", dueAfter(time.Millisecond), 1)
				equal(t, "due at the next record's time", dueAfter(time.Second), 2)
			})
		})
	}
}

func TestRaisingTheFormatLevelStoresTheGraceOfAnIdleLog(t *testing.T) {
	r := newDelayRig(t)
	r.delayBy(1000)
	r.appendSome(1)
	r.delayBy(0)
	must(t, r.store.RaiseFormatLevel(format.Newest))
	r.restart()
	equal(t, "the former delay", r.delays.Grace().FormerDelayMs, 1000)
}

func TestRetentionStopsAtASchedulesFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newDelayRig(t, func(r *delayRig) { r.topic.ScheduleTarget, r.topic.Retention, r.topic.SegmentBytes = "due", 0, 100 })
		for range 4 {
			r.appendCommitted(plain(record("k", "v")))
		}
		time.Sleep(time.Second)
		r.store.ApplyRetention()
		equal(t, "start", r.Offsets().Start, 0)
		r.delays.RaiseFloor(2)
		r.restart()
		r.store.ApplyRetention()
		equal(t, "start below a floor", r.Offsets().Start, 2)

		r.delays.RaiseFloor(3)
		must(t, r.Truncate(3))
		equal(t, "floor after committed records were cut", r.delays.Floor(), 2)
	})
}
