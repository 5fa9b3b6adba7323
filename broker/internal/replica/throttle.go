package replica

import (
	"math"
	"sync"
	"time"
)

// throttle spaces out the bytes sent to replicas that are catching up. Replicas
// in the ISR are never held back.
type throttle struct {
	mu    sync.Mutex
	clear time.Time // when the bytes recorded so far are paid for
	rate  int64     // what they were charged at
}

// maxThrottleDebt keeps a tiny rate from overflowing the arithmetic.
const maxThrottleDebt = time.Hour

// delay returns how long throttled traffic has to wait at rate bytes a second.
func (t *throttle) delay(rate int64, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rate != t.rate {
		// A new rate applies at once, whatever debt the old one left.
		t.rate, t.clear = rate, time.Time{}
	}
	return max(0, t.clear.Sub(now))
}

func (t *throttle) record(bytes int, rate int64, now time.Time) {
	cost := math.Min(float64(bytes)/float64(max(rate, 1))*float64(time.Second), float64(maxThrottleDebt))
	wait := t.delay(rate, now)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clear = now.Add(wait + time.Duration(cost))
}
