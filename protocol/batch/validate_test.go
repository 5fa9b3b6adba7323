package batch

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

func lenient() Rules {
	return Rules{ProduceVersion: 9, MaxBytes: 1 << 20, NowMs: now, BeforeMaxMs: math.MaxInt64, AfterMaxMs: math.MaxInt64}
}

func edited(codec Codec, edit func(Batch)) Batch {
	b := sample(codec, 3, 10)
	edit(b)
	b.updateCRC()
	return b
}

func counted(codec Codec, n int32) Batch {
	return edited(codec, func(b Batch) {
		b.putInt32(countAt, n)
		b.putInt32(lastOffsetDeltaAt, n-1)
	})
}

// oneRecord is a batch of the record with these bytes after its length.
func oneRecord(body ...byte) Batch {
	return withPayload(sample(None, 1, 0), None, append([]byte{byte(2 * len(body))}, body...))
}

type verdict struct {
	name    string
	records []byte
	want    *kerr.Error
}

func verdicts() []verdict {
	good := sample(None, 3, 10)
	flipped := slices.Clone(good)
	flipped[len(flipped)-2]++
	tiny := slices.Clone(good[:40])
	tiny.putInt32(lengthAt, 28)
	cases := []verdict{
		{"good", good, nil},
		{"fragment after the batch", slices.Concat(good, good[:30]), nil},
		{"client's leader epoch", edited(None, func(b Batch) { b.SetLeaderEpoch(0) }), nil},
		{"null key and value", oneRecord(0, 0, 0, 1, 1, 0), nil},
		{"no bytes", []byte{}, kerr.InvalidRecord},
		{"cut off", good[:len(good)-1], kerr.InvalidRecord},
		{"two batches", slices.Concat(good, good), kerr.InvalidRecord},
		{"zeros", make([]byte, 100), kerr.CorruptMessage},
		{"zeros after the batch", slices.Concat(good, make([]byte, 20)), kerr.CorruptMessage},
		{"shorter than a header", tiny, kerr.CorruptMessage},
		{"bad CRC", flipped, kerr.CorruptMessage},
		{"magic 1", edited(None, func(b Batch) { b[magicAt] = 1 }), kerr.InvalidRecord},
		{"magic 3", edited(None, func(b Batch) { b[magicAt] = 3 }), kerr.CorruptMessage},
		{"base offset", edited(None, func(b Batch) { b.SetBaseOffset(5) }), kerr.InvalidRecord},
		{"too large", sample(None, 1, 2<<20), kerr.MessageTooLarge},
		{"count against offsets", edited(None, func(b Batch) { b.putInt32(countAt, 2) }), kerr.InvalidRecord},
		{"no records", counted(None, 0), kerr.InvalidRecord},
		{"control", BuildMarker(1, 0, 0, true, now), kerr.InvalidRecord},
		{"no sequence", edited(None, func(b Batch) { b.putInt64(producerIDAt, 1) }), kerr.InvalidRecord},
		{"claims append time", edited(None, func(b Batch) { b.SetLogAppendTime(now) }), nil},
		{"key past the record", oneRecord(0, 0, 0, 20, 1, 0), kerr.InvalidRecord},
		{"bytes after the headers", oneRecord(0, 0, 0, 1, 1, 0, 0), kerr.InvalidRecord},
		{"negative header count", oneRecord(0, 0, 0, 1, 1, 1), kerr.InvalidRecord},
		{"false header count", oneRecord(0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f), kerr.InvalidRecord},
		{"null header key", oneRecord(0, 0, 0, 1, 1, 2, 1, 1), kerr.InvalidRecord},
		{"endless varint", oneRecord(0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0), kerr.InvalidRecord},
		{"empty record", oneRecord(), kerr.InvalidRecord},
		{"unknown codec", withPayload(good, 6, good[HeaderSize:]), kerr.InvalidRecord},
	}
	for _, codec := range codecs() {
		cases = append(cases,
			verdict{codec.String() + ": good", sample(codec, 3, 50_000), nil},
			verdict{codec.String() + ": count too high", counted(codec, 4), kerr.InvalidRecord},
			verdict{codec.String() + ": count too low", counted(codec, 2), kerr.InvalidRecord},
			verdict{codec.String() + ": garbage", withPayload(good, codec, []byte("\x10not what the codec writes")), kerr.InvalidRecord})
	}
	return cases
}

func TestValidateCodes(t *testing.T) {
	for _, c := range verdicts() {
		b, err := Validate(c.records, lenient())
		switch {
		case c.want != nil && protocol.Code(err) != c.want.Code, c.want == nil && err != nil:
			t.Errorf("%s: got code %d (%v), want %v", c.name, protocol.Code(err), err, c.want)
		case err == nil && (&b[0] != &c.records[0] || len(b) != b.Size()):
			t.Errorf("%s: the result is not the batch in place", c.name)
		}
	}
}

func TestEnvelopeErrors(t *testing.T) {
	good := sample(None, 3, 10)
	_, twoBatches := Validate(slices.Concat(good, good), lenient())
	_, wrongCount := Validate(counted(None, 4), lenient())
	if !IsEnvelopeError(twoBatches) || IsEnvelopeError(wrongCount) || IsEnvelopeError(nil) {
		t.Errorf("only the first of %q and %q is about the envelope", twoBatches, wrongCount)
	}
}

func TestZstdNeedsProduce7(t *testing.T) {
	rules := lenient()
	rules.ProduceVersion = 6
	if _, err := Validate(sample(Zstd, 1, 1), rules); !errors.Is(err, kerr.UnsupportedCompressionType) {
		t.Errorf("got %v", err)
	}
}

