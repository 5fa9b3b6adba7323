package replica

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

// A producer may not outrun the followers that the high watermark waits for, or it would push them out of the ISR
// (TestFloodsCostNoISR). So a client's batch reserves room in the backlog of each such follower before it is appended, and
// waits if there is none. Its connection is not read meanwhile, which slows the client down. The broker's own writes are
// counted, but never wait.
//
// Room runs out in two ways: a partition has used its share of a follower's send window, or all partitions together have filled
// that window (window.go). Writers wait in order of arrival, first among those of their partition and then, one for each
// partition, at the full window.
//
// A follower that confirms nothing for followerStallTime has stalled. Writes with acks=1 and acks=0 then go on without it. Those
// with acks=all could not commit anyway, so they wait until it moves or leaves the ISR.

// maxStalledBytes bounds the acks=all batches that wait for stalled followers, since they hold request memory that all
// connections share.
const maxStalledBytes = 16 << 20

var (
	errFollowerStalled = protocol.Errorf(kerr.RequestTimedOut, "an in-sync follower has stopped fetching; the batch was not written")
	errTooManyStalled  = protocol.Errorf(kerr.NotEnoughReplicas,
		"an in-sync follower has stopped fetching, and too many writes wait for it; the batch was not written")
)

// sharedBackpressure is the state that all partitions of a broker share.
type sharedBackpressure struct {
	started time.Time
	windows sendWindows
	// stalledBytes is the size of the batches that wait for stalled followers.
	stalledBytes atomic.Int64
	// waited is a time.Duration: the sum of all batches' waits.
	waited atomic.Int64
}

// uptime is a monotonic time that fits an atomic integer.
func (m *Manager) uptime() time.Duration { return time.Since(m.backpressure.started) }

// PacedTime returns how long producers' batches have waited for followers, in all.
func (m *Manager) PacedTime() time.Duration { return time.Duration(m.backpressure.waited.Load()) }

// Backpressure says how a client's batch waits for the followers.
type Backpressure struct {
	// Deadline ends the wait of acks=all for a follower that has stalled. One that makes progress is always waited for.
	Deadline time.Time
	// BeforeWait is called if the batch cannot be appended at once.
	BeforeWait func()
}

// AppendWithBackpressure is Append once the followers have room for the batch. If ctx ends, the batch is appended without that
// room, unless it was waiting for a stalled follower.
func (p *Partition) AppendWithBackpressure(ctx context.Context, ref Ref, a *storage.Append, acks int16, wait Backpressure) (Write, error) {
	if a.Origin != storage.Client {
		return p.Append(ref, a, acks)
	}

	size := int64(len(a.Batch))
	if !p.reserveAtOnce(size) {
		wait.BeforeWait()
		if err := p.awaitReservation(ctx, size, acks, wait.Deadline); err != nil {
			p.m.refusals.noteOutcome(ref, a.Batch, err)
			return Write{LogStart: -1}, err
		}
	}

	write, err := p.Append(ref, a, acks)
	p.reservedBytes.Add(-size)
	if err != nil || a.Duplicate {
		p.cancelReservation(size)
	}
	return write, err
}

// reserveAtOnce is the usual case. It adds size to the backlogs if they have room and no earlier batch waits for it.
func (p *Partition) reserveAtOnce(size int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.followers) == 0 {
		p.reservedBytes.Add(size)
		return true
	}
	if p.blockedWriters > 0 {
		return false
	}

	cfg := p.m.Config()
	for i := range p.followers {
		f := &p.followers[i]
		window := f.backlog.window
		mustWait := !f.backlog.withinShare(cfg) || window.full() || window.hasQueue()
		if mustWait && p.waitsForLocked(f) {
			return false
		}
	}
	p.reservedBytes.Add(size)
	p.addToBacklogsLocked(size)
	return true
}

func (p *Partition) cancelReservation(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.followers {
		p.followers[i].backlog.remove(size)
	}
}

// blocker describes the follower that keeps a batch waiting.
type blocker struct {
	window *sendWindow
	// atWindow is set if the batch has to queue at the window. It is unset if the partition has used up its own share, in which
	// case the batch must not keep other partitions from the window.
	atWindow bool
	// released is closed when there may be room again.
	released <-chan struct{}
	// stallsIn is the time until the follower counts as stalled.
	stallsIn time.Duration
}

func (b *blocker) stalled() bool { return b.stallsIn <= 0 }

