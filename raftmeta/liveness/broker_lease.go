package liveness

import (
	"math"
	"sync/atomic"
	"time"
)

// endless is the end of a sole voter's lease. No other node can become the controller, so none can fence it.
const endless = math.MaxInt64

// BrokerLease is a broker's own count of how long the controller will not fence it for silence. The count begins when a
// heartbeat is sent, and the controller's when it arrives, so this one always ends first.
//
// It uses atomics alone, because the paths that serve clients ask it.
type BrokerLease struct {
	created time.Time
	end     atomic.Int64 // It is in nanoseconds since created, on the monotonic clock.
}

// NewBrokerLease returns a lease that is not valid yet.
func NewBrokerLease() *BrokerLease { return &BrokerLease{created: time.Now()} }

// Valid reports whether the controller is sure not to have fenced this broker for silence.
func (l *BrokerLease) Valid() bool {
	end := l.end.Load()
	return end == endless || int64(time.Since(l.created)) < end
}

// Extend records the lease that was granted to a request sent at sentAt. It never shortens the lease.
func (l *BrokerLease) Extend(sentAt time.Time, granted time.Duration) {
	if granted <= 0 {
		return
	}
	end := int64(sentAt.Sub(l.created) + granted)
	for {
		old := l.end.Load()
		if old >= end || l.end.CompareAndSwap(old, end) {
			return
		}
	}
}

// MakeEndless gives a sole voter a lease that needs no heartbeats.
func (l *BrokerLease) MakeEndless() { l.end.Store(endless) }

// MakeFinite turns an endless lease into one with so much time left, and leaves any other as it is.
func (l *BrokerLease) MakeFinite(left time.Duration) {
	l.end.CompareAndSwap(endless, int64(time.Since(l.created)+left))
}

// Drop ends the lease until it is next extended.
func (l *BrokerLease) Drop() { l.end.Store(0) }
