package storage

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/klamm-mq/klamm/storage/segment"
)

const (
	firstScrubDelay = time.Second
	// After a pass, the scrub rests scrubRestFactor times as long as the pass took, within these bounds.
	scrubRestFactor = 100
	minScrubRest    = 10 * time.Second
	maxScrubRest    = 24 * time.Hour

	// segmentOpenCost is what opening a segment counts as, in bytes, so that many tiny segments are throttled too.
	segmentOpenCost = 4 << 10
)

// runScrub reads all that is stored, again and again and slowly. It finds damage in records that nobody reads, while other
// replicas still have good copies.
func (s *Store) runScrub() {
	for rest := firstScrubDelay; s.sleep(rest) == nil; {
		began := time.Now()
		s.scrub(s.newThrottle(func() float64 { return float64(s.config().LogScrubBytesPerSecond) }))

		took := min(time.Since(began), maxScrubRest/scrubRestFactor)
		rest = max(minScrubRest, took*scrubRestFactor)
	}
}

// scrub makes one pass over every segment of every log.
func (s *Store) scrub(throttle func(bytes int64) error) {
	// The order is random, so that frequent restarts do not starve the same logs.
	logs := s.unsortedLogs()
	rand.Shuffle(len(logs), func(i, j int) { logs[i], logs[j] = logs[j], logs[i] })

	for _, l := range logs {
		for _, next := range l.copySegments() {
			if throttle(segmentOpenCost) != nil {
				return
			}

			err := l.checkSegment(next, throttle)
			if err == nil {
				err = l.checkDerivedFiles(next, throttle)
			}
			if !errors.Is(err, errRateIsZero) {
				s.warn(err, "cannot check a segment")
			}
		}
	}
}

// checkDerivedFiles reads a segment's indexes and snapshot in full. They follow from the log, so a bad one is made anew, and is
// not damage.
func (l *Log) checkDerivedFiles(s *segment.Segment, throttle func(bytes int64) error) error {
	return l.retryRead(func() error {
		l.mu.Lock()
		view := s.View()
		l.mu.Unlock()
		if s.File().IsRetired() || l.discarding.Load() {
			return nil
		}

		if err := view.CheckIndexes(); err != nil {
			return err
		}
		if err := l.maybeCheckAborts(&view); err != nil {
			return err
		}
		if err := l.maybeRebuildSnapshot(&view); err != nil {
			return err
		}
		return throttle(view.IndexBytes())
	})
}