// awaitReservation returns once size has been added to the backlogs, or fails without adding it.
func (p *Partition) awaitReservation(ctx context.Context, size int64, acks int16, deadline time.Time) error {
	began := time.Now()
	defer func() { p.m.backpressure.waited.Add(int64(time.Since(began))) }()

	for {
		stalled := p.reserveInOrder(ctx, size, acks)
		if stalled == nil {
			return nil
		}
		// This wait is outside both queues, so that it holds up no writer with other acks.
		if err := p.m.awaitStalledFollower(ctx, stalled, size, deadline); err != nil {
			return err
		}
	}
}

// awaitStalledFollower returns nil when it is worth trying again.
func (m *Manager) awaitStalledFollower(ctx context.Context, stalled *blocker, size int64, deadline time.Time) error {
	alreadyWaiting := m.backpressure.stalledBytes.Add(size) - size
	defer m.backpressure.stalledBytes.Add(-size)
	if alreadyWaiting >= maxStalledBytes {
		return errTooManyStalled
	}

	select {
	case <-stalled.released:
		return nil
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return errFollowerStalled
}

// reserveInOrder waits for the writers that came earlier, and then for room. It returns nil once it has reserved size. It gives
// up, and returns the blocker, only if acks is all and a follower without room has stalled.
//
// A writer is in at most one window's queue at a time, so two writers cannot wait for each other.
func (p *Partition) reserveInOrder(ctx context.Context, size int64, acks int16) *blocker {
	turn := p.joinWriters()
	defer p.leaveWriters(turn)

	// headOf is the window whose queue this writer leads, if any.
	var headOf *sendWindow
	defer func() { headOf.leaveQueue() }()

	for {
		// A writer that has come through one queue joins another only if that window is full. It could otherwise go back and forth.
		blocked := p.tryReserve(size, acks, headOf == nil, ctx.Err() != nil)
		switch {
		case blocked == nil || blocked.stalled():
			return blocked
		case !blocked.atWindow:
			headOf.leaveQueue()
			headOf = nil
		case blocked.window != headOf:
			headOf.leaveQueue()
			headOf = blocked.window
			headOf.joinQueue()
			continue // There may be room by now.
		}

		select {
		case <-blocked.released:
		case <-time.After(blocked.stallsIn):
		case <-ctx.Done():
		}
	}
}

// joinWriters waits for the partition's earlier writers. It needs no deadline, since each of their waits is bounded.
func (p *Partition) joinWriters() (turn chan struct{}) {
	p.mu.Lock()
	if p.blockedWriters == 0 {
		p.writersTurn = make(chan struct{}, 1)
	}
	p.blockedWriters++
	turn = p.writersTurn
	p.mu.Unlock()

	turn <- struct{}{}
	return turn
}

func (p *Partition) leaveWriters(turn chan struct{}) {
	<-turn

	p.mu.Lock()
	defer p.mu.Unlock()
	p.blockedWriters--
	if p.blockedWriters == 0 {
		p.writersTurn = nil
	}
}

// tryReserve adds size to the backlogs, unless it returns a blocker. With yieldToQueues, writers that wait at a window block it
// even if that window has room. With force, nothing does.
func (p *Partition) tryReserve(size int64, acks int16, yieldToQueues, force bool) *blocker {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.m.uptime()
	if !force {
		if blocked := p.findBlockerLocked(acks, yieldToQueues, now); blocked != nil {
			return blocked
		}
	}

	p.reservedBytes.Add(size)
	for i := range p.followers {
		f := &p.followers[i]
		switch {
		case !p.waitsForLocked(f):
		case acks != AcksAll && f.backlog.hasStalled(now):
			f.backlog.addOverflow(size, now)
		default:
			f.backlog.add(size, now)
		}
	}
	return nil
}

func (p *Partition) findBlockerLocked(acks int16, yieldToQueues bool, now time.Duration) *blocker {
	cfg := p.m.Config()
	for i := range p.followers {
		f := &p.followers[i]
		if !p.waitsForLocked(f) {
			continue
		}

		// Other partitions change the window without this partition's lock. The channel is taken before the look at the window, so
		// that a release in between is not missed.
		window := f.backlog.window
		blocked := &blocker{window: window, released: window.nextRelease(), stallsIn: f.backlog.stallsAt() - now}
		blocked.atWindow = f.backlog.withinShare(cfg)
		hasRoom := blocked.atWindow && !window.full()
		mustWaitForRoom := acks == AcksAll || !blocked.stalled()

		switch {
		case !hasRoom && mustWaitForRoom:
			return blocked
		case hasRoom && yieldToQueues && window.hasQueue():
			blocked.stallsIn = followerStallTime // It is other writers that are in the way, and not the follower.
			return blocked
		}
	}
	return nil
}
