package replica

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

// A producer may not outrun the followers that the high watermark waits for, or it would push them out of the ISR.
// So a client's batch waits, before it is appended, until each of them has room in its backlog. The connection is not
// read meanwhile, which slows the client down. The broker's own writes are counted, and never wait.

// maxStalledBytes bounds the acks=all batches that wait for stalled followers, since they hold shared request memory.
const maxStalledBytes = 16 << 20

var (
	errFollowerStalled = protocol.Errorf(kerr.RequestTimedOut, "an in-sync follower has stopped fetching; the batch was not written")
	errTooManyStalled  = protocol.Errorf(kerr.NotEnoughReplicas,
		"an in-sync follower has stopped fetching, and too many writes wait for it; the batch was not written")
)

// pacing is what the partitions of a broker share to pace producers.
type pacing struct {
	started      time.Time
	windows      sendWindows
	stalledBytes atomic.Int64
	waited       atomic.Int64 // A time.Duration, summed over all batches.
}

// uptime is a monotonic time that fits an atomic.
func (m *Manager) uptime() time.Duration { return time.Since(m.pacing.started) }

// PacedTime returns how long producers' batches have waited for followers, in all.
func (m *Manager) PacedTime() time.Duration { return time.Duration(m.pacing.waited.Load()) }

// Backpressure says how a client's batch waits for the followers.
type Backpressure struct {
	// Deadline ends the wait of acks=all for a follower that has stalled. One that makes progress is always waited for.
	Deadline time.Time
	// BeforeWait is called if the batch cannot be appended at once.
	BeforeWait func()
}

// AppendWithBackpressure is Append once the followers have room for the batch. The end of ctx ends the wait, and the batch is appended.
func (p *Partition) AppendWithBackpressure(ctx context.Context, ref Ref, a *storage.Append, acks int16, pace Backpressure) (Write, error) {
	if a.Origin != storage.Client {
		return p.Append(ref, a, acks)
	}
	size := int64(len(a.Batch))
	if !p.reserveAtOnce(size) {
		pace.BeforeWait()
		if err := p.awaitReservation(ctx, size, acks, pace.Deadline); err != nil {
			p.m.refusals.note(ref, a.Batch, err)
			return Write{LogStart: -1}, err
		}
	}
	w, err := p.Append(ref, a, acks)
	if err != nil || a.Duplicate {
		p.cancelReservation(size)
	}
	return w, err
}

// reserveAtOnce adds size to the backlogs if they have room and no earlier batch waits for it.
func (p *Partition) reserveAtOnce(size int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.followers) == 0 {
		return true
	}
	if p.paced > 0 {
		return false
	}
	cfg := p.m.Config()
	for i := range p.followers {
		f := &p.followers[i]
		w := f.backlog.window
		crowded := f.backlog.windowed >= w.partitionShare(cfg) || w.full() || w.waiting.Load() > 0
		if crowded && p.waitsForLocked(f) {
			return false
		}
	}
	p.addBacklogLocked(size)
	return true
}

func (p *Partition) addBacklogLocked(size int64) {
	now := p.m.uptime()
	for i := range p.followers {
		if f := &p.followers[i]; p.waitsForLocked(f) {
			f.backlog.add(size, now)
		}
	}
}

func (p *Partition) cancelReservation(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.followers {
		p.followers[i].backlog.remove(size)
	}
}

// obstacle is the follower that keeps a batch waiting.
type obstacle struct {
	window *sendWindow
	// shared is set if the batch needs its turn at the window, and unset if the partition has used its own share.
	shared   bool
	freed    <-chan struct{}
	stallsIn time.Duration // Not above 0 once the follower has stalled.
}

// awaitReservation returns once size has been added to the backlogs, or fails without adding it.
func (p *Partition) awaitReservation(ctx context.Context, size int64, acks int16, deadline time.Time) error {
	began := time.Now()
	defer func() { p.m.pacing.waited.Add(int64(time.Since(began))) }()
	for {
		stalled := p.reserveInTurn(ctx, size, acks)
		if stalled == nil {
			return nil
		}
		// This wait is outside the lines, so that it holds up no writer with other acks.
		if err := p.m.awaitStalledFollower(ctx, stalled, size, deadline); err != nil {
			return err
		}
	}
}

