package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Leader is one partition in one leader epoch, for the parts of the broker that keep state derived from its log, such as the
// coordinators. That state is worthless once another leader may have written, so the methods that can fail do so with
// NOT_LEADER_OR_FOLLOWER once the epoch is over, even if this broker leads again. A Leader need not be closed.
type Leader struct {
	p     *Partition
	epoch int32
}

// Leader returns a partition that this broker leads in leaderEpoch.
func (m *Manager) Leader(topic string, partition, leaderEpoch int32) (*Leader, error) {
	p, err := m.Lookup(Ref{Topic: topic, Partition: partition})
	if err != nil {
		return nil, err
	}

	leader := &Leader{p: p, epoch: leaderEpoch}
	if _, err := leader.log(); err != nil {
		return nil, err
	}
	return leader, nil
}

// CurrentLeader returns a partition in whichever epoch this broker leads it now.
func (m *Manager) CurrentLeader(ref Ref) (*Leader, error) {
	p, err := m.Lookup(ref)
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkLeaderLocked(AnyEpoch); err != nil {
		return nil, err
	}
	return &Leader{p: p, epoch: p.state.LeaderEpoch}, nil
}

// Epoch returns the leader epoch.
func (l *Leader) Epoch() int32 { return l.epoch }

// Partition returns the replica, which outlives the epoch.
func (l *Leader) Partition() *Partition { return l.p }

// log returns the log if the epoch is not over.
func (l *Leader) log() (*storage.Log, error) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if !l.p.leadsLocked(l.epoch) {
		return nil, kerr.NotLeaderForPartition
	}
	return l.p.log, nil
}

// Append writes as acks=all does, but does not wait for the commit. The caller follows HighWatermark for that.
func (l *Leader) Append(a *storage.Append) error {
	_, err := l.p.AppendInEpoch(l.epoch, a)
	return err
}

// BuildAndAppend appends what build returns, unless that is nil. No other append gets between the two, so build can rely on
// where the log ends. It returns the log's end afterwards.
func (l *Leader) BuildAndAppend(origin storage.Origin, build func() (batch.Batch, error)) (end int64, err error) {
	l.p.lockGate()
	defer l.p.unlockGate()

	built, err := build()
	if built != nil && err == nil {
		_, err = l.p.appendAlone(l.epoch, &storage.Append{Batch: built, Origin: origin})
	}
	return l.p.log.Offsets().End, err
}

// UpdateTaggedState has update change state of the log that FetchTags copies, and wakes the followers' fetches. It does nothing
// once the epoch is over. The partition is locked during update, which must neither block nor call it.
func (l *Leader) UpdateTaggedState(update func(*storage.Log)) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if l.p.leadsLocked(l.epoch) {
		update(l.p.log)
		l.p.notifyLocked(offsetsMoved)
	}
}

// BeginVerification is Partition.BeginVerification within this epoch.
func (l *Leader) BeginVerification(producerID int64, epoch int16, sequence int32, bumpsEpoch bool) (storage.Guard, bool, error) {
	log, err := l.log()
	if err != nil {
		var none storage.Guard
		return none, false, err
	}
	guard, needed, err := log.BeginVerification(producerID, epoch, sequence, bumpsEpoch)
	return guard, needed, l.p.ClientError(err)
}

// Bounds returns the log's start and end offsets.
func (l *Leader) Bounds() (start, end int64) {
	offsets := l.p.Log().Offsets()
	return offsets.Start, offsets.End
}

// HighWatermark returns the offset below which records are committed.
func (l *Leader) HighWatermark() (int64, error) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if !l.p.leadsLocked(l.epoch) {
		return 0, kerr.NotLeaderForPartition
	}
	return l.p.log.Offsets().HighWatermark, nil
}

// CheckLease fails if this broker is cut off and another may be leading by now. An answer that comes from memory, with no write
// to commit, needs this check so as not to be stale.
func (l *Leader) CheckLease() error {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if !l.p.leadsLocked(l.epoch) || l.p.mayBeDeposedLocked() {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// Watch signals wake, without blocking, when the high watermark moves or the epoch ends. The caller calls stop exactly once.
func (l *Leader) Watch(wake chan<- struct{}) (stop func()) {
	w := &watcher{events: offsetsMoved, wake: wake}
	l.p.watch(w)
	return func() { l.p.unwatch(w) }
}
