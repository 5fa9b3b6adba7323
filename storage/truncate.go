package storage

import (
	"errors"
	"io/fs"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// Truncate removes the batches that reach end or beyond, and the leader epochs that begin there. A follower does that where
// its log has diverged from its leader's.
//
// It is durable on return. If the disk is too full to record it, the log is shorter all the same, and refuses appends until
// there is room.
func (l *Log) Truncate(end int64) error {
	l.mu.Lock()
	err := l.checkOpenLocked()
	nothingToCut := end >= l.end && !l.cutPending
	if nothingToCut {
		l.epochs.TruncateFromEnd(end)
	}
	l.mu.Unlock()
	if err != nil || nothingToCut {
		return err
	}

	return l.withRepair(func() error {
		return l.exclusively(func() error { return l.truncate(max(end, 0)) })
	})
}

// exclusively runs f with appends, checkpoints, retention and compaction's swaps held off. Reads go on.
func (l *Log) exclusively(f func() error) error {
	l.store.maintenance.lock()
	defer l.store.maintenance.unlock()
	l.appendLock.lock()
	defer l.appendLock.unlock()

	if err := l.checkOpen(); err != nil {
		return err
	}
	return f()
}

// truncate does all reads that can fail, then changes the log in memory, then writes the checkpoint, and only then cuts the
// files. In any other order, a crash could leave a checkpoint that vouches for bytes which are gone.
func (l *Log) truncate(end int64) error {
	if end >= l.Offsets().End {
		return l.store.checkpointLogs(l) // This finishes an earlier truncation that found no room.
	}
	view, found := l.viewFrom(end, nil)
	if !found || end < view.Base() {
		return l.reset(end, producer.Table{})
	}

	cut, err := view.PlanCut(end)
	if err != nil {
		return err
	}
	shared, err := l.store.isShared(view.Origin())
	if err != nil {
		return err
	}
	if shared && cut.At.Position > 0 {
		if err := l.unshare(view.Origin()); err != nil {
			return err
		}
		return l.truncate(end)
	}
	producers, err := l.producersAt(cut.At.Offset)
	if err != nil {
		return err
	}

	s := view.Origin()
	l.mu.Lock()
	dropped := l.applyCutLocked(s, cut, producers)
	l.truncations.Add(1)
	senders := slices.Collect(maps.Values(l.sending))
	l.mu.Unlock()

	interruptSends(senders)
	segment.Retire(dropped...)
	l.forgetSnapshotsAbove(cut.At.Offset)
	l.afterCheckpoint = append(l.afterCheckpoint, func() error { return l.cutFiles(s, cut.At.Position, dropped) })
	return l.store.checkpointLogs(l)
}

// applyCutLocked makes the log end inside the segment s, and returns the segments that leave it. S is one of them if nothing
// is left of it.
func (l *Log) applyCutLocked(s *segment.Segment, cut segment.Cut, producers producer.Table) (dropped []*segment.Segment) {
	keep := slices.Index(l.segments, s)
	if cut.At.Position > 0 {
		s.Truncate(cut)
		keep++
	}
	l.segments, dropped = slices.Clip(l.segments[:keep]), l.segments[keep:]

	end := cut.At.Offset
	l.hold.OnTruncate(end, end < l.highWatermark)
	l.end = end
	for _, offset := range []*int64{&l.start, &l.highWatermark, &l.synced, &l.cleaning.Offset, &l.savedCleaned} {
		*offset = min(*offset, end)
	}

	l.epochs.TruncateFromEnd(end)
	l.producers, l.verifications = producers, producer.Verifications{}
	l.producers.OnHighWatermark(l.highWatermark)
	l.cutPending = true
	return dropped
}

// interruptSends stops sends that are waiting for a slow reader. They would later go on with whatever bytes have taken the
// place of theirs.
func interruptSends(conns []net.Conn) {
	for _, conn := range conns {
		_ = conn.SetWriteDeadline(time.Unix(1, 0)) // This fails only on a connection that is closed already.
	}
}

// cutFiles removes a truncated tail from the disk. That is synced, or a power cut could bring the tail back after new batches.
func (l *Log) cutFiles(s *segment.Segment, size int64, dropped []*segment.Segment) error {
	store, path := l.store, s.File().Path()
	if err := store.disk.RemoveFiles(dropped); err != nil {
		return err
	}
	if size > 0 {
		if err := store.truncateFile(path, size); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return store.sync(path, l.dir)
}

// TruncateAll empties the log, which then starts at start. It is durable on return. After an error, the log may be empty and
// start at 0.
func (l *Log) TruncateAll(start int64) error {
	return l.exclusively(func() error { return l.reset(max(start, 0), producer.Table{}) })
}

// TruncateToStart is TruncateAll at the log's own start. It keeps what is known of the producers below that.
func (l *Log) TruncateToStart() error {
	return l.withRepair(func() error { return l.exclusively(l.truncateToStart) })
}

func (l *Log) truncateToStart() (err error) {
	l.mu.Lock()
	start, end, producers := l.start, l.end, l.producers
	l.mu.Unlock()

	if start < end {
		producers, err = l.producersAt(start)
		if err != nil {
			return err
		}
		producers.OnHighWatermark(start)
	}
	return l.reset(start, producers)
}

// reset empties the log by deleting its whole directory, so that a crash leaves all of it or none. To the checkpoint, it is
// then a new log. The caller runs exclusively.
func (l *Log) reset(start int64, producers producer.Table) error {
	if err := l.store.discardDir(l, manifest.DeletedDir(l.serial)); err != nil {
		return err
	}
	l.serial = newSerial()
	l.resetMemory(start, producers)

	err := l.store.checkpointLogs(l)
	if err != nil {
		l.resetMemory(0, producer.Table{}) // This is where recovery would put a log that the checkpoint lacks.
	}
	return err
}

func (l *Log) resetMemory(start int64, producers producer.Table) {
	l.mu.Lock()
	dropped := l.segments
	l.logState = emptyLogState(start)
	l.producers, l.verifications = producers, producer.Verifications{}
	l.synced, l.savedStart, l.savedCleaned = start, 0, 0
	l.dirExists, l.dirSynced, l.cutPending = false, false, false
	l.hold.OnReset()
	l.truncations.Add(1)
	l.mu.Unlock()

	segment.Retire(dropped...)
	l.discarding.Store(false)
	l.afterCheckpoint, l.startFile = nil, 0
	l.lastSnapshot, l.committedSnapshot = memorySnapshot{}, memorySnapshot{}
}
