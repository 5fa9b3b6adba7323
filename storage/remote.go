package storage

import (
	"math"
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage/producer"
)

// This file is what a log knows of tiered storage: how far it has been uploaded, and so what it may remove. A log's start is
// always that of its files. Whoever reads the bucket knows where a tiered log really begins.

// maxRemoteHandoverProducers bounds the size of the fetch response that starts a follower at the tiered end.
const maxRemoteHandoverProducers = 10_000

// Uploaded says how much of a log is in the bucket. The zero value is for a log that has nothing to do with it.
type Uploaded struct {
	// Tiered makes retention go by the local settings, and stop at End. Total retention is then the uploader's work.
	Tiered bool
	// Awaited keeps compaction, and a schedule's retention, from going past End.
	Awaited bool
	End     int64
}

// SetUploaded tells the log how much of it is in the bucket.
func (l *Log) SetUploaded(uploaded Uploaded) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.uploaded
	l.uploaded = uploaded
	if l.leading && len(l.segments) > 0 {
		if end := l.segments[0].End(); before.End < end && end <= uploaded.End {
			l.store.applyRetentionSoon() // The oldest segment may have been waiting for nothing else.
		}
	}
}

// KeepTombstones keeps compaction from removing tombstones and markers until release is called. A reader of the whole log could
// otherwise see a record, and then miss the tombstone that deletes it.
func (l *Log) KeepTombstones() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tombstoneKeepers++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.tombstoneKeepers--
	}
}

// removalBoundLocked returns the offset below which tombstones and markers may go. In a tiered log none may, since the records
// that they stand against stay in the bucket.
func (l *Log) removalBoundLocked() int64 {
	if l.tombstoneKeepers > 0 || l.uploaded.Tiered {
		return 0
	}
	return l.removalBound
}

// awaitedFromLocked returns the offset from which compaction has to wait for the upload.
func (l *Log) awaitedFromLocked() int64 {
	if l.uploaded.Awaited {
		return l.uploaded.End
	}
	return math.MaxInt64
}

// retentionRules are the limits for a log's segments. Nothing from keepFrom on may go.
type retentionRules struct {
	applies                bool
	ageMs, bytes, keepFrom int64 // The first two are negative for no limit.
}

func (l *Log) totalRetentionLocked(cfg *config.Topic) retentionRules {
	rules := retentionRules{applies: cfg.Delete, ageMs: -1, bytes: cfg.RetentionBytes, keepFrom: l.hold.KeepFrom(LockedLog{l}, cfg)}
	if cfg.Retention >= 0 {
		rules.ageMs = cfg.Retention.Milliseconds()
	}
	return rules
}

// localRetentionLocked returns the rules for the log's files.
func (l *Log) localRetentionLocked(cfg *config.Topic) retentionRules {
	rules := l.totalRetentionLocked(cfg)
	if l.uploaded.Tiered || l.uploaded.Awaited && cfg.ScheduleTarget != "" {
		rules.keepFrom = min(rules.keepFrom, l.uploaded.End)
	}
	if l.uploaded.Tiered {
		age, bytes := cfg.LocalRetention()
		rules.applies, rules.ageMs, rules.bytes = cfg.Remote.Enable && !cfg.StaysLocal(), -1, bytes
		if age >= 0 {
			rules.ageMs = age.Milliseconds()
		}
	}
	return rules
}

// expiredLocked reports whether the oldest span of a log of that size is due to go.
func (l *Log) expiredLocked(rules retentionRules, cfg *config.Topic, oldest Span, size, nowMs int64) bool {
	tooOld := rules.ageMs >= 0 && l.hold.AgeMs(cfg, oldest.NewestMs, nowMs) > rules.ageMs
	tooLarge := rules.bytes >= 0 && size-oldest.Bytes >= rules.bytes
	return tooOld || tooLarge
}

// Span is a stretch of a log that retention keeps or deletes as a whole: a segment, or objects in the bucket.
type Span struct{ End, Bytes, NewestMs int64 }

