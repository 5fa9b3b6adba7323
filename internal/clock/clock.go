// Package clock gives a broker the wall time by which it stamps, deletes and delivers records.
//
// The system's clock can be set to anything at any moment. A Clock therefore compares each reading with the
// monotonic clock, and so sees a step in the very reading that the step would spoil. Until the other brokers have
// confirmed the new time, the Clock counts on from the old one and is not trusted.
//
// Timeouts and other spans within one process use package time directly.
//
// A Clock has no lock, and any goroutine may read it. Only one at a time may give it verdicts.
package clock

import (
	"sync/atomic"
	"time"
)

// maxUnconfirmedStep is the largest step that is followed without asking the other brokers.
const maxUnconfirmedStep = time.Second

// RecheckInterval is how soon work that waits for a clock to be trusted looks again.
const RecheckInterval = 250 * time.Millisecond

// Clock is one broker's wall clock. A nil Clock is the system's, and is always trusted.
type Clock struct {
	system  func() time.Time        // It is nil for time.Now.
	started time.Time               // It has a monotonic part, from which the elapsed time is counted.
	verdict atomic.Pointer[verdict] // It is nil while there is nobody to compare with.
}

// verdict is what the last comparison with the other brokers showed.
type verdict struct {
	origin    time.Time // It is the Origin of a clock that is right, as far as is known.
	confirmed bool      // A majority of the brokers has agreed with that origin.
}

// Reading is one look at the system's clock.
type Reading struct {
	Time time.Time // It has no monotonic part.
	// Origin is when the Clock was made, counted back from Time. Only a step changes it.
	Origin time.Time
}

// New returns a Clock that follows system, or time.Now if that is nil, until Doubt or Confirm is called.
func New(system func() time.Time) *Clock { return &Clock{system: system, started: time.Now()} }

// Read returns what the system's clock says, right or wrong.
func (c *Clock) Read() Reading {
	now := time.Now()
	elapsed := now.Sub(c.started)
	if c.system != nil {
		now = c.system()
	}
	now = now.Round(0)
	return Reading{Time: now, Origin: now.Add(-elapsed)}
}

// read returns the system's time, less any step that it has made since the last verdict.
func (c *Clock) read() (now time.Time, trusted bool) {
	if c == nil {
		return time.Now().Round(0), true
	}
	v, r := c.verdict.Load(), c.Read()
	if v == nil {
		return r.Time, true
	}

	step := r.Origin.Sub(v.origin)
	if step.Abs() <= maxUnconfirmedStep {
		return r.Time, v.confirmed
	}
	return r.Time.Add(-step), false
}

// Now returns the best known wall time, for timestamps. It has no monotonic part, and can go back.
func (c *Clock) Now() time.Time {
	now, _ := c.read()
	return now
}

// NowMs is Now in Unix milliseconds.
func (c *Clock) NowMs() int64 { return c.Now().UnixMilli() }

// Trusted reports whether anything may be deleted or delivered because of the time.
func (c *Clock) Trusted() bool {
	_, trusted := c.read()
	return trusted
}

// TrustedMs is NowMs while the clock is trusted. Otherwise it is 0, at which nothing is old or due.
func (c *Clock) TrustedMs() int64 {
	now, trusted := c.read()
	if !trusted {
		return 0
	}
	return now.UnixMilli()
}

// Follow trusts the system's clock through every step, as a broker must that has no other to ask.
func (c *Clock) Follow() { c.verdict.Store(nil) }

// Confirm trusts the system's clock for as long as it makes no step from r.
func (c *Clock) Confirm(r Reading) { c.verdict.Store(&verdict{origin: r.Origin, confirmed: true}) }

// Doubt ends the trust in the system's clock. Now goes on from the time that was last believed.
func (c *Clock) Doubt() {
	if v := c.verdict.Load(); v != nil {
		c.verdict.Store(&verdict{origin: v.origin})
	} else {
		c.Correct(c.Read(), 0)
	}
}

// Correct ends the trust in the system's clock, which was ahead by so much at r, and has Now make up for that.
func (c *Clock) Correct(r Reading, ahead time.Duration) {
	c.verdict.Store(&verdict{origin: r.Origin.Add(-ahead)})
}
