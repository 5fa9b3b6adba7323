package storage

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The producers' state cannot be run backwards, so a truncation works it out again from a snapshot below the cut and the
// batches after that. Each segment has a .snapshot file for its base offset, and a log keeps two newer snapshots in memory.

// memorySnapshot is the encoded state of the producers after the batches below offset. It is not to be used if data is nil.
type memorySnapshot struct {
	offset int64
	data   []byte
}

// rememberSnapshot keeps the producers of a new checkpoint. Store.maintenance is held.
func (l *Log) rememberSnapshot(next memorySnapshot, highWatermark int64) {
	if l.lastSnapshot.data != nil && l.lastSnapshot.offset <= highWatermark {
		l.committedSnapshot = l.lastSnapshot
	}
	l.lastSnapshot = next
}

// forgetSnapshotsAbove drops the snapshots in memory that a truncation has outdated. Store.maintenance is held.
func (l *Log) forgetSnapshotsAbove(end int64) {
	for _, snapshot := range []*memorySnapshot{&l.lastSnapshot, &l.committedSnapshot} {
		if snapshot.offset > end {
			snapshot.data = nil
		}
	}
}

// producersAt works out the producers' state after the batches below offset. Store.maintenance is held.
func (l *Log) producersAt(offset int64) (producer.Table, error) {
	producers, next, err := l.newestSnapshot(offset)
	if err != nil {
		return producer.Table{}, err
	}

	nowMs := l.store.clock.NowMs()
	apply := func(b batch.Batch, _ segment.Boundary) {
		producers.Apply(b, producer.MarkerOf(b, producer.NoDecision), nowMs)
	}
	for next < offset {
		view, found := l.viewFrom(next, nil)
		if !found {
			break
		}

		from, _, err := view.Seek(view.Head(), segment.UpTo(next))
		if err == nil {
			err = view.Replay(from, offset, apply)
		}
		if err != nil {
			return producer.Table{}, err
		}
		next = view.End()
	}
	return producers, nil
}

// newestSnapshot returns the newest sound snapshot that is not past offset, and the offset that it stands for. If there is
// none, it returns no producers, at the first segment's base.
func (l *Log) newestSnapshot(offset int64) (producers producer.Table, at int64, err error) {
	for _, s := range slices.Backward(l.copySegments()) {
		if s.Base() > offset {
			continue
		}
		for _, snapshot := range []memorySnapshot{l.lastSnapshot, l.committedSnapshot} {
			if snapshot.data != nil && s.Base() <= snapshot.offset && snapshot.offset <= offset {
				producers, err = producer.Decode(snapshot.data)
				return producers, snapshot.offset, err
			}
		}

		at = s.Base()
		producers, err = l.readSnapshot(at)
		if errors.Is(err, frame.ErrMalformed) {
			l.store.logger.Warn().Str("file", s.Path(segment.SnapshotSuffix)).
				Msg("a snapshot of producers is damaged; reading the log instead")
		} else if !errors.Is(err, fs.ErrNotExist) {
			return producers, at, err
		}
	}
	return producer.Table{}, at, nil
}

// readSnapshot returns the producers' state at a segment's base. It fails with frame.ErrMalformed if the file is damaged, or
// is an old copy.
func (l *Log) readSnapshot(base int64) (producer.Table, error) {
	data, err := vfs.ReadFile(l.store.fs, l.path(base, segment.SnapshotSuffix))
	if err != nil {
		return producer.Table{}, err
	}
	return producer.DecodeSnapshot(data, l.EpochAt(base-1))
}

// maybeRebuildSnapshot replaces a segment's snapshot if it is bad. One that is missing is left so, since a full disk may have
// had no room for it. One that no checkpoint covers yet may still be in the writing.
func (l *Log) maybeRebuildSnapshot(view *segment.View) error {
	base := view.Base()
	if base == 0 || !view.InCheckpoint() {
		return nil
	}
	_, err := l.readSnapshot(base)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, frame.ErrMalformed) {
		return err
	}

	l.store.maintenance.lock()
	defer l.store.maintenance.unlock()
	if _, present := l.viewIfPresent(view.Origin()); !present {
		return nil
	}
	producers, err := l.producersAt(base)
	if err != nil {
		return err
	}

	path := view.Path(segment.SnapshotSuffix)
	l.store.logger.Warn().Str("file", path).Msg("rebuilding a damaged snapshot of producers")
	return l.store.replaceFile(path, producers.EncodeSnapshot(l.EpochAt(base-1)))
}
