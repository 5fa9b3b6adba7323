package sharestate

import (
	"encoding/binary"
	"errors"
	"math"
)

// Snapshot is the part of a Window that outlives its leader. Locks are not in it: an acquired record appears
// as it was before it was acquired.
type Snapshot struct {
	Start int64  // The share-partition start offset, or -1 if it has yet to be chosen.
	Spans []Span // They follow each other without gaps, from Start on.
}

// Span is a run of offsets that are alike.
type Span struct {
	Length     int64
	Finished   bool
	Deliveries int16 // It is 0 if Finished.
}

var errMalformed = errors.New("malformed share-partition state")

// Finished counts the offsets above Start that need no delivery any more.
func (s Snapshot) Finished() (n int64) {
	for _, span := range s.Spans {
		if span.Finished {
			n += span.Length
		}
	}
	return n
}

// AppendTo encodes s as varints: Start, then each span's length and its deliveries, or -1 if it is finished.
func (s Snapshot) AppendTo(dst []byte) []byte {
	dst = binary.AppendVarint(dst, s.Start)
	for _, span := range s.Spans {
		deliveries := int64(span.Deliveries)
		if span.Finished {
			deliveries = -1
		}
		dst = binary.AppendVarint(binary.AppendVarint(dst, span.Length), deliveries)
	}
	return dst
}

// ParseSnapshot decodes what AppendTo wrote. It refuses values that could make an offset or a delivery count overflow.
func ParseSnapshot(src []byte) (Snapshot, error) {
	ok := true
	next := func(least, most int64) int64 {
		v, n := binary.Varint(src)
		ok = ok && n > 0 && least <= v && v <= most
		src = src[max(n, 0):]
		return v
	}
	snapshot := Snapshot{Start: next(-1, math.MaxInt64)}
	for end := max(snapshot.Start, 0); ok && len(src) > 0; {
		length, deliveries := next(1, math.MaxInt64-end), next(-1, math.MaxInt16-1)
		snapshot.Spans = append(snapshot.Spans, Span{length, deliveries < 0, int16(max(deliveries, 0))})
		end += length
	}

	if !ok {
		return Snapshot{}, errMalformed
	}
	return snapshot, nil
}
