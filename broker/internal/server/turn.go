package server

import (
	"errors"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// turn says what a request needs of the earlier ones before it may start.
type turn int8

const (
	// alone: all earlier replies are finished.
	alone turn = iota + 1
	// overlapping: any unfinished ones are for Produce, and not too many.
	overlapping
)

// The reply queue is bounded by weight, since a reply grows with the partitions
// that its request names. About a thousand small replies fit. A Produce also weighs
// by its size, so that a connection has about 4 MiB at most that wait for their commit.
const (
	maxQueueWeight = 16 << 10
	requestWeight  = 16
	bytesPerWeight = 256
)

func turnOf(key int16) turn {
	if key == int16(kmsg.Produce) {
		return overlapping
	}
	return alone
}

func weightOf(body kmsg.Request, size int) int {
	weight := requestWeight
	if produce, ok := body.(*kmsg.ProduceRequest); ok {
		weight += size / bytesPerWeight
		for i := range produce.Topics {
			weight += 1 + len(produce.Topics[i].Topic)/64 + len(produce.Topics[i].Partitions)
		}
	}
	return weight
}

func (c *conn) hasTurnLocked(t turn) bool {
	return !c.writing || t == overlapping && !c.exclusive && c.weight < maxQueueWeight
}

// offerTurnLocked wakes the reader if it can go on.
func (c *conn) offerTurnLocked() {
	if c.blocked != 0 && c.hasTurnLocked(c.blocked) {
		c.interruptLocked()
	}
}

// awaitTurn reads ahead while it waits, as far as the buffer allows, because only
// a read can tell that the client has gone and the handlers should give up.
func (c *conn) awaitTurn(t turn) error {
	for {
		c.mu.Lock()
		stopping, ready := c.stopping.Load(), c.hasTurnLocked(t)
		if c.blocked != 0 && !stopping {
			_ = c.nc.SetReadDeadline(time.Time{})
		}
		if c.blocked = t; stopping || ready {
			c.blocked = 0
		}
		c.mu.Unlock()
		switch {
		case stopping:
			return errStopping
		case ready:
			return nil
		case c.readErr != nil || len(c.in.unread()) >= readSize:
			c.holdInput()
			<-c.wake
		default:
			c.holdInput()
			if err := c.in.read(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				// What has arrived is still handled: a client may send with acks=0 and leave.
				c.readErr = err
				c.cancel()
			}
		}
	}
}

func (c *conn) joinWriter() {
	for {
		c.mu.Lock()
		c.blocked = alone
		writing := c.writing
		c.mu.Unlock()
		if !writing {
			return
		}
		<-c.wake
	}
}