// Expired applies retention.ms and retention.bytes to the oldest span of a tiered log that has size bytes in both tiers together.
func (l *Log) Expired(oldest Span, size, nowMs int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	cfg := l.config.Load()
	rules := l.totalRetentionLocked(cfg)
	return rules.applies && oldest.End <= min(rules.keepFrom, l.highWatermark) && l.expiredLocked(rules, cfg, oldest, size, nowMs)
}

// SpansFrom returns the segments from offset on, of the first only what lies there. Uncounted is the size of those segments, of the
// whole log, that do not count against retention.bytes.
func (l *Log) SpansFrom(offset, nowMs int64) (spans []Span, uncounted int64, err error) {
	err = l.retryRead(func() error {
		first, at, err := l.locate(max(offset, l.Offsets().Start), math.MaxInt64)
		l.mu.Lock()
		defer l.mu.Unlock()
		spans, uncounted = nil, -l.countedSizeLocked(nowMs)
		for _, s := range l.segments {
			uncounted += s.Size()
			switch {
			case s == first:
				spans = append(spans, Span{s.End(), s.Size() - at.Position, s.NewestMs()})
			case len(spans) > 0 && s.Size() > 0:
				spans = append(spans, Span{s.End(), s.Size(), s.NewestMs()})
			}
		}
		return err
	})
	return spans, uncounted, err
}

// Backlog describes the part of a log from some offset on.
type Backlog struct {
	// Bytes is an estimate, which takes the records of a segment to be of one size.
	Bytes int64
	// CreatedMs is when the first of its segments got its first batch.
	CreatedMs int64
	// Rolled says that this segment takes no more appends.
	Rolled bool
}

// BacklogFrom describes the log from offset on. It does no I/O.
func (l *Log) BacklogFrom(offset int64) (backlog Backlog) {
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := l.segments[l.segmentIndex(offset):]
	for _, s := range segments {
		share := 1.0
		if s.Base() < offset {
			share = float64(s.End()-offset) / float64(s.End()-s.Base())
		}
		backlog.Bytes += int64(math.Ceil(share * float64(s.Size())))
	}
	if len(segments) > 0 {
		backlog.CreatedMs, backlog.Rolled = segments[0].CreatedMs(), len(segments) > 1
	}
	return backlog
}

// AbortsBetween is AbortedTransactions with the offsets of the markers.
func (l *Log) AbortsBetween(from, to int64) (list []producer.AbortedTxn, err error) {
	err = l.retryRead(func() error {
		list = nil
		return l.eachAbort(from, to, func(txn producer.AbortedTxn) { list = append(list, txn) })
	})
	if err == nil && from < l.Offsets().Start {
		return nil, ErrOffsetOutOfRange
	}
	return slices.Clip(list), err
}

// HandoverAt returns the offset at which a new follower of a tiered log starts, which is at most offset, with what it needs for
// RestartAfter.
//
// It hands over no open transaction. Uploads stop at the last stable offset, so each that began below the tiered end has its marker
// committed, and the bucket lists it if it was aborted.
func (l *Log) HandoverAt(offset int64) (start int64, lastEpoch int32, encodedProducers []byte) {
	l.mu.Lock()
	start = max(l.start, min(offset, l.highWatermark, l.hold.KeepFrom(LockedLog{l}, l.config.Load())))
	lastEpoch, below := l.epochs.At(start-1), l.producers.BelowStart(start, math.MinInt64, maxRemoteHandoverProducers)
	l.mu.Unlock()
	return start, lastEpoch, below.Encode()
}

// RestartAfter is RestartAt for a log whose earlier batches are in the bucket. LastEpoch is the leader epoch of the last of them.
// There may be no producers.
func (l *Log) RestartAfter(start int64, lastEpoch int32, encodedProducers []byte) error {
	if encodedProducers == nil {
		encodedProducers = new(producer.Table).Encode()
	}
	if err := l.RestartAt(start, encodedProducers); err != nil || start == 0 {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epochs.Assign(lastEpoch, start-1)
	l.markDirtyLocked()
	return nil
}
