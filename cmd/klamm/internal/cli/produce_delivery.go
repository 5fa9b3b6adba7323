package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var errUndelivered = errors.New("no broker took the record in time")

// delivery sends records until one fails. It keeps its own time, because kgo
// counts a record's from its timestamp, which a copied record brings along.
type delivery struct {
	producer           *producer
	ctx                context.Context
	cancel             context.CancelCauseFunc
	watched            chan struct{}
	sent, acknowledged atomic.Int64
}

func newDelivery(ctx context.Context, p *producer, timeout time.Duration) *delivery {
	d := &delivery{producer: p, watched: make(chan struct{})}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	go d.watch(timeout)
	return d
}

func (d *delivery) watch(timeout time.Duration) {
	defer close(d.watched)
	seen, since := int64(0), time.Now()
	for pause(d.ctx) == nil {
		if n := d.acknowledged.Load(); n > seen || n == d.sent.Load() {
			seen, since = n, time.Now()
		} else if time.Since(since) > timeout {
			d.cancel(errUndelivered)
		}
	}
}

func (d *delivery) send(r *kgo.Record) bool {
	if d.ctx.Err() != nil {
		return false
	}
	number := d.sent.Add(1)
	d.producer.produce(d.ctx, r, func(_ *kgo.Record, err error) {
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
	<-d.watched
	return err
}
