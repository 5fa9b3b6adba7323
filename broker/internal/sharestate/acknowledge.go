package sharestate

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// The types of acknowledgement, with their wire values.
const (
	Gap     int8 = iota // There is no record at the offset.
	Accept              // The record was processed.
	Release             // The record should be delivered again.
	Reject              // The record cannot be processed, and should not be delivered again.
	Renew               // The member needs more time (KIP-1222).
)

// Ack acknowledges the offsets from First to Last, with one type for all or one for each.
type Ack struct {
	First, Last int64
	Types       []int8
}

// Renews reports whether the acknowledgement renews a lock.
func (a Ack) Renews() bool { return slices.Contains(a.Types, Renew) }

func (a Ack) typeAt(offset int64) int8 {
	if len(a.Types) == 1 {
		return a.Types[0]
	}
	return a.Types[offset-a.First]
}

// Validate checks the form of one partition's acknowledgements.
func Validate(acks []Ack) error {
	previous := int64(-1)
	for _, ack := range acks {
		oneTypeEach := int64(len(ack.Types)-1) == ack.Last-ack.First
		var fault string
		switch {
		case ack.First <= previous || ack.Last < ack.First:
			fault = "are negative, out of order or overlap others"
		case len(ack.Types) == 0 || len(ack.Types) > 1 && !oneTypeEach:
			fault = "need one acknowledgement type, or one each"
		case slices.Min(ack.Types) < Gap || slices.Max(ack.Types) > Renew:
			fault = "have an unknown acknowledgement type"
		default:
			previous = ack.Last
			continue
		}
		return protocol.Errorf(kerr.InvalidRequest, "offsets %d to %d %s", ack.First, ack.Last, fault)
	}
	return nil
}

// Acknowledge applies all of the acks or none. They must have passed Validate. As in Kafka, offsets below Start are ignored.
// It reports whether the snapshot has changed, which a renewal alone does not do.
func (w *Window) Acknowledge(owner Owner, acks []Ack, rules Rules) (changed bool, err error) {
	for _, a := range acks {
		if err := w.checkOwner(owner, a); err != nil {
			return false, err
		}
	}

	renewed := &lock{owner, rules.Now.Add(rules.LockDuration)}
	for _, a := range acks {
		for offset := max(a.First, w.start); offset <= a.Last; offset++ {
			r, kind := &w.records[offset-w.start], a.typeAt(offset)
			switch kind {
			case Renew:
				r.lock = renewed
			case Release:
				w.release(r, rules)
			case Reject:
				w.giveUp(r, Rejected)
			default:
				*r = record{state: Finished}
			}
			changed = changed || kind != Renew
		}
	}
	w.trim()
	return changed, nil
}

// checkOwner checks that owner holds the lock on each of the ack's offsets that is in the window.
func (w *Window) checkOwner(owner Owner, ack Ack) error {
	if ack.Last >= w.End() {
		code := kerr.InvalidRequest
		if len(w.records) == 0 {
			code = kerr.InvalidRecordState
		}
		return protocol.Errorf(code, "offset %d has not been delivered", ack.Last)
	}

	for i, r := range w.between(ack.First, ack.Last+1) {
		if r.state != Locked || r.lock.owner != owner {
			offset := max(ack.First, w.start) + int64(i)
			return protocol.Errorf(kerr.InvalidRecordState, "the member has no lock on offset %d; it may have run out", offset)
		}
	}
	return nil
}
