package console

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestPagingShowsEveryRecordOnceInBothDirections(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []batch.Batch
		var want []int64
		var end int64
		for range rapid.IntRange(0, 60).Draw(t, "batches") {
			end += rapid.SampledFrom([]int64{0, 0, 0, 3, 400, 1 << 33}).Draw(t, "gap")
			b := batch.Build(batch.NoProducer(), make([]batch.Record, rapid.SampledFrom([]int{1, 1, 7, 120}).Draw(t, "records")))
			b.SetBaseOffset(end)
			for range b.Count() {
				want = append(want, end)
				end++
			}
			log = append(log, b)
		}
		perFetch := rapid.SampledFrom([]int{1, 2, 100}).Draw(t, "batches in a fetch")
		fetch := func(offset int64) ([]batch.Batch, error) {
			rest := slices.DeleteFunc(slices.Clone(log), func(b batch.Batch) bool { return b.LastOffset() < offset })
			return rest[:min(len(rest), perFetch)], nil
		}
		offsets := func(p *recordsPage, err error) (shown []int64) {
			if err != nil || len(p.Rows) > pageRecords || p.from == p.to {
				t.Fatalf("a page of [%d, %d) with %d rows: %v", p.from, p.to, len(p.Rows), err)
			}
			for _, row := range p.Rows {
				shown = append(shown, row.Offset)
			}
			return shown
		}
		var forwards, backwards []int64
		for at := int64(0); at < end; {
			p := &recordsPage{End: end}
			forwards = append(forwards, offsets(p, p.fillFrom(at, fetch))...)
			at = p.to
		}
		for at := end; at > 0; {
			p := &recordsPage{End: end}
			backwards = slices.Concat(offsets(p, p.fillBefore(at, fetch)), backwards)
			at = p.from
		}
		if !slices.Equal(forwards, want) || !slices.Equal(backwards, want) {
			t.Fatalf("forwards %v\nbackwards %v\nwant %v", forwards, backwards, want)
		}
	})
}
