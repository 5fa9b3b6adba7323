package schedule

import (
	"errors"
	"testing"
	"time"
)

// runEarly lets an early runner do all that it can, and returns it with the error that ended it, if any.
func (r *rig) runEarly(t *testing.T) (*runner, error) {
	early := r.newEarlyRunner(r.now().Add(earlyHorizon))
	for {
		r.log.watermark = r.log.end
		sleep, err := early.stepEarly(t.Context(), r.now())
		if err != nil || sleep > 0 {
			return early, err
		}
	}
}

func TestAnEarlyRunnerDeliversWhatIsDueAndIndexesLittleElse(t *testing.T) {
	r := newRig(t)
	tomorrow := at(day.Milliseconds())
	for i := range int64(1000) {
		r.write(record("far", headerID, at(i), headerAt, tomorrow))
	}
	r.write(record("replaced", headerID, "a", headerAt, at(0)), record("cancelled", headerID, "b", headerAt, at(0)))
	r.write(record("due", headerID, "c", headerAt, at(0)), record("put off", headerID, "a", headerAt, tomorrow), cancellation("b"))
	r.takeOver()

	early, err := r.runEarly(t)
	if err != nil || early.state.count != 5 {
		t.Fatalf("the early runner has %d entries: %v", early.state.count, err)
	}
	r.wantDelivered("due")
	r.countDeliveriesOf(early)
	r.takeOverFrom(early)
	r.pass(time.Minute)
	r.wantDelivered("due")
	if got := r.stats(); got.pending != 1001 || got.delivered != 1 || got.late != 0 {
		t.Errorf("after the load: %+v", got)
	}
}

func TestAnEarlyRunnerRepeatsNoPartOfADelivery(t *testing.T) {
	r := newRig(t)
	r.write(record("near", headerAt, at(0)), record("far", headerAt, at(time.Hour.Milliseconds())))

	// A leader whose clock is an hour ahead fires both, and dies before it delivers.
	r.log.watermark, r.log.nowMs = r.log.end, startMs+time.Hour.Milliseconds()
	for end := r.log.end; r.log.end == end; {
		r.stepOnce()
	}
	r.log.nowMs = startMs
	r.takeOver()

	early, err := r.runEarly(t)
	if !errors.Is(err, errNeedsWholeState) {
		t.Fatalf("the early runner went on: %v", err)
	}
	r.takeOverFrom(early)
	r.pass(time.Second)
	r.wantDelivered("near", "far")
}
