package storage

import "slices"

// A stock consumer asks for more only when it has decoded the last reply, so the time of a late check is added to each of its round
// trips. For a reader that has paused like that, the next batches are checked during its next pause, and then go out by sendfile.
// Both together take a little more CPU than a late check, which is why a reader that comes back at once keeps that. The pause is
// timed for each partition, so it includes the work on the rest of a large reply, which no client decodes at once either.

// noteSentLocked records the end of a send from which its reader will go on.
func (s *Slice) noteSentLocked() {
	if s.mayCheckAhead && !s.wasTruncated() {
		s.segment.NoteSent(s.to, s.log.store.clock.NowMs())
	}
}

// PrepareNext checks about as many bytes as the slice has from its end on, if its reader is likely to pause before it asks for them.
// The caller has sent the slice and all else of its reply. A fault is left for that next read to find, which can report it.
func (s *Slice) PrepareNext() {
	if !s.readerPauses {
		return
	}

	l := s.log
	l.mu.Lock()
	check, needed := s.segment.PlanCheckAhead(s.to, s.Len(), l.store.clock.NowMs())
	if !needed || s.wasTruncated() {
		l.mu.Unlock()
		return
	}
	view, epochs := s.segment.View(), slices.Clone(l.epochs)
	l.mu.Unlock()

	wakePoller()
	if view.RunCheck(&check, epochs) == nil {
		l.rememberCheck(s, check)
	}
}
