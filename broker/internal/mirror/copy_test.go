package mirror

import (
	"bytes"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func batchAt(offset int64, records int) batch.Batch {
	b := batch.Build(batch.NoProducer(), make([]batch.Record, records))
	b.SetBaseOffset(offset)
	return b
}

func TestInspectRecords(t *testing.T) {
	first, second := batchAt(5, 2), batchAt(7, 1)
	thinned, err := batchAt(7, 2).Filter(func(r batch.Record) bool { return r.Offset == 8 }, -1)
	if err != nil {
		t.Fatal(err)
	}
	// A message of format v1 is shorter than a batch's header.
	old := []byte{0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 22, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 255, 255, 255, 255, 255, 255}

	for name, test := range map[string]struct {
		rest             []byte
		whole, compacted bool
		oldFormatAt      int64
	}{
		"the next batch":       {second, true, false, unknown},
		"one that is cut off":  {second[:len(second)-1], false, false, unknown},
		"a gap":                {batchAt(9, 1), true, true, unknown},
		"a batch with a hole":  {thinned, true, true, unknown},
		"an old message set":   {old, false, false, 7},
		"its first bytes only": {old[:12], false, false, unknown},
	} {
		records := slices.Concat([]byte(first), test.rest)
		want := []byte(first)
		if test.whole {
			want = records
		}
		got := inspectRecords(records, 5)
		if !bytes.Equal(got.whole, want) || got.compacted != test.compacted || got.oldFormatAt != test.oldFormatAt || got.err != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func FuzzInspectRecords(f *testing.F) {
	f.Add([]byte(slices.Concat(batchAt(0, 2), batchAt(2, 1))), int64(0))
	f.Fuzz(func(t *testing.T, records []byte, next int64) {
		found := inspectRecords(records, next)
		if again := inspectRecords(found.whole, next); !bytes.HasPrefix(records, found.whole) || !bytes.Equal(again.whole, found.whole) {
			t.Errorf("%x is not a run of whole batches from %x", found.whole, records)
		}
	})
}
