// Package coordtest provides in-memory partitions, and images that lead them, for tests of coordinators. A test can hold back
// a partition's commits, refuse its appends and depose its leader. The mutexes are leaves.
package coordtest

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Topic is a set of partitions, each made on first use. The zero value is ready.
type Topic struct {
	mu   sync.Mutex
	logs map[int32]*Log
}

// Partition returns one partition.
func (t *Topic) Partition(partition int32) *Log {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.logs == nil {
		t.logs = map[int32]*Log{}
	}
	if t.logs[partition] == nil {
		t.logs[partition] = &Log{watchers: map[chan<- struct{}]bool{}}
	}
	return t.logs[partition]
}

// Open fits coord.Options.Open. It ends the partition's earlier epochs.
func (t *Topic) Open(partition, leaderEpoch int32) (coord.Log, error) {
	l := t.Partition(partition)
	l.change(func() { l.epoch = max(l.epoch, leaderEpoch) })
	return &Leader{l, leaderEpoch}, nil
}

// Log is a partition that commits each append at once, unless it is held.
type Log struct {
	mu        sync.Mutex // It guards all of the fields.
	batches   []batch.Batch
	end       int64
	committed int64 // The high watermark.
	epoch     int32 // Only the Leader of this epoch works.
	held      bool  // The high watermark stands still.
	hook      func(*storage.Append) error
	watchers  map[chan<- struct{}]bool
}

// change runs f under the lock, then commits unless the log is held, and wakes the watchers.
func (l *Log) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	if !l.held {
		l.committed = l.end
	}
	for wake := range l.watchers {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// Hold stops the high watermark, as a silent follower would.
func (l *Log) Hold() { l.change(func() { l.held = true }) }

// Release commits everything, and later appends at once.
func (l *Log) Release() { l.change(func() { l.held = false }) }

// Depose ends the current epoch and loses what was not committed.
func (l *Log) Depose() {
	l.change(func() {
		l.epoch++
		l.batches = slices.DeleteFunc(l.batches, func(b batch.Batch) bool { return b.BaseOffset() >= l.committed })
		l.end, l.held = l.committed, false
	})
}

// OnAppend sets a function that runs before each append, and may block it, refuse it or mark it as a
// duplicate. nil removes it.
func (l *Log) OnAppend(hook func(*storage.Append) error) { l.change(func() { l.hook = hook }) }

// Batches returns all that was appended.
func (l *Log) Batches() []batch.Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.batches)
}

// Leader is a Log in one epoch.
type Leader struct {
	log   *Log
	epoch int32
}

func (l *Leader) checkLocked() error {
	if l.epoch != l.log.epoch {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// Append implements coord.Log.
func (l *Leader) Append(a *storage.Append) (err error) {
	l.log.mu.Lock()
	hook := l.log.hook
	l.log.mu.Unlock()
	if hook != nil {
		if err := hook(a); err != nil || a.Duplicate {
			return err
		}
	}

	l.log.change(func() {
		err = l.checkLocked()
		if err != nil {
			return
		}
		b := slices.Clone(a.Batch)
		b.SetBaseOffset(l.log.end)
		a.FirstOffset, a.EndOffset = l.log.end, b.LastOffset()+1
		l.log.batches, l.log.end = append(l.log.batches, b), a.EndOffset
	})
	return err
}

// Bounds implements coord.Log.
func (l *Leader) Bounds() (start, end int64) {
	l.log.mu.Lock()
	defer l.log.mu.Unlock()
	return 0, l.log.end
}

// Read implements coord.Log.
func (l *Leader) Read(offset int64, maxBytes int) ([]byte, error) {
	l.log.mu.Lock()
	defer l.log.mu.Unlock()
	var buf []byte
	for _, b := range l.log.batches {
		if len(buf) > 0 && len(buf)+len(b) > maxBytes {
			break
		}
		if b.LastOffset() >= offset {
			buf = append(buf, b...)
		}
	}
	return buf, l.checkLocked()
}

// HighWatermark implements coord.Log.
func (l *Leader) HighWatermark() (int64, error) {
	l.log.mu.Lock()
	defer l.log.mu.Unlock()
	return l.log.committed, l.checkLocked()
}

// Watch implements coord.Log.
func (l *Leader) Watch(wake chan<- struct{}) (stop func()) {
	l.log.mu.Lock()
	defer l.log.mu.Unlock()
	l.log.watchers[wake] = true
	return func() {
		l.log.mu.Lock()
		defer l.log.mu.Unlock()
		delete(l.log.watchers, wake)
	}
}

// BeginVerification asks for every transactional write to be verified.
func (l *Leader) BeginVerification(int64, int16, int32, bool) (guard storage.Guard, needed bool, err error) {
	l.log.mu.Lock()
	defer l.log.mu.Unlock()
	return guard, true, l.checkLocked()
}

// CheckLease succeeds for as long as the epoch lasts.
func (l *Leader) CheckLease() error {
	_, err := l.HighWatermark()
	return err
}
