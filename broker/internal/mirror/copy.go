package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// This file acts on the partitions of a fetch's reply.

const (
	// suspicionTime is how long the source has to go on denying records that are here, through a fresh look at its metadata, before
	// the topic fails. A deposed leader of the source could deny them once.
	suspicionTime = time.Second
	// minTombstoneLag is the lag below which a compacted topic fails only if the source is seen to have compacted what is not here
	// yet. A fetch takes longer than the shortest delete.retention.ms.
	minTombstoneLag = 3 * time.Second
)

// takeReply returns the bytes of records in the reply, and the writes that they led to.
func (f *fetcher) takeReply(client *kgo.Client, resp *kmsg.FetchResponse, askedAt time.Time) (size int, writes []replica.Write) {
	var outOfRange []*position
	for _, topic := range resp.Topics {
		if topic.Topic != "" {
			topic.TopicID = f.topicIDs[topic.Topic]
		}
		for i := range topic.Partitions {
			reply := &topic.Partitions[i]
			size += len(reply.RecordBatches)
			at := f.session[sourceKey{topic.TopicID, reply.Partition}]
			switch {
			case at == nil:
			case reply.ErrorCode == kerr.OffsetOutOfRange.Code:
				outOfRange = append(outOfRange, at)
			case reply.ErrorCode != 0:
				f.retryLater(at, sourceError(reply.ErrorCode))
			case reply.DivergingEpoch.EndOffset >= 0:
				shared := reply.DivergingEpoch
				f.suspectDivergence(at, fmt.Sprintf("has epoch %d up to offset %d", shared.Epoch, shared.EndOffset))
			default:
				writes = append(writes, f.copyRecords(at, reply, askedAt))
			}
		}
	}
	if len(outOfRange) > 0 {
		f.findStarts(client, outOfRange)
	}
	return size, writes
}

// update calls change with the runner locked, unless the partition has left this fetcher, or its leader epoch has ended.
func (f *fetcher) update(at *position, change func()) (current bool) {
	f.r.mu.Lock()
	defer f.r.mu.Unlock()
	current = at.fetcher == f && at.leader == at.log
	if current {
		change()
	}
	return current
}

// retryLater takes a partition out of the session until the source's metadata has been read again.
func (f *fetcher) retryLater(at *position, err error) {
	f.update(at, func() { f.retryLaterLocked(at, err) })
}

func (f *fetcher) retryLaterLocked(at *position, err error) {
	at.leaveSession()
	at.hinder(err.Error())
	at.needsRoute, at.retryAt = true, time.Now().Add(at.backoff.Next())
	at.touch()
	signal(f.r.routeNow)
}

// suspectDivergence handles a source that lacks the last batch here. The log is not cut, since it may be the only copy of those records.
func (f *fetcher) suspectDivergence(at *position, sourceHas string) {
	detail := fmt.Sprintf("partition %d ends at offset %d in epoch %d here, and the source %s",
		at.key.partition, at.offset, at.lastEpoch, sourceHas)
	f.update(at, func() {
		if at.suspectedAt.IsZero() {
			at.suspectedAt = time.Now()
		}
		if time.Since(at.suspectedAt) < suspicionTime {
			f.retryLaterLocked(at, errors.New(detail))
		} else {
			f.r.failLocked(at.partition, private.SourceDiverged, detail)
		}
	})
}

func (f *fetcher) copyRecords(at *position, reply *kmsg.FetchResponseTopicPartition, askedAt time.Time) (write replica.Write) {
	found := inspectRecords(reply.RecordBatches, at.offset)
	if len(found.whole) > 0 {
		admitted := false
		f.update(at, func() { admitted = f.admitLocked(at, found, askedAt) })
		if !admitted {
			return write
		}

		var err error
		write, err = at.log.AppendMirrored(at.offset, found.whole)
		if err != nil {
			f.retryLater(at, fmt.Errorf("cannot append: %w", err))
			return write
		}
		f.r.copiedBytes.Add(int64(len(found.whole)))
	}

	offsets := at.log.Offsets()
	if reply.LogStartOffset > at.log.Partition().LogStart() {
		f.startsToFollow[at.log] = reply.LogStartOffset
	}
	f.update(at, func() { f.noteProgressLocked(at, found, reply.HighWatermark, offsets.End, askedAt) })
	return write
}

func (f *fetcher) noteProgressLocked(at *position, found fetched, sourceEnd, end int64, askedAt time.Time) {
	at.refresh()
	at.hear(sourceEnd, end, askedAt)
	at.inSession, at.suspectedAt = true, time.Time{}
	switch {
	case found.oldFormatAt != unknown:
		f.r.failLocked(at.partition, private.OldFormat,
			fmt.Sprintf("partition %d has a batch older than format v2 at offset %d", at.key.partition, found.oldFormatAt))
	case found.err != nil:
		f.retryLaterLocked(at, found.err)
	case end != at.offset:
		at.lastTimestampMs, at.obstacle = found.lastTimestampMs, ""
		at.backoff.Reset()
		at.touch()
	case len(found.whole) > 0:
		f.retryLaterLocked(at, errors.New("the source has sent batches from a later leader epoch than its metadata names"))
	default:
		at.obstacle = ""
		at.backoff.Reset()
	}
}

