package replica

import (
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

// followerStallTime is how long a follower may confirm nothing before acks=1 and acks=0 stop waiting for it.
const followerStallTime = 3 * time.Second

// backlog is what one follower has yet to copy of one partition, in bytes. Partition.mu guards it.
//
// It is an estimate, since offsets do not tell sizes: appends add to it, and each reply that the follower confirms takes from
// it. Any error ends when the follower reaches the leader's end.
type backlog struct {
	window *sendWindow
	// windowed is the part that counts against the window.
	windowed int64
	// overflow is the part that was let in while the follower was stalled. Half of what the follower confirms pays it off, so
	// that writers are slowed, and not stopped, while it catches up.
	overflow int64
	// progressAt is the Manager.uptime at which bytes were last confirmed, or at which the backlog rose from 0.
	progressAt time.Duration
}

func (b *backlog) empty() bool { return b.windowed+b.overflow == 0 }

// withinShare reports whether the partition may take more of the window.
func (b *backlog) withinShare(cfg *config.Broker) bool {
	return b.windowed < b.window.partitionShare(cfg)
}

func (b *backlog) add(bytes int64, now time.Duration) {
	if b.empty() {
		b.progressAt = now
	}
	b.windowed += bytes
	b.window.take(bytes, now)
}

func (b *backlog) addOverflow(bytes int64, now time.Duration) {
	if b.empty() {
		b.progressAt = now
	}
	b.overflow += bytes
}

// remove takes off bytes that the follower has confirmed, or that were never written.
func (b *backlog) remove(bytes int64) {
	fromWindow := min(b.windowed, bytes-min(b.overflow, bytes/2))
	b.windowed -= fromWindow
	b.overflow = max(0, b.overflow-(bytes-fromWindow))
	b.window.release(fromWindow)
}

// leaveWindow stops counting the backlog against the window.
func (b *backlog) leaveWindow() {
	b.overflow += b.windowed
	b.window.release(b.windowed)
	b.windowed = 0
}

func (b *backlog) clear() {
	b.leaveWindow()
	b.overflow = 0
}

// noteCaughtUp drops all that the log holds. It keeps the reserved bytes, whose batches are still on their way to the log. Other
// writers would otherwise get the same room again.
func (b *backlog) noteCaughtUp(reserved int64) {
	kept := min(b.windowed, reserved)
	b.window.release(b.windowed - kept)
	b.windowed, b.overflow = kept, 0
}

// stallsAt returns the Manager.uptime from which the follower counts as stalled, unless it confirms something first. It can
// stall on this partition alone, or on all.
func (b *backlog) stallsAt() time.Duration {
	since := time.Duration(b.window.progressAt.Load())
	if !b.empty() {
		since = min(since, b.progressAt)
	}
	return since + followerStallTime
}

// hasStalled tells a follower that has stopped from one that has had nothing to copy.
func (b *backlog) hasStalled(now time.Duration) bool {
	hasWork := b.window.used.Load()+b.overflow > 0
	return hasWork && b.stallsAt() <= now
}

// addToBacklogsLocked counts a batch against each follower that the high watermark waits for.
func (p *Partition) addToBacklogsLocked(size int64) {
	now := p.m.uptime()
	for i := range p.followers {
		f := &p.followers[i]
		if p.waitsForLocked(f) {
			f.backlog.add(size, now)
		}
	}
}

// shrinkBacklogLocked takes the last reply through cursor off f's backlog, if f's new end shows that it has arrived. It is called
// before f.end moves.
func (p *Partition) shrinkBacklogLocked(f *follower, cursor *Cursor, newEnd, leaderEnd int64) {
	confirmed := int64(cursor.unconfirmedBytes)
	cursor.unconfirmedBytes = 0
	if f.backlog.empty() || newEnd <= f.end {
		return
	}

	now := p.m.uptime()
	f.backlog.progressAt = now
	f.backlog.window.noteProgress(confirmed, now, p.m.Config())
	f.backlog.remove(confirmed)
	if newEnd >= leaderEnd {
		f.backlog.noteCaughtUp(p.reservedBytes.Load())
	}
}

// maybeMoveBacklogLocked counts a follower's backlog against the window of the fetcher that now carries the partition.
func (p *Partition) maybeMoveBacklogLocked(reader *Reader) {
	b := &p.followerLocked(reader.ReplicaID).backlog
	if b.window.fetcher == reader.Fetcher {
		return
	}

	b.window.release(b.windowed) // This also wakes the writers that wait at the old window.
	b.window = p.m.backpressure.windows.of(reader.ReplicaID, reader.Fetcher, p.m.Config())
	b.window.take(b.windowed, p.m.uptime())
}

// releaseIdleBacklogsLocked frees the windows of what will not be fetched soon, so that other partitions need not wait for it.
func (p *Partition) releaseIdleBacklogsLocked(leaderEnd int64) {
	now := p.m.uptime()
	for i := range p.followers {
		f := &p.followers[i]
		switch {
		case f.backlog.empty():
		case !p.waitsForLocked(f):
			f.backlog.clear()
		case f.end >= leaderEnd:
			f.backlog.noteCaughtUp(p.reservedBytes.Load())
		case !f.inSession() && f.backlog.windowed > 0 && f.backlog.stallsAt() <= now:
			// The follower has given up on this partition, perhaps after an error, but may be copying others.
			f.backlog.leaveWindow()
		}
	}
}
