package cleaner

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// oneSegment is a log of one closed segment, without transactions.
type oneSegment struct {
	batches  []batch.Batch
	progress Progress
}

func (*oneSegment) EachAbort(int64, int64, func(producer.AbortedTxn)) error { return nil }
func (*oneSegment) Throttle(int64) error                                    { return nil }

// logOf makes a batch of each record, which is "key=value", or "key" for a tombstone.
func logOf(records ...string) *oneSegment {
	log := &oneSegment{progress: ProgressAt(0)}
	for offset, text := range records {
		key, value, hasValue := strings.Cut(text, "=")
		r := batch.Record{Key: []byte(key)}
		if hasValue {
			r.Value = []byte(value)
		}
		b := batch.Build(batch.NoProducer(), []batch.Record{r})
		b.SetBaseOffset(int64(offset))
		log.batches = append(log.batches, b)
	}
	return log
}

// compact runs a pass if one is due, and returns the offsets of the batches that are left.
func (l *oneSegment) compact(t *testing.T, nowMs, removalBound, maxKeys int64) (due bool, offsets []int64) {
	fs := vfs.NewMem()
	files := filecache.New(fs, 1)
	s := segment.NewDisk(fs, files).NewSegment(0, files.Add("/log"))
	for _, b := range l.batches {
		s.Append(b, 4096, 0)
	}
	must(t, vfs.WriteFile(fs, "/log", slices.Concat(l.batches...)))

	cfg := &config.Topic{DeleteRetention: time.Second, MaxCompactionLag: time.Hour}
	p := Plan(Candidate{Closed: []*segment.Segment{s}, Progress: l.progress, Limit: s.End(), RemovalBound: removalBound}, cfg, nowMs)
	if p == nil {
		return false, nil
	}
	must(t, p.MapKeys(l, maxKeys*BytesPerKey))
	filter, err := p.Filter(l, &p.Groups()[0][0])
	must(t, err)

	var left []batch.Batch
	for _, b := range l.batches {
		kept, err := filter(b)
		must(t, err)
		if kept != nil {
			left, offsets = append(left, slices.Clone(kept)), append(offsets, kept.BaseOffset())
		}
	}
	l.batches, l.progress = left, p.Progress()
	return true, offsets
}

func TestATombstoneWaitsForItsHorizonAndThenForOtherReplicas(t *testing.T) {
	log := logOf("a=1", "b=1", "a", "b=2")
	for _, step := range []struct {
		nowMs, removalBound int64
		want                []int64 // It is nil if no pass is due.
	}{
		{0, 4, []int64{2, 3}},
		{999, 4, nil},
		{1000, 2, []int64{2, 3}},
		{2000, 2, nil},
		{2000, 3, []int64{3}},
		{9000, 4, nil},
	} {
		due, offsets := log.compact(t, step.nowMs, step.removalBound, 10)
		if due != (step.want != nil) || !slices.Equal(offsets, step.want) {
			t.Fatalf("%+v: due = %v, and it left %v", step, due, offsets)
		}
	}
}

func TestAPassEndsWhereItsKeysFillTheMemory(t *testing.T) {
	log := logOf("a=1", "a=2", "b=1", "c=1", "a=3")
	_, offsets := log.compact(t, 0, 0, 2)
	if !slices.Equal(offsets, []int64{1, 2, 3, 4}) || log.progress != (Progress{3, math.MaxInt64, math.MaxInt64}) {
		t.Fatalf("the first pass left %v and %+v", offsets, log.progress)
	}
	_, offsets = log.compact(t, 0, 0, 2)
	if !slices.Equal(offsets, []int64{2, 3, 4}) {
		t.Fatalf("the second pass left %v", offsets)
	}
}
