package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/retry"
)

var errUndelivered = errors.New("no broker took the record in time")

// delivery sends records until one fails, or until none has been acknowledged for --timeout.
//
// It does not use kgo's delivery timeout. That counts from a record's timestamp, and a record that is copied with --json brings an
// old timestamp along.
type delivery struct {
	producer           *producer
	ctx                context.Context // It ends at the first failure, which is its cause.
	cancel             context.CancelCauseFunc
	watcherDone        chan struct{} // It is closed when watchForStall has returned.
	sent, acknowledged atomic.Int64
}

func newDelivery(ctx context.Context, p *producer, timeout time.Duration) *delivery {
	d := &delivery{producer: p, watcherDone: make(chan struct{})}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	go d.watchForStall(timeout)
	return d
}

func (d *delivery) watchForStall(timeout time.Duration) {
	defer close(d.watcherDone)
	lastAcknowledged, lastProgress := int64(0), time.Now()
	for retry.Sleep(d.ctx, nil, pollInterval) {
		acknowledged := d.acknowledged.Load()
		waitingForInput := acknowledged == d.sent.Load()
		if acknowledged > lastAcknowledged || waitingForInput {
			lastAcknowledged, lastProgress = acknowledged, time.Now()
		} else if time.Since(lastProgress) > timeout {
			d.cancel(errUndelivered)
		}
	}
}

// send queues the record without waiting for its acknowledgement. It returns false once an earlier one has failed.
func (d *delivery) send(r *kgo.Record) bool {
	if d.ctx.Err() != nil {
		return false
	}
	number := d.sent.Add(1)
	d.producer.produce(d.ctx, r, func(_ *kgo.Record, err error) {
		if errors.Is(err, kerr.PolicyViolation) {
			// kgo drops the broker's message, so the usual reason has to be named here.
			err = fmt.Errorf("%w (a mirror's copy of a topic is read-only until it is promoted)", err)
		}
		if err != nil {
			d.cancel(fmt.Errorf("record %d: %w", number, err))
		} else {
			d.acknowledged.Add(1)
		}
	})
	return true
}

// finish waits for what was sent, and returns the first failure.
func (d *delivery) finish() error {
	err := d.producer.flush(d.ctx)
	err = cmp.Or(context.Cause(d.ctx), err)
	d.cancel(nil)
	<-d.watcherDone
	return err
}
