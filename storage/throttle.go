package storage

import (
	"errors"
	"time"

	"github.com/klamm-mq/klamm/internal/rate"
	"github.com/klamm-mq/klamm/internal/retry"
)

const (
	// A throttle lets its debt grow to minSleep before it sleeps, so that small batches do not each cost a timer.
	minSleep = 50 * time.Millisecond
	// maxSleep keeps a tiny rate from outlasting its own correction by much.
	maxSleep = time.Hour
)

// errRateIsZero ends work whose rate has been set to 0, which turns it off.
var errRateIsZero = errors.New("the rate is 0")

// newThrottle returns a function that is told of the bytes that one goroutine has read, and sleeps to hold it to a rate. The
// rate is asked for each time, so a change takes effect at once. The function fails once the store closes.
func (s *Store) newThrottle(bytesPerSecond func() float64) func(bytes int64) error {
	var account rate.Account
	began := time.Now()
	return func(bytes int64) error {
		if s.running.Err() != nil {
			return ErrClosed
		}
		limit := bytesPerSecond()
		if limit <= 0 {
			return errRateIsZero
		}

		debt := account.Charge(bytes, limit, time.Since(began), maxSleep)
		if debt < minSleep {
			return nil
		}
		return s.sleep(debt)
	}
}

// sleep waits for d. It fails if the store closes first, or has failed.
func (s *Store) sleep(d time.Duration) error {
	if !retry.Sleep(s.running, nil, d) {
		return ErrClosed
	}
	return s.failure()
}
