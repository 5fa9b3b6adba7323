package txn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

const allocateTimeout = 5 * time.Second

// errNoProducerID never reaches a client. It asks Coordinator.update to get a block and run the operation again.
var errNoProducerID = errors.New("no producer ID at hand")

// producerIDs hands out the IDs of one block at a time, which the controller reserves for this broker (KIP-730). A block lives in
// memory only, so a restart abandons the rest of it and never repeats an ID.
type producerIDs struct {
	allocate  func(context.Context) (first, count int64, err error)
	refilling chan struct{} // A one-slot lock, held across allocate.

	mu        sync.Mutex
	next, end int64 // The IDs left are those from next up to end. They are guarded by mu.
}

func newProducerIDs(allocate func(context.Context) (int64, int64, error)) *producerIDs {
	return &producerIDs{allocate: allocate, refilling: make(chan struct{}, 1)}
}

// take returns an ID or errNoProducerID, without blocking.
func (p *producerIDs) take() (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next == p.end {
		return noID, errNoProducerID
	}
	p.next++
	return p.next - 1, nil
}

// refill gets a new block unless another caller just did. Like Kafka, it fails with an error that every client retries.
func (p *producerIDs) refill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, allocateTimeout)
	defer cancel()
	select {
	case p.refilling <- struct{}{}:
		defer func() { <-p.refilling }()
	case <-ctx.Done():
		return kerr.CoordinatorLoadInProgress
	}

	p.mu.Lock()
	left := p.end - p.next
	p.mu.Unlock()
	if left > 0 {
		return nil
	}

	first, count, err := p.allocate(ctx)
	if err != nil {
		return protocol.Errorf(kerr.CoordinatorLoadInProgress, "allocate producer IDs: %v", err)
	}

	p.mu.Lock()
	p.next, p.end = first, first+count
	p.mu.Unlock()
	return nil
}

// NewProducer returns a fresh identity for an idempotent producer that has no transactional ID.
func (c *Coordinator) NewProducer(ctx context.Context) (Producer, error) {
	for {
		if id, err := c.ids.take(); err == nil {
			return Producer{ID: id}, nil
		}
		if err := c.ids.refill(ctx); err != nil {
			return NoProducer(), err
		}
	}
}
