package sharestate

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

// Snapshot is the part of a Window that outlives its leader. Locks are not in it: an acquired record appears
// as it was before it was acquired.
type Snapshot struct {
	Start   int64  // The share-partition start offset, or -1 if it has yet to be chosen.
	Spans   []Span // They follow each other without gaps, from Start on.
	Letters Letters
}

// Span is a run of offsets that are alike.
type Span struct {
	Length     int64
	State      State
	Deliveries int16 // It is 0 if the state is Finished.
	InBatch    bool  // The records are dead, and in Letters.Batch.
}

// version2 is the first varint of a snapshot in the second encoding. In the first encoding that is Start, which is never so low.
const version2 = -2

var errMalformed = errors.New("malformed share-partition state")

// add appends a span, or makes the last one longer if the two are alike.
func (s *Snapshot) add(span Span) {
	if len(s.Spans) > 0 {
		last := &s.Spans[len(s.Spans)-1]
		if last.State == span.State && last.Deliveries == span.Deliveries && last.InBatch == span.InBatch {
			last.Length += span.Length
			return
		}
	}
	s.Spans = append(s.Spans, span)
}

// Finished counts the offsets above Start that need nothing more.
func (s Snapshot) Finished() int64 {
	return s.count(func(state State) bool { return state == Finished })
}

// Dead counts the records that wait for their letters.
func (s Snapshot) Dead() int64 { return s.count(State.dead) }

func (s Snapshot) count(matches func(State) bool) (n int64) {
	for _, span := range s.Spans {
		if matches(span.State) {
			n += span.Length
		}
	}
	return n
}

// AppendTo encodes s as varints, as docs/storage-format.md describes. It uses the first encoding, which every release reads,
// unless s has Letters or a record that is waiting or dead.
func (s Snapshot) AppendTo(dst []byte) []byte {
	put := func(values ...int64) {
		for _, v := range values {
			dst = binary.AppendVarint(dst, v)
		}
	}
	isNewState := func(span Span) bool { return span.State != Available && span.State != Finished }
	if s.Letters == (Letters{}) && !slices.ContainsFunc(s.Spans, isNewState) {
		put(s.Start)
		for _, span := range s.Spans {
			if span.State == Finished {
				span.Deliveries = -1
			}
			put(span.Length, int64(span.Deliveries))
		}
		return dst
	}

	b := s.Letters.Batch
	put(version2, s.Start, s.Letters.Written, s.Letters.Dropped, b.ProducerID, b.Number)
	put(int64(binary.BigEndian.Uint64(b.TopicID[:8])), int64(binary.BigEndian.Uint64(b.TopicID[8:])), int64(b.Partition), bit(b.Copies))
	for _, span := range s.Spans {
		put(span.Length, int64(span.Deliveries), int64(span.State), bit(span.InBatch))
	}
	return dst
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// ParseSnapshot decodes what AppendTo wrote. It refuses values that could make an offset or a delivery count overflow.
func ParseSnapshot(src []byte) (Snapshot, error) {
	r := varints{src: src}
	snapshot := Snapshot{Start: r.next(version2, math.MaxInt64)}
	readSpan := r.spanV1
	if snapshot.Start == version2 {
		snapshot.Start, snapshot.Letters, readSpan = r.next(-1, math.MaxInt64), r.letters(), r.spanV2
	}
	for end := max(snapshot.Start, 0); !r.failed && len(r.src) > 0; {
		span := readSpan(r.next(1, math.MaxInt64-end))
		snapshot.Spans = append(snapshot.Spans, span)
		end += span.Length
	}

	if r.failed {
		return Snapshot{}, errMalformed
	}
	return snapshot, nil
}

// varints reads a snapshot. A failure sticks, so that it need be checked only once.
type varints struct {
	src    []byte
	failed bool
}

func (r *varints) next(least, most int64) int64 {
	v, n := binary.Varint(r.src)
	r.failed = r.failed || n <= 0 || v < least || v > most
	r.src = r.src[max(n, 0):]
	return v
}

func (r *varints) spanV1(length int64) Span {
	deliveries := r.next(-1, math.MaxInt16-1)
	if deliveries < 0 {
		return Span{Length: length, State: Finished}
	}
	return Span{Length: length, Deliveries: int16(deliveries)}
}

func (r *varints) spanV2(length int64) Span {
	span := Span{Length: length, Deliveries: int16(r.next(0, math.MaxInt16-1)), State: State(r.next(0, int64(Exhausted)))}
	span.InBatch = r.next(0, bit(span.State.dead())) == 1
	r.failed = r.failed || span.State == Finished && span.Deliveries != 0
	return span
}

func (r *varints) letters() Letters {
	const most = math.MaxInt64
	l := Letters{Written: r.next(0, most), Dropped: r.next(0, most), Batch: Batch{ProducerID: r.next(0, most), Number: r.next(0, most)}}
	binary.BigEndian.PutUint64(l.Batch.TopicID[:8], uint64(r.next(math.MinInt64, most)))
	binary.BigEndian.PutUint64(l.Batch.TopicID[8:], uint64(r.next(math.MinInt64, most)))
	l.Batch.Partition, l.Batch.Copies = int32(r.next(0, math.MaxInt32)), r.next(0, 1) == 1
	return l
}