func TestAProducerMayNotStampAppendTime(t *testing.T) {
	rules := lenient()
	rules.LogAppendTime = true
	if _, err := Validate(edited(None, func(b Batch) { b.SetLogAppendTime(now) }), rules); !errors.Is(err, kerr.InvalidTimestamp) {
		t.Errorf("got %v", err)
	}
}

func TestRecordRules(t *testing.T) {
	key := []byte("k")
	records := []Record{
		{Key: key, Timestamp: now - 10}, {Key: key, Timestamp: now + 20}, {Key: key, Timestamp: -1}, {Timestamp: now},
		{Key: key, Timestamp: now - 11}, {Key: key, Timestamp: now + 21}, {Key: key, Timestamp: math.MinInt64},
	}
	for _, c := range []struct {
		compacted, appendTime bool
		code                  *kerr.Error
		indexes               []int32
	}{
		{true, false, kerr.InvalidTimestamp, []int32{3, 4, 5, 6}},
		{false, false, kerr.InvalidTimestamp, []int32{4, 5, 6}},
		{true, true, kerr.InvalidRecord, []int32{3}},
	} {
		rules := lenient()
		rules.Compacted, rules.LogAppendTime, rules.BeforeMaxMs, rules.AfterMaxMs = c.compacted, c.appendTime, 10, 20
		_, err := Validate(Build(NoProducer(), records), rules)
		invalid, ok := errors.AsType[*RecordsError](err)
		if !ok {
			t.Fatalf("%+v: got %v", c, err)
		}
		var indexes []int32
		for _, r := range invalid.Records {
			indexes = append(indexes, r.Index)
		}
		if protocol.Code(err) != c.code.Code || !slices.Equal(indexes, c.indexes) {
			t.Errorf("%+v: got code %d for records %v", c, protocol.Code(err), indexes)
		}
	}
}

func TestRecordErrorsAreLimited(t *testing.T) {
	rules := lenient()
	rules.Compacted = true
	_, err := Validate(Build(NoProducer(), make([]Record, 2*MaxRecordErrors)), rules)
	if invalid, ok := errors.AsType[*RecordsError](err); !ok || len(invalid.Records) != MaxRecordErrors {
		t.Errorf("got %v", err)
	}
}

func TestDecompressedRecordLimit(t *testing.T) {
	rules := lenient()
	rules.MaxRecordBytes = 1008 // A value of 1,000 bytes, with a key of one.
	for _, c := range []struct {
		b    Batch
		want int16
	}{{sample(Gzip, 2, 1000), 0}, {sample(Gzip, 2, 1001), kerr.InvalidRecord.Code}, {sample(None, 2, 1001), 0}} {
		if _, err := Validate(c.b, rules); protocol.Code(err) != c.want {
			t.Errorf("%v: got %v, want code %d", c.b.Codec(), err, c.want)
		}
	}
}

func TestValidateRepairs(t *testing.T) {
	for _, codec := range codecs() {
		want := sample(codec, 3, 10)
		var sameOffsets []byte
		for _, r := range recordsOf(t, want) {
			r.Offset = 0
			sameOffsets = r.appendTo(sameOffsets, 0, now)
		}
		for name, b := range map[string]Batch{
			"max timestamp":  edited(codec, func(b Batch) { b.putInt64(maxTimestampAt, -1) }),
			"delete horizon": edited(codec, func(b Batch) { b.setFlags(b.flags() | deleteHorizonBit) }),
			"timestamp type": edited(codec, func(b Batch) { b.SetLogAppendTime(now) }),
			"offset deltas":  assemble(want, sameOffsets, 3, codec, 0),
		} {
			if got, err := Validate(b, lenient()); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%v: %s is not repaired: %v", codec, name, err)
			}
		}
	}
}

func TestRecompress(t *testing.T) {
	rules := lenient()
	rules.Recompress = true
	for _, from := range codecs() {
		for _, rules.Codec = range codecs() {
			b := sample(from, 3, 100)
			got, err := Validate(b, rules)
			if err != nil || got.Codec() != rules.Codec || !reflect.DeepEqual(recordsOf(t, got), recordsOf(t, b)) {
				t.Errorf("%v to %v: %v", from, rules.Codec, err)
			}
		}
	}
	rules.Codec, rules.MaxBytes = None, 1000
	if _, err := Validate(sample(Gzip, 1, 2000), rules); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("a batch that outgrows the limit: %v", err)
	}
}

func TestValidateAllocatesNothing(t *testing.T) {
	b := sample(None, 500, 100)
	if n := testing.AllocsPerRun(10, func() { must(Validate(b, lenient())) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// Whatever is accepted must be readable, by us and by a client.
func FuzzValidate(f *testing.F) {
	for _, c := range verdicts() {
		if len(c.records) < 1000 {
			f.Add(c.records)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = bytes.Clone(data)
		if b, _, err := Next(data); err == nil {
			b.updateCRC() // Otherwise the CRC would turn nearly everything away.
			_, _, _ = b.Marker()
		}
		b, err := Validate(data, lenient())
		if err != nil {
			if protocol.Code(err) == kerr.UnknownServerError.Code {
				t.Fatalf("no code in %v", err)
			}
			return
		}
		for i, r := range recordsOf(t, b) {
			if r.Offset != int64(i) || r.Timestamp > b.MaxTimestamp() {
				t.Fatalf("record %d is %+v", i, r)
			}
		}
		if n := len(consume(t, b)); n != int(b.Count()) {
			t.Fatalf("a client reads %d records of %d", n, b.Count())
		}
	})
}

func BenchmarkValidate(b *testing.B) {
	for _, codec := range codecs() {
		b.Run(codec.String(), func(b *testing.B) {
			records := sample(codec, 500, 100)
			b.ReportAllocs()
			b.SetBytes(500 * 100)
			for b.Loop() {
				must(Validate(records, lenient()))
			}
		})
	}
}
