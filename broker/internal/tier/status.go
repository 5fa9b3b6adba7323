package tier

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// lateAfter is how long past its time a record may wait for its upload before that is a problem. It allows for the retries.
	lateAfter = 5 * time.Minute
	// lossMemory is how long a missing or damaged object is reported after a reader has met it.
	lossMemory = time.Hour
)

// FromMetadata describes a topic's partitions as far as the metadata does. It returns none if the topic has no part in the bucket.
func FromMetadata(t *image.Topic, settings *config.Broker) (partitions []private.TieredPartition) {
	if !mayConcern(t) {
		return nil
	}
	cfg := settings.Topic(t.Configs)
	for i := range t.Partitions {
		pointer := t.Pointer(int32(i))
		mode := wantedMode(t.Name, cfg, pointer)
		if !pointer.IsOn() && (mode == image.RemoteOff || IsAlwaysCopied(t.Name)) {
			continue
		}
		p := private.TieredPartition{Topic: t.Name, TopicID: t.ID, Partition: int32(i), Copy: mode == image.RemoteCopy}
		if pointer.IsOn() {
			p.Start, p.End, p.RemoteBytes = pointer.Start, pointer.End, pointer.Summary.Bytes
		}
		partitions = append(partitions, p)
	}
	return partitions
}

// Describe returns the partitions of a topic, or with none of all, that this broker leads.
func (m *Manager) Describe(topic string) (partitions []private.TieredPartition) {
	for _, p := range m.ledPartitions() {
		id, nowMs := p.leader.Partition().ID(), m.Clock.NowMs()
		if topic != "" && id.Topic != topic || p.leader.CheckLease() != nil {
			continue
		}
		// The time and the question come before the look, so that it shows all that was committed by then.
		knowsEnd := p.knowsWhatIsCommitted()
		s := p.look()
		if s.wanted == image.RemoteOff && !s.IsOn() {
			continue
		}
		leader := &private.TieredLeader{
			LocalStart: s.local.Start, LocalBytes: s.log.Size(), PendingBytes: s.log.BacklogFrom(s.next()).Bytes,
			LagMs: p.lag(time.Now()).Milliseconds(), WholeMs: s.WholeMs, Obstacle: p.obstacle(s),
		}
		if knowsEnd && s.local.HighWatermark <= s.next() {
			leader.WholeMs = nowMs
		}
		if leader.PendingBytes == 0 {
			leader.LagMs = 0
		}
		partitions = append(partitions, private.TieredPartition{
			Topic: id.Topic, TopicID: id.TopicID, Partition: id.Partition, Copy: s.wanted == image.RemoteCopy,
			Start: s.Start, End: s.End, RemoteBytes: s.Summary.Bytes, Leader: leader,
		})
	}
	return partitions
}

func (p *partition) lastFailure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// obstacle leaves the text of an error to the log and the status, since it can name the store's address.
func (p *partition) obstacle(s state) string {
	age, _, _ := p.uploadLimits(s)
	switch state := p.m.Images.Current().Bucket().State; {
	case state == image.BucketLost:
		return errRival.Error()
	case state == image.BucketReadOnly:
		return "the cluster was restored with --read-only"
	case p.m.wrongBucket.Load() != nil:
		return "the leader's bucket is not the cluster's"
	case s.cfg.Remote.CopyDisable:
		return "remote.log.copy.disable is true"
	case s.local.End <= s.next():
		return ""
	case p.m.Store.Failure() != nil:
		return "the object store is failing"
	case p.lastFailure() != nil:
		return "uploads fail; the broker's log says why"
	case s.local.LastStable <= s.next() && s.local.LastStable < s.local.HighWatermark && p.lag(time.Now()) > age:
		return "a transaction is open"
	}
	return ""
}

// Report returns what this broker knows of the bucket's health.
func (m *Manager) Report() *health.Bucket {
	img := m.Images.Current()
	report := &health.Bucket{
		Lost: img.Bucket().State == image.BucketLost, ReadOnly: img.Bucket().State == image.BucketReadOnly,
		Unused: !img.FormatLevel().Allows(format.TieredStorage), Shared: img.Bucket().Shared,
	}
	if err := m.wrongBucket.Load(); err != nil {
		report.Failure = (*err).Error()
	}
	if err := m.Store.Failure(); err != nil {
		report.Failure = err.Error()
	}
	if err := m.reader.Loss(lossMemory); err != nil {
		report.Damage = err.Error()
	}
	now := time.Now()
	for _, p := range m.ledPartitions() {
		s := p.look()
		age, _, _ := p.uploadLimits(s)
		if age >= 0 && p.lag(now)-age > lateAfter && !s.cfg.Remote.CopyDisable && !report.ReadOnly {
			report.LateTopics = append(report.LateTopics, s.log.ID().Topic)
		}
	}
	slices.Sort(report.LateTopics)
	report.LateTopics = slices.Compact(report.LateTopics)
	return report
}
