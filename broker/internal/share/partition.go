package share

import (
	"context"
	"slices"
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
// is locked, waiting or dead, or a change is not stored.
type partition struct {
	manager *Manager
	group   string
	ref     replica.Ref
	leader  *replica.Leader

	ctx      context.Context // Its cause is what clients are told once the partition has ended.
	end      context.CancelCauseFunc
	readLock chan struct{} // A one-slot lock. One fetch reads at a time, so that no two read the same batches.
	wake     chan struct{} // It tells run that the log or the window has changed.
	dirty    chan struct{} // It tells persist that there is a change to store.
	indexed  *indexedBatch // It is guarded by readLock, and may be nil.

	mu            sync.Mutex         // It guards the fields below.
	window        *sharestate.Window // It is nil until it has been loaded from the coordinator.
	entries       map[*entry]struct{}
	version       int64         // It rises with each change that has to be stored.
	storedVersion int64         // The newest version that the coordinator has committed.
	progress      chan struct{} // It is closed and replaced whenever storedVersion rises.
	expiry        *time.Timer
	expiresAt     time.Time // No lock or wait runs out before this. It is zero while expiry is stopped.
	resumed       bool      // The coordinator has asked for its dead letters, so it loads its window even if it has no entries.
	writesLetters bool      // A goroutine runs writeLetters.
}

func newPartition(m *Manager, groupID string, ref replica.Ref, leader *replica.Leader) *partition {
	p := &partition{
		manager: m, group: groupID, ref: ref, leader: leader, entries: map[*entry]struct{}{},
		readLock: make(chan struct{}, 1), wake: make(chan struct{}, 1), dirty: make(chan struct{}, 1),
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

// ended returns why the partition has ended, or nil if it has not.
func (p *partition) ended() error {
	if p.manager.ctx.Err() != nil {
		return kerr.NotLeaderForPartition
	}
	return context.Cause(p.ctx)
}

// run is the partition's goroutine. It wakes fetches when there may be records for them, and releases locks that run out.
func (p *partition) run() {
	var storing sync.WaitGroup
	storing.Go(func() { p.end(p.persist()) })
	unwatch := p.leader.Watch(p.wake)
	for p.checkLeader() == nil {
		p.wakeFetches()
		select {
		case <-p.wake:
		case <-p.expiry.C:
			p.expire()
		case <-p.ctx.Done():
		}
	}

	unwatch()
	p.manager.forget(p)
	p.wakeFetches() // Waiting fetches must learn that the partition has ended.
	storing.Wait()
	p.readLock <- struct{}{}
	p.keepIndexed(nil)
	<-p.readLock
}

// checkLeader ends the partition if its leader epoch is over, and returns why it has ended, or nil.
func (p *partition) checkLeader() error {
	if _, err := p.leader.HighWatermark(); err != nil {
		p.end(err)
	}
	return p.ended()
}

// wakeFetches marks every entry, which wakes its session's fetch. It ends the partition if nothing needs it any more.
func (p *partition) wakeFetches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.entries) == 0 && !p.hasWorkLocked() {
		p.end(errNoLocks)
	}
	for e := range p.entries {
		e.mark()
	}
}

// hasWorkLocked reports whether the partition has to go on without any entry.
func (p *partition) hasWorkLocked() bool {
	if p.window == nil {
		return p.resumed
	}
	return p.storedVersion != p.version || !p.window.Idle()
}

// expire ends the locks and waits that have run out, and sets the timer for the next one.
func (p *partition) expire() {
	_, _ = p.update(p.manager.settings(p.group), func(rules sharestate.Rules) (bool, error) {
		changed, next := p.window.Expire(rules)
		p.expiresAt = time.Time{}
		if !next.IsZero() {
			p.expireByLocked(next)
		}
		return changed, nil
	})
}

func rulesOf(cfg *config.Group) sharestate.Rules {
	return sharestate.Rules{
		Now: time.Now(), Deliveries: cfg.ShareDeliveryCountLimit, LockDuration: cfg.ShareRecordLockDuration,
		Backoff: cfg.ShareRetryBackoff, MaxBackoff: cfg.ShareRetryBackoffMax,
	}
}

// update calls change with mu held, for a change that may release or reject records, and then sees to those. It returns the version
// that has the change.
func (p *partition) update(cfg *config.Group, change func(sharestate.Rules) (changed bool, err error)) (version int64, err error) {
	var dropped []sharestate.DeadRecord
	defer func() { p.reportDropped(dropped) }()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.ended(); err != nil {
		return 0, err
	}
	if p.window == nil {
		return 0, errNoLocks
	}

	rules := rulesOf(cfg)
	changed, err := change(rules)
	if changed && rules.Backoff > 0 {
		p.expireByLocked(rules.Now.Add(rules.Backoff))
	}
	// Below share.version 2 a snapshot may have no place for dead records, so they go before the next one is taken.
	if p.window.Dead() > 0 && !p.writesLetters && !p.manager.hasDeadLetterTopic(cfg) {
		dropped = p.window.DropUnbatched()
	}
	p.maybeWriteLettersLocked()
	p.maybeStoreLocked(changed)
	return p.version, err
}

// expireByLocked makes sure that the timer fires no later than deadline.
func (p *partition) expireByLocked(deadline time.Time) {
	if p.expiresAt.IsZero() || deadline.Before(p.expiresAt) {
		p.expiresAt = deadline
		p.expiry.Reset(time.Until(deadline))
	}
}

// maybeStoreLocked has the window stored if it has changed. Fetches then look again, since the change may have freed records
// or room.
func (p *partition) maybeStoreLocked(changed bool) {
	if changed {
		p.version++
		signal(p.dirty)
		signal(p.wake)
	}
}

// addEntry attaches an entry, and reports false if the partition has ended. It forces a write, which the entry must wait for: the
// coordinator refuses that write if the group's offsets have been reset since this window was loaded.
func (p *partition) addEntry(e *entry) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.maybeStoreLocked(true)
	p.entries[e] = struct{}{}
	e.partition, e.attachedVersion = p, p.version
	return true
}

