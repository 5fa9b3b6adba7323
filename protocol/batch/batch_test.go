package batch

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

const now = 1_800_000_000_000

func codecs() []Codec { return []Codec{None, Gzip, Snappy, LZ4, Zstd} }

func sample(codec Codec, count, valueSize int) Batch {
	records := make([]Record, count)
	for i := range records {
		records[i] = Record{Timestamp: now + int64(i), Key: []byte{byte(i)}, Value: bytes.Repeat([]byte{'a' + byte(i%26)}, valueSize)}
	}
	h := NoProducer()
	h.Codec = codec
	return Build(h, records)
}

func recordsOf(t rapid.TB, b Batch) (records []Record) {
	t.Helper()
	err := errors.Join(b.CheckCRC(), b.Each(func(r Record) error {
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), bytes.Clone(r.Headers)
		records = append(records, r)
		return nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	return records
}

func drawRecords(t *rapid.T) []Record {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 100))
	records := make([]Record, rapid.IntRange(1, 8).Draw(t, "count"))
	for i := range records {
		records[i] = Record{
			Offset: int64(i), Timestamp: rapid.Int64Range(0, 2*now).Draw(t, "timestamp"),
			Key: field.Draw(t, "key"), Value: field.Draw(t, "value"),
		}
		if rapid.Bool().Draw(t, "headers") {
			records[i].Headers = appendVarbytes([]byte{2, 2, 'h'}, field.Draw(t, "header"))
		}
	}
	return records
}

// consume reads b as franz-go's consumer does.
func consume(t rapid.TB, b Batch) []*kgo.Record {
	t.Helper()
	p, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{KeepControlRecords: true},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
	if p.Err != nil {
		t.Fatal(p.Err)
	}
	return p.Records
}

func TestBuildIsReadBackByUsAndByAClient(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawRecords(t)
		b := Build(Header{ProducerID: 7, ProducerEpoch: 3, Codec: rapid.SampledFrom(codecs()).Draw(t, "codec")}, want)
		if got := recordsOf(t, b); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		consumed := consume(t, b)
		if len(consumed) != len(want) {
			t.Fatalf("the client read %d records of %d", len(consumed), len(want))
		}
		for i, r := range consumed {
			if !bytes.Equal(r.Key, want[i].Key) || !bytes.Equal(r.Value, want[i].Value) || r.Offset != want[i].Offset ||
				r.Timestamp.UnixMilli() != want[i].Timestamp || (len(r.Headers) == 1) != (want[i].Headers != nil) {
				t.Fatalf("the client read %+v, want %+v", r, want[i])
			}
		}
	})
}

func TestHeaderFields(t *testing.T) {
	b := Build(Header{ProducerID: 7, ProducerEpoch: 3, BaseSequence: math.MaxInt32, Transactional: true, Codec: LZ4},
		[]Record{{Timestamp: 20}, {Timestamp: 30}, {Timestamp: 10}})
	b.SetBaseOffset(100)
	b.SetLeaderEpoch(5)
	var k kmsg.RecordBatch
	if err := errors.Join(k.ReadFrom(b), b.CheckCRC()); err != nil {
		t.Fatal(err)
	}
	h := b[:HeaderSize:HeaderSize]
	ours := []any{
		h.BaseOffset(), h.Size(), h.LeaderEpoch(), h.Magic(), h.BaseTimestamp(), h.MaxTimestamp(),
		h.ProducerID(), h.ProducerEpoch(), h.BaseSequence(), h.Count(),
	}
	theirs := []any{
		k.FirstOffset, int(k.Length) + 12, k.PartitionLeaderEpoch, k.Magic, k.FirstTimestamp, k.MaxTimestamp,
		k.ProducerID, k.ProducerEpoch, k.FirstSequence, k.NumRecords,
	}
	if !slices.Equal(ours, theirs) || k.Attributes != 0x13 {
		t.Errorf("we read %v; kmsg reads %v with attributes %#x", ours, theirs, k.Attributes)
	}
	if h.LastOffset() != 102 || h.LastSequence() != 1 || h.MaxTimestamp() != 30 || h.Codec() != LZ4 || !h.Transactional() || h.Control() {
		t.Errorf("last offset %d, last sequence %d, max timestamp %d, flags %#x",
			h.LastOffset(), h.LastSequence(), h.MaxTimestamp(), h.flags())
	}
	b.SetLogAppendTime(99)
	for _, r := range recordsOf(t, b) {
		if r.Timestamp != 99 {
			t.Errorf("record %d has time %d after SetLogAppendTime(99)", r.Offset, r.Timestamp)
		}
	}
}

