package mirror

import (
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// unknown stands for an offset, an epoch or a timestamp that has not been heard.
const unknown = -1

// sourceKey names a partition of the source.
type sourceKey struct {
	topicID   [16]byte
	partition int32
}

// caughtUp says that everything which the source had committed at a time lies below an offset.
type caughtUp struct {
	at  time.Time
	end int64
}

// partition is a mirrored partition that this broker leads. The first four fields never change, and runner.mu guards the others.
type partition struct {
	ref           image.PartitionRef
	topic         string
	key           sourceKey
	sourceCluster string

	// These come from the metadata.
	leader *replica.Leader
	state  image.MirrorState
	stored image.MirroredPartition

	// fetcher is the one for the source's leader, which leads in sourceEpoch. It is nil unless the partition is being copied.
	fetcher     *fetcher
	sourceEpoch int32
	// inSession is set while the source would tell the fetcher of any change. Each reply then speaks for this partition too, even if it
	// does not name it, and so an idle partition needs no work.
	inSession bool

	// After an error the partition waits for fresh metadata from the source, and until retryAt.
	needsRoute    bool
	retryAt       time.Time
	backoff       retry.Backoff
	obstacle      string
	obstacleSince time.Time
	// suspectedAt is when the source first seemed to have lost records that are here.
	suspectedAt time.Time
	// failure and detail are set once the partition cannot go on. They stay until the metadata has them.
	failure, detail string

	// sourceEnd is the source's high watermark as of heardAt. It has not moved since stillSince.
	sourceEnd           int64
	heardAt, stillSince time.Time
	// reached is the latest state of the source that the log has caught up with, and target an earlier or later one that it has not.
	// Under load the log may never be at the source's end, but it keeps reaching its targets.
	reached, target caughtUp
	// firstCopyAt is when the log last got records while it was empty, and lastTimestampMs is the time in its last batch.
	firstCopyAt     time.Time
	lastTimestampMs int64

	// unsaved is a state to tell the controller of, once it is committed here.
	unsaved caughtUp
	// writableFrom is where the log ended after this leader wrote what a promotion needs, or 0.
	writableFrom int64
}

func newPartition(t *image.Topic, index int32) *partition {
	return &partition{
		ref: image.PartitionRef{TopicID: t.ID, Partition: index}, topic: t.Name,
		key: sourceKey{t.Mirror.SourceID, index}, sourceCluster: t.Mirror.SourceCluster,
		sourceEpoch: unknown, sourceEnd: unknown, lastTimestampMs: unknown,
		backoff: retry.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second},
	}
}

// watchesSource reports whether the partition has any business with the source. A paused one still shows its lag.
func (p *partition) watchesSource() bool {
	return p.failure == "" && (p.state == image.Mirroring || p.state == image.MirrorPaused)
}

// awaitsEpoch reports whether the controller has to raise the partition's leader epoch before the source's batches may be appended.
func (p *partition) awaitsEpoch() bool { return p.sourceEpoch >= p.leader.Epoch() }

// touch has the fetcher look at the partition again before its next request.
func (p *partition) touch() {
	if p.fetcher != nil {
		p.fetcher.changed[p.key] = struct{}{}
		signal(p.fetcher.wake)
	}
}

// refresh takes in what the fetcher's last reply implied by not naming the partition.
func (p *partition) refresh() {
	if p.inSession && p.fetcher.confirmedAt.After(p.heardAt) {
		if p.atSourceEnd() {
			p.reached.at = p.fetcher.confirmedAt
		}
		p.heardAt = p.fetcher.confirmedAt
	}
}

func (p *partition) leaveSession() {
	p.refresh()
	p.inSession = false
}

func (p *partition) atSourceEnd() bool { return !p.reached.at.IsZero() && p.reached.end >= p.sourceEnd }

// hear takes in the source's high watermark, from the reply to a request that was sent at askedAt, and where the log now ends.
func (p *partition) hear(sourceEnd, end int64, askedAt time.Time) {
	// A new leader of the source may give a lower high watermark than its predecessor did.
	sourceEnd = max(sourceEnd, end)
	if sourceEnd != p.sourceEnd {
		p.sourceEnd, p.stillSince = sourceEnd, time.Now()
	}
	p.heardAt = askedAt

	now := caughtUp{askedAt, sourceEnd}
	switch {
	case end >= sourceEnd:
		p.reached, p.target = now, caughtUp{}
	case p.target.at.IsZero():
		p.target = now
	case end >= p.target.end:
		p.reached, p.target = p.target, now
	}
}

// hinder notes why the partition is not being copied for now.
func (p *partition) hinder(obstacle string) {
	if p.obstacle == "" {
		p.obstacleSince = time.Now()
	}
	p.obstacle = obstacle
}

// safeSince returns the latest time at which no record here can have had a tombstone on the source that compaction had already
// seen, and that is not here. The source keeps a tombstone for delete.retention.ms from then on.
func (p *partition) safeSince() caughtUp {
	if p.firstCopyAt.After(p.reached.at) {
		return caughtUp{at: p.firstCopyAt}
	}
	return p.reached
}
