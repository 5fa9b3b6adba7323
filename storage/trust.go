package storage

import (
	"math"
	"slices"
)

// trustMs is how long bytes that were written or checked are served without a check. It covers the followers and
// consumers that keep up, whose records go from the page cache to the socket unread.
const trustMs = 1000

func isRecent(ms, nowMs int64) bool { return 0 <= nowMs-ms && nowMs-ms < trustMs }

// writeMark says that a segment's bytes from position on were all written at ms or later.
type writeMark struct{ position, ms int64 }

// recentWrites holds an older mark and a newer, so that the tail is still trusted when one of them runs out.
type recentWrites [2]writeMark

func (w *recentWrites) note(position, nowMs int64) {
	if age := nowMs - w[1].ms; age < 0 || age >= trustMs/2 {
		w[0], w[1] = w[1], writeMark{position, nowMs}
	}
}

// trustedFrom returns the position from which the segment needs no check.
func (w *recentWrites) trustedFrom(nowMs int64) int64 {
	from := int64(math.MaxInt64)
	for _, mark := range w {
		if isRecent(mark.ms, nowMs) {
			from = min(from, mark.position)
		}
	}
	return from
}

// checkedRun is a run of batches that were all found intact at ms or later. It spares a fetch that waits for more bytes
// from checking the same ones at each append.
type checkedRun struct {
	from, to boundary
	ms       int64
}

// checkBeforeServing verifies the batches between two boundaries, other than those that are trusted.
func (l *Log) checkBeforeServing(s *segment, from, to boundary, truncations uint64) error {
	nowMs := l.store.clock.NowMs()
	run := checkedRun{from, from, nowMs}
	l.mu.Lock()
	if s.cursors != nil {
		last := s.cursors.checked
		if last.from.position <= from.position && from.position < last.to.position && isRecent(last.ms, nowMs) {
			run = last
		}
	}
	end := min(to.position, s.written.trustedFrom(nowMs))
	if run.to.position >= end {
		l.mu.Unlock()
		return nil
	}
	v, history := l.viewLocked(s), slices.Clone(l.epochs)
	l.mu.Unlock()

	buffers := &l.store.scanBuffers
	if end-run.to.position < scanChunk/4 {
		buffers = &l.store.seekBuffers // a scanner reads ahead as far as its buffer goes
	}
	scan := v.scan(run.to, buffers)
	defer scan.close()
	for scan.at.position < end {
		next, err := scan.verify(history)
		if err != nil {
			return err
		}
		scan.at = next
	}
	run.to = scan.at
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.truncations.Load() == truncations {
		s.cursorSet().checked = run
	}
	return nil
}