func (m *Manager) awaitStalledFollower(ctx context.Context, o *obstacle, size int64, deadline time.Time) error {
	defer m.pacing.stalledBytes.Add(-size)
	if earlier := m.pacing.stalledBytes.Add(size) - size; earlier >= maxStalledBytes {
		return errTooManyStalled
	}
	select {
	case <-o.freed:
		return nil
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return errFollowerStalled
}

// reserveInTurn serves a partition's writers in order of arrival, and then the partitions that need one window.
// It gives up, and returns the obstacle, only if acks is all and a follower without room has stalled.
func (p *Partition) reserveInTurn(ctx context.Context, size int64, acks int16) *obstacle {
	defer p.takeWritersTurn()()
	var head *sendWindow // The window whose line this batch leads.
	defer func() { head.leaveLine() }()
	// Those that already wait at a window go first. Once past one line, the batch joins another only if that window is full.
	newcomer := true
	for {
		o := p.tryReserve(size, acks, newcomer, ctx.Err() != nil)
		switch {
		case o == nil || o.stallsIn <= 0:
			return o
		case o.shared && o.window != head:
			head.leaveLine()
			head = o.window
			head.joinLine()
			newcomer = false
			continue
		case !o.shared:
			head.leaveLine()
			head = nil
			newcomer = true
		}
		select {
		case <-o.freed:
		case <-time.After(o.stallsIn):
		case <-ctx.Done():
		}
	}
}

// takeWritersTurn waits for the partition's earlier writers, each of whose waits is bounded.
func (p *Partition) takeWritersTurn() (leave func()) {
	p.mu.Lock()
	if p.paced == 0 {
		p.pacedTurn = make(chan struct{}, 1)
	}
	p.paced++
	turn := p.pacedTurn
	p.mu.Unlock()
	turn <- struct{}{}
	return func() {
		<-turn
		p.mu.Lock()
		defer p.mu.Unlock()
		p.paced--
		if p.paced == 0 {
			p.pacedTurn = nil
		}
	}
}

func (w *sendWindow) joinLine() {
	w.waiting.Add(1)
	w.line <- struct{}{}
}

// leaveLine does nothing for a nil window.
func (w *sendWindow) leaveLine() {
	if w != nil {
		w.waiting.Add(-1)
		<-w.line
	}
}

// tryReserve adds size to the backlogs, unless it returns an obstacle. With force there is none.
func (p *Partition) tryReserve(size int64, acks int16, newcomer, force bool) *obstacle {
	p.mu.Lock()
	defer p.mu.Unlock()
	cfg, now := p.m.Config(), p.m.uptime()
	for i := range p.followers {
		f := &p.followers[i]
		if force || !p.waitsForLocked(f) {
			continue
		}
		w := f.backlog.window
		// The channel comes before the look at the window, which other partitions change without this lock.
		o := &obstacle{window: w, freed: w.nextRelease(), stallsIn: f.backlog.stallsAt() - now}
		o.shared = f.backlog.windowed < w.partitionShare(cfg)
		switch hasRoom := o.shared && !w.full(); {
		case !hasRoom && (acks == AcksAll || o.stallsIn > 0):
			return o
		case hasRoom && newcomer && w.waiting.Load() > 0:
			o.stallsIn = followerStallTime
			return o
		}
	}
	for i := range p.followers {
		switch f := &p.followers[i]; {
		case !p.waitsForLocked(f):
		case acks != AcksAll && f.backlog.window.used.Load()+f.backlog.overflow > 0 && f.backlog.stallsAt() <= now:
			f.backlog.addOverflow(size, now)
		default:
			f.backlog.add(size, now)
		}
	}
	return nil
}

// confirmLocked takes what a fetch through e confirms off f's backlog. It comes before f.end moves to end.
func (p *Partition) confirmLocked(f *follower, e *entry, end, leaderEnd int64) {
	served := int64(e.served)
	e.served = 0
	if f.backlog.bytes() == 0 || end <= f.end {
		return
	}
	now := p.m.uptime()
	f.backlog.progressAt = now
	f.backlog.window.noteProgress(served, now, p.m.Config())
	if end >= leaderEnd {
		f.backlog.clear()
	} else {
		f.backlog.remove(served)
	}
}

// reviewBacklogsLocked frees the windows of what will not be fetched soon, so that other partitions need not wait for it.
func (p *Partition) reviewBacklogsLocked(leaderEnd int64) {
	now := p.m.uptime()
	for i := range p.followers {
		f := &p.followers[i]
		withdrawn := f.entry == nil || !f.entry.following.Load()
		switch {
		case f.backlog.bytes() == 0:
		case !p.waitsForLocked(f) || f.end >= leaderEnd:
			f.backlog.clear()
		case withdrawn && f.backlog.windowed > 0 && f.backlog.stallsAt() <= now:
			f.backlog.leaveWindow()
		}
	}
}
