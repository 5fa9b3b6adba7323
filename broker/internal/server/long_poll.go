package server

import "time"

// maxReaderPoll is how long the reader waits for a LongPoll before it leaves that to the writer. It cannot notice a disconnect
// meanwhile. The time is a little over the wait that Kafka's clients and followers ask for by default.
const maxReaderPoll = 600 * time.Millisecond

// awaitPoll waits a while for c.poll and then submits it, ready or not. The request is exclusive, so no writer runs.
func (c *conn) awaitPoll() {
	next := c.poll
	c.poll = job{}

	// With further requests unread, the wait would pin their buffer without its being counted.
	if len(c.in.unread()) == 0 {
		c.maybeFlush(1)
		c.setReaderPolls(true)
		if !c.stopping.Load() {
			next.reply.Pending.(LongPoll).WaitAtMost(c.ctx, maxReaderPoll)
		}
		c.setReaderPolls(false)
	}
	c.submit(next)

	// A drain that came just now has found neither the reader nor the writer waiting.
	if c.stopping.Load() {
		c.cancel()
	}
}

func (c *conn) setReaderPolls(polls bool) {
	c.handling.Store(polls)
	c.markActive()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readerPolls = polls
}
