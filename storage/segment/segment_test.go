package segment

import (
	"reflect"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	testDir   = "/t-0"
	testBase  = 100
	batchSize = 68
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a segment that was restored from a checkpoint, so its indexes are on the disk and nothing of it is trusted.
type fixture struct {
	*Segment
	fs *vfs.Mem
}

// newFixture writes one batch at every step'th offset. Each has one record, whose timestamp is its offset.
func newFixture(t *testing.T, batches, step int64) fixture {
	fs := vfs.NewMem()
	files := filecache.New(fs, 4)
	disk, path := NewDisk(fs, files), Path(testDir, testBase, LogSuffix)

	s := disk.NewSegment(testBase, files.Add(path))
	var content []byte
	for i := range batches {
		b := batch.Build(batch.NoProducer(), []batch.Record{{Timestamp: testBase + i*step}})
		b.SetBaseOffset(testBase + i*step)
		s.Append(b, 1, 0)
		content = append(content, b...)
	}
	must(t, fs.MkdirAll(testDir))
	must(t, vfs.WriteFile(fs, path, content))

	info := s.PrepareCheckpoint()
	v := s.View()
	must(t, v.WriteIndexes())
	return fixture{disk.Restore(testDir, info), fs}
}

func (f fixture) view() *View { return new(f.View()) }

func (f fixture) flipBit(t *testing.T, suffix string, position int64) {
	content, err := vfs.ReadFile(f.fs, f.Path(suffix))
	must(t, err)
	content[position] ^= 1
	must(t, vfs.WriteFile(f.fs, f.Path(suffix), content))
}

func TestSeekFindsEveryBatchThroughAnIndexOfSeveralPages(t *testing.T) {
	f := newFixture(t, 8*pageRows, 1)
	for i := int64(0); i < 8*pageRows; i += 7 {
		at, next, err := f.view().Seek(f.Head(), UpTo(testBase+i))
		must(t, err)
		if at != (Boundary{testBase + i, i * batchSize}) || next != (Boundary{at.Offset + 1, at.Position + batchSize}) {
			t.Fatalf("batch %d lies between %v and %v", i, at, next)
		}
	}
}

func TestDamageEndsAtTheNextGoodBatch(t *testing.T) {
	f := newFixture(t, 10, 1)
	f.flipBit(t, LogSuffix, 5*batchSize-1)
	found, err := f.view().FindDamage(nil, nil)
	must(t, err)
	want := []Damage{{Boundary{testBase + 4, 4 * batchSize}, Boundary{testBase + 5, 5 * batchSize}, reasonBadCRC}}
	if !slices.Equal(found, want) {
		t.Fatalf("found %v, want %v", found, want)
	}
}

func TestAWrongBaseOffsetInsideAGapIsAFault(t *testing.T) {
	f := newFixture(t, 10, 4)
	const lastByteOfBaseOffset = 7
	f.flipBit(t, LogSuffix, 8*batchSize+lastByteOfBaseOffset)
	check, needed := f.PlanCheck(f.Head(), f.Limit(), 5*trustMs)
	if fault := AsFault(f.view().RunCheck(&check, nil)); !needed || fault == nil || fault.InIndex {
		t.Fatalf("needed = %v, fault = %v", needed, fault)
	}
}

func TestADamagedIndexIsRebuilt(t *testing.T) {
	f := newFixture(t, 10, 1)
	before := f.PrepareCheckpoint()
	f.flipBit(t, IndexSuffix, RowSize+3)
	fault := AsFault(f.view().CheckIndexes())
	if fault == nil || !fault.InIndex {
		t.Fatalf("fault = %v", fault)
	}

	rebuilt, err := f.view().RebuildIndexes(new(producer.Table), 1, 0)
	must(t, err)
	f.ReplaceIndexes(rebuilt)
	if after := f.PrepareCheckpoint(); !reflect.DeepEqual(after, before) || !f.view().RebuiltSince(fault) {
		t.Fatalf("rebuilt as %+v, want %+v", after, before)
	}
	v := f.view()
	must(t, v.WriteIndexes())
	f.MarkCheckpointed(v)
	must(t, f.view().CheckIndexes())
}

func TestACutInsideAGapKeepsTheEmptyOffsets(t *testing.T) {
	f := newFixture(t, 10, 4)
	cut, err := f.view().PlanCut(testBase + 10)
	must(t, err)
	f.Truncate(cut)
	if f.Limit() != (Boundary{testBase + 10, 3 * batchSize}) || f.MaxTimestamp() != testBase+8 {
		t.Fatalf("ends at %v, with the timestamp %d", f.Limit(), f.MaxTimestamp())
	}
}

func TestAReplacementIsReadableBeforeAndAfterItsRenames(t *testing.T) {
	f := newFixture(t, 6, 1)
	r := NewReplacement(f.view(), ReplacementOptions{CheckSpace: func(int64) error { return nil }})
	must(t, r.Copy(f.view(), func(b batch.Batch) (batch.Batch, error) {
		if b.BaseOffset()%2 == 1 {
			return nil, nil
		}
		return b, nil
	}))
	must(t, r.Finish(f.view()))
	installed, steps := r.Install()
	must(t, r.Discard())

	for _, step := range append(steps, func() error { return nil }) {
		var offsets []int64
		must(t, new(installed.View()).EachBatch(installed.Head(), func(b batch.Batch) error {
			offsets = append(offsets, b.BaseOffset()-testBase)
			return nil
		}))
		if !slices.Equal(offsets, []int64{0, 2, 4}) || installed.End() != f.End() {
			t.Fatalf("it has the batches %v, and ends at %d", offsets, installed.End())
		}
		must(t, step())
	}
}

func TestAReplacementWritesALongIndexInPieces(t *testing.T) {
	const batches = 5 * maxPendingRows / 2 * (minIndexInterval/batchSize + 1)
	f := newFixture(t, batches, 2)
	r := NewReplacement(f.view(), ReplacementOptions{CheckSpace: func(int64) error { return nil }})
	must(t, r.Copy(f.view(), func(b batch.Batch) (batch.Batch, error) { return b, nil }))
	if index := r.segment.index; index.stored != 2*maxPendingRows || len(index.pending) == 0 {
		t.Fatalf("%d rows are written, and %d are held", index.stored, len(index.pending))
	}
	must(t, r.Finish(f.view()))
	installed, steps := r.Install()
	for _, step := range steps {
		must(t, step())
	}

	v := installed.View()
	must(t, v.CheckIndexes())
	for i := int64(0); i < batches; i += 97 {
		at, _, err := v.Seek(v.Head(), UpTo(testBase+2*i))
		if err != nil || at.Position != i*batchSize {
			t.Fatalf("batch %d is at %v: %v", i, at, err)
		}
	}
}