// removeEntry detaches an entry. After the last one, run sees whether the partition can end.
func (p *partition) removeEntry(e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.entries, e)
	if len(p.entries) == 0 {
		signal(p.wake)
	}
}

// isReadyFor reports whether the write that addEntry forced is committed, so that e may acquire records.
func (p *partition) isReadyFor(e *entry) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.storedVersion >= e.attachedVersion
}

// acknowledge applies a member's acknowledgements. It returns the version that has to be stored before the member is told of
// success.
func (p *partition) acknowledge(owner sharestate.Owner, acks []sharestate.Ack, cfg *config.Group) (version int64, err error) {
	renews := slices.ContainsFunc(acks, sharestate.Ack.Renews)
	if renews && !cfg.ShareRenewAcknowledgeEnable {
		return 0, errNoRenew
	}

	return p.update(cfg, func(rules sharestate.Rules) (bool, error) {
		if renews {
			p.expireByLocked(rules.Now.Add(rules.LockDuration))
		}
		return p.window.Acknowledge(owner, acks, rules)
	})
}

// releaseAll gives up the locks of a session that has ended.
func (p *partition) releaseAll(owner sharestate.Owner, cfg *config.Group) {
	_, _ = p.update(cfg, func(rules sharestate.Rules) (bool, error) { return p.window.ReleaseAll(owner, rules), nil })
}

// awaitStored returns nil once version is committed.
func (p *partition) awaitStored(ctx context.Context, version int64) error {
	for {
		p.mu.Lock()
		stored, progress, ended := p.storedVersion, p.progress, p.ended()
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

// everStored reports whether the coordinator has ever taken a write of this partition's.
func (p *partition) everStored() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.storedVersion > 0
}
