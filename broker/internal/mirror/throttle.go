package mirror

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/rate"
	"github.com/klamm-mq/klamm/internal/retry"
)

// maxDebt only keeps a tiny rate from overflowing the arithmetic.
const maxDebt = 24 * time.Hour

// throttle holds all the fetchers of a broker to mirror.max.bytes.per.second.
type throttle struct {
	mu sync.Mutex // It guards the fields below.
	// The account counts from since, at the rate limit. A new rate starts a new account, so that raising it works at once.
	account rate.Account
	since   time.Time
	limit   int64
}

// charge adds the bytes of a reply, and returns how long the fetchers have to wait.
func (t *throttle) charge(bytes int, cfg *config.Broker) time.Duration {
	if cfg.MirrorMaxBytesPerSecond == math.MaxInt64 {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limit != cfg.MirrorMaxBytesPerSecond {
		t.account, t.since, t.limit = 0, time.Now(), cfg.MirrorMaxBytesPerSecond
	}
	return t.account.Charge(int64(bytes), float64(t.limit), time.Since(t.since), maxDebt)
}

// wait returns once all that was fetched is paid for. It reports whether ctx is still live.
func (t *throttle) wait(ctx context.Context, cfg func() *config.Broker) bool {
	for debt := t.charge(0, cfg()); debt > 0; debt = t.charge(0, cfg()) {
		if !retry.Sleep(ctx, nil, min(debt, time.Second)) {
			break
		}
	}
	return ctx.Err() == nil
}
