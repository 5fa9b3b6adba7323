package server

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// A list item takes a few bytes in a request, and far more once it is decoded and answered. So a request with long lists
// reserves memory by its number of items before it is decoded.

const (
	// freeItems is how many items a request may list without a reservation.
	freeItems = 64
	// freeProduceSize is the size up to which a Produce is not counted, which would cost a fiftieth of a small one's CPU. It has
	// room for a few hundred items at most, and the weight of its reply bounds those.
	freeProduceSize = 1 << 10
	// ordinaryItems is the most that a request in the ordinary pool lists.
	ordinaryItems = 4096
	// bytesPerItem estimates the memory that it takes to decode and answer one item.
	bytesPerItem = 1 << 10
	// describeConfigsWeight is how many items one of DescribeConfigs stands for, since it is answered with dozens of settings.
	describeConfigsWeight = 16
	// longPollLease ends the reservation of a handler that a client can make wait.
	longPollLease = time.Second
)

// decodeReservation is the memory of one request, from before it is decoded until its reply is encoded. A request with
// short lists has a nil one, on which the methods do nothing.
type decodeReservation struct {
	pool        *memoryPool
	reservation reservation
	// lease, if set, releases the memory when it fires.
	lease *time.Timer
}

// reserveDecodeMemory refuses a client's request that lists too much, and waits until there is memory to work on it. It
// also returns the number of items, or 0 if it had no need to count them.
func (c *conn) reserveDecodeMemory(frame []byte) (items int, memory *decodeReservation, err error) {
	key := kmsg.Key(protocol.ParsePrefix(frame).Key)
	isShort := len(frame) <= freeItems // An item takes at least one byte.
	if c.session.Peer || isShort || key == kmsg.Produce && len(frame) <= freeProduceSize {
		return 0, nil, nil
	}
	items, err = protocol.CountItems(frame)
	if err != nil {
		return 0, nil, badRequest{err}
	}

	weight := items
	if key == kmsg.DescribeConfigs {
		weight *= describeConfigsWeight
	}
	if weight <= freeItems {
		return items, nil, nil
	}

	c.countHeldInput()
	memory = &decodeReservation{pool: c.server.decodeMemory.pick(weight > ordinaryItems)}
	if err := memory.pool.grow(c.ctx, c.flow(), &memory.reservation, weight*bytesPerItem); err != nil {
		memory.release()
		return 0, nil, err
	}
	return items, memory, nil
}

// startLease bounds how long a handler that blocks can keep others waiting for memory. Most handlers block for long only
// while the cluster is in trouble, but a few wait for as long as their client asks.
func (r *decodeReservation) startLease(key kmsg.Key) {
	if r == nil {
		return
	}
	lease := stallTimeout
	if key == kmsg.JoinGroup || key == kmsg.SyncGroup || key == kmsg.ShareFetch {
		lease = longPollLease
	}
	r.lease = time.AfterFunc(lease, func() { r.pool.release(&r.reservation) })
}

// release gives the memory back, unless the end of the lease has done so.
func (r *decodeReservation) release() {
	if r != nil && (r.lease == nil || r.lease.Stop()) {
		r.pool.release(&r.reservation)
	}
}
