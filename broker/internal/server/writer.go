package server

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/bufpool"
)

const (
	// flushSize is how much may gather before it is written, more to come or not.
	flushSize = 64 << 10

	maxSpareWriters = 64
)

// job is a request whose reply has not been encoded yet.
type job struct {
	correlationID int32
	version       int16
	turn          turn
	weight        int
	reply         Reply
	meter         meter
	account       *account // Nil unless a quota applies.

	// For a handler that may block, and so has not run yet.
	handle  func(context.Context, *Request) Reply
	request *Request
	frame   *bufpool.Buffer
	work    *work
}

func (j *job) ready() bool {
	return j.handle == nil && (j.reply.Pending == nil || j.reply.Pending.Ready())
}

// submit is called by the reader. It finishes j itself if nothing has to wait.
func (c *conn) submit(j job) {
	if j.handle == nil && j.reply.Pending == nil && j.reply.Response == nil && !j.reply.Close {
		if j.account != nil {
			c.settle(j.account, j.reply)
		}
		c.stopMeter(j.meter, 0)
		return
	}
	ready := j.ready()
	c.mu.Lock()
	writing := c.writing
	if writing || !ready {
		c.queue, c.weight = append(c.queue, j), c.weight+j.weight
		c.writing, c.exclusive = true, j.turn == alone
	}
	c.mu.Unlock()
	switch {
	case writing:
		if j.reply.Close {
			c.stopping.Store(true)
		}
	case ready:
		c.finish(&j)
	default:
		c.server.startWriter(c)
	}
}

// startWriter runs c's writer, on a spare goroutine if there is one: a new one would spend
// a sixth of a small request on growing its stack.
func (s *Server) startWriter(c *conn) {
	select {
	case s.toSpareWriter <- c:
	default:
		s.running.Go(func() {
			for c := c; c != nil; c = s.awaitWriting() {
				c.writeReplies()
			}
		})
	}
}

// awaitWriting returns the next connection that needs a writer, or nil if the caller is not needed.
func (s *Server) awaitWriting() *conn {
	defer s.spareWriters.Add(-1)
	if s.spareWriters.Add(1) > maxSpareWriters {
		return nil
	}
	select {
	case c := <-s.toSpareWriter:
		return c
	case <-s.closing:
		return nil
	}
}

// flushIfIdle is called by the reader. It writes if at least n bytes have
// gathered, unless that is now the writer's task.
func (c *conn) flushIfIdle(n int) {
	c.mu.Lock()
	writing := c.writing
	c.mu.Unlock()
	if !writing && c.out.Len() >= n {
		c.holdInput()
		c.flush()
	}
}

// writeReplies is the writer. It finishes every job, even after a disconnect.
func (c *conn) writeReplies() {
	var jobs []job
	for {
		if jobs = c.nextJobs(jobs); len(jobs) == 0 {
			c.flush()
			if c.retire() {
				return
			}
		}
		released := 0
		for i := range jobs {
			if !jobs[i].ready() {
				c.flush()
				c.releaseWeight(jobs[released:i])
				released = i
			}
			c.waiting.Store(true)
			c.finish(&jobs[i])
			c.touch()
			c.waiting.Store(false)
			if c.out.Len() >= flushSize {
				c.flush()
			}
		}
	}
}

// releaseWeight lets the reader refill the queue while the writer waits, so that the overlap never runs dry.
func (c *conn) releaseWeight(finished []job) {
	if len(finished) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range finished {
		c.weight -= finished[i].weight
		finished[i].weight = 0
	}
	c.offerTurnLocked()
}

// nextJobs trades the finished jobs for those queued since.
func (c *conn) nextJobs(finished []job) []job {
	weight := 0
	for i := range finished {
		weight += finished[i].weight
	}
	clear(finished)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.weight -= weight
	c.offerTurnLocked()
	if len(c.queue) == 0 && cap(finished) <= keptJobs {
		c.queue = finished[:0]
		return nil
	}
	jobs := c.queue
	c.queue = nil
	return jobs
}

// keptJobs is the largest queue that an idle connection keeps for reuse.
const keptJobs = 8

// retire hands the output back to the reader, unless another job has come.
func (c *conn) retire() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) > 0 {
		return false
	}
	c.writing, c.exclusive = false, false
	c.offerTurnLocked()
	return true
}

// finish waits for j's reply and encodes it.
func (c *conn) finish(j *job) {
	defer j.frame.Release()
	defer j.work.release()
	reply := j.reply
	if j.handle != nil {
		reply = j.handle(c.ctx, j.request)
	}
	for reply.Pending != nil {
		reply = reply.Pending.Wait(c.ctx)
	}
	if j.account != nil {
		c.settle(j.account, reply)
	}
	c.hold(&c.heldRequest, 0)
	gathered := c.out.Len()
	if reply.Response == nil || c.hungUp.Load() {
		protocol.ReleaseAll(reply.Records)
	} else {
		if reply.Response.GetVersion() != j.version {
			reply.Response.SetVersion(j.version)
		}
		if err := c.out.Add(j.correlationID, reply.Response, reply.Records); err != nil {
			c.server.options.Log.Error().Err(err).Str("client", c.session.RemoteAddr.String()).Msg("closing a connection")
			reply.Close = true
		}
	}
	c.stopMeter(j.meter, c.out.Len()-gathered)
	if reply.Close {
		c.logRefusal(reply.Cause)
		// The deadline keeps a client that does not read from delaying the close.
		c.stopping.Store(true)
		_ = c.nc.SetWriteDeadline(time.Now().Add(closeGrace))
		c.flush()
		c.hangUp()
	}
}

func (c *conn) flush() {
	if memory := c.out.Memory(); memory > freeToHold {
		c.hold(&c.heldOutput, memory)
		defer c.hold(&c.heldOutput, 0)
	}
	if c.hungUp.Load() {
		c.out.Discard()
	} else if err := c.out.Flush(c.nc, c.touch); err != nil {
		c.server.options.Log.Debug().Err(err).Str("client", c.session.RemoteAddr.String()).Msg("cannot send a reply")
		c.hangUp()
	}
}
