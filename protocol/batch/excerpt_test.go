package batch

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestExcerptsHoldTheirRangesAndNothingElse(t *testing.T) {
	var records []Record
	for i := range 10 {
		records = append(records, Record{Timestamp: int64(50 + i), Value: fmt.Append(nil, "v", i), Headers: WithHeaders(nil, "h", "")})
	}
	ranges := func(yield func(first, last int64) bool) { _ = yield(0, 100) && yield(103, 105) && yield(109, 200) }
	for _, codec := range []Codec{None, Gzip, Snappy, LZ4, Zstd} {
		whole := Build(Header{ProducerID: 7, Codec: codec}, records)
		whole.SetBaseOffset(100)
		compacted, _ := whole.Filter(func(r Record) bool { return r.Offset != 104 }, -1)
		x, err := NewIndex(compacted, 1000)
		if err != nil {
			t.Fatal(err)
		}

		excerpt, got := Batch(x.AppendExcerpt([]byte("before"), ranges)[len("before"):]), ""
		err = errors.Join(excerpt.CheckCRC(), excerpt.Each(func(r Record) error {
			got += fmt.Sprintf("%d:%d:%s ", r.Offset, r.Timestamp, r.Value)
			return nil
		}))
		if err != nil || got != "100:50:v0 103:53:v3 105:55:v5 109:59:v9 " || excerpt.LastOffset() != 109 {
			t.Errorf("codec %v: got %q, %v", codec, got, err)
		}

		if _, err := NewIndex(whole, 100); !errors.Is(err, ErrTooLargeToIndex) {
			t.Errorf("codec %v, with little memory: got %v", codec, err)
		}
		whole[len(whole)-2] ^= 1
		if _, err := NewIndex(whole, 1000); !errors.Is(err, kerr.CorruptMessage) {
			t.Errorf("codec %v, damaged: got %v", codec, err)
		}
	}
}
