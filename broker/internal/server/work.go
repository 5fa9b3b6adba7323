package server

import (
	"time"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// freeItems is how many items a request may list without a claim.
	freeItems = 64
	// ordinaryItems is the most that a request in the ordinary lane lists.
	ordinaryItems = 4096
	// itemWork estimates the memory that it takes to decode and answer one item.
	itemWork = 1 << 10
	// workLease ends the claim of a handler that takes long, since a client can make it wait.
	workLease = time.Second
)

// work is the claim of a request with long lists, from before it is decoded until its reply is encoded.
// Other requests have a nil one.
type work struct {
	lane  *budget
	claim claim
	lapse *time.Timer
}

// claimWork refuses a client's request that lists too much, and waits until there is memory to work on it.
func (c *conn) claimWork(frame []byte) (items int, w *work, err error) {
	if c.session.Peer || len(frame) <= freeItems {
		return 0, nil, nil
	}
	if items, err = protocol.CountItems(frame); err != nil {
		return 0, nil, refusal{err}
	}
	if items <= freeItems {
		return items, nil, nil
	}
	c.holdInput()
	w = &work{lane: c.server.work.pick(items > ordinaryItems)}
	if err := w.lane.grow(c.ctx, &w.claim, items*itemWork); err != nil {
		w.release()
		return 0, nil, err
	}
	return items, w, nil
}

// lapsing starts the lease.
func (w *work) lapsing() *work {
	if w != nil {
		w.lapse = time.AfterFunc(workLease, func() { w.lane.release(&w.claim) })
	}
	return w
}

func (w *work) release() {
	if w != nil && (w.lapse == nil || w.lapse.Stop()) {
		w.lane.release(&w.claim)
	}
}
