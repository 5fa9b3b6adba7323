package simnet

import (
	"slices"
	"syscall"
	"time"
)

// chunk is the bytes of one write, or with err set the end of the stream.
type chunk struct {
	data    []byte
	err     error
	arrives time.Time
	heldBy  *Rule
}

// pipe is one direction of a connection.
type pipe struct {
	from, to *Host
	chunks   []chunk
	bytes    int
	ended    bool // the last chunk is the end of the stream
	vanished bool // nothing more gets through

	reader, writer waiter
}

// sendLocked queues a chunk behind the link's latency.
func (p *pipe) sendLocked(c chunk) {
	p.bytes += len(c.data)
	if p.ended || p.vanished {
		return
	}
	c.arrives = time.Now().Add(p.from.net.latencyLocked(p.from, p.to))
	p.ended = c.err != nil
	p.chunks = append(p.chunks, c)
	if len(p.chunks) == 1 {
		p.reader.wakeByLocked(c.arrives)
	}
}

// stoppedLocked reports whether a fault keeps the chunk from arriving.
func (p *pipe) stoppedLocked(c *chunk) bool {
	if c.heldBy != nil && !c.heldBy.released {
		return true
	}
	if p.vanished {
		return false
	}
	if p.from.paused && c.err != nil && !c.arrives.Before(p.from.pausedAt) {
		return true
	}
	since, cut := p.from.net.cuts[route{p.from.name, p.to.name}]
	return cut && c.arrives.After(since)
}

// receiveLocked copies what has arrived. With nothing to give it says when to
// look again; the zero time means when woken.
func (p *pipe) receiveLocked(buf []byte, now time.Time) (n int, next time.Time, err error) {
	for len(p.chunks) > 0 && n < len(buf) {
		c := &p.chunks[0]
		if p.stoppedLocked(c) {
			break
		}
		if c.arrives.After(now) {
			return n, c.arrives, nil
		}
		if c.err != nil {
			if n == 0 {
				err = c.err
			}
			break
		}
		copied := copy(buf[n:], c.data)
		n += copied
		p.bytes -= copied
		if c.data = c.data[copied:]; len(c.data) == 0 {
			p.chunks = slices.Delete(p.chunks, 0, 1)
		}
	}
	return n, time.Time{}, err
}

// vanishLocked loses what has not arrived, and all that follows. The reader
// learns of it only from keep-alive.
func (p *pipe) vanishLocked() {
	if p.vanished {
		return
	}
	now := time.Now()
	lost := slices.IndexFunc(p.chunks, func(c chunk) bool { return c.arrives.After(now) || p.stoppedLocked(&c) })
	if lost >= 0 {
		p.chunks = p.chunks[:lost]
	}
	p.chunks = append(p.chunks, chunk{err: syscall.ETIMEDOUT, arrives: now.Add(KeepAliveTimeout)})
	p.vanished = true
}

// waiter parks the one goroutine at a time that reads, or writes, a pipe.
type waiter struct {
	turn     chan struct{} // held for a whole Read or Write
	wake     chan struct{}
	timer    *time.Timer
	parked   bool
	deadline time.Time
}

func newWaiter() waiter {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return waiter{turn: make(chan struct{}, 1), wake: make(chan struct{}, 1), timer: timer}
}

func (w *waiter) expiredLocked(now time.Time) bool {
	return !w.deadline.IsZero() && !now.Before(w.deadline)
}

func (w *waiter) wakeLocked() {
	if w.parked {
		poke(w.wake)
	}
}

// wakeByLocked arms the timer for t or the deadline, whichever is set and first.
func (w *waiter) wakeByLocked(t time.Time) {
	if !w.parked {
		return
	}
	if t.IsZero() || !w.deadline.IsZero() && w.deadline.Before(t) {
		t = w.deadline
	}
	if !t.IsZero() {
		w.timer.Reset(time.Until(t))
	}
}

// parkLocked drops the network's lock until woken, or until t or the deadline.
func (w *waiter) parkLocked(n *Network, t time.Time) {
	w.parked = true
	w.wakeByLocked(t)
	n.mu.Unlock()
	select {
	case <-w.wake:
		w.timer.Stop()
	case <-w.timer.C:
	}
	n.mu.Lock()
	w.parked = false
}
