package replica

import (
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
)

// maxScanInterval bounds how late a lagging follower is noticed.
const maxScanInterval = 5 * time.Second

// runScans does the periodic work of all partitions, so that none needs a timer.
func (m *Manager) runScans() {
	for retry.Sleep(m.ctx, m.scanNow, m.scanInterval()) {
		now := time.Now()
		for _, p := range m.Partitions() {
			needsNewLog := p.scan(now)
			if needsNewLog {
				p.retryLogReplacement()
			}
		}
		m.refusals.expire(now)
	}
}

// scanInterval is never 0, whatever the setting.
func (m *Manager) scanInterval() time.Duration {
	return min(m.Config().ReplicaLagTimeMax/4, maxScanInterval) + time.Millisecond
}

// scan does one partition's periodic work. It reports whether a disk error has left a damaged or stale log in place.
func (p *Partition) scan(now time.Time) (needsNewLog bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.role == leading && len(p.followers) > 0:
		p.reviewLeadershipLocked(now)
	case p.role == following && p.cfg.Compact:
		p.m.Fetchers.PositionChanged(p.source, p) // It may have compacted further.
	}
	return p.mustEmpty || p.maySetLogAsideLocked(p.state)
}

// reviewLeadershipLocked takes the decisions of a leader that time or new metadata calls for, and no fetch or append.
func (p *Partition) reviewLeadershipLocked(now time.Time) {
	// This comes first. Otherwise a follower that has just been removed would still be at the high watermark, which it was
	// holding back, and would rejoin at once.
	p.maybeAdvanceHighWatermarkLocked(p.log.Offsets())

	offsets := p.log.Offsets()
	p.releaseIdleBacklogsLocked(offsets.End)
	p.maybeShrinkISRLocked(offsets, now)
	for i := range p.followers {
		p.maybeExpandISRLocked(&p.followers[i], offsets, now)
	}
	p.updateRemovalBoundLocked()
}
