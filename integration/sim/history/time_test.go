package history

import (
	"testing"
	"time"
)

// stamped adds a replica of "a b" whose stamps lie that far from now.
func (s *story) stamped(a, b time.Duration) []Record {
	s.log.Delay = time.Hour
	r := s.holds("a b")
	for i, d := range []time.Duration{a, b} {
		r.All[i].TimestampMs = time.Now().Add(d).UnixMilli()
	}
	return r.All
}

func TestDelay(t *testing.T) {
	runStories(t, false, []storyCase{
		{"unread", func(s *story) { s.acked(nil, "a b"); s.stamped(0, 0) }, nil},
		{"read early", func(s *story) { s.acked(nil, "a b"); s.Read(s.NewConsumer("c", false), part, s.stamped(0, 0)[0]) }, []Kind{Early}},
		{"stamped before it was sent", func(s *story) { s.acked(nil, "a b"); s.stamped(-time.Hour, 0) }, []Kind{Early}},
		{"stamps fall", func(s *story) { s.acked(nil, "a b"); s.stamped(time.Hour, 0) }, []Kind{Reordered}},
	})
}

func (s *story) schedule(id string, in time.Duration, txn *Txn) *Write {
	w := s.Send(Write{Producer: "p", Partition: part, ID: id, Key: id[:1], Txn: txn, Due: time.Now().Add(in)})
	s.Ack(w, 100)
	return w
}

func (s *story) replace(old *Write, id string) *Write {
	w := s.Send(Write{Producer: "p", Partition: part, ID: id, Key: old.Key, Due: old.Due, Supersedes: old})
	s.Ack(w, 101)
	return w
}

func TestSchedules(t *testing.T) {
	const past = -time.Hour
	runStories(t, false, []storyCase{
		{"fired in any order", func(s *story) { s.schedule("a", past, nil); s.schedule("b", past, nil); s.holds("b a") }, nil},
		{"early", func(s *story) { s.schedule("a", time.Hour, nil); s.holds("a") }, []Kind{Early}},
		{"never fired", func(s *story) { s.schedule("a", past, nil); s.holds("") }, []Kind{Lost}},
		{"fired twice", func(s *story) { s.schedule("a", past, nil); s.holds("a (a)") }, []Kind{Duplicate, Lost}},
		{"aborted", func(s *story) { s.schedule("a", past, s.Begin("p")); s.holds("") }, nil},
		{"aborted and fired", func(s *story) { s.schedule("a", past, s.Begin("p")); s.holds("(a)") }, []Kind{AbortedRead}},
		{"replaced too late", func(s *story) {
			s.replace(s.schedule("a1", past, nil), "a2")
			s.holds("a1 a2")
		}, nil},
		{"replaced in time and fired", func(s *story) {
			old := s.schedule("a1", past, nil)
			s.replace(old, "a2").ackedAt = old.Due.Add(-time.Second)
			s.holds("a1 a2")
		}, []Kind{Revived}},
	})
}
