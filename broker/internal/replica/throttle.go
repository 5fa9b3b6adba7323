package replica

import (
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/rate"
)

// maxThrottleDebt keeps a tiny rate from overflowing the arithmetic.
const maxThrottleDebt = time.Hour

// Throttle holds the traffic of replicas that are catching up to a rate (KIP-73). catch_up.go decides which applies, and what
// it is charged for. Members of the ISR are never held back. The zero value is ready for use, from any goroutine.
type Throttle struct {
	// state is replaced whole, since all partitions share it and so must not wait for a lock.
	state atomic.Pointer[throttleState]
}

// throttleState holds what was charged since the rate last changed, which was at since.
type throttleState struct {
	account        rate.Account
	since          time.Time
	bytesPerSecond int64
}

// Delay returns how long throttled traffic has to wait.
func (t *Throttle) Delay(bytesPerSecond int64, now time.Time) time.Duration {
	if state := t.state.Load(); state != nil && state.bytesPerSecond == bytesPerSecond {
		return state.account.Debt(now.Sub(state.since))
	}
	return t.Charge(0, bytesPerSecond, now)
}

// Charge records bytes that have been moved, and returns the new Delay. A new rate applies at once, whatever debt the old one left.
func (t *Throttle) Charge(bytes int, bytesPerSecond int64, now time.Time) time.Duration {
	for {
		old, next := t.state.Load(), throttleState{since: now, bytesPerSecond: bytesPerSecond}
		if old != nil && old.bytesPerSecond == bytesPerSecond {
			next = *old
		}
		debt := next.account.Charge(int64(bytes), float64(max(bytesPerSecond, 1)), now.Sub(next.since), maxThrottleDebt)
		if t.state.CompareAndSwap(old, &next) {
			return debt
		}
	}
}
