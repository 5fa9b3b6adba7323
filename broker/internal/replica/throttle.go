package replica

import (
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/rate"
)

// maxThrottleDebt keeps a tiny rate from overflowing the arithmetic.
const maxThrottleDebt = time.Hour

// Throttle holds the traffic of replicas that are catching up to a rate (KIP-73). A broker has one for what it sends and one
// for what it receives. Members of the ISR are never held back. The zero value is ready for use, from any goroutine.
type Throttle struct {
	mu sync.Mutex
	// account holds what was charged since the rate last changed, which was at since. mu guards all three.
	account        rate.Account
	since          time.Time
	bytesPerSecond int64
}

// Delay returns how long throttled traffic has to wait.
func (t *Throttle) Delay(bytesPerSecond int64, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setRateLocked(bytesPerSecond, now)
	return t.account.Debt(now.Sub(t.since))
}

// Charge records bytes that have been moved, and returns the new Delay.
func (t *Throttle) Charge(bytes int, bytesPerSecond int64, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setRateLocked(bytesPerSecond, now)
	return t.account.Charge(int64(bytes), float64(max(bytesPerSecond, 1)), now.Sub(t.since), maxThrottleDebt)
}

// setRateLocked makes a new rate apply at once, whatever debt the old one left.
func (t *Throttle) setRateLocked(bytesPerSecond int64, now time.Time) {
	if t.since.IsZero() || bytesPerSecond != t.bytesPerSecond {
		t.account, t.since, t.bytesPerSecond = 0, now, bytesPerSecond
	}
}
