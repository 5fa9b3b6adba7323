package schedule

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func cancellation(id string) batch.Record {
	r := record("", headerID, id)
	r.Value = nil
	return r
}

func (r *rig) writeOrdered(tick int64, header batch.Header, records ...batch.Record) {
	r.log.add(batch.BuildControl([]batch.Record{orderRecord(order{generation: 1, tick: tick}, r.log.nowMs)}))
	r.log.add(batch.Build(header, records))
}

// hear takes in notices, and commits what that writes.
func (r *rig) hear(notices ...notice) {
	r.t.Helper()
	r.log.watermark = r.log.end
	if _, err := r.appendRelevantNotices(context.Background(), notices); err != nil {
		r.t.Fatalf("take notices: %v", err)
	}
	r.log.watermark = r.log.end
}

func noticeOf(tick int64, id string) notice {
	return notice{order{generation: 1, tick: tick}, []idHash{hashID([]byte(id))}}
}

// tell gives r's notices to the others. With forget, r then drops them, as it does once all have answered.
func (r *rig) tell(forget bool, others ...*rig) {
	r.t.Helper()
	var notices []notice
	r.log.watermark = r.log.end
	err := r.withState(context.Background(), func(s *state) {
		for _, queued := range s.outbox.queue {
			notices = append(notices, queued.notice)
		}
		if forget {
			s.outbox.dropSent(s.next)
		}
	})
	if err != nil {
		r.t.Fatalf("read the outbox: %v", err)
	}
	for _, other := range others {
		other.hear(notices...)
	}
}

func TestANoticeSupersedesOnlyLowerOrders(t *testing.T) {
	r := newRig(t)
	r.write(record("from a lone partition", headerID, "a", headerAfter, "1s"))
	r.writeOrdered(4, batch.NoProducer(), record("older", headerID, "b", headerAfter, "1s"))
	r.writeOrdered(6, batch.NoProducer(), record("newer", headerID, "c", headerAfter, "1s"))
	end := r.log.end
	r.hear(noticeOf(5, "c"), noticeOf(5, "unknown"))
	if r.log.end != end {
		t.Fatal("notices that change nothing were written")
	}
	r.hear(noticeOf(5, "a"), noticeOf(5, "b"))
	r.pass(time.Minute)
	r.wantDelivered("newer")
}

func TestAnOrderThatIsCommittedBeforeItsBatchHoldsTheFloor(t *testing.T) {
	r := newRig(t)
	r.writeOrdered(6, batch.NoProducer(), record("newer", headerID, "a", headerAfter, "1s"))
	r.log.watermark = 1
	r.stepOnce()
	r.takeOver()
	r.hear(noticeOf(5, "a"))
	r.pass(time.Minute)
	r.wantDelivered("newer")
}

func TestACopyDoesNotUndoANoticeThatIsNotCommittedYet(t *testing.T) {
	r := newRig(t)
	r.writeOrdered(4, batch.NoProducer(), record("cancelled", headerID, "a", headerAfter, "1s"))
	r.pass(0)
	r.log.add(noticesBatch([]notice{noticeOf(5, "a")}))
	r.toCopy = copyRange{0, r.state.next}
	if err := r.copyForward(r.now()); err != nil {
		t.Fatal(err)
	}
	r.pass(time.Minute)
	r.wantDelivered()
}

func TestOnlyRecordsWithIDsWaitForOtherPartitions(t *testing.T) {
	r := newRig(t)
	r.target.noticesMissing = errFault
	r.writeOrdered(1, batch.NoProducer(), record("plain", headerAt, "1"), record("named", headerID, "a", headerAt, "2"))
	r.pass(0)
	r.wantDelivered("plain")
	r.target.noticesMissing = nil
	r.pass(0)
	r.wantDelivered("plain", "named")
}

