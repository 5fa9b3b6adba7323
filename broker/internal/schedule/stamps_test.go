package schedule

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

func TestAWaitThatAWrongClockStampedCountsFromItsCorrection(t *testing.T) {
	for name, newLeader := range map[string]bool{"same leader": false, "new leader": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.pass(time.Hour)
			r.write(record("wait", headerAfter, "2s"), record("fixed", headerAt, at(2*time.Hour.Milliseconds())))
			r.pass(0)
			r.log.nowMs = startMs
			if newLeader {
				r.takeOver()
			}
			r.pass(0)
			r.write(record("later", headerAfter, "1s"))
			r.pass(2 * time.Second)
			r.wantDelivered("later")
			r.pass(time.Millisecond)
			r.wantDelivered("later", "wait")
		})
	}
}

func TestAClockThatWasBehindForAWhileMakesNothingEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		wall := clock.New(func() time.Time { return r.now() })
		setClock := func(d time.Duration) {
			r.log.nowMs = startMs + d.Milliseconds()
			for range 10 {
				r.log.watermark = r.log.end
				if _, err := r.stepByClock(context.Background(), wall); err != nil {
					t.Fatal(err)
				}
			}
		}
		r.write(record("wait", headerAfter, "30m"))
		setClock(0)
		setClock(-time.Hour)
		setClock(time.Minute)
		r.wantDelivered()
		setClock(31 * time.Minute)
		r.wantDelivered("wait")
	})
}

func TestAFormerScheduleSparesOnlyWhatIsPending(t *testing.T) {
	r := newRig(t)
	handOver := func(wantCount int, want delaylog.Pending) {
		t.Helper()
		r.log.watermark = r.log.end
		count, err := r.handOverToRetention(context.Background(), r.now())
		if err != nil || count != wantCount || r.log.spared != want {
			t.Fatalf("%d records are spared as %+v, want %d as %+v: %v", count, r.log.spared, wantCount, want, err)
		}
	}
	r.write(record("far", headerAt, at(5000), headerID, "a"), record("near", headerAt, at(1000)))
	handOver(2, delaylog.Pending{End: 2, LastDueMs: startMs + 5000})
	r.write(cancellation("a"))
	r.log.nowMs += 2000
	handOver(1, delaylog.Pending{End: 3, LastDueMs: startMs + 2000})
	r.pass(0)
	handOver(0, delaylog.Pending{})
}
