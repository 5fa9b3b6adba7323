package schedule

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// BenchmarkReplayOfAMillion measures how long a new leader takes to find the first record that is due.
func BenchmarkReplayOfAMillion(b *testing.B) {
	const count = 1_000_000
	r := newRig(b)
	var records []batch.Record
	for i := range count {
		records = append(records, record(strings.Repeat("v", 100), headerID, "order-"+strconv.Itoa(i), headerAt, at(int64(1+i*7919%count))))
		if len(records) == 5000 {
			r.write(records...)
			records = records[:0]
		}
	}
	r.log.watermark = r.log.end

	for b.Loop() {
		r.takeOver()
		if err := r.withState(context.Background(), func(s *state) { s.firstDue() }); err != nil || r.state.pending != count {
			b.Fatalf("%d records are pending: %v", r.state.pending, err)
		}
		r.close()
	}
}

func TestALongReplayStopsAtDamageAndGoesOnOnceItIsMended(t *testing.T) {
	r := newRig(t)
	defer r.close()
	const batches, damaged = 3 * decodeAhead, 2 * decodeAhead
	for i := range batches {
		r.write(record(strings.Repeat("v", readBytes), headerID, strconv.Itoa(i), headerAt, at(1)))
	}
	r.log.watermark = r.log.end

	r.log.batches[damaged][batch.HeaderSize+100]++
	err := r.withState(t.Context(), func(*state) {})
	if err == nil || !r.log.suspected || r.state.pending != damaged {
		t.Fatalf("%d records are pending, with the error %v", r.state.pending, err)
	}
	r.log.batches[damaged][batch.HeaderSize+100]--
	if err := r.withState(t.Context(), func(*state) {}); err != nil || r.state.pending != batches {
		t.Fatalf("%d records are pending, with the error %v", r.state.pending, err)
	}
}
