package storage

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func deliveryOf(number int64) *Append {
	header := Delivery{ProducerID: ScheduleProducerID(7), Number: number}.Header()
	return &Append{Batch: batch.Build(header, []batch.Record{record("k", "v")}), Origin: Schedule}
}

// wantLastDelivery checks that the log drops every number up to last, and takes the next.
func (r *rig) wantLastDelivery(last int64) {
	r.t.Helper()
	end := r.Offsets().End
	for _, number := range []int64{0, last - 1, last} {
		equal(r.t, "an old number is a duplicate", r.appendCommitted(deliveryOf(number)).Duplicate, true)
	}
	equal(r.t, "the next number's offset", r.appendCommitted(deliveryOf(last+1)).FirstOffset, end)
}

func TestATargetRemembersItsLastDelivery(t *testing.T) {
	const last = math.MaxInt32 + 5 // it spills into the epoch
	copied := func(r *rig) *rig {
		follower := r.on(vfs.NewMem())
		must(r.t, follower.TruncateAll(r.Offsets().Start))
		follower.follow(r)
		follower.NoteDeliveries(r.ScheduleState().Trimmed)
		follower.restart()
		return follower
	}
	for name, after := range map[string]func(*rig) *rig{
		"a crash": func(r *rig) *rig {
			must(r.t, r.Sync(math.MaxInt64))
			r.crash(vfs.LoseUnsynced())
			return r
		},
		"producers expire": func(r *rig) *rig {
			time.Sleep(48 * time.Hour)
			r.store.sweep()
			r.restart()
			return r
		},
		"a later one is cut": func(r *rig) *rig {
			end := r.Offsets().End
			r.put(deliveryOf(last + 9))
			must(r.t, r.Truncate(end))
			return r
		},
		"compaction, on a new replica": func(r *rig) *rig {
			time.Sleep(48 * time.Hour)
			r.store.sweep()
			r.store.cleanAll()
			equal(r.t, "cleaned past the deliveries", r.CleanedOffset() > 2, true)
			return copied(r)
		},
		"deletion, on a new replica": func(r *rig) *rig {
			must(r.t, r.AdvanceStart(3))
			return copied(r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, compacted, func(r *rig) { r.topic.SegmentBytes = 100 })
				r.put(deliveryOf(3), deliveryOf(last), plain(record("k", "v")), plain(record("k", "v")), plain(record("k", "v")))
				r.commitAll()
				after(r).wantLastDelivery(last)
			})
		})
	}
}

func TestRetentionStopsAtASchedulesFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(r *rig) { r.topic.ScheduleTarget, r.topic.Retention, r.topic.SegmentBytes = "due", 0, 100 })
		for range 4 {
			r.appendCommitted(plain(record("k", "v")))
		}
		time.Sleep(time.Second)
		r.store.sweep()
		equal(t, "start", r.Offsets().Start, 0)
		r.RaiseFloor(2)
		r.restart()
		r.store.sweep()
		equal(t, "start below a floor", r.Offsets().Start, 2)

		r.RaiseFloor(3)
		must(t, r.Truncate(3))
		equal(t, "floor after committed records were cut", r.Floor(), 2)
	})
}
