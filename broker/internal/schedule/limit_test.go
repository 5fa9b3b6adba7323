package schedule

import (
	"errors"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestTheLimitRefusesTheClientAtFaultFirst(t *testing.T) {
	const limit = 1000
	flooder, bystander := fairshare.Client{ID: "flooder"}, fairshare.Client{ID: "bystander"}
	for _, c := range []struct {
		name                     string
		here, elsewhere, backlog int64
		client                   fairshare.Client
		timers                   int
		refused                  bool
	}{
		{name: "below the limit", here: 999, client: flooder, timers: 1},
		{name: "the flooder at the limit", here: 1000, client: flooder, timers: 1, refused: true},
		{name: "a bystander at the limit", here: 1000, client: bystander, timers: 1},
		{name: "a bystander a quarter above it", here: 1250, client: bystander, timers: 1, refused: true},
		{name: "a small schedule beside a full one", here: 10, elsewhere: 1500, client: flooder, timers: 1},
		{name: "a small schedule at twice the limit", here: 10, elsewhere: 1990, client: bystander, timers: 1, refused: true},
		{name: "a cancellation at twice the limit", here: 2000, client: flooder},
		{name: "a cancellation that would pile up", here: 1001, backlog: 1001, client: bystander, refused: true},
	} {
		m := New(Options{Config: func() *config.Broker { return &config.Broker{ScheduleMaxPendingRecords: limit} }})
		m.limit.schedules.Store(2)
		m.limit.held.Store(c.here + c.elsewhere)
		led := &ledPartition{runner: newRig(t).runner, load: newScheduleLoad()}
		led.backlog.Store(c.backlog)
		led.load.held.Store(c.here)
		led.load.recordRequest(flooder, limit, limit)
		led.load.recordRequest(bystander, 20, limit)

		err := m.checkRoom(led, c.client, c.timers, 0)
		if errors.Is(err, kerr.PolicyViolation) != c.refused {
			t.Errorf("%s: got %v, and refused should be %v", c.name, err, c.refused)
		}
	}
}

func TestWhatAnOpenTransactionKeepsInMemoryCountsAgainstTheLimit(t *testing.T) {
	const count = 3 * minSweep
	r := newRig(t)
	r.log.add(batch.Build(batch.Header{ProducerID: 7, Transactional: true}, []batch.Record{record("open", headerAfter, "1d")}))
	cancellations := make([]batch.Record, count)
	for i := range cancellations {
		cancellations[i] = cancellation(strconv.Itoa(i))
	}
	r.write(cancellations...)
	r.pass(0)
	if r.held != count+1 || r.backlog.Load() != count {
		t.Fatalf("%d entries are in memory, but %d count as held and %d as backlog", r.state.count, r.held, r.backlog.Load())
	}

	r.log.add(batch.BuildMarker(7, 0, 0, true, r.log.nowMs))
	r.pass(0)
	if r.state.count != 1 || r.held != 1 || r.backlog.Load() != 0 {
		t.Fatalf("after the commit %d entries are in memory, %d held and %d in the backlog", r.state.count, r.held, r.backlog.Load())
	}
}
