package batch

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// MaxRequestExpansion is how many bytes are decompressed for one request before its further batches are refused.
	MaxRequestExpansion = 1 << 30
	// MaxRequestGrowth is the same for what the batches grow by in their topics' codecs.
	MaxRequestGrowth = 64 << 20
)

// Allowance is what the batches of one request have cost so far, beyond their own size. The zero value is unspent.
type Allowance struct{ expanded, grown, recordErrors int }

// Validate is the function of that name, within what is left of the allowance.
func (a *Allowance) Validate(records []byte, r Rules) (Batch, error) {
	if a.expanded > MaxRequestExpansion || a.grown > MaxRequestGrowth {
		return nil, protocol.Errorf(kerr.MessageTooLarge, "the request's batches expand too far in all; send fewer at once")
	}
	b, err := validate(records, r, &a.expanded)
	a.grown += max(len(b)-len(records), 0)
	if faults, ok := errors.AsType[*RecordsError](err); ok {
		keep := min(len(faults.Records), max(MaxRecordErrors-a.recordErrors, 1))
		faults.Records = append([]RecordError(nil), faults.Records[:keep]...)
		a.recordErrors += keep
	}
	return b, err
}
