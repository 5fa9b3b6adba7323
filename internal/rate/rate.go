// Package rate holds a stream of bytes to a rate. It is not a supported API.
//
// Client quotas, the replication throttle and the scrub all learn what a step cost only after they have taken it, and
// their rates can change at any time. They therefore run up a debt and wait it off, and do not take tokens beforehand.
// The package takes no locks and reads no clock: its callers do both.
package rate

import "time"

// Account is the moment at which all bytes charged so far will have been paid for. Moments are durations since any
// start that the caller keeps to, so that an account takes eight bytes. The zero value owes nothing.
type Account time.Duration

// Debt returns how long it will be from now until everything is paid for.
func (a Account) Debt(now time.Duration) time.Duration {
	return max(0, time.Duration(a)-now)
}

// Charge adds what the bytes cost at a positive rate, and returns the new debt. The debt stops at maxDebt, which keeps a
// tiny rate from overflowing the arithmetic.
func (a *Account) Charge(bytes int64, bytesPerSecond float64, now, maxDebt time.Duration) time.Duration {
	cost := time.Duration(min(float64(bytes)/bytesPerSecond*float64(time.Second), float64(maxDebt)))
	debt := min(a.Debt(now)+cost, maxDebt)
	*a = Account(now + debt)
	return debt
}
