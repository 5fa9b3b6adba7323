package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAStepCountsOnlyOnceItIsConfirmed(t *testing.T) {
	for _, step := range []time.Duration{8 * 24 * time.Hour, -time.Hour, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var offset time.Duration
			c := New(func() time.Time { return time.Now().Add(offset) })
			expect := func(when string, ahead time.Duration, trusted bool) {
				t.Helper()
				time.Sleep(time.Minute)
				want := time.Now().Add(ahead)
				wantMs := int64(0)
				if trusted {
					wantMs = want.UnixMilli()
				}
				if !c.Now().Equal(want) || c.Trusted() != trusted || c.TrustedMs() != wantMs {
					t.Fatalf("%s, with a step of %v: %v, trusted %v at %d; want %v, %v",
						when, step, c.Now(), c.Trusted(), c.TrustedMs(), want, trusted)
				}
			}
			c.Doubt()
			expect("before any comparison", 0, false)
			before := c.Read()
			c.Confirm(before)
			expect("confirmed", 0, true)
			offset = step
			expect("stepped", 0, false)
			c.Confirm(before)
			expect("after a late answer to an earlier reading", 0, false)
			offset = 0
			expect("stepped back", 0, true)
			offset = step
			c.Confirm(c.Read())
			expect("the step confirmed", step, true)
			c.Correct(c.Read(), step)
			expect("outvoted", 0, false)
			c.Follow()
			expect("alone", step, true)
		})
	}
}
