package fetch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
)

// expiryInterval is how often idle sessions are looked for.
const expiryInterval = 5 * time.Second

// Service serves the Fetch requests of one broker. It is safe for concurrent use.
type Service struct {
	replicas *replica.Manager
	config   func() *config.Broker

	// Followers have a cache of their own, so that consumers can neither crowd their sessions out nor take one over.
	consumerSessions sessionCache
	followerSessions sessionCache
	// spareFetches has those that were released.
	spareFetches sync.Pool
	// waitingFollowers counts the followers' fetches that are in Wait.
	waitingFollowers atomic.Int64

	stop    context.CancelFunc
	running sync.WaitGroup
	// backgroundReads counts those that are running.
	backgroundReads atomic.Int32
}

// New returns a Service that reads from replicas. settings gives the broker's settings in effect now.
func New(replicas *replica.Manager, settings func() *config.Broker) *Service {
	ctx, stop := context.WithCancel(context.Background())
	s := &Service{replicas: replicas, config: settings, stop: stop}
	s.running.Go(func() {
		for retry.Sleep(ctx, nil, expiryInterval) {
			now := time.Now()
			s.consumerSessions.expire(now, sessionExpiry)
			s.followerSessions.expire(now, sessionExpiry)
		}
	})
	return s
}

// Close ends the background work. A waiting Fetch ends with its own context.
func (s *Service) Close() {
	s.stop()
	s.followerSessions.expire(time.Now(), 0) // Their background reads may hold files.
	s.running.Wait()
}
