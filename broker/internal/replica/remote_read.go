package replica

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

// Every reader tries the disk first, and comes here only if that finds the offset out of range. So a read that retention overtakes
// goes on in the bucket, and a partition that is not tiered pays nothing.

var errNoBucket = errors.New("the records are in a bucket, and this broker's remote.log.storage.system.enable is false")

type aborts = []storage.AbortedTransaction

// IsDownloading reports whether err means that the records are on their way from the bucket. The partition's watchers are woken
// when they have come. For a client, the error is REQUEST_TIMED_OUT.
func IsDownloading(err error) bool { return remotelog.IsPending(err) }

// remoteError gives an error from the bucket its Kafka code. That is never OFFSET_OUT_OF_RANGE, on which a consumer would skip records.
func (p *Partition) remoteError(err error) error {
	switch {
	case err == nil:
		return nil
	case remotelog.IsPending(err):
		return protocol.Errorf(kerr.RequestTimedOut, "%w", err)
	case !remotelog.IsLost(err):
		p.Annotate(p.m.ioErrors.Warn()).Err(err).Msg("cannot read from the bucket")
		return protocol.Errorf(kerr.KafkaStorageError, "the object store has failed")
	case !p.leads():
		return kerr.NotLeaderForPartition // This replica's pointer may be old.
	}
	p.Annotate(p.m.ioErrors.Error()).Err(err).Msg("an object in the bucket is missing or damaged")
	return protocol.Errorf(kerr.CorruptMessage, "an object in the bucket is missing or damaged")
}

func (p *Partition) leads() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.role == leading
}

