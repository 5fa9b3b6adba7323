package storage

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func deliveryOf(number int64) *Append {
	header := producer.NumberedBatch{ProducerID: producer.NumberedID(7), Number: number}.Header()
	return &Append{Batch: batch.Build(header, []batch.Record{record("k", "v")}), Origin: Internal}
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
		r.WithLock(func(leader LockedLog) { follower.AddNumbered(leader.NumberedBelowStart()) })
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
			r.store.applyRetention()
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
			r.store.applyRetention()
			r.store.compactLogs()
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
