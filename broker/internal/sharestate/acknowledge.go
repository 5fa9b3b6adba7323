package sharestate

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// The types of acknowledgement, with their wire values.
const (
	Gap int8 = iota // there is no record at the offset
	Accept
	Release
	Reject
	Renew
)

// Ack acknowledges the offsets from First to Last, with one type for all or one for each.
type Ack struct {
	First, Last int64
	Types       []int8
}

// Renews reports whether the acknowledgement renews a lock.
func (a Ack) Renews() bool { return slices.Contains(a.Types, Renew) }

// Validate checks the form of one partition's acknowledgements.
func Validate(acks []Ack) error {
	previous := int64(-1)
	for _, a := range acks {
		var fault string
		switch {
		case a.First <= previous || a.Last < a.First:
			fault = "are negative, out of order or overlap others"
		case len(a.Types) == 0 || len(a.Types) > 1 && int64(len(a.Types)-1) != a.Last-a.First:
			fault = "need one acknowledgement type, or one each"
		case slices.Min(a.Types) < Gap || slices.Max(a.Types) > Renew:
			fault = "have an unknown acknowledgement type"
		default:
			previous = a.Last
			continue
		}
		return protocol.Errorf(kerr.InvalidRequest, "offsets %d to %d %s", a.First, a.Last, fault)
	}
	return nil
}

// Acknowledge applies all of the valid acks or none. As in Kafka, offsets below Start are ignored. A renewed lock
// lasts until deadline. It reports whether more than locks changed.
func (w *Window) Acknowledge(owner Owner, acks []Ack, limit int16, deadline time.Time) (changed bool, err error) {
	for _, a := range acks {
		if err := w.checkOwner(owner, a); err != nil {
			return false, err
		}
	}
	renewed := &lock{owner, deadline}
	for _, a := range acks {
		for offset := max(a.First, w.start); offset <= a.Last; offset++ {
			r, kind := &w.records[offset-w.start], a.Types[min(offset-a.First, int64(len(a.Types)-1))]
			switch kind {
			case Renew:
				r.lock = renewed
			case Release:
				r.release(limit)
			default:
				*r = record{finished: true}
			}
			changed = changed || kind != Renew
		}
	}
	w.trim()
	return changed, nil
}

func (w *Window) checkOwner(owner Owner, a Ack) error {
	if a.Last >= w.End() {
		code := kerr.InvalidRequest
		if len(w.records) == 0 {
			code = kerr.InvalidRecordState
		}
		return protocol.Errorf(code, "offset %d has not been delivered", a.Last)
	}
	for i, r := range w.between(a.First, a.Last+1) {
		if r.lock == nil || r.lock.owner != owner {
			return protocol.Errorf(kerr.InvalidRecordState, "the member has no lock on offset %d; it may have run out", max(a.First, w.start)+int64(i))
		}
	}
	return nil
}