// readTiers is Log.Read for a consumer, after the log has said that offset is out of its range. Its error has a Kafka code.
func (p *Partition) readTiers(log *storage.Log, offset, limit int64, maxBytes int, atLeastOne bool) (Records, aborts, error) {
	remote, local := p.tiered(), log.Offsets()
	switch {
	case remote == nil && p.Config().Remote.Enable && !p.leads():
		return nil, nil, kerr.NotLeaderForPartition // This replica may have yet to hear of the first upload.
	case remote == nil || offset < p.logStart(local) || offset > local.End:
		return nil, nil, kerr.OffsetOutOfRange
	case p.m.Remote == nil:
		return nil, nil, p.remoteError(errNoBucket)
	case maxBytes == 0 && !atLeastOne:
		return nil, nil, nil
	}

	slice, exhausted, err := p.m.Remote.Read(*remote, offset, limit, maxBytes, atLeastOne)
	if exhausted {
		return p.readAfterGap(log, local.Start, limit, maxBytes, atLeastOne)
	}
	if slice == nil {
		return nil, nil, p.remoteError(err)
	}
	var aborted aborts
	for _, txn := range slice.Aborts() {
		aborted = append(aborted, storage.AbortedTransaction{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
	}
	return slice, aborted, nil
}

// readAfterGap serves an offset that lies between the tiered end and the local start. On a follower, that is because its metadata is
// behind. A leader has such a gap only if its log was started again further on, as a mirror's is when its source has deleted records.
func (p *Partition) readAfterGap(log *storage.Log, start, limit int64, maxBytes int, atLeastOne bool) (Records, aborts, error) {
	if !p.leads() || p.tiered() == nil || p.tiered().Pointer.End >= start {
		return nil, nil, kerr.NotLeaderForPartition
	}
	slice, err := log.Read(start, limit, maxBytes, atLeastOne)
	if slice == nil {
		return nil, nil, p.gapError(err)
	}
	aborted, err := log.AbortedTransactions(start, slice.EndOffset())
	if err != nil {
		slice.Release()
		return nil, nil, p.gapError(err)
	}
	return slice, aborted, nil
}

func (p *Partition) gapError(err error) error {
	if errors.Is(err, storage.ErrOffsetOutOfRange) {
		return kerr.NotLeaderForPartition // The local start has just moved again, and the consumer is to ask once more.
	}
	return p.ClientError(err)
}

// readRemote completes a consumer's read that the log has found out of range.
func (c *Cursor) readRemote(log *storage.Log, offset int64, maxBytes int, atLeastOne bool, r *ReadResult) {
	r.Release()
	var err error
	r.Records, r.aborted, err = c.partition.readTiers(log, offset, r.Limit, maxBytes, atLeastOne)
	r.Downloading = IsDownloading(err)
	if err != nil && !r.Downloading {
		r.Fail(err)
	}
}

// ReadRemote is ReadBatches for an offset that the log has found out of range. It lists the aborted transactions whatever the isolation.
func (l *Leader) ReadRemote(offset, limit int64, maxBytes int, atLeastOne bool) (Batches, error) {
	records, aborted, err := l.p.readTiers(l.p.Log(), offset, limit, maxBytes, atLeastOne)
	if records == nil {
		return Batches{}, err
	}
	defer records.Release()
	read := Batches{Bytes: make([]byte, records.Len()), Aborted: aborted}
	if err := records.CopyTo(read.Bytes); err != nil {
		return Batches{}, l.p.remoteError(err)
	}
	return read, nil
}

// AwaitDownload calls try until IsDownloading no longer holds for its error, and for at most remote.fetch.max.wait.ms.
func (p *Partition) AwaitDownload(try func() error) error {
	if p.tiered() == nil {
		return try()
	}
	ctx, cancel := context.WithTimeout(p.m.ctx, p.m.Config().Remote.FetchMaxWait)
	defer cancel()
	return remotelog.Await(ctx, try)
}

// olderRecords returns the bucket's part of the log if it has records that a log with this start lacks, and otherwise nil.
func (p *Partition) olderRecords(localStart int64) (*remotelog.Log, error) {
	remote := p.tiered()
	switch {
	case remote == nil || !remote.Pointer.HasRecords() || remote.Pointer.Start >= localStart:
		return nil, nil
	case p.m.Remote == nil:
		return nil, p.remoteError(errNoBucket)
	}
	return remote, nil
}

// searchTiers answers a lookup by timestamp, which may be MaxTimestamp. The disk is searched first, and its start is read after
// that, so that no record can move from one tier to the other unseen.
func (p *Partition) searchTiers(view offsetView, timestamp int64) (answer storage.TimeOffset, found bool, err error) {
	if timestamp == MaxTimestamp {
		answer, found, err = view.log.MaxTimestamp(view.limit)
	} else {
		answer, found, err = view.log.OffsetForTime(timestamp, view.limit)
	}
	if err != nil || p.tiered() == nil {
		return answer, found, err
	}
	localStart := view.log.Offsets().Start
	remote, err := p.olderRecords(localStart)
	if remote == nil {
		return answer, found, err
	}

	var older storage.TimeOffset
	var foundOlder bool
	if timestamp == MaxTimestamp {
		older, foundOlder, err = p.m.Remote.MaxTimestamp(*remote, min(view.limit, localStart))
		foundOlder = foundOlder && (!found || older.Timestamp >= answer.Timestamp)
	} else {
		older, foundOlder, err = p.m.Remote.OffsetForTime(*remote, timestamp, min(view.limit, localStart))
	}
	if foundOlder {
		return older, true, nil
	}
	return answer, found, p.remoteError(err)
}

// earliestOffset answers EarliestTimestamp. It never needs the store.
func (p *Partition) earliestOffset(view offsetView) storage.TimeOffset {
	answer := storage.TimeOffset{Offset: p.logStart(storage.Offsets{Start: view.start}), Timestamp: -1, LeaderEpoch: -1}
	if answer.Offset == view.start {
		answer.LeaderEpoch = view.log.EpochAt(view.start)
	} else if summary := p.RemoteLog().Pointer.Summary; summary.From == answer.Offset {
		answer.LeaderEpoch = summary.FirstEpoch
	}
	return answer
}

// uploadOffset answers LatestTieredTimestamp and EarliestPendingUploadTimestamp.
func (p *Partition) uploadOffset(view offsetView, timestamp int64) storage.TimeOffset {
	pointer := p.RemoteLog().Pointer
	switch {
	case !p.Config().Remote.Enable:
	case timestamp == EarliestPendingUploadTimestamp:
		next := view.start
		if pointer.IsOn() {
			next = max(next, pointer.End)
		}
		return storage.TimeOffset{Offset: next, Timestamp: -1, LeaderEpoch: view.log.EpochAt(next)}
	case pointer.HasRecords():
		return storage.TimeOffset{Offset: pointer.End - 1, Timestamp: -1, LeaderEpoch: pointer.LastEpoch}
	}
	return storage.TimeOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
}

// endOfRemoteEpoch corrects the log's answer to EndOfEpoch for an epoch that ended before the local start.
func (p *Partition) endOfRemoteEpoch(log *storage.Log, epoch, found int32, end int64) (int32, int64, error) {
	localStart := log.Offsets().Start
	firstKnown := log.EpochAt(localStart - 1)
	if epoch < 0 || end > localStart || firstKnown >= 0 && epoch >= firstKnown {
		return found, end, nil
	}
	remote, err := p.olderRecords(localStart)
	if remote == nil {
		return found, end, err
	}
	err = p.AwaitDownload(func() error {
		epochs, err := p.m.Remote.Epochs(*remote)
		if epoch < epochs.Latest() {
			found, end = epochs.EndOf(epoch, remote.Pointer.Start, remote.Pointer.End)
		}
		return err
	})
	if IsDownloading(err) {
		err = errors.New("the store is slow") // Consumers retry this call after a storage error, and not all do after a timeout.
	}
	if err != nil {
		return -1, -1, p.remoteError(err)
	}
	return found, end, nil
}
