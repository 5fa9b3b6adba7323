package replica

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/storage"
)

// Leader is a coordinator's hold on one partition in one leader epoch. Its
// methods fail with NOT_LEADER_OR_FOLLOWER once that epoch is over.
type Leader struct {
	p     *Partition
	epoch int32
}

// Leader returns a hold on a partition that this broker leads in leaderEpoch.
func (m *Manager) Leader(topic string, partition, leaderEpoch int32) (*Leader, error) {
	p, err := m.Lookup(Ref{Topic: topic, Partition: partition})
	if err != nil {
		return nil, err
	}
	l := &Leader{p: p, epoch: leaderEpoch}
	if _, err := l.log(); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Leader) log() (*storage.Log, error) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if !l.p.leadsLocked(l.epoch) {
		return nil, kerr.NotLeaderForPartition
	}
	return l.p.log, nil
}

// Append writes as acks=all does, but does not wait for the commit.
func (l *Leader) Append(a *storage.Append) error {
	_, err := l.p.AppendInEpoch(l.epoch, a)
	return err
}

// Bounds returns the log's start and end offsets.
func (l *Leader) Bounds() (start, end int64) {
	offsets := l.p.Log().Offsets()
	return offsets.Start, offsets.End
}

// Read returns whole batches from offset on, committed or not, and nil at the
// log's end.
func (l *Leader) Read(offset int64, maxBytes int) ([]byte, error) {
	log, err := l.log()
	if err != nil {
		return nil, err
	}
	slice, err := log.Read(offset, math.MaxInt64, maxBytes, true)
	if err != nil || slice == nil {
		return nil, l.p.clientError(err)
	}
	defer slice.Release()
	records := make([]byte, slice.Len())
	if err := slice.CopyTo(records); err != nil {
		return nil, l.p.clientError(err)
	}
	return records, nil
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

// CheckLease fails if this broker is cut off and another may be leading by now.
func (l *Leader) CheckLease() error {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if !l.p.leadsLocked(l.epoch) || l.p.maybeDeposedLocked() {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// Watch signals wake, without blocking, when the high watermark moves or the
// epoch ends.
func (l *Leader) Watch(wake chan<- struct{}) (stop func()) {
	w := &watcher{events: offsetsMoved, wake: wake}
	l.p.watch(w)
	return func() { l.p.unwatch(w) }
}

// BeginVerification is Partition.BeginVerification within this epoch.
func (l *Leader) BeginVerification(pid int64, epoch int16, sequence int32, bumpsEpoch bool) (guard storage.Guard, needed bool, err error) {
	log, err := l.log()
	if err != nil {
		return guard, false, err
	}
	guard, needed, err = log.BeginVerification(pid, epoch, sequence, bumpsEpoch)
	return guard, needed, l.p.clientError(err)
}
