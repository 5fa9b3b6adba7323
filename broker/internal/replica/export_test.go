package replica

import "sync"

// Most tests are in package replica_test, because package replicatest imports this one. These are the internals that they need.

const (
	FollowerStallTime = followerStallTime
	MaxStalledBytes   = maxStalledBytes
)

var ErrOvertakes = errOvertakes

func (p *Partition) LockGate()   { p.lockGate() }
func (p *Partition) UnlockGate() { p.unlockGate() }

func (p *Partition) Watchers() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.watchers)
}

func (m *Manager) WindowUsed(broker int32) int64 {
	return m.backpressure.windows.of(broker, 0, m.Config()).used.Load()
}

// HoldSharedLocks takes the locks that all partitions share, with those of a follower's first window.
func (m *Manager) HoldSharedLocks(follower int32) (release func()) {
	window := m.backpressure.windows.of(follower, 0, m.Config())
	locks := []*sync.Mutex{&m.refusals.mu, &m.backpressure.windows.mu, &window.mu}
	for _, each := range locks {
		each.Lock()
	}
	return func() {
		for _, each := range locks {
			each.Unlock()
		}
	}
}
