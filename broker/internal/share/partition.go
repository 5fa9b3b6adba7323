package share

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

var (
	errNoLocks  = protocol.Errorf(kerr.InvalidRecordState, "the member has no locks on this partition; they may have run out")
	errNoRenew  = protocol.Errorf(kerr.InvalidRecordState, "the group does not allow renewal (share.renew.acknowledge.enable)")
	errUnstored = protocol.Errorf(kerr.CoordinatorNotAvailable, "the acknowledgement is not stored yet, so the records may come again")
)

// partition is one group's use of one partition, in one leader epoch. It lasts while a session names it, a record
// is locked or a change is not stored.
type partition struct {
	m      *Manager
	group  string
	ref    replica.Ref
	leader *replica.Leader

	ctx   context.Context // its cause is what clients are told once the partition has ended
	end   context.CancelCauseFunc
	gate  chan struct{} // one fetch reads at a time, so that no two read the same batches
	wake  chan struct{} // for run
	dirty chan struct{} // for store

	mu        sync.Mutex
	window    *sharestate.Window // nil until it is loaded
	entries   map[*entry]struct{}
	version   int64         // counts the changes to be stored
	stored    int64         // the newest version that is committed
	progress  chan struct{} // closed and replaced when stored rises
	expiry    *time.Timer
	expiresAt time.Time // no lock runs out earlier; zero while expiry is not set
}

func newPartition(m *Manager, groupID string, ref replica.Ref, leader *replica.Leader) *partition {
	p := &partition{
		m: m, group: groupID, ref: ref, leader: leader, entries: map[*entry]struct{}{},
		gate: make(chan struct{}, 1), wake: make(chan struct{}, 1), dirty: make(chan struct{}, 1),
		progress: make(chan struct{}), expiry: time.NewTimer(time.Hour),
	}
	p.expiry.Stop()
	p.ctx, p.end = context.WithCancelCause(m.ctx)
	return p
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// ended returns why the partition has, or nil.
func (p *partition) ended() error {
	if p.m.ctx.Err() != nil {
		return kerr.NotLeaderForPartition
	}
	return context.Cause(p.ctx)
}

// run passes on the log's events and ends locks, until the partition ends.
func (p *partition) run() {
	var storing sync.WaitGroup
	storing.Go(func() { p.end(p.store()) })
	unwatch := p.leader.Watch(p.wake)
	for p.check() == nil {
		p.look()
		select {
		case <-p.wake:
		case <-p.expiry.C:
			p.expire()
		case <-p.ctx.Done():
		}
	}
	unwatch()
	p.m.forget(p)
	p.look()
	storing.Wait()
}

// check ends the partition if its leader epoch is over, and returns why it has ended, or nil.
func (p *partition) check() error {
	if _, err := p.leader.HighWatermark(); err != nil {
		p.end(err)
	}
	return p.ended()
}

// look wakes the fetches, or ends a partition that is no longer in use.
func (p *partition) look() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.entries) == 0 && (p.window == nil || p.stored == p.version && !p.window.Locked()) {
		p.end(errNoLocks)
	}
	for e := range p.entries {
		e.mark()
	}
}

func (p *partition) expire() {
	limit := p.m.settings(p.group).ShareDeliveryCountLimit
	p.mu.Lock()
	defer p.mu.Unlock()
	changed, next := p.window.Expire(time.Now(), limit)
	if p.expiresAt = (time.Time{}); !next.IsZero() {
		p.expireByLocked(next)
	}
	p.changedLocked(changed)
}

func (p *partition) expireByLocked(deadline time.Time) {
	if p.expiresAt.IsZero() || deadline.Before(p.expiresAt) {
		p.expiresAt = deadline
		p.expiry.Reset(time.Until(deadline))
	}
}

// changedLocked has a change stored. Fetches look again, as it may have freed records or room.
func (p *partition) changedLocked(changed bool) {
	if changed {
		p.version++
		signal(p.dirty)
		signal(p.wake)
	}
}

// add fails if the partition has ended.
func (p *partition) add(e *entry) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.changedLocked(true)
	p.entries[e] = struct{}{}
	e.partition, e.since = p, p.version
	return true
}

func (p *partition) remove(e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if delete(p.entries, e); len(p.entries) == 0 {
		signal(p.wake)
	}
}

// serves reports whether e may acquire records yet.
func (p *partition) serves(e *entry) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored >= e.since
}

// acknowledge returns the version that has to be stored before the member is told of success.
func (p *partition) acknowledge(owner sharestate.Owner, acks []sharestate.Ack, cfg *config.Group) (version int64, err error) {
	renews := false
	for _, a := range acks {
		renews = renews || a.Renews()
	}
	if renews && !cfg.ShareRenewAcknowledgeEnable {
		return 0, errNoRenew
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.ended(); err != nil {
		return 0, err
	} else if p.window == nil {
		return 0, errNoLocks
	}
	deadline := time.Now().Add(cfg.ShareRecordLockDuration)
	changed, err := p.window.Acknowledge(owner, acks, cfg.ShareDeliveryCountLimit, deadline)
	if renews {
		p.expireByLocked(deadline)
	}
	p.changedLocked(changed)
	return p.version, err
}

func (p *partition) releaseAll(owner sharestate.Owner, limit int16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changedLocked(p.window != nil && p.window.ReleaseAll(owner, limit))
}

// awaitStored returns nil once version is committed.
func (p *partition) awaitStored(ctx context.Context, version int64) error {
	for {
		p.mu.Lock()
		stored, progress, ended := p.stored, p.progress, p.ended()
		p.mu.Unlock()
		switch {
		case stored >= version:
			return nil
		case ended != nil:
			return ended
		case ctx.Err() != nil:
			return errUnstored
		}
		select {
		case <-progress:
		case <-p.ctx.Done():
		case <-ctx.Done():
		}
	}
}

func (p *partition) hasWorked() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored > 0
}
