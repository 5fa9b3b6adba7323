package remotelog

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Disagrees reports whether a log is shorter than the pointer says, or has another batch before the pointer's end. That takes an
// election that lost records, or a restore.
func Disagrees(local *storage.Log, pointer *image.RemotePointer) bool {
	if local.Offsets().End < pointer.End {
		return true
	}
	known := local.EpochAt(pointer.End - 1)
	return known >= 0 && pointer.LastEpoch >= 0 && known != pointer.LastEpoch
}

// CopyIsUseless reports whether the pointer is that of a copy, and adding to it would not give the log. Compaction or retention may
// have gone on while it was not kept up, and have removed tombstones that it lacks.
func CopyIsUseless(local *storage.Log, pointer *image.RemotePointer) bool {
	if pointer.Mode != image.RemoteCopy {
		return false
	}
	start := local.Offsets().Start
	lostTouch := local.CleanedOffset() > max(pointer.End, start) || pointer.HasRecords() && start > pointer.End
	return lostTouch || Disagrees(local, pointer)
}

// NeedsDownload reports whether a log that starts again from the bucket has to hold some of the bucket's records itself.
func NeedsDownload(pointer *image.RemotePointer, cfg *config.Topic) bool {
	return pointer.HasRecords() && (!pointer.IsTiered() || cfg.DeliveryDelay > 0)
}

// Refill makes a log agree with the bucket.
type Refill struct {
	Log    Log
	Config *config.Topic
	// LeaderEpoch and NowMs go into the markers that abort the transactions which are open at the bucket's end.
	LeaderEpoch int32
	NowMs       int64
	// Mirrored leaves those transactions open, since the mirror's source will end them.
	Mirrored bool
	// Change runs its argument on the log, unless the refill is to end.
	Change func(func(*storage.Log) error) error
	// Visit, unless it is nil, is shown each batch that goes into the log.
	Visit func(batch.Batch) error
}

// Refill empties a log, and downloads what it has to hold: all of a copy, and of a delayed topic what may not be due yet. It leaves
// the log alone until the bucket has answered. The log still Disagrees if the call fails.
func (r *Reader) Refill(ctx context.Context, refill Refill) error {
	pointer := refill.Log.Pointer
	offset, lastEpoch, err := r.firstNeeded(ctx, refill)
	if err == nil {
		err = refill.Change(func(local *storage.Log) error { return local.RestartAfter(offset, lastEpoch, nil) })
	}
	var open OpenTransactions
	for err == nil && offset < pointer.End {
		var batches []byte
		batches, offset, err = r.readWhole(ctx, refill.Log, offset)
		if err != nil {
			return err
		}
		for b := range batchesOf(batches) {
			open.Apply(b)
		}
		// The markers go into the same write as the last batches, after which the log no longer shows that anything is left to do.
		if offset >= pointer.End && !refill.Mirrored {
			batches = refill.appendAborts(batches, open, offset)
		}
		err = refill.append(batches)
	}
	return err
}

// firstNeeded returns where the log is to start, and the leader epoch of the batch before that, if it is known.
func (r *Reader) firstNeeded(ctx context.Context, refill Refill) (offset int64, lastEpoch int32, err error) {
	pointer := refill.Log.Pointer
	if !NeedsDownload(pointer, refill.Config) {
		return pointer.End, pointer.LastEpoch, nil
	}
	m, err := r.loadManifest(ctx, refill.Log)
	if err != nil || !pointer.IsTiered() {
		return pointer.Start, -1, err
	}
	dueMs := time.UnixMilli(refill.NowMs).Add(-refill.Config.DeliveryDelay).UnixMilli()
	mayBeHeld := func(e Entry) bool { return e.MaxTimestamp >= dueMs }
	for entry, err := range m.objects(pointer.Start, r.pageLoader(ctx, refill.Log.Dir), mayBeHeld) {
		offset = max(entry.Base, pointer.Start)
		return offset, m.Epochs.At(offset - 1), err
	}
	return pointer.End, pointer.LastEpoch, nil
}

// readWhole returns the rest of the block that holds offset, and the offset after it.
func (r *Reader) readWhole(ctx context.Context, log Log, offset int64) (batches []byte, end int64, err error) {
	var slice *Slice
	err = Await(ctx, func() (err error) {
		slice, _, err = r.Read(log, offset, log.Pointer.End, maxBlockBytes, true)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	if slice == nil {
		return nil, 0, fmt.Errorf("%s %w: it lists no batch from offset %d on", log.manifestKey(), ErrDamaged, offset)
	}
	defer slice.Release()
	batches = make([]byte, slice.Len())
	return batches, slice.EndOffset(), slice.CopyTo(batches)
}

func (refill *Refill) appendAborts(batches []byte, open OpenTransactions, offset int64) []byte {
	for i, txn := range open {
		// The coordinator's epoch is 0, so that no coordinator of the restored cluster is fenced by it.
		marker := batch.BuildMarker(txn.ProducerID, txn.ProducerEpoch, 0, false, refill.NowMs)
		marker.SetBaseOffset(offset + int64(i))
		marker.SetLeaderEpoch(refill.LeaderEpoch)
		batches = append(batches, marker...)
	}
	return batches
}

func (refill *Refill) append(batches []byte) error {
	if refill.Visit != nil {
		for b := range batchesOf(batches) {
			if err := refill.Visit(b); err != nil {
				return fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
			}
		}
	}
	return refill.Change(func(local *storage.Log) error {
		if err := local.AppendReplica(batches, refill.LeaderEpoch); err != nil {
			return err
		}
		local.SetHighWatermark(min(local.Offsets().End, refill.Log.Pointer.End)) // Only committed batches are ever uploaded.
		return nil
	})
}
