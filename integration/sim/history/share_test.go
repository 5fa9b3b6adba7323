package history

import (
	"testing"
	"time"
)

// takes delivers the record at offset 0 in a leader epoch.
func (s *story) takes(q *Queue, id string, leaderEpoch int32) *Delivery {
	return s.Delivered(q, s.SendShareFetch(leaderEpoch), part, recordOf(id, 0))
}

func (s *story) finishes(d *Delivery, leaderEpoch int32) {
	s.Finishing(d)
	s.Finished(d, leaderEpoch)
}

// queue reads a log that holds "a".
func (s *story) queue() *Queue {
	s.acked(nil, "a")
	s.holds("a")
	return s.NewQueue("q", true, part)
}

func TestQueues(t *testing.T) {
	again := func(finishedIn, deliveredIn int32) func(*story) {
		return func(s *story) {
			q := s.queue()
			s.finishes(s.takes(q, "a", finishedIn), finishedIn)
			s.takes(q, "a", deliveredIn)
		}
	}
	aborted := func(committed bool) func(*story) {
		return func(s *story) {
			s.acked(s.Begin("p"), "a")
			s.holds("(a)")
			s.Finishing(s.takes(s.NewQueue("q", committed, part), "a", 0))
		}
	}
	runStories(t, false, []storyCase{
		{"released, then finished", func(s *story) { q := s.queue(); s.takes(q, "a", 0); s.finishes(s.takes(q, "a", 0), 0) }, nil},
		{"again after doubt", func(s *story) { q := s.queue(); s.Finishing(s.takes(q, "a", 0)); s.takes(q, "a", 1) }, nil},
		{"never delivered", func(s *story) { s.queue() }, []Kind{Skipped}},
		{"released and dropped", func(s *story) { s.takes(s.queue(), "a", 0) }, []Kind{Skipped}},
		{"never written", func(s *story) { s.Finishing(s.takes(s.queue(), "b", 0)) }, []Kind{Phantom}},
		{"again from the same leader", again(1, 1), []Kind{Redelivered}},
		{"again from the next leader", again(1, 2), []Kind{Redelivered}},
		{"again from a deposed leader", again(1, 0), nil},
		{"again to a fetch that was under way", func(s *story) {
			q := s.queue()
			first, waiting := s.takes(q, "a", 0), s.SendShareFetch(0)
			s.finishes(first, 0)
			s.Delivered(q, waiting, part, recordOf("a", 0))
		}, nil},
		{"aborted, with read_committed", aborted(true), []Kind{AbortedRead}},
		{"aborted, with read_uncommitted", aborted(false), nil},
		{"early", func(s *story) {
			s.acked(nil, "a b")
			q := s.NewQueue("q", true, part)
			for _, r := range s.stamped(0, time.Second) {
				s.Finishing(s.Delivered(q, ShareFetch{}, part, r))
			}
		}, []Kind{Early}},
	})
}