// admitLocked reports whether records may be appended, and fails a compacted topic whose tombstones may be gone from the source.
// Its deleted keys would come back here, and a transaction whose marker is gone would stay open.
func (f *fetcher) admitLocked(at *position, found fetched, askedAt time.Time) bool {
	at.refresh()
	offsets, cfg := at.log.Offsets(), at.log.Partition().Config()
	since := at.safeSince().at
	if offsets.Start == offsets.End || since.IsZero() && at.stored.CaughtUpMs == 0 {
		at.firstCopyAt = askedAt
		return true
	}
	if !cfg.Compact {
		return true
	}

	nowMs := f.r.m.Clock.NowMs()
	behind := time.Since(since)
	if since.IsZero() {
		behind = time.Duration(nowMs-at.stored.CaughtUpMs) * time.Millisecond
	}
	// A source that was merely out of reach has not been ahead all that time, which the age of its next record shows.
	ahead := min(behind, time.Duration(min(nowMs-found.firstTimestampMs, behind.Milliseconds()))*time.Millisecond)
	compactedMeanwhile := found.compacted && behind > cfg.DeleteRetention
	if !compactedMeanwhile && ahead <= max(cfg.DeleteRetention, minTombstoneLag) {
		return true
	}
	f.r.failLocked(at.partition, private.TombstonesMissed, fmt.Sprintf("partition %d was behind for %s, and delete.retention.ms is %d",
		at.key.partition, behind.Round(time.Millisecond), cfg.DeleteRetention.Milliseconds()))
	return false
}

// findStarts handles offsets that the source does not have: either its start has passed them, or it has lost its log's tail.
func (f *fetcher) findStarts(client *kgo.Client, positions []*position) {
	queries := make([]*offsetQuery, len(positions))
	for i, at := range positions {
		queries[i] = &offsetQuery{topic: at.topic, partition: at.key.partition, leader: f.broker, leaderEpoch: at.leaderEpoch}
	}
	listOffsets(f.r.source.offsetsFrom(f.ctx, client), startOffset(), queries)

	starts := map[*position]int64{}
	for i, at := range positions {
		switch q := queries[i]; {
		case q.err != nil:
			f.retryLater(at, q.err)
		case q.offset > at.offset:
			starts[at] = q.offset
		default:
			f.suspectDivergence(at, "does not have that offset")
		}
	}

	// The skipped offsets are put on record first, since afterwards nothing shows that there were any.
	reportErr := f.reportSkipped(starts)
	for at, start := range starts {
		err := reportErr
		if err == nil {
			err = at.log.RestartAtSourceStart(start)
		}
		if err != nil {
			f.retryLater(at, fmt.Errorf("cannot start again at the source's start, offset %d: %w", start, err))
			continue
		}
		f.update(at, func() {
			at.leaveSession()
			at.touch()
		})
	}
}

func (f *fetcher) reportSkipped(starts map[*position]int64) error {
	var reports []private.PartitionReport
	for at, start := range starts {
		// A log that has never followed the source skips nothing by beginning at the source's start.
		followed := false
		f.update(at, func() { followed = at.offset > 0 || at.stored.CaughtUpMs > 0 || !at.heardAt.IsZero() })
		if followed {
			f.r.log.Warn().Str("topic", at.topic).Int32("partition", at.key.partition).Int64("from", at.offset).Int64("to", start).
				Msg("the source has deleted records that were not copied; starting again at its log start")
			reports = append(reports, private.PartitionReport{
				TopicID: at.ref.TopicID, Partition: at.ref.Partition, LeaderEpoch: at.log.Epoch(), SkippedFrom: at.offset, SkippedTo: start,
			})
		}
	}
	ctx, cancel := context.WithTimeout(f.ctx, reportTimeout)
	defer cancel()
	return f.r.send(ctx, reports)
}

// fetched is what the headers of a reply's batches show.
type fetched struct {
	// whole is the leading batches that are complete, and of the one format that Klamm stores.
	whole                             []byte
	firstTimestampMs, lastTimestampMs int64
	// compacted is set if any offset among them has no record.
	compacted bool
	// One of these is set if something other than the end of the reply follows them.
	oldFormatAt int64
	err         error
}

// inspectRecords reads the reply to a fetch from the offset next.
func inspectRecords(records []byte, next int64) fetched {
	found := fetched{oldFormatAt: unknown}
	for size := 0; ; {
		rest := records[size:]
		if batch.HasOldFormat(rest) {
			found.oldFormatAt = next
			return found
		}
		b, _, err := batch.Next(rest)
		if err != nil {
			if !errors.Is(err, batch.ErrShort) && len(rest) >= batch.HeaderSize {
				found.err = fmt.Errorf("the source has sent a bad batch at offset %d: %w", next, err)
			}
			return found
		}

		if size == 0 {
			found.firstTimestampMs = max(0, b.MaxTimestamp())
		}
		found.compacted = found.compacted || b.BaseOffset() > next || b.Count() <= b.LastOffsetDelta()
		size, next = size+len(b), b.LastOffset()+1
		found.whole, found.lastTimestampMs = records[:size], b.MaxTimestamp()
	}
}
