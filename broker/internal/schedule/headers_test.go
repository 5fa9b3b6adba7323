package schedule

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestTimesAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct {
		key, value string
		afterMs    int64
	}{
		{"deliver-at", "1800000000007", 7},
		{"Deliver-At ", " 1800000000007\r\n", 7},
		{"deliver-at", "2027-01-15T08:00:01Z", 1000},
		{"deliver-at", "2027-01-15t08:00:01z", 1000},
		{"deliver-at", "2027-01-15 09:00:01+01:00", 1000},
		{"deliver-at", "2027-01-15T08:00:00.000001Z", 1},
		{"deliver-at", "1900-01-01T00:00:00Z", -startMs},
		{"deliver-after", "0", 1},
		{"deliver-after", "1us", 2},
		{"DELIVER-AFTER", "30M", 30*60_000 + 1},
		{"deliver-after", "1h 30m", 90*60_000 + 1},
		{"deliver-after", "1.5s", 1501},
		{"deliver-after", "2d1ms", 2*86_400_000 + 2},
		{"deliver-after", "366d", 366*86_400_000 + 1},
		{"deliver-after", "PT30M", 30*60_000 + 1},
		{"deliver-after", "p1w2d\r\n", 9*86_400_000 + 1},
		{"deliver-after", "P1DT1H0,5S", 86_400_000 + 3_600_501},
		{"deliver-after", "PT8H6M12.345S", 8*3_600_000 + 6*60_000 + 12_346},
	} {
		req, err := parseRequest(record("v", c.key, c.value), startMs)
		if err != nil || req.dueMs-startMs != c.afterMs || req.tooFar(startMs) {
			t.Errorf("%s=%q: due after %d ms, %v; want %d", c.key, c.value, req.dueMs-startMs, err, c.afterMs)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	keyless := func(r batch.Record) batch.Record { r.Key = nil; return r }
	target := config.Defaults().Topic(map[string]string{"cleanup.policy": "compact", "max.message.bytes": "500"})
	for want, records := range map[string][]batch.Record{
		"deliver-at or deliver-after": {record("v"), record("v", headerAt, "1", headerAfter, "1s"), record("v", headerID, "a")},
		"header deliver-at": {
			record("v", headerAt, ""), record("v", headerAt, "-1"), record("v", headerAt, "2027-01-15T08:00:01"),
			record("v", headerAt, "\x00\x00\x01\xa3\x18\x5c\x50\x00"), record("v", headerAt, at(366*86_400_000+2)),
			record("v", headerAt, "9223372036854775807"), record("v", headerAt, strings.Repeat("0", 200)),
		},
		"header deliver-after": {
			record("v", headerAfter, "30"), record("v", headerAfter, "-1s"), record("v", headerAfter, "soon"),
			record("v", headerAfter, "d"), record("v", headerAfter, "P"), record("v", headerAfter, "PT"), record("v", headerAfter, "P1DT"),
			record("v", headerAfter, "P1M"), record("v", headerAfter, "P1Y"), record("v", headerAfter, "P5S"),
			record("v", headerAfter, "PT0"),
			record("v", headerAfter, "PT5MS"), record("v", headerAfter, "PT1S1H"), record("v", headerAfter, "PT-5S"),
			record("v", headerAfter, "P1D1W"), record("v", headerAfter, "P53W"),
			record("v", headerAfter, "366d1ms"), record("v", headerAfter, "2562047h"), record("v", headerAfter, "65535d"),
		},
		"header schedule-id": {
			keyless(record("v", headerAt, "1", headerID, "a")), record("v", headerAt, "1", headerID, " "),
			record("v", headerAt, "1", headerID, "a", headerID, "b"),
		},
		"compacted":         {keyless(record("v", headerAt, "1"))},
		"max.message.bytes": {record(strings.Repeat("v", 500), headerAt, "1")},
	} {
		for _, r := range records {
			b := batch.Build(batch.NoProducer(), []batch.Record{record("good", headerAt, "1"), r})
			_, err := checkBatch(b, target, format.Newest, startMs)
			refused := errors.Is(err, kerr.InvalidRecord)
			if !refused || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "is record 1:") {
				t.Errorf("headers %q: got %v, want a refusal of record 1 with %q", r.Headers, err, want)
			}
		}
	}
}

func FuzzTime(f *testing.F) {
	for _, seed := range []string{"1800000000007", "2027-01-15T08:00:01.5+01:00", "2d1h30m", "P1W2DT3H4M5,6S"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if req, err := parseRequest(record("v", headerAt, value), startMs); err == nil && req.dueMs < 0 {
			t.Fatalf("deliver-at is due at %d", req.dueMs)
		}
		if req, err := parseRequest(record("v", headerAfter, value), startMs); err == nil && (req.dueMs <= startMs || req.tooFar(startMs)) {
			t.Fatalf("deliver-after is due at %d", req.dueMs)
		}
	})
}

// What a producer is told and what the runner does later must agree, for any header list.
func FuzzHeaders(f *testing.F) {
	f.Add(record("v", headerAfter, "1s", headerID, "a", "other", "x").Headers, false)
	f.Add(record("v", "Deliver-At ", "2027-01-15T08:00:01Z").Headers, false)
	f.Add(record("v", headerID, "a").Headers, true)
	f.Fuzz(func(t *testing.T, headers []byte, null bool) {
		r := batch.Record{Key: []byte("k"), Value: []byte("v"), Headers: headers}
		if null {
			r.Value = nil
		}
		b := batch.Build(batch.NoProducer(), []batch.Record{r})
		if _, err := checkBatch(b, nil, format.Newest, startMs); err != nil || headersOf(r).repeat.count > 0 {
			return
		}
		rig := newRig(t)
		rig.log.add(b)
		rig.pass(config.MaxDelay + time.Millisecond)
		if req, _ := parseRequest(r, startMs); req.cancel {
			rig.wantDelivered()
		} else {
			rig.wantDelivered(string(r.Value))
		}
		r.Headers = r.HeadersWithout(isTimeHeader)
		for key := range r.EachHeader {
			if isTimeHeader(key) {
				t.Fatalf("the delivery keeps %q", key)
			}
		}
	})
}

func FuzzControlRecords(f *testing.F) {
	f.Add(recordCopy{3, startMs, 3, record("v")}.encode(0).Value)
	f.Add(append(make([]byte, 24), 2, 1))
	f.Fuzz(func(t *testing.T, value []byte) {
		if c, err := decodeCopy(batch.Record{Value: value}); err == nil {
			again, err := decodeCopy(c.encode(0))
			if err != nil || again.dueMs != c.dueMs || !slices.Equal(again.Value, c.Value) || (again.Value == nil) != (c.Value == nil) {
				t.Fatalf("%+v came back as %+v, %v", c, again, err)
			}
		}
		for _, kind := range []uint16{firingType, copyType} {
			s := newState(0)
			if s.apply(decodedBatch{Batch: batch.BuildControl([]batch.Record{{Key: controlKey(kind), Value: value}})}) == nil &&
				s.next != 1 {
				t.Fatalf("the next offset is %d", s.next)
			}
		}
	})
}
