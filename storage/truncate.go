package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"slices"
	"time"
)

// Truncate removes the batches that reach end or beyond, and the epochs that
// begin there. It is durable on return. If the disk is too full to record it,
// the log is shorter all the same, and refuses appends until there is room.
func (l *Log) Truncate(end int64) error {
	l.mu.Lock()
	err, nothingToCut := l.usableLocked(), end >= l.end && !l.cutPending
	if nothingToCut {
		l.epochs.truncate(end)
	}
	l.mu.Unlock()
	if err != nil || nothingToCut {
		return err
	}
	return l.repairing(func() error {
		return l.exclusively(func() error { return l.truncate(max(end, 0)) })
	})
}

// exclusively runs f with appends and all upkeep held off.
func (l *Log) exclusively(f func() error) error {
	l.store.upkeep.lock()
	defer l.store.upkeep.unlock()
	l.gate.lock()
	defer l.gate.unlock()
	if err := l.usable(); err != nil {
		return err
	}
	return f()
}

// cut is a truncation, worked out before anything changes.
type cut struct {
	segment              *segment
	at                   boundary
	maxTimestamp         int64
	indexedAt            int64
	indexRows, abortRows int64
	producers            producers
}

func (l *Log) truncate(end int64) error {
	if end >= l.Offsets().End {
		return l.store.save(l)
	}
	v, ok := l.nextView(end, nil)
	if !ok || end < v.base {
		return l.reset(end, producers{})
	}
	c, err := v.planCut(end)
	if err == nil {
		c.producers, err = l.producersAt(c.at.offset)
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	dropped, senders := l.applyCutLocked(c), l.invalidateReadsLocked()
	l.mu.Unlock()
	interrupt(senders)
	l.store.files.retireSegments(dropped)
	for i, kept := range l.snapshots {
		if kept.offset > c.at.offset {
			l.snapshots[i].data = nil
		}
	}
	l.chores = append(l.chores, func() error { return l.cutFiles(c, dropped) })
	return l.store.save(l)
}

func (v *view) planCut(end int64) (c cut, err error) {
	at, next, err := v.seek(v.head(), upTo(end))
	if err != nil {
		return c, err
	}
	c.segment, c.at = v.origin, at
	if c.maxTimestamp, err = v.maxTimestampBelow(at.offset); err != nil {
		return c, err
	}
	last, rows, err := v.floor(func(r row) bool { return r.boundary().position < at.position })
	if err != nil {
		return c, err
	}
	c.indexedAt, c.indexRows = last.boundary().position, rows
	r := tableReader{table: v.aborts, view: v}
	defer r.close()
	c.abortRows = r.search(0, func(a row) bool { return a.markerOffset() < at.offset })
	if r.err != nil || !v.gaps || at.position == 0 {
		return c, r.err
	}
	// Offsets below end that compaction emptied stay part of the log.
	if c.at.offset = end; next != at {
		s := v.scan(at, &v.store.seekBuffers)
		defer s.close()
		c.at.offset = at.offset
		if header, err := s.header(); err == nil {
			c.at.offset = min(end, header.BaseOffset())
		}
	}
	return c, nil
}

func (l *Log) applyCutLocked(c cut) (dropped []*segment) {
	s, end := c.segment, c.at.offset
	keep := slices.Index(l.segments, s)
	if c.at.position > 0 {
		keep++
		s.end, s.size, s.maxTimestamp, s.indexedAt = end, c.at.position, c.maxTimestamp, c.indexedAt
		s.syncedSize, s.tail, s.cursors = min(s.syncedSize, s.size), nil, nil
		s.offsetSum, s.gapPastIndex = 0, false
		s.index.truncate(c.indexRows)
		s.aborts.truncate(c.abortRows)
		s.damage = slices.DeleteFunc(slices.Clone(s.damage), func(d damage) bool { return d.from.position >= s.size })
	}
	l.misdated.end = min(l.misdated.end, end)
	if end < l.highWatermark {
		l.floor = 0 // the records that it rested on may be going
	}
	l.segments, dropped = slices.Clip(l.segments[:keep]), l.segments[keep:]
	l.start, l.end, l.highWatermark, l.synced = min(l.start, end), end, min(l.highWatermark, end), min(l.synced, end)
	l.cleaning.offset, l.savedCleaned = min(l.cleaning.offset, end), min(l.savedCleaned, end)
	l.delay.Due, l.heldStampMs = min(l.delay.Due, end), 0
	l.epochs.truncate(end)
	l.producers, l.verifying = c.producers, nil
	l.producers.settle(l.highWatermark)
	l.cutPending = true
	return dropped
}

// invalidateReadsLocked fails the slices handed out so far, and returns the
// connections that some are being sent to.
func (l *Log) invalidateReadsLocked() []net.Conn {
	l.truncations.Add(1)
	return slices.Collect(maps.Values(l.sending))
}

// interrupt stops sends that wait for a slow reader, and would later go on
// with whatever bytes have taken the place of theirs.
func interrupt(senders []net.Conn) {
	for _, c := range senders {
		_ = c.SetWriteDeadline(time.Unix(1, 0)) // fails only on a closed connection
	}
}

func (l *Log) cutFiles(c cut, dropped []*segment) error {
	s := l.store
	if err := l.removeFiles(dropped); err != nil {
		return err
	}
	if file := c.segment.file; c.at.position > 0 {
		if err := s.truncateFile(file.path, c.at.position); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return s.sync(c.segment.file.path, l.dir)
}

func (s *Store) truncateFile(path string, size int64) error {
	f, err := s.fs.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Truncate(size), f.Close())
}

func (l *Log) removeFiles(segments []*segment) error {
	for _, s := range segments {
		for _, suffix := range []string{logSuffix, indexSuffix, abortSuffix, snapshotSuffix} {
			if err := l.store.fs.RemoveAll(l.path(s.base, suffix)); err != nil {
				return err
			}
		}
	}
	return nil
}

// TruncateAll empties the log, which then starts at start. It is durable on
// return. After an error the log may be empty and start at 0.
func (l *Log) TruncateAll(start int64) error {
	return l.exclusively(func() error { return l.reset(max(start, 0), producers{}) })
}

// TruncateToStart is TruncateAll at the log's own start. It keeps what is known of the producers below.
func (l *Log) TruncateToStart() error {
	return l.repairing(func() error { return l.exclusively(l.truncateToStart) })
}

func (l *Log) truncateToStart() (err error) {
	l.mu.Lock()
	start, end, ps := l.start, l.end, l.producers
	l.mu.Unlock()
	if start < end {
		if ps, err = l.producersAt(start); err != nil {
			return err
		}
		ps.settle(start)
	}
	return l.reset(start, ps)
}

// reset swaps the whole directory out, so that a crash leaves all or none of it.
func (l *Log) reset(start int64, ps producers) error {
	if err := l.store.discardDir(l, trashName(l.serial)); err != nil {
		return err
	}
	l.serial = newSerial()
	l.restart(start, ps)
	err := l.store.save(l)
	if err != nil {
		l.restart(0, producers{}) // where recovery would put a log that the checkpoint lacks
	}
	return err
}

func (l *Log) restart(start int64, ps producers) {
	l.mu.Lock()
	dropped := l.segments
	l.state = emptyState(l.id, start)
	l.producers, l.synced, l.savedStart, l.savedCleaned = ps, start, 0, 0
	l.verifying, l.created, l.linked, l.cutPending = nil, false, false, false
	l.truncations.Add(1)
	l.mu.Unlock()
	l.store.files.retireSegments(dropped)
	l.discarding.Store(false)
	l.chores, l.snapshots, l.startFile = nil, [2]snapshot{}, 0
}

// AdvanceStart raises the log's start to offset, or to the high watermark if
// that is lower. It is durable on return.
func (l *Log) AdvanceStart(offset int64) error {
	l.mu.Lock()
	done := min(offset, l.highWatermark) <= l.savedStart
	l.mu.Unlock()
	if done {
		return nil
	}
	l.store.upkeep.lock()
	defer l.store.upkeep.unlock()
	if err := l.usable(); err != nil {
		return err
	}
	l.advanceStart(offset)
	if err := l.store.saveFreeingSpace([]*Log{l}); err != nil {
		return fmt.Errorf("record the start of %s: %w", l.id, err)
	}
	return nil
}
