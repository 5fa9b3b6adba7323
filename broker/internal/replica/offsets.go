package replica

import (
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

// The first two have the values that they have on the wire.
const (
	ReadUncommitted Isolation = iota // Up to the high watermark.
	ReadCommitted                    // Up to the last stable offset, where the oldest open transaction begins.
	ReadToEnd                        // Up to the log's end. It is for followers and debugging tools.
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

// Visible returns the log's offsets as consumers may know them, with the watermarks limited by the partition's Visibility.
func (p *Partition) Visible() (storage.Offsets, error) {
	err := p.extension.Advance()
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets := p.extension.Limit(p.log, p.log.Offsets())
	offsets.Start = p.logStart(offsets)
	return offsets, err
}

// OffsetQuery is one partition of a ListOffsets request.
type OffsetQuery struct {
	Timestamp   int64
	LeaderEpoch int32
	Isolation   Isolation
	// AnyReplica lets a follower answer too, as Kafka's debugging tools ask.
	AnyReplica bool
}

// offsetView is a partition at one moment, as the sender of an OffsetQuery may see it.
type offsetView struct {
	log          *storage.Log
	leaderEpoch  int32
	start, limit int64
	// mayBeBehind is set if the previous leader may have shown a higher limit. An answer that depends on the limit could then
	// take a consumer backwards (KIP-207, TestNewLeaderNeverReportsAnEarlierEnd).
	mayBeBehind bool
}

// ListOffset answers q, with -1 in the fields that have no value. It does not wait for the bucket: see IsDownloading.
func (p *Partition) ListOffset(q OffsetQuery) (storage.TimeOffset, error) {
	none := storage.TimeOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
	view, err := p.viewFor(q)
	if err != nil {
		return none, err
	}

	answer, found := none, false
	switch q.Timestamp {
	case EarliestTimestamp:
		return p.earliestOffset(view), nil
	case EarliestLocalTimestamp:
		return storage.TimeOffset{Offset: view.start, Timestamp: -1, LeaderEpoch: view.log.EpochAt(view.start)}, nil
	case LatestTieredTimestamp, EarliestPendingUploadTimestamp:
		return p.uploadOffset(view, q.Timestamp), nil
	case LatestTimestamp:
		answer = storage.TimeOffset{Offset: view.limit, Timestamp: -1, LeaderEpoch: view.leaderEpoch}
		found = !view.mayBeBehind
	case MaxTimestamp:
		if !view.mayBeBehind {
			answer, found, err = p.searchTiers(view, q.Timestamp)
		}
	default:
		answer, found, err = p.searchTiers(view, q.Timestamp)
	}

	switch {
	case err != nil:
		return none, p.ClientError(err)
	case found:
		return answer, nil
	case view.mayBeBehind:
		return none, kerr.OffsetNotAvailable
	}
	return none, nil
}

func (p *Partition) viewFor(q OffsetQuery) (offsetView, error) {
	clockTrusted := p.m.Clock.Trusted()
	if err := p.extension.Advance(); err != nil {
		return offsetView{}, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkEpochLocked(q.LeaderEpoch); err != nil {
		return offsetView{}, err
	}
	if !q.AnyReplica && (p.role != leading || p.mayBeDeposedLocked()) {
		return offsetView{}, kerr.NotLeaderForPartition
	}

	offsets := p.log.Offsets()
	view := offsetView{log: p.log, leaderEpoch: p.state.LeaderEpoch, start: offsets.Start, limit: offsets.End}
	if q.Isolation == ReadToEnd {
		return view, nil
	}

	visible := p.extension.Limit(p.log, offsets)
	view.limit = q.Isolation.limit(visible)
	if p.mirror.state.IsCopy() {
		// The source's later batches will have lower epochs than the partition's own, which a consumer would take for a truncation.
		view.leaderEpoch = p.log.EpochAt(view.limit - 1)
	}
	// A new leader knows its predecessor's last high watermark only once its own has reached the start of its epoch.
	watermarkBehind := p.role == leading && offsets.HighWatermark < p.epochStart
	// While the clock is not trusted, the Visibility may hold back records that the predecessor has shown.
	heldBackByClock := !clockTrusted && visible.HighWatermark < min(offsets.HighWatermark, p.epochStart)
	view.mayBeBehind = watermarkBehind || heldBackByClock
	return view, nil
}

// EndOfEpoch returns the largest leader epoch up to the given one, and the offset at which it ends. Consumers ask this to
// detect that a log was cut under them (KIP-320).
func (p *Partition) EndOfEpoch(currentEpoch, epoch int32) (found int32, end int64, err error) {
	p.mu.Lock()
	log, err := p.log, p.checkLeaderLocked(currentEpoch)
	found, end = p.endOfEpochLocked(epoch)
	p.mu.Unlock()
	if err != nil {
		return -1, -1, err
	}
	return p.endOfRemoteEpoch(log, epoch, found, end)
}
