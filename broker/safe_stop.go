package broker

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// AwaitSafeStop begins a clean stop, which Close must finish. The broker serves
// on while the quorum or some partition's min.insync.replicas needs it, until
// controlled.shutdown.wait.ms has passed or ctx ends. Close waits in the same
// way, and a broker waits only once, so call this first to cut the wait short.
func (b *Broker) AwaitSafeStop(ctx context.Context) {
	limit := b.static.ControlledShutdownWait
	if limit == 0 || !b.handsOver() {
		return
	}
	if !b.stopRequestedAt.CompareAndSwap(nil, new(time.Now())) {
		select {
		case <-b.stopWaitOver:
		case <-ctx.Done():
		}
		return
	}
	defer close(b.stopWaitOver)

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(b.ctx, cancel)()
	if err := b.meta.AwaitSafeStop(ctx); err != nil && b.ctx.Err() == nil {
		b.log.Warn().Str("reason", err.Error()).Msg("the wait is over: stopping although it is not known to be safe")
	}
}

func (b *Broker) stopWaitCollector() prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "klamm_controlled_shutdown_wait_seconds",
		Help: "For how long this broker has been waiting until it is safe to stop, or 0.",
	}, func() float64 {
		if since := b.stopRequestedAt.Load(); since != nil {
			return time.Since(*since).Seconds()
		}
		return 0
	})
}
