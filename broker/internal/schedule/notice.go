package schedule

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/private"
)

// maxNoticeIDs bounds the IDs of one notice. A message is closed once it has this many, so it holds fewer than twice as many.
const maxNoticeIDs = 1000

// notice says that records with these IDs have taken effect in one partition. In every other, it supersedes the records with those
// IDs and a lower order. Since it never touches a higher one, it may arrive late, twice or out of turn.
type notice struct {
	order order
	ids   []idHash
}

func appendNotices(b []byte, notices []notice) []byte {
	b = kbin.AppendArrayLen(b, len(notices))
	for _, n := range notices {
		b = n.order.appendTo(b)
		b = kbin.AppendArrayLen(b, len(n.ids))
		for _, id := range n.ids {
			b = append(b, id[:]...)
		}
	}
	return b
}

func readNotices(r *kbin.Reader) (notices []notice) {
	for noticesLeft := r.ArrayLen(); noticesLeft > 0 && r.Ok(); noticesLeft-- {
		n := notice{order: readOrder(r)}
		for idsLeft := r.ArrayLen(); idsLeft > 0 && r.Ok(); idsLeft-- {
			var id idHash
			copy(id[:], r.Span(len(id)))
			n.ids = append(n.ids, id)
		}
		notices = append(notices, n)
	}
	return notices
}

// outbox holds a partition's notices until every other partition has them. A replay of the log fills it again.
type outbox struct {
	queue []queuedNotice // It is sorted by decidedAt.
	ids   int            // It counts the IDs in queue.
	// end is above every batch that the others must hear of. That includes the batches of open transactions: they have no notice yet,
	// but the others must observe their ticks.
	end int64
	// sent is the offset below which all the others have everything. recorded is how far a control record in the log says so.
	sent, recorded int64
}

type queuedNotice struct {
	notice
	replayFrom int64 // A replay from this offset queues the notice again.
	decidedAt  int64 // It is the offset of the notice's batch, or of the marker that committed that batch.
}

// maybeAdd queues the notice of a client's record that takes effect, if the record has an ID and an order.
func (o *outbox) maybeAdd(id idHash, run orderRun, decidedAt int64) {
	if !id.isSet() || !run.order.isSet() {
		return
	}

	last := len(o.queue) - 1
	joinsLast := last >= 0 && o.queue[last].replayFrom == run.offset && len(o.queue[last].ids) < maxNoticeIDs
	if !joinsLast {
		o.queue = append(o.queue, queuedNotice{notice: notice{order: run.order}, replayFrom: run.offset, decidedAt: decidedAt})
		last++
	}
	o.queue[last].ids = append(o.queue[last].ids, id)
	o.ids++
	o.end = decidedAt + 1
}

// dropSent forgets the notices that were decided below an offset. It does not clear the queue's elements, since a notifier may be
// reading them.
func (o *outbox) dropSent(sent int64) {
	for len(o.queue) > 0 && o.queue[0].decidedAt < sent {
		o.ids -= len(o.queue[0].ids)
		o.queue = o.queue[1:]
		o.sent = max(o.sent, sent)
	}
	if len(o.queue) == 0 {
		o.queue = nil // This lets go of the array.
	}
}

func (o *outbox) sentIsUnrecorded() bool { return o.sent > o.recorded }

// eachSuperseded calls visit with each timer that could still be delivered and that a notice supersedes, and that notice's order.
func (s *state) eachSuperseded(notices []notice, visit func(*entry, order)) {
	// The index knows only decided entries by their IDs.
	undecidedByID := map[idHash][]*entry{}
	for e := range s.undecidedEntries {
		if !e.is(cancels) {
			undecidedByID[e.id] = append(undecidedByID[e.id], e)
		}
	}

	for _, n := range notices {
		for _, id := range n.ids {
			candidates := undecidedByID[id]
			if e := s.pendingWithID(id); e != nil {
				candidates = append(slices.Clip(candidates), e)
			}
			for _, e := range candidates {
				if s.runs.at(e.offset).order.before(n.order) {
					visit(e, n.order)
				}
			}
		}
	}
}

// relevantNotices returns those parts of the notices that would change the state. Most often there are none, because a client sends
// each ID to one partition, and then nothing needs to be written.
func (s *state) relevantNotices(notices []notice) (relevant []notice) {
	s.eachSuperseded(notices, func(e *entry, by order) {
		if len(relevant) == 0 || relevant[len(relevant)-1].order != by {
			relevant = append(relevant, notice{order: by})
		}
		last := &relevant[len(relevant)-1]
		last.ids = append(last.ids, e.id)
	})
	return relevant
}

func (s *state) applyNotices(notices []notice) {
	s.eachSuperseded(notices, func(e *entry, _ order) {
		if !e.is(undecided) {
			s.finish(e, private.TimerSuperseded)
			return
		}
		if s.trace != nil {
			s.trace.noteEnd(s, e, private.TimerSuperseded)
		}
		// The entry must stay in the index until its transaction ends. As a cancellation it will never be delivered.
		e.flags |= cancels
	})
}
