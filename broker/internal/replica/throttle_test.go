package replica

import (
	"testing"
	"time"
)

func TestAThrottleWaitsOffItsDebtUnlessTheRateChanges(t *testing.T) {
	var throttle Throttle
	now := time.Now()
	throttle.Charge(1000, 1000, now)
	if got := throttle.Charge(2000, 1000, now); got != 3*time.Second {
		t.Errorf("3,000 bytes at 1,000 a second cost %v", got)
	}
	if got := throttle.Delay(1000, now.Add(time.Second)); got != 2*time.Second {
		t.Errorf("a second later, %v is left", got)
	}
	if got := throttle.Delay(5000, now.Add(time.Second)); got != 0 {
		t.Errorf("at a new rate, %v is left", got)
	}
}
