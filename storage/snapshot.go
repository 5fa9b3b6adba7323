package storage

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// snapshot is the encoded state of the producers after the batches below offset.
type snapshot struct {
	offset int64
	data   []byte
}

// producersAt works out the producers' state at a batch boundary, from the
// newest snapshot that is not past it. Store.upkeep is held.
func (l *Log) producersAt(offset int64) (producers, error) {
	ps, next, err := l.newestSnapshot(offset)
	nowMs := l.store.clock.NowMs()
	for err == nil && next < offset {
		v, ok := l.nextView(next, nil)
		if !ok {
			break
		}
		var from boundary
		if from, _, err = v.seek(v.head(), upTo(next)); err == nil {
			err = v.replay(from, offset, func(b batch.Batch, _ boundary) { ps.apply(b, markerOf(b, -1), nowMs) })
		}
		next = v.end
	}
	return ps, err
}

func (l *Log) newestSnapshot(offset int64) (ps producers, at int64, err error) {
	l.mu.Lock()
	segments := slices.Clone(l.segments)
	l.mu.Unlock()
	for _, s := range slices.Backward(segments) {
		if s.base > offset {
			continue
		}
		for _, kept := range l.snapshots {
			if kept.data != nil && s.base <= kept.offset && kept.offset <= offset {
				ps, err = decodeProducers(kept.data)
				return ps, kept.offset, err
			}
		}
		at = s.base
		path := l.path(s.base, snapshotSuffix)
		switch ps, err := l.readSnapshot(s.base); {
		case errors.Is(err, errMalformed):
			l.store.log.Warn().Str("file", path).Msg("a snapshot of producers is damaged; reading the log instead")
		case !errors.Is(err, fs.ErrNotExist):
			return ps, at, err
		}
	}
	return producers{}, at, nil
}

// replay calls f for each batch from a boundary that lies below end: with the
// whole of a control batch, and the header of any other.
func (v *view) replay(from boundary, end int64, f func(b batch.Batch, at boundary)) error {
	s := v.scan(from, &v.store.scanBuffers)
	defer s.close()
	return s.each(func(b batch.Batch) (err error) {
		if b.LastOffset() >= end {
			return errStop
		}
		if b.Control() {
			if b, err = s.whole(b); err != nil {
				return err
			}
		}
		f(b, s.at)
		return nil
	})
}