func TestNext(t *testing.T) {
	b := sample(None, 2, 5)
	for n := range len(b) {
		if _, _, err := Next(b[:n]); !errors.Is(err, ErrShort) {
			t.Fatalf("%d bytes: %v", n, err)
		}
	}
	if first, rest, err := Next(slices.Concat(b, b[:9])); err != nil || !bytes.Equal(first, b) || len(rest) != 9 {
		t.Errorf("got %d and %d bytes, %v", len(first), len(rest), err)
	}
	if _, _, err := Next(make([]byte, 100)); !errors.Is(err, kerr.CorruptMessage) {
		t.Errorf("zeros: %v", err)
	}
}

func TestMarker(t *testing.T) {
	for kind, want := range []bool{false, true} {
		b := BuildMarker(7, 3, 258, want, now)
		if commit, epoch, err := b.Marker(); commit != want || epoch != 258 || err != nil {
			t.Errorf("got %v, %d, %v", commit, epoch, err)
		}
		r := consume(t, b)[0]
		if !r.Attrs.IsControl() || !r.Attrs.IsTransactional() || b.LastSequence() != -1 ||
			!bytes.Equal(r.Key, []byte{0, 0, 0, byte(kind)}) || !bytes.Equal(r.Value, []byte{0, 0, 0, 0, 1, 2}) {
			t.Errorf("the client read %+v", r)
		}
	}
	if _, _, err := sample(None, 1, 6).Marker(); !errors.Is(err, ErrNotMarker) {
		t.Errorf("a data batch: %v", err)
	}
}

func TestFilterIntoReusesItsMemory(t *testing.T) {
	b := Build(NoProducer(), []Record{{Key: []byte("a")}, {Key: []byte("b")}, {Key: []byte("c")}})
	var memory []byte
	var first *byte
	for _, from := range []int64{1, 2, 3, 1} {
		keep := func(r Record) bool { return r.Offset >= from }
		want, _ := b.Filter(keep, -1)
		got, err := b.FilterInto(&memory, keep, -1)
		if first == nil {
			first = &memory[0]
		}
		if err != nil || !slices.Equal(got, want) || &got[0] != first {
			t.Fatalf("from offset %d, it left %x at %p and %v, want %x at %p", from, got, &got[0], err, want, first)
		}
	}
}

func TestFilterKeepsWhatReplicasAndProducersSee(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := Build(Header{ProducerID: 7, ProducerEpoch: 3, BaseSequence: 9, Transactional: true,
			Codec: rapid.SampledFrom(codecs()).Draw(t, "codec")}, drawRecords(t))
		b.SetBaseOffset(1000)
		b.SetLeaderEpoch(4)
		if rapid.Bool().Draw(t, "append time") {
			b.SetLogAppendTime(now)
		}
		mask, horizon := rapid.Byte().Draw(t, "kept"), rapid.SampledFrom([]int64{-1, now}).Draw(t, "horizon")
		keep := func(r Record) bool { return mask>>(r.Offset-1000)&1 == 0 }
		want := slices.DeleteFunc(recordsOf(t, b), func(r Record) bool { return !keep(r) })
		got, err := b.Filter(keep, horizon)
		if err != nil {
			t.Fatal(err)
		}
		records := recordsOf(t, got)
		differ := len(records)+len(want) > 0 && !reflect.DeepEqual(records, want)
		if differ || len(consume(t, got)) != len(want) {
			t.Fatalf("got %v, want %v", records, want)
		}
		identity := func(b Batch) []any {
			return []any{
				b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(),
				b.ProducerID(), b.ProducerEpoch(), b.LastSequence(), b.Transactional(), b.LogAppendTime(),
			}
		}
		if ms, _ := got.DeleteHorizon(); ms != horizon || !slices.Equal(identity(got), identity(b)) {
			t.Fatalf("got %v with horizon %d, want %v with %d", identity(got), ms, identity(b), horizon)
		}
		if unchanged := len(want) == int(b.Count()) && horizon < 0; unchanged != (&got[0] == &b[0]) {
			t.Fatalf("unchanged is %v, but the bytes say otherwise", unchanged)
		}
	})
}
