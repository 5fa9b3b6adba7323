package server

import (
	"time"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/bufpool"
)

const (
	// flushSize is how many bytes of replies may be buffered before they are written, even if more are about to follow.
	flushSize = 64 << 10
	// tlsRecordSize is the most that one TLS record carries.
	tlsRecordSize = 16 << 10
	// maxReusedQueue is the capacity of the largest queue that an idle connection keeps for reuse.
	maxReusedQueue = 8
)

// job is a request whose reply has not been encoded yet.
type job struct {
	correlationID int32
	version       int16
	ordering      ordering
	weight        int
	meter         meter
	// quota is nil unless one applies.
	quota *appliedQuota

	// reply is set if the handler is inline, and so has run already.
	reply Reply

	// The remaining fields are set if the handler may block, and so has not run yet.
	handle  Handler
	request *Request
	frame   *bufpool.Buffer
	memory  *decodeReservation
}

// ready reports whether the job can be finished without blocking.
func (j *job) ready() bool {
	return j.handle == nil && (j.reply.Pending == nil || j.reply.Pending.Ready())
}

// silent reports whether the job has nothing to send or do, as after a Produce with acks=0.
func (j *job) silent() bool {
	finished := j.handle == nil && j.reply.Pending == nil
	return finished && j.reply.Response == nil && !j.reply.Close
}

// submit is called by the reader. It finishes the job itself if nothing has to wait, and otherwise queues it for the writer.
func (c *conn) submit(next job) {
	if next.silent() {
		if next.quota != nil {
			c.chargeQuota(next.quota, next.reply)
		}
		c.stopMeter(next.meter, 0)
		return
	}

	ready := next.ready()
	c.mu.Lock()
	wasRunning := c.writerRunning
	if wasRunning || !ready {
		c.queue = append(c.queue, next)
		c.queueWeight += next.weight
		c.writerRunning = true
		c.writerExclusive = next.ordering == exclusive
	}
	c.mu.Unlock()

	switch {
	case wasRunning:
		// The writer will close the connection when it gets to this job. No later request may start before that.
		if next.reply.Close {
			c.stopping.Store(true)
		}
	case ready:
		c.finish(&next)
	default:
		c.server.startWriter(c)
	}
}

// maybeFlush is called by the reader. It writes the buffered replies if they have at least minBytes, unless the writer
// owns them now.
func (c *conn) maybeFlush(minBytes int) {
	c.mu.Lock()
	writerRunning := c.writerRunning
	c.mu.Unlock()

	if !writerRunning && c.out.Len() >= minBytes {
		c.countHeldInput()
		if len(c.in.unread()) == 0 && !c.stopping.Load() {
			c.out.PrepareAfterFlush()
		}
		c.flush()
	}
}

// writeReplies is the writer. It finishes every job, even after a disconnect, since each holds memory or records.
func (c *conn) writeReplies() {
	var jobs []job
	for {
		jobs = c.takeJobs(jobs)
		if len(jobs) > 0 {
			c.finishJobs(jobs)
			continue
		}
		c.flush()
		if c.tryStopWriter() {
			return
		}
	}
}

// finishJobs encodes the jobs' replies in order. Those that are ready together leave in one write.
func (c *conn) finishJobs(jobs []job) {
	released := 0
	for i := range jobs {
		if !jobs[i].ready() {
			c.flush()
			c.releaseWeight(jobs[released:i])
			released = i
		}

		c.handling.Store(true)
		c.finish(&jobs[i])
		c.markActive()
		c.handling.Store(false)

		if c.out.Len() >= flushSize {
			c.flush()
		}
	}
}

// releaseWeight lets the reader refill the queue while the writer waits, so that the pipeline does not run empty.
func (c *conn) releaseWeight(finished []job) {
	if len(finished) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range finished {
		c.queueWeight -= finished[i].weight
		finished[i].weight = 0
	}
	c.maybeWakeReaderLocked()
}

// takeJobs releases the finished jobs, and returns those that have been queued since.
func (c *conn) takeJobs(finished []job) []job {
	weight := 0
	for i := range finished {
		weight += finished[i].weight
	}
	clear(finished)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.queueWeight -= weight
	c.maybeWakeReaderLocked()

	if len(c.queue) == 0 && cap(finished) <= maxReusedQueue {
		c.queue = finished[:0]
		return nil
	}
	jobs := c.queue
	c.queue = nil
	return jobs
}

// tryStopWriter hands the output back to the reader, unless another job has come.
func (c *conn) tryStopWriter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) > 0 {
		return false
	}
	c.writerRunning, c.writerExclusive = false, false
	c.maybeWakeReaderLocked()
	return true
}

// finish runs the job's handler if that is still to do, waits for its reply, and adds that to the output.
func (c *conn) finish(j *job) {
	defer j.frame.Release()
	defer j.memory.release()

	reply := j.reply
	if j.handle != nil {
		reply = c.runHandler(j.handle, j.request, j.quota)
	}
	for reply.Pending != nil {
		reply = reply.Pending.Wait(c.ctx)
	}
	var chargedAt time.Duration
	if j.quota != nil {
		chargedAt = c.chargeQuota(j.quota, reply)
	}
	c.setHeld(&c.heldRequest, 0)

	before := c.out.Len()
	if err := c.encode(j, reply); err != nil {
		c.server.options.Log.Error().Err(err).Str("client", c.session.RemoteAddr.String()).Msg("closing a connection")
		reply.Close = true
	}
	c.chargeEncoding(j.quota, chargedAt)
	c.stopMeter(j.meter, c.out.Len()-before)
	if reply.Memory != nil {
		reply.Memory.Release()
	}

	if reply.Close {
		c.logClosing(reply.Cause)
		c.flushAndClose()
	}
}

// encode adds a reply to the output, which takes over its records.
func (c *conn) encode(j *job, reply Reply) error {
	if reply.Response == nil || c.closed.Load() {
		protocol.ReleaseAll(reply.Records)
		return nil
	}
	if reply.Response.GetVersion() != j.version {
		reply.Response.SetVersion(j.version)
	}
	return c.out.Add(j.correlationID, reply.Response, reply.Records)
}

func (c *conn) flushAndClose() {
	c.stopping.Store(true)
	// The deadline keeps a client that does not read from delaying the close.
	_ = c.socket.SetWriteDeadline(time.Now().Add(closeGrace))
	c.flush()
	c.closeNow()
}

// flush writes the buffered replies. It blocks for as long as the client does not read, and so counts them as held.
func (c *conn) flush() {
	memory := c.out.Memory()
	secured, isTLS := c.socket.(*auth.TLSConn)
	gathers := isTLS && c.out.Len() > tlsRecordSize
	if gathers {
		memory += auth.GatherSize * 3 / 2 // The half is for the piece of a file that is being encrypted.
	}
	if memory > uncountedBytes {
		c.setHeld(&c.heldOutput, memory)
		defer c.setHeld(&c.heldOutput, 0)
	}

	if c.closed.Load() {
		c.out.Discard()
		return
	}

	var err error
	if gathers {
		err = secured.Gather(c.writeOutput)
	} else {
		err = c.writeOutput()
	}
	if err != nil {
		c.server.options.Log.Debug().Err(err).Str("client", c.session.RemoteAddr.String()).Msg("cannot send a reply")
		c.closeNow()
	}
}

func (c *conn) writeOutput() error { return c.out.Flush(c.socket, c.markActive) }
