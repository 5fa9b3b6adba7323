package storage

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// The scrub first runs scrubDelay after a start. It then rests scrubRest
	// times as long as its last pass took, within these bounds.
	scrubDelay   = time.Second
	scrubRest    = 100
	minScrubRest = 10 * time.Second
	maxScrubRest = 24 * time.Hour
	// segmentCost is what opening a segment counts as, in bytes.
	segmentCost = 4 << 10
	minPause    = 50 * time.Millisecond
)

// pause waits, and reports ErrClosed if the store stops first.
func (s *Store) pause(d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-s.stop:
		return ErrClosed
	case <-timer.C:
		return s.failure()
	}
}

// pacer returns a function that holds its caller to a rate in bytes per
// second, and fails once the store stops or the rate is 0.
func (s *Store) pacer(rate func() float64) func(bytes int64) error {
	var owed float64 // seconds
	return func(bytes int64) error {
		select {
		case <-s.stop:
			return ErrClosed
		default:
		}
		perSecond := rate()
		if perSecond <= 0 {
			return errStop
		}
		if owed += float64(bytes) / perSecond; owed < minPause.Seconds() {
			return nil
		}
		wait := time.Duration(min(owed, time.Hour.Seconds()) * float64(time.Second))
		owed = 0
		return s.pause(wait)
	}
}

// runScrub reads all stored batches again and again, slowly, to find damage
// before a reader does.
func (s *Store) runScrub() {
	for rest := scrubDelay; s.pause(rest) == nil; {
		began := time.Now()
		s.scrub(s.pacer(func() float64 { return float64(s.config().LogScrubBytesPerSecond) }))
		rest = max(minScrubRest, min(time.Since(began), maxScrubRest/scrubRest)*scrubRest)
	}
}

func (s *Store) scrub(pace func(int64) error) {
	logs := s.allLogs()
	// In random order, so that frequent restarts do not starve the same logs.
	rand.Shuffle(len(logs), func(i, j int) { logs[i], logs[j] = logs[j], logs[i] })
	for _, l := range logs {
		l.mu.Lock()
		segments := slices.Clone(l.segments)
		l.mu.Unlock()
		for _, g := range segments {
			if pace(segmentCost) != nil {
				return
			}
			err := l.inspect(g, pace)
			if err == nil {
				err = l.checkDerivedFiles(g, pace)
			}
			if !errors.Is(err, errStop) {
				s.warn(err, "cannot check a segment")
			}
		}
	}
}
