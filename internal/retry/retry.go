// Package retry spaces out repeated attempts. It is not a supported API.
//
// Nothing here is safe for concurrent use: a Backoff belongs to the one loop that retries. Delays have no jitter, because
// each loop talks to one peer, and the fault simulator's schedules should not vary more than they must.
package retry

import (
	"context"
	"time"
)

// Backoff gives delays that start at Min and double up to Max. If Max is below Min, every delay is Min.
type Backoff struct {
	Min, Max time.Duration

	last time.Duration // It is 0 until an attempt has failed.
}

// Next records a failed attempt and returns how long to wait before the next one.
func (b *Backoff) Next() time.Duration {
	b.last = max(b.Min, min(2*b.last, b.Max))
	return b.last
}

// Last returns the delay that Next gave last, or 0 if nothing has failed since Reset.
func (b *Backoff) Last() time.Duration { return b.last }

// Reset records a successful attempt, so that the next delay is Min again.
func (b *Backoff) Reset() { b.last = 0 }

// Wait records a failed attempt and sleeps for the next delay, as Sleep does.
func (b *Backoff) Wait(ctx context.Context, wake <-chan struct{}) bool {
	return Sleep(ctx, wake, b.Next())
}

// Sleep waits for d, or until wake fires or ctx ends. Wake may be nil. It reports whether ctx is still live.
func Sleep(ctx context.Context, wake <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-wake:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
