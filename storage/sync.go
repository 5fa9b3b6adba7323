package storage

import (
	"errors"
	"path/filepath"

	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
)

// syncPlan is what has to be synced to make a log durable up to end. Appends go on during the sync, so it records how far
// each file went before.
type syncPlan struct {
	end         int64
	truncations uint64
	segments    []segmentSize
	// paths holds the directories with new entries, and the topic ID's file if the log's own directory is new.
	paths    []string
	dirIsNew bool
}

type segmentSize struct {
	segment *segment.Segment
	size    int64
}

func (l *Log) planSyncLocked() syncPlan {
	plan := syncPlan{end: l.end, truncations: l.truncations.Load(), dirIsNew: l.dirExists && !l.dirSynced}
	var hasNewFiles bool
	for _, s := range l.segments[l.segmentIndex(l.synced-1):] {
		if s.NeedsSync() {
			plan.segments = append(plan.segments, segmentSize{s, s.Size()})
			hasNewFiles = hasNewFiles || !s.EntryIsSynced()
		}
	}

	if plan.dirIsNew {
		plan.paths = []string{filepath.Join(l.dir, manifest.TopicIDFile), l.dir, l.store.dir}
	} else if hasNewFiles {
		plan.paths = []string{l.dir}
	}
	return plan
}

// markSynced notes that a plan has been carried out. After a truncation it notes nothing, since the same offsets and positions
// may by now hold batches that were written after the sync.
func (l *Log) markSynced(plan syncPlan) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.truncations.Load() != plan.truncations {
		return
	}

	for _, synced := range plan.segments {
		synced.segment.MarkSynced(synced.size)
	}
	l.dirSynced = l.dirSynced || plan.dirIsNew
	l.synced = max(l.synced, plan.end)
}

// Sync returns once the batches below end are on disk. It writes no checkpoint: recovery finds the batches by reading the tail.
// Callers that wait together share one fsync, and appends go on meanwhile.
func (l *Log) Sync(end int64) error {
	for {
		if needed, err := l.needsSync(end); !needed {
			return err
		}

		// The sync that this caller has waited for may have covered its batches.
		l.syncLock.lock()
		needed, err := l.needsSync(end)
		if needed {
			err = l.syncFiles()
		}
		l.syncLock.unlock()
		if !needed || err != nil {
			return err
		}
	}
}

func (l *Log) needsSync(end int64) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkOpenLocked(); err != nil {
		return false, err
	}
	return l.synced < min(end, l.end), nil
}

func (l *Log) syncFiles() error {
	l.mu.Lock()
	plan := l.planSyncLocked()
	l.mu.Unlock()

	for _, unsynced := range plan.segments {
		if err := l.store.syncCachedFile(unsynced.segment.File()); err != nil {
			return err
		}
	}
	if err := l.store.sync(plan.paths...); err != nil {
		return err
	}
	l.markSynced(plan)
	return nil
}

func (s *Store) syncCachedFile(cached *filecache.File) error {
	file, err := cached.Pin()
	if errors.Is(err, filecache.ErrRetired) {
		return nil // The segment was deleted, or compacted into one that was synced before it took its place.
	}
	if err != nil {
		return err
	}
	defer cached.Unpin()

	if err := file.Sync(); err != nil {
		return s.fail(err)
	}
	return nil
}
