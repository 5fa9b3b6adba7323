package batch

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// MaxRequestExpansion is how many bytes are decompressed for one request before its further batches are refused.
	MaxRequestExpansion = 1 << 30
	// MaxRequestGrowth is how many bytes its batches may gain in their topics' codecs before further ones are refused.
	MaxRequestGrowth = 64 << 20
)

// Allowance bounds the work and memory that all the batches of one Produce request may cost, beyond their own size. Each batch
// has limits of its own, but a request can hold thousands of small ones that each expand to the limit. The zero value is unspent.
type Allowance struct {
	expanded     int // the bytes decompressed so far
	grown        int // the bytes that batches have gained by being stored in their topic's codec
	recordErrors int // the invalid records that the reply will list
}

// Validate is like the function Validate, but it charges the batch to the allowance, and refuses it if that is used up.
func (a *Allowance) Validate(records []byte, r Rules) (Batch, error) {
	if a.expanded > MaxRequestExpansion || a.grown > MaxRequestGrowth {
		return nil, protocol.Errorf(kerr.MessageTooLarge, "the request's batches expand too far in all; send fewer at once")
	}

	b, err := validate(records, r, &a.expanded)
	a.grown += max(len(b)-len(records), 0)
	if invalid, ok := errors.AsType[*RecordsError](err); ok {
		// Each refused batch lists at least one record, however many the request has listed already.
		keep := min(len(invalid.Records), max(MaxRecordErrors-a.recordErrors, 1))
		invalid.Records = append([]RecordError(nil), invalid.Records[:keep]...)
		a.recordErrors += keep
	}
	return b, err
}
