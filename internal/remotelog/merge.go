package remotelog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/storage/frame"
)

// A quiet partition uploads a little at every interval, and a reader would need two requests for each of those objects.
const (
	// mergeCount objects in a row become one, if none is larger than mergeBytes. The result fits one block.
	mergeCount = 16
	mergeBytes = maxBlockBytes / mergeCount
)

// errMarkerLost means that an aborted transaction reaches past its object, and the next object knows nothing of it. An election has
// then lost its marker, so a consumer that got both objects in one read would take its producer's later batches for aborted too.
var errMarkerLost = errors.New("an aborted transaction has no marker")

// MaybeMerge replaces the newest objects by one, if they are small, and their times lie within spanMs. Retention deletes an object
// only when its newest batch is old enough, so the span is how much longer that may keep the oldest.
func (w *Writer) MaybeMerge(ctx context.Context, spanMs int64) error {
	objects := above(w.manifest.Objects, w.next.Start)
	if len(objects) < mergeCount {
		return nil
	}
	small := objects[len(objects)-mergeCount:]
	merged := sumOf(small)
	isLarge := func(e Entry) bool { return e.Bytes > mergeBytes }
	// A transaction that a restore has cut short has no marker, so its producer's later batches must not come in the same read.
	endsInside := func(a Abort) bool { return a.MarkerOffset > merged.Base }
	tooLong := merged.NewestMs-merged.OldestMs > spanMs
	if tooLong || slices.ContainsFunc(small, isLarge) || slices.ContainsFunc(w.manifest.Aborted, endsInside) {
		return nil
	}

	data, end, err := w.concatenate(ctx, small)
	if IsLost(err) || errors.Is(err, errMarkerLost) {
		return nil // The objects stay as they are, and must not hold up the uploads. Readers report one that is lost.
	}
	if err != nil {
		return err
	}
	w.manifest.Objects = w.manifest.Objects[:len(w.manifest.Objects)-mergeCount]
	return w.addSmallObject(ctx, merged, data, end.aborts)
}

// concatenate returns the batches of consecutive objects, and a footer with their aborted transactions.
func (w *Writer) concatenate(ctx context.Context, objects []Entry) (batches []byte, all footer, err error) {
	for _, entry := range objects {
		key := w.log.Dir.key(entry.Name, logSuffix)
		data, err := objectstore.ReadAll(ctx, w.log.Dir.store, key, 0, objectstore.Whole)
		if err != nil {
			return nil, all, err
		}
		own, err := checkObject(entry, data)
		if err != nil {
			return nil, all, fmt.Errorf("%s: %w", key, err)
		}
		batches = append(batches, data[:entry.Bytes]...)
		for _, earlier := range all.aborts {
			if earlier.MarkerOffset >= entry.Base && !own.lists(earlier) {
				return nil, all, errMarkerLost
			}
		}
		for _, abort := range own.aborts {
			if !all.lists(abort) {
				all.aborts = append(all.aborts, abort)
			}
		}
	}
	return batches, all, nil
}

// lists ignores the first offset, which is later in an object from a replica that started inside the transaction.
func (f *footer) lists(abort Abort) bool {
	return slices.ContainsFunc(f.aborts, func(a Abort) bool {
		return a.ProducerID == abort.ProducerID && a.MarkerOffset == abort.MarkerOffset
	})
}

// checkObject verifies a whole object, and returns its footer.
func checkObject(entry Entry, data []byte) (f footer, err error) {
	if int64(len(data)) != entry.Bytes+entry.FooterBytes {
		return f, fmt.Errorf("%w: it has %d bytes", ErrDamaged, len(data))
	}
	if err := decode(data[entry.Bytes:], f.fields); err != nil {
		return f, err
	}
	for _, row := range f.blocks {
		fits := row.Bytes <= entry.Bytes && row.Position <= entry.Bytes-row.Bytes
		if !fits || frame.Checksum(0, data[row.Position:][:row.Bytes]) != row.Checksum {
			return f, fmt.Errorf("%w: the block at byte %d fails its checksum", ErrDamaged, row.Position)
		}
	}
	return f, nil
}
