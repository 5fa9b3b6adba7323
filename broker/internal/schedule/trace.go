package schedule

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// Memory holds nothing of a finished record. To tell how one ended, a trace replays the log from it into a state of its own, which
// gets only the records in question and those with their IDs. So the answer follows from the very rules that deliveries do.

// maxTraceBytes is the most of the log that one trace reads.
const maxTraceBytes = 256 << 20

var errTraceDone = errors.New("the trace needs no more of the log")

// TraceTimers answers private.TraceTimers.
func (m *Manager) TraceTimers(ctx context.Context, args private.TraceTimersArgs) (map[int64]private.TimerTrace, error) {
	if len(args.Offsets) > private.MaxTimers {
		return nil, protocol.Errorf(kerr.InvalidRequest, "a trace takes up to %d offsets", private.MaxTimers)
	}
	led, err := m.ledByName(args.Topic, args.Partition)
	if err != nil {
		return nil, err
	}

	// Each trace holds some chunks of the log in memory, and keeps cores busy.
	select {
	case m.traceSlot <- struct{}{}:
		defer func() { <-m.traceSlot }()
	case <-ctx.Done():
		return nil, kerr.RequestTimedOut
	}
	return led.traceRecords(ctx, args.Offsets, maxTraceBytes)
}

// trace is one search for what has become of some records.
type trace struct {
	// open has the offsets of the records whose state is not known yet.
	open  map[int64]bool
	ids   map[idHash]bool
	known map[int64]private.TimerTrace
}

func (r *runner) traceRecords(ctx context.Context, offsets []int64, maxBytes int) (map[int64]private.TimerTrace, error) {
	t := &trace{open: map[int64]bool{}, ids: map[idHash]bool{}, known: map[int64]private.TimerTrace{}}
	var start, end int64
	err := r.query(ctx, func(s *state) {
		start, _ = r.log.Bounds()
		end = s.next
		for _, offset := range offsets {
			if start <= offset && offset < end {
				t.open[offset] = true
			}
		}
		t.findUnfinished(s, r.hasOpenDelivery())
	})
	if err != nil || len(t.open) == 0 {
		return t.known, err
	}

	err = t.replay(ctx, r.log, start, end, maxBytes)
	for offset := range t.open {
		t.known[offset] = private.TimerTrace{State: private.TimerFinished}
	}
	return t.known, err
}

// findUnfinished settles the records that the leader's own state has.
func (t *trace) findUnfinished(s *state, delivering bool) {
	if len(t.open) == 0 {
		return
	}
	offsets := slices.Sorted(maps.Keys(t.open))
	first, last := offsets[0], offsets[len(offsets)-1]
	for i := s.search(first); i < s.count; i++ {
		// The range saves a look into the map for each of a million entries. A copy may lie anywhere after its original.
		switch e := s.at(i); {
		case e.originalOffset() < first || e.originalOffset() > last:
		case e.is(pending):
			t.settle(e.originalOffset(), private.TimerTrace{State: private.TimerPending, DueMs: e.dueMs()})
		case e.is(undecided):
			t.settle(e.originalOffset(), private.TimerTrace{State: private.TimerUncommitted})
		}
	}

	if delivering {
		for _, e := range s.delivery.entries {
			t.settle(e.originalOffset(), private.TimerTrace{State: private.TimerDelivering, DueMs: e.dueMs()})
		}
	}
}

// settle keeps the first state that it is given for an offset.
func (t *trace) settle(offset int64, result private.TimerTrace) {
	if t.open[offset] {
		t.known[offset] = result
		delete(t.open, offset)
	}
}

func (t *trace) replay(ctx context.Context, log Log, start, end int64, maxBytes int) error {
	// The first record's order, if it has one, lies just before its batch.
	data, err := log.Read(slices.Min(slices.Collect(maps.Keys(t.open))), 0)
	if err != nil {
		return err
	}
	first, _, err := batch.Next(data)
	if err != nil {
		return err
	}

	s := newState(max(start, first.BaseOffset()-1))
	defer s.free()
	s.trace = t
	err = eachDecodedBatch(log, s.next, end, nil, func(b decodedBatch) error {
		b.records = slices.DeleteFunc(b.records, t.ignores)
		if b.Control() {
			maps.DeleteFunc(t.open, func(offset int64, _ bool) bool { return b.BaseOffset() <= offset && offset <= b.LastOffset() })
		}
		if err := s.apply(b); err != nil {
			return err
		}

		maxBytes -= b.Size()
		if len(t.open) == 0 || maxBytes <= 0 {
			return errTraceDone
		}
		return ctx.Err()
	})
	if errors.Is(err, errTraceDone) {
		return nil
	}
	return err
}

// ignores reports whether a client's record has no bearing on the trace. It must be shown the records in their order.
func (t *trace) ignores(r decodedRecord) bool {
	switch {
	case !t.open[r.offset]:
		return !t.ids[r.id]
	case r.waitMs == invalidWait:
		t.settle(r.offset, private.TimerTrace{State: private.TimerIgnored})
	case r.id.isSet():
		t.ids[r.id] = true
	}
	return false
}

// noteEnd is told of each entry that the trace's state finishes.
func (t *trace) noteEnd(s *state, e *entry, end private.TimerState) {
	switch {
	case end == movedToCopy:
		return
	case end == private.TimerAborted:
	case e.is(cancels):
		end = private.TimerCancellation
	case end == private.TimerReplaced && s.newestWithID(e.id).is(cancels):
		end = private.TimerCancelled
	}
	t.settle(e.originalOffset(), private.TimerTrace{State: end})
}
