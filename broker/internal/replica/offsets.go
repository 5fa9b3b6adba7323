package replica

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/storage"
)

// The timestamps that ListOffsets gives a special meaning.
const (
	LatestTimestamp                int64 = -1
	EarliestTimestamp              int64 = -2
	MaxTimestamp                   int64 = -3
	EarliestLocalTimestamp         int64 = -4
	LatestTieredTimestamp          int64 = -5
	EarliestPendingUploadTimestamp int64 = -6
)

// Isolation says how far into a log a reader may see.
type Isolation int8

// The first two have their wire values.
const (
	ReadUncommitted Isolation = iota // to the high watermark
	ReadCommitted                    // to the last stable offset
	ReadToEnd                        // followers and debugging tools
)

func (i Isolation) limit(offsets storage.Offsets) int64 {
	switch i {
	case ReadCommitted:
		return offsets.LastStable
	case ReadToEnd:
		return offsets.End
	}
	return offsets.HighWatermark
}

// OffsetQuery is one partition of a ListOffsets request.
type OffsetQuery struct {
	Timestamp   int64
	LeaderEpoch int32
	Isolation   Isolation
	AnyReplica  bool
}

// ListOffset answers q, with -1 in the fields that have no value.
func (p *Partition) ListOffset(q OffsetQuery) (storage.TimeOffset, error) {
	none := storage.TimeOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
	trusted := p.m.Clock.Trusted()
	if err := p.advanceDue(); err != nil {
		return none, err
	}
	p.mu.Lock()
	err := p.checkEpochLocked(q.LeaderEpoch)
	if err == nil && !q.AnyReplica && (p.role != leading || p.maybeDeposedLocked()) {
		err = kerr.NotLeaderForPartition
	}
	log, epoch, offsets := p.log, p.state.LeaderEpoch, p.log.Offsets()
	// The previous leader may have shown a higher watermark than this one knows.
	stale := q.Isolation != ReadToEnd && p.role == leading && offsets.HighWatermark < p.epochStart
	if q.Isolation != ReadToEnd {
		committed := offsets.HighWatermark
		offsets = p.capLocked(offsets)
		// It may also have shown delayed records that a clock in doubt holds back.
		stale = stale || !trusted && offsets.HighWatermark < min(committed, p.epochStart)
	}
	p.mu.Unlock()
	if err != nil {
		return none, err
	}

	limit := q.Isolation.limit(offsets)
	answer, found := none, false
	switch q.Timestamp {
	case EarliestTimestamp, EarliestLocalTimestamp:
		return storage.TimeOffset{Offset: offsets.Start, Timestamp: -1, LeaderEpoch: log.EpochAt(offsets.Start)}, nil
	case LatestTieredTimestamp, EarliestPendingUploadTimestamp:
		return none, nil
	case LatestTimestamp:
		answer, found = storage.TimeOffset{Offset: limit, Timestamp: -1, LeaderEpoch: epoch}, !stale
	case MaxTimestamp:
		if !stale {
			answer, found, err = log.MaxTimestamp(limit)
		}
	default:
		answer, found, err = log.OffsetForTime(q.Timestamp, limit)
	}
	switch {
	case err != nil:
		return none, p.clientError(err)
	case found:
		return answer, nil
	case stale:
		return none, kerr.OffsetNotAvailable
	}
	return none, nil
}

// EndOfEpoch returns the largest leader epoch up to the given one, and the
// offset at which it ends.
func (p *Partition) EndOfEpoch(currentEpoch, epoch int32) (found int32, end int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkLeaderLocked(currentEpoch); err != nil {
		return -1, -1, err
	}
	found, end = p.log.EndOfEpoch(epoch)
	return found, end, nil
}

// Deletion is a DeleteRecords call that followers may not have applied yet.
type Deletion struct {
	p      *Partition
	epoch  int32
	offset int64
}

// DeleteRecords moves the log's start to offset, or to the high watermark that
// consumers see if offset is -1.
func (p *Partition) DeleteRecords(offset int64) (Deletion, error) {
	p.enter()
	defer p.leave()
	p.mu.Lock()
	err, cfg, epoch := p.checkLeaderLocked(AnyEpoch), p.cfg, p.state.LeaderEpoch
	p.mu.Unlock()
	watermark := p.log.Offsets().HighWatermark
	if offset == -1 {
		visible, unread := p.Visible()
		offset, err = visible.HighWatermark, cmp.Or(err, unread)
	}
	switch {
	case err != nil:
		return Deletion{}, err
	case cfg.Compact && !cfg.Delete:
		return Deletion{}, kerr.PolicyViolation
	case offset < 0 || offset > watermark:
		return Deletion{}, kerr.OffsetOutOfRange
	case cfg.ScheduleTarget != "" && offset > p.log.Floor():
		return Deletion{}, kerr.PolicyViolation
	}
	if err := p.log.AdvanceStart(offset); err != nil {
		return Deletion{}, p.clientError(err)
	}
	p.notify(offsetsMoved)
	return Deletion{p: p, epoch: epoch, offset: offset}, nil
}

// Wait blocks until every live replica starts at the offset or later, and
// returns the lowest start among them.
func (d Deletion) Wait(ctx context.Context, deadline time.Time) (lowWatermark int64, err error) {
	p := d.p
	err = p.await(ctx, deadline, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.leadsLocked(d.epoch) {
			return true, kerr.NotLeaderForPartition
		}
		img := p.m.image.Load()
		lowWatermark = p.log.Offsets().Start
		for _, f := range p.followers {
			if b := img.Broker(f.id); b != nil && !b.Fenced {
				lowWatermark = min(lowWatermark, f.start)
			}
		}
		return lowWatermark >= d.offset, nil
	})
	return lowWatermark, err
}