func TestANewLeaderQueuesOnlyTheNoticesThatWereNotSent(t *testing.T) {
	r := newRig(t)
	r.writeOrdered(1, batch.NoProducer(), record("pending", headerID, "a", headerAfter, "1d"))
	r.tell(true)
	r.writeOrdered(2, batch.NoProducer(), cancellation("b"))
	r.pass(time.Minute)
	r.takeOver()
	r.pass(0)
	if queue := r.state.outbox.queue; len(queue) != 1 || !reflect.DeepEqual(queue[0].notice, noticeOf(2, "b")) {
		t.Fatalf("the outbox holds %+v", queue)
	}
}

// Nothing falls due until all notices have arrived, so the record with the highest order must come for each ID, and no other.
func TestRandomHistoriesOfThreePartitionsDeliverTheLastRecordOfEachID(t *testing.T) {
	type write struct {
		tick  int64
		id    string
		value []byte
	}
	rapid.Check(t, func(t *rapid.T) {
		rigs := []*rig{newRig(t), newRig(t), newRig(t)}
		last, open := map[string]write{}, map[*rig][]write{}
		decide := func(w write) {
			if w.tick > last[w.id].tick {
				last[w.id] = w
			}
		}
		end := func(r *rig, commit bool) {
			r.log.add(batch.BuildMarker(7, 0, 0, commit, r.log.nowMs))
			for _, w := range open[r] {
				if commit {
					decide(w)
				}
			}
			delete(open, r)
		}
		others := func(r *rig) []*rig { return slices.DeleteFunc(slices.Clone(rigs), func(o *rig) bool { return o == r }) }
		for tick := range int64(80) {
			r := rapid.SampledFrom(rigs).Draw(t, "partition")
			r.target.keep = 0 // so that records are copied forward
			switch action := rapid.IntRange(0, 11).Draw(t, "action"); action {
			case 0, 1, 2, 3:
				id := rapid.SampledFrom(strings.Split("abcd", "")).Draw(t, "id")
				rec := record(strconv.FormatInt(tick, 10), headerID, id, headerAfter, "1d")
				if rapid.IntRange(0, 2).Draw(t, "cancel") == 0 {
					rec = cancellation(id)
				}
				w := write{tick + 1, id, rec.Value}
				if action == 0 {
					r.writeOrdered(w.tick, batch.Header{ProducerID: 7, Transactional: true}, rec)
					open[r] = append(open[r], w)
				} else {
					r.writeOrdered(w.tick, batch.NoProducer(), rec)
					decide(w)
				}
			case 4:
				end(r, rapid.Bool().Draw(t, "commit"))
			case 5:
				r.tell(false, others(r)[0])
			case 6:
				r.tell(true, others(r)...)
			case 7:
				r.log.start = r.log.Floor()
				r.takeOver()
			case 8:
				r.state.forgetFinished()
			default:
				r.pass(time.Minute)
			}
		}
		var got, want []string
		for _, r := range rigs {
			end(r, true)
			r.tell(true, others(r)...)
		}
		for _, r := range rigs {
			for _, d := range []time.Duration{2 * day, time.Minute, time.Minute} {
				r.pass(d)
			}
			got = append(got, r.target.values...)
			r.state.forgetFinished()
			if r.log.Floor() != r.log.end || r.held != 0 || len(r.state.runs) > 0 {
				t.Fatalf("at rest: floor %d, end %d, %d records held, %d runs", r.log.Floor(), r.log.end, r.held, len(r.state.runs))
			}
		}
		for _, w := range last {
			if w.value != nil {
				want = append(want, string(w.value))
			}
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("delivered %q, want %q", got, want)
		}
	})
}

func FuzzDecodeMessages(f *testing.F) {
	f.Add(encodeMessages([]message{{to: []partitionEpoch{{1, 2}}, tick: 3, notices: []notice{noticeOf(4, "a")}, complete: true}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, err := decodeMessages(data)
		if err != nil {
			return
		}
		again, err := decodeMessages(encodeMessages(messages))
		if err != nil || !reflect.DeepEqual(again, messages) {
			t.Fatalf("%+v came back as %+v: %v", messages, again, err)
		}
	})
}
