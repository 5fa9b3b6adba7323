package liveness

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// endless is the end of a sole voter's lease. No other node can become the controller, so none can fence it.
const endless = math.MaxInt64

// BrokerLease is a broker's own count of how long the controller will not fence it for silence. The controller has two
// grounds for that, and so the lease has two ends:
//   - The session ends when no heartbeat has been granted for broker.session.timeout.ms.
//   - The contact ends when neither the controller nor any witness has answered for the SilenceLimit (witness.go).
//
// Each count begins when a message is sent, and the receiver's when it arrives, so the broker's always ends first.
//
// It uses atomics alone, because the paths that serve clients ask it.
type BrokerLease struct {
	created      time.Time
	silenceLimit time.Duration

	// These are in nanoseconds since created, on the monotonic clock.
	sessionEnd, contactEnd atomic.Int64
	// witnesses holds the node IDs whose answers keep the contact. It is nil while the controller has been named none, and
	// the end of the contact then means nothing. Only the goroutine that sends the heartbeats writes it.
	witnesses atomic.Pointer[[]int32]
}

// NewBrokerLease returns a lease that is not valid yet.
func NewBrokerLease(sessionTimeout time.Duration) *BrokerLease {
	return &BrokerLease{created: time.Now(), silenceLimit: SilenceLimit(sessionTimeout)}
}

// Valid reports whether the controller is sure not to have fenced this broker for silence.
func (l *BrokerLease) Valid() bool { return l.SessionOutlasts(0) && l.CutOffAt().IsZero() }

// SessionOutlasts reports whether the session will still last after d, even if no further heartbeat is granted.
func (l *BrokerLease) SessionOutlasts(d time.Duration) bool {
	end := l.sessionEnd.Load()
	return end == endless || int64(time.Since(l.created)+d) < end
}

// CutOffAt returns when the contact ended. It is zero if the contact lasts, or the broker has no witnesses.
func (l *BrokerLease) CutOffAt() time.Time {
	end := time.Duration(l.contactEnd.Load())
	if l.witnesses.Load() == nil || l.sessionEnd.Load() == endless || time.Since(l.created) < end {
		return time.Time{}
	}
	return l.created.Add(end)
}

// Extend records the lease that was granted to a request sent at sentAt. It never shortens the lease.
func (l *BrokerLease) Extend(sentAt time.Time, granted time.Duration) {
	if granted <= 0 {
		return
	}
	raise(&l.sessionEnd, sentAt.Sub(l.created)+granted)
	raise(&l.contactEnd, sentAt.Sub(l.created)+l.silenceLimit)
}

// NotePingAnswered keeps the contact, if the node is a witness. It never restores a contact that has ended: the witnesses may
// have told the controller so by now, and only the controller can say that it has not acted on that.
func (l *BrokerLease) NotePingAnswered(by int32, sentAt time.Time) {
	witnesses := l.witnesses.Load()
	if witnesses != nil && slices.Contains(*witnesses, by) && int64(time.Since(l.created)) < l.contactEnd.Load() {
		raise(&l.contactEnd, sentAt.Sub(l.created)+l.silenceLimit)
	}
}

// ProposeWitnesses comes before a heartbeat that names these witnesses. Until one is granted, the controller may go by this
// list or by an earlier one, so only the nodes that are on both count.
func (l *BrokerLease) ProposeWitnesses(ids []int32) {
	if len(ids) == 0 {
		return
	}
	counted := slices.Clone(ids)
	if earlier := l.witnesses.Load(); earlier != nil {
		counted = slices.DeleteFunc(counted, func(id int32) bool { return !slices.Contains(*earlier, id) })
	}
	l.witnesses.Store(&counted)
}

// SetWitnesses follows the grant of a heartbeat that named these witnesses, or none.
func (l *BrokerLease) SetWitnesses(ids []int32) {
	if len(ids) == 0 {
		l.witnesses.Store(nil)
		return
	}
	l.witnesses.Store(&ids)
}

// MakeEndless gives a sole voter a lease that needs no heartbeats.
func (l *BrokerLease) MakeEndless() { l.sessionEnd.Store(endless) }

// MakeFinite turns an endless lease into one with so much time left, and leaves any other as it is.
func (l *BrokerLease) MakeFinite(left time.Duration) {
	if l.sessionEnd.Load() != endless {
		return
	}
	now := time.Since(l.created)
	raise(&l.contactEnd, now+l.silenceLimit)
	l.sessionEnd.CompareAndSwap(endless, int64(now+left))
}

// Drop ends the lease until it is next extended.
func (l *BrokerLease) Drop() { l.sessionEnd.Store(0) }

func raise(end *atomic.Int64, to time.Duration) {
	for {
		old := end.Load()
		if old >= int64(to) || end.CompareAndSwap(old, int64(to)) {
			return
		}
	}
}
