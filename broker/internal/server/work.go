package server

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// freeItems is how many items a request may list without a claim.
	freeItems = 64
	// ordinaryItems is the most that a request in the ordinary lane lists.
	ordinaryItems = 4096
	// itemWork estimates the memory that it takes to decode and answer one item.
	itemWork = 1 << 10
	// configsWeight is how many items one of DescribeConfigs stands for: it is answered with dozens of settings.
	configsWeight = 16
	// workLease ends the claim of a handler that a client can make wait.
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
	weight := items
	if protocol.ParsePrefix(frame).Key == int16(kmsg.DescribeConfigs) {
		weight *= configsWeight
	}
	if weight <= freeItems {
		return items, nil, nil
	}
	c.holdInput()
	w = &work{lane: c.server.work.pick(weight > ordinaryItems)}
	if err := w.lane.grow(c.ctx, &w.claim, weight*itemWork); err != nil {
		w.release()
		return 0, nil, err
	}
	return items, w, nil
}

// lapsing starts the lease of a handler that may block. Most do so for long only while the cluster is in trouble.
func (w *work) lapsing(key kmsg.Key) *work {
	if w == nil {
		return nil
	}
	lease := stallTimeout
	if key == kmsg.JoinGroup || key == kmsg.SyncGroup || key == kmsg.ShareFetch {
		lease = workLease
	}
	w.lapse = time.AfterFunc(lease, func() { w.lane.release(&w.claim) })
	return w
}

func (w *work) release() {
	if w != nil && (w.lapse == nil || w.lapse.Stop()) {
		w.lane.release(&w.claim)
	}
}
