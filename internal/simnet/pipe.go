package simnet

import (
	"slices"
	"syscall"
	"time"
)

// chunk is the bytes of one write, or with err set the end of the stream.
type chunk struct {
	data      []byte
	err       error
	arrivesAt time.Time
	heldBy    *Rule // If it is set, the chunk does not arrive until that rule is released.
}

// pipe is one direction of a connection.
type pipe struct {
	from, to *Host
	chunks   []chunk // These have been written and not yet read, oldest first.
	// bytes counts what has been written and not read. Lost bytes count for ever, so that their writer blocks as it would in TCP.
	bytes    int
	ended    bool // The stream has ended, or a filter has dropped the rest of it.
	vanished bool // One of the ends has lost its power or its address.

	reader, writer waiter
}

// sendLocked queues a chunk behind the link's latency.
func (p *pipe) sendLocked(c chunk) {
	p.bytes += len(c.data)
	if p.ended || p.vanished {
		return
	}
	c.arrivesAt = time.Now().Add(p.from.net.latencyLocked(p.from, p.to))
	p.ended = c.err != nil
	p.chunks = append(p.chunks, c)
	if len(p.chunks) == 1 {
		p.reader.wakeByLocked(c.arrivesAt)
	}
}

// stoppedLocked reports whether a fault keeps the chunk from arriving.
func (p *pipe) stoppedLocked(c *chunk) bool {
	if c.heldBy != nil && !c.heldBy.released {
		return true
	}
	// vanishLocked has already removed what was stopped, and the keep-alive error arises at the reader itself.
	if p.vanished {
		return false
	}
	// A paused host's goroutines still run and may close a connection, which a stopped process could not have done.
	if p.from.paused && c.err != nil && !c.arrivesAt.Before(p.from.pausedAt) {
		return true
	}
	// What had arrived before the cut can still be read.
	since, cut := p.from.net.cuts[route{p.from.name, p.to.name}]
	return cut && c.arrivesAt.After(since)
}

// receiveLocked copies what has arrived into buf. If the next chunk is still on its way, next is when it arrives. If next is zero, the
// reader has to wait until it is woken. The end of the stream is reported only by a call that copies nothing.
func (p *pipe) receiveLocked(buf []byte, now time.Time) (n int, next time.Time, err error) {
	for len(p.chunks) > 0 && n < len(buf) {
		c := &p.chunks[0]
		if p.stoppedLocked(c) {
			break
		}
		if c.arrivesAt.After(now) {
			return n, c.arrivesAt, nil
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
		c.data = c.data[copied:]
		if len(c.data) == 0 {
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
	lost := slices.IndexFunc(p.chunks, func(c chunk) bool { return c.arrivesAt.After(now) || p.stoppedLocked(&c) })
	if lost >= 0 {
		p.chunks = p.chunks[:lost]
	}
	p.chunks = append(p.chunks, chunk{err: syscall.ETIMEDOUT, arrivesAt: now.Add(KeepAliveTimeout)})
	p.vanished = true
}

// waiter parks the one goroutine at a time that reads, or writes, a pipe.
type waiter struct {
	inUse    chan struct{} // It is a lock for a whole Read or Write. A wait for a mutex would stop a bubble's clock.
	wake     chan struct{}
	timer    *time.Timer
	parked   bool      // A goroutine is waiting on wake.
	deadline time.Time // It is zero if there is none.
}

func newWaiter() waiter {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return waiter{inUse: make(chan struct{}, 1), wake: make(chan struct{}, 1), timer: timer}
}

func (w *waiter) expiredLocked(now time.Time) bool {
	return !w.deadline.IsZero() && !now.Before(w.deadline)
}

func (w *waiter) wakeLocked() {
	if w.parked {
		notify(w.wake)
	}
}

// wakeByLocked arms the timer for t or the deadline, whichever is set and first.
func (w *waiter) wakeByLocked(t time.Time) {
	if !w.parked {
		return
	}
	deadlineIsSooner := !w.deadline.IsZero() && w.deadline.Before(t)
	if t.IsZero() || deadlineIsSooner {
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
