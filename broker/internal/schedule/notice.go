package schedule

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// notice says that records with these IDs have taken effect in one partition. It supersedes the records with those
// IDs and a lower order in every other, so it may come late, twice or out of turn.
type notice struct {
	order order
	ids   []idHash
}

func appendNotices(b []byte, notices []notice) []byte {
	b = kbin.AppendArrayLen(b, len(notices))
	for _, n := range notices {
		b = kbin.AppendArrayLen(n.order.appendTo(b), len(n.ids))
		for _, id := range n.ids {
			b = append(b, id[:]...)
		}
	}
	return b
}

func readNotices(r *kbin.Reader) (notices []notice) {
	for count := r.ArrayLen(); count > 0 && r.Ok(); count-- {
		n := notice{order: readOrder(r)}
		for ids := r.ArrayLen(); ids > 0 && r.Ok(); ids-- {
			var id idHash
			copy(id[:], r.Span(len(id)))
			n.ids = append(n.ids, id)
		}
		notices = append(notices, n)
	}
	return notices
}

// maxNoticeIDs bounds the IDs of one notice, and about half those of one message.
const maxNoticeIDs = 1000

// outbox holds a partition's notices until every other partition has them.
type outbox struct {
	queue []queuedNotice // by rising decidedAt
	ids   int
	// end is above every batch that the others must hear of. That of an open transaction has no notice yet, but the
	// others must know its order.
	end int64
	// sent is the offset below which they all have everything, and recorded is how far the log says so.
	sent, recorded int64
}

type queuedNotice struct {
	notice
	from      int64 // a replay from here queues it again
	decidedAt int64 // the offset of its batch, or of the marker that committed that
}

func (o *outbox) add(id idHash, r run, decidedAt int64) {
	n := len(o.queue)
	if n == 0 || o.queue[n-1].from != r.offset || len(o.queue[n-1].ids) == maxNoticeIDs {
		o.queue = append(o.queue, queuedNotice{notice{order: r.order}, r.offset, decidedAt})
	}
	last := &o.queue[len(o.queue)-1]
	last.ids = append(last.ids, id)
	o.ids++
	o.end = decidedAt + 1
}

// trim leaves the queue's elements as they are, since a notifier may be reading them.
func (o *outbox) trim(sent int64) {
	for len(o.queue) > 0 && o.queue[0].decidedAt < sent {
		o.ids -= len(o.queue[0].ids)
		o.queue = o.queue[1:]
		o.sent = max(o.sent, sent)
	}
	if len(o.queue) == 0 {
		o.queue = nil
	}
}

func (o *outbox) unrecorded() bool { return o.sent > o.recorded }

// eachSuperseded calls f with the entries that could still be delivered and that the notices supersede.
func (s *state) eachSuperseded(notices []notice, f func(*entry, order)) {
	open := map[idHash][]*entry{}
	for _, offsets := range s.open {
		for _, offset := range offsets {
			if e := s.at(s.search(offset)); !e.is(cancels) {
				open[e.id] = append(open[e.id], e)
			}
		}
	}
	for _, n := range notices {
		for _, id := range n.ids {
			candidates := open[id]
			if e := s.pendingWith(id); e != nil {
				candidates = append(slices.Clip(candidates), e)
			}
			for _, e := range candidates {
				if s.runs.at(e.offset).order.before(n.order) {
					f(e, n.order)
				}
			}
		}
	}
}

// relevant returns those parts of the notices that would change the state.
func (s *state) relevant(notices []notice) (kept []notice) {
	s.eachSuperseded(notices, func(e *entry, by order) {
		if len(kept) == 0 || kept[len(kept)-1].order != by {
			kept = append(kept, notice{order: by})
		}
		last := &kept[len(kept)-1]
		last.ids = append(last.ids, e.id)
	})
	return kept
}

func (s *state) supersede(notices []notice) {
	s.eachSuperseded(notices, func(e *entry, _ order) {
		if e.is(undecided) {
			e.flags |= cancels // it must stay in the index until its transaction ends
		} else {
			s.finish(e)
		}
	})
}
