package server

import (
	"errors"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka handles one request of a connection at a time, and clients rely on that order. Produce requests alone may overlap
// here: each has appended its batches before the next starts, and only their waits for replication run side by side.

// ordering says what a request needs of the earlier ones before it may start.
type ordering int8

const (
	// notBlocked is the value of conn.blocked while the reader waits for nothing.
	notBlocked ordering = iota
	// An exclusive request starts when all earlier replies are finished.
	exclusive
	// A pipelined request starts when the unfinished replies are all for Produce, and not too many.
	pipelined
)

// The queue of replies is bounded by weight, since a reply grows with the partitions that its request names. About a
// thousand small replies fit. A Produce also weighs by its size, so that at most about 4 MiB of a connection's records
// wait for their commit.
const (
	maxQueueWeight     = 16 << 10
	requestWeight      = 16
	bytesPerWeight     = 256
	nameBytesPerWeight = 64
)

var errStopping = errors.New("the connection is closing")

func orderingOf(key int16) ordering {
	if key == int16(kmsg.Produce) {
		return pipelined
	}
	return exclusive
}

func weightOf(body kmsg.Request, size int) int {
	weight := requestWeight
	if req, ok := body.(*kmsg.ProduceRequest); ok {
		weight += size / bytesPerWeight
		for i := range req.Topics {
			weight += 1 + len(req.Topics[i].Topic)/nameBytesPerWeight + len(req.Topics[i].Partitions)
		}
	}
	return weight
}

func (c *conn) canStartLocked(next ordering) bool {
	canOverlap := next == pipelined && !c.writerExclusive && c.queueWeight < maxQueueWeight
	return !c.writerRunning || canOverlap
}

// maybeWakeReaderLocked wakes the reader if the request that it is blocked on can start now.
func (c *conn) maybeWakeReaderLocked() {
	if c.blocked != notBlocked && c.canStartLocked(c.blocked) {
		c.interruptReaderLocked()
	}
}

// awaitEarlierReplies waits until a request with that ordering may start. It reads ahead meanwhile, as far as the buffer
// allows, because only a read can tell that the client has gone and the handlers should give up.
func (c *conn) awaitEarlierReplies(next ordering) error {
	for {
		canStart, err := c.startOrBlock(next)
		if canStart || err != nil {
			return err
		}

		c.countHeldInput()
		canReadAhead := c.readErr == nil && len(c.in.unread()) < readSize
		if !canReadAhead {
			<-c.wake
			continue
		}
		err = c.in.read()
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			// What has arrived is still handled, since a client may send with acks=0 and leave.
			c.readErr = err
			c.cancel()
		}
	}
}

// startOrBlock reports whether a request may start. If it may not, the writer will interrupt the reader once it may.
func (c *conn) startOrBlock(next ordering) (canStart bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()

	wasBlocked := c.blocked != notBlocked
	c.blocked = notBlocked
	if c.stopping.Load() {
		return false, errStopping
	}
	if wasBlocked {
		// An interruption has left a deadline in the past.
		_ = c.socket.SetReadDeadline(time.Time{})
	}

	if c.canStartLocked(next) {
		return true, nil
	}
	c.blocked = next
	return false, nil
}

// joinWriter waits until the writer has finished all its jobs, even on a connection that is closing.
func (c *conn) joinWriter() {
	for {
		c.mu.Lock()
		c.blocked = exclusive
		running := c.writerRunning
		c.mu.Unlock()

		if !running {
			return
		}
		<-c.wake
	}
}
