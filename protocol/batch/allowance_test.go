package batch

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestARequestsBatchesShareAnAllowance(t *testing.T) {
	uncompressed := lenient()
	uncompressed.Recompress = true
	for name, c := range map[string]struct {
		spent Allowance
		batch Batch
		rules Rules
	}{
		"expansion": {Allowance{expanded: MaxRequestExpansion - 500}, sample(Gzip, 1, 1000), lenient()},
		"failed expansion": {
			Allowance{expanded: MaxRequestExpansion - MaxDecompressedSize/2},
			withPayload(sample(None, 1, 1), Snappy, binary.AppendUvarint(nil, 1<<30)), lenient(),
		},
		"growth": {Allowance{grown: MaxRequestGrowth - 500}, sample(Gzip, 1, 100_000), uncompressed},
	} {
		for i, b := range []Batch{sample(None, 1, 1000), c.batch, sample(None, 1, 1)} {
			if _, err := c.spent.Validate(b, c.rules); i != 1 && errors.Is(err, kerr.MessageTooLarge) != (i == 2) {
				t.Errorf("%s, batch %d: %v", name, i, err)
			}
		}
	}
}

func TestARequestsRecordErrorsAreLimited(t *testing.T) {
	rules := lenient()
	rules.Compacted = true
	var spent Allowance
	var listed []int
	for range 3 {
		_, err := spent.Validate(Build(NoProducer(), make([]Record, 600)), rules)
		if invalid, ok := errors.AsType[*RecordsError](err); ok {
			listed = append(listed, len(invalid.Records))
		}
	}
	if want := []int{600, MaxRecordErrors - 600, 1}; !slices.Equal(listed, want) {
		t.Errorf("listed %v, want %v", listed, want)
	}
}
