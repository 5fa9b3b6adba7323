package storage

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
)

// Flush checkpoints every log that has changed, and removes the files of deleted logs. The store does that by itself every few
// seconds.
func (s *Store) Flush() error {
	s.maintenance.lock()
	s.unflushedBytes.Store(0)
	logs := s.work.dirty.takeAll()
	for _, l := range logs {
		l.mu.Lock()
		l.dirty = false
		l.mu.Unlock()
	}
	err := s.checkpointLogs(logs...)

	deletedDirs, forgotten := s.deletedDirs, len(s.discarded) == 0
	if forgotten {
		s.deletedDirs = nil
	} else {
		s.flushWithin(flushInterval)
	}
	s.maintenance.unlock()

	// Removing large files can take seconds, so it holds no lock.
	for _, dir := range deletedDirs {
		s.warn(s.removeDeletedDir(dir, forgotten), "cannot remove a deleted log")
	}
	return err
}

// checkpointLogs makes the present state of logs durable, in the one order that is safe at every point of a crash:
//
//  1. It copies each log's state, and writes the index rows that were only in memory.
//  2. It syncs every file that the copies describe.
//  3. It writes the copies to the checkpoint, in one frame.
//  4. It makes the changes to files that had to wait for that, such as removals.
//
// Appends go on meanwhile. A log for which a step fails is tried again at the next flush. Store.maintenance is held.
func (s *Store) checkpointLogs(logs ...*Log) error {
	if err := s.failure(); err != nil {
		return err
	}

	var pending []*pendingCheckpoint
	var paths []string
	for _, l := range logs {
		if !l.removed {
			p := l.beginCheckpoint()
			p.err = p.writeDerivedFiles()
			pending, paths = append(pending, p), p.appendPathsToSync(paths)
		}
	}

	if s.hasUnsyncedRename.Load() {
		paths = append(paths, s.dir)
	}
	slices.Sort(paths)
	sharedErr := s.sync(slices.Compact(paths)...)
	if sharedErr == nil {
		s.hasUnsyncedRename.Store(false)
		sharedErr = s.commitSynced(pending)
	}

	firstErr := sharedErr
	for _, p := range pending {
		err := cmp.Or(sharedErr, p.err)
		if err == nil {
			err = p.finish()
		}
		if err != nil {
			p.log.markDirty()
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

// pendingCheckpoint is a log's state at one moment, on its way into the checkpoint.
type pendingCheckpoint struct {
	log    *Log
	record []byte
	sync   syncPlan
	// views holds the segments that are new to the checkpoint, or have new index rows.
	views            []segment.View
	startFileIsStale bool

	start, cleaned int64
	producers      memorySnapshot

	// err is a failure that keeps this log out of the checkpoint, and not the others.
	err error
}

func (l *Log) beginCheckpoint() *pendingCheckpoint {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &pendingCheckpoint{
		log: l, sync: l.planSyncLocked(), startFileIsStale: l.startFileIsStaleLocked(), start: l.start, cleaned: l.cleaning.Offset,
	}

	state := manifest.LogState{
		ID: l.id, Start: l.start, End: l.end, HighWatermark: l.highWatermark, Cleaner: l.cleaning, Hold: l.hold.Save(),
		Epochs: l.epochs.Below(l.end), Segments: make([]segment.Info, len(l.segments)), Producers: l.producers.Encode(),
	}
	for i, s := range l.segments {
		state.Segments[i] = s.PrepareCheckpoint()
		if !s.InCheckpoint() || s.HasPendingRows() {
			p.views = append(p.views, s.View())
		}
	}

	p.record = state.Encode(l.store.FormatLevel())
	p.producers = memorySnapshot{offset: l.end, data: state.Producers}
	return p
}

// writeDerivedFiles brings the index files and the start file up to date with the record.
func (p *pendingCheckpoint) writeDerivedFiles() error {
	store := p.log.store
	var err error
	for i := range p.views {
		err = cmp.Or(err, store.WithReserve(p.views[i].WriteIndexes))
	}
	if p.startFileIsStale {
		err = cmp.Or(err, store.WithReserve(func() error { return p.log.moveStartFile(p.start) }))
	}
	return markIfFull(err)
}

func (p *pendingCheckpoint) appendPathsToSync(paths []string) []string {
	paths = append(paths, p.sync.paths...)
	for _, unsynced := range p.sync.segments {
		paths = append(paths, unsynced.segment.File().Path())
	}
	for i := range p.views {
		paths = append(paths, p.views[i].DerivedPathsToSync()...)
	}
	if p.startFileIsStale {
		paths = append(paths, p.log.dir)
	}
	return paths
}

// commitSynced writes the records that have changed to the checkpoint, and has that forget the discarded logs.
func (s *Store) commitSynced(pending []*pendingCheckpoint) error {
	changes := manifest.Records{}
	for _, serial := range s.discarded {
		changes[serial] = nil
	}
	for _, p := range pending {
		// The batches are durable even if the checkpoint now fails, since recovery reads a log's tail.
		p.log.markSynced(p.sync)
		if p.err == nil && !bytes.Equal(p.record, s.checkpoint.Record(p.log.serial)) {
			changes[p.log.serial] = p.record
		}
	}
	if len(changes) == 0 {
		return nil
	}

	if err := s.writeCheckpoint(changes); err != nil {
		return err
	}
	s.discarded = nil
	return nil
}

// finish acts on a record that is now in the checkpoint.
func (p *pendingCheckpoint) finish() error {
	l := p.log
	l.mu.Lock()
	for i := range p.views {
		p.views[i].Origin().MarkCheckpointed(&p.views[i])
	}
	l.savedStart, l.savedCleaned = p.start, p.cleaned
	highWatermark := l.highWatermark
	l.mu.Unlock()
	l.rememberSnapshot(p.producers, highWatermark)

	// A change that fails stays first in line, with those that must follow it.
	for len(l.afterCheckpoint) > 0 {
		if err := l.afterCheckpoint[0](); err != nil {
			return markIfFull(err)
		}
		l.afterCheckpoint = l.afterCheckpoint[1:]
	}
	l.afterCheckpoint = nil

	l.mu.Lock()
	defer l.mu.Unlock()
	l.cutPending = false
	return nil
}
