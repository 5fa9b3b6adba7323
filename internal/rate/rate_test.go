package rate

import (
	"math"
	"testing"
	"time"
)

func TestDebtGrowsWithBytesAndShrinksWithTime(t *testing.T) {
	var a Account
	for _, step := range []struct {
		name      string
		bytes     int64
		rate      float64
		now, want time.Duration
	}{
		{"the first charge", 500, 1000, 0, 500 * time.Millisecond},
		{"a charge on top of what is left", 1000, 1000, 100 * time.Millisecond, 1400 * time.Millisecond},
		{"idle time earns no credit", 1000, 1000, time.Minute, time.Second},
		{"a tiny rate stops at the limit", math.MaxInt64, 1e-9, time.Minute, time.Hour},
	} {
		if got := a.Charge(step.bytes, step.rate, step.now, time.Hour); got != step.want || a.Debt(step.now) != step.want {
			t.Errorf("%s: the debt is %v, want %v", step.name, got, step.want)
		}
	}
}
