package group

import "github.com/klamm-mq/klamm/protocol"

const noExpiry = -1

// offset is a committed offset, or one that is pending in a transaction.
type offset struct {
	offset      int64
	leaderEpoch int32 // Of the last record consumed, by which a consumer detects truncation (KIP-320).
	mirrored    bool  // A mirror copied it from its source, and no client has committed here since.
	metadata    string
	commitMs    int64
	expireMs    int64    // It is noExpiry, unless an old client asked for its own retention.
	topicID     [16]byte // It is zero if there is an expireMs, since that record format has no ID.
	position    int64    // Where its own record is in __consumer_offsets. Of two commits, the later position wins.
}

// offsets holds pointers, because even a map of one entry has room for eight.
type offsets map[protocol.TopicPartition]*offset

func (all offsets) set(tp protocol.TopicPartition, o offset) {
	stored := all[tp]
	if stored == nil {
		stored = new(offset)
		all[tp] = stored
	}
	*stored = o
}

func (g *group) setOffset(tp protocol.TopicPartition, o offset) {
	if g.offsets == nil {
		g.offsets = offsets{}
	}
	g.offsets.set(tp, o)
}

// setPending keeps an offset aside until the producer's marker arrives.
func (g *group) setPending(producerID int64, tp protocol.TopicPartition, stored offset) {
	if g.pending[producerID] == nil {
		s := g.shard
		if g.pending == nil {
			g.pending = map[int64]offsets{}
		}
		if s.transactions == nil {
			s.transactions = map[int64]map[*group]struct{}{}
		}
		if s.transactions[producerID] == nil {
			s.transactions[producerID] = map[*group]struct{}{}
		}
		g.pending[producerID], s.transactions[producerID][g] = offsets{}, struct{}{}
	}
	g.pending[producerID].set(tp, stored)
}

// isPending reports whether any open transaction has an offset for the partition.
func (g *group) isPending(tp protocol.TopicPartition) bool {
	for _, pending := range g.pending {
		if _, ok := pending[tp]; ok {
			return true
		}
	}
	return false
}

// ReplayMarker implements coord.Machine, and also applies markers as they are written. Against a plain
// commit the later record wins, not the later marker, because that is the one that compaction keeps.
func (s *shard) ReplayMarker(producerID int64, commit bool) {
	for g := range s.transactions[producerID] {
		for tp, o := range g.pending[producerID] {
			committed := g.offsets[tp]
			isNewer := committed == nil || committed.position < o.position
			if commit && isNewer {
				g.setOffset(tp, *o)
			}
		}
		delete(g.pending, producerID)
	}
	delete(s.transactions, producerID)
}

// forgetOffset is the effect of a tombstone, which supersedes pending offsets too.
func (g *group) forgetOffset(tp protocol.TopicPartition) {
	delete(g.offsets, tp)
	for producerID, pending := range g.pending {
		delete(pending, tp)
		if len(pending) == 0 {
			delete(g.pending, producerID)
		}
	}
}

// deleteOffset writes a tombstone for the partition's offset, and applies it.
func (g *group) deleteOffset(tp protocol.TopicPartition) {
	g.shard.put(recordKey{kindOffset, g.id, tp.Topic, tp.Partition}, nil)
	g.shard.Split()
	g.forgetOffset(tp)
	g.measureLater()
}

// deleteOffsets deletes each partition that has a committed or pending offset for which shouldDelete holds.
func (g *group) deleteOffsets(shouldDelete func(protocol.TopicPartition, *offset) bool) {
	sweep := func(from offsets) {
		for tp, o := range from {
			if shouldDelete(tp, o) {
				g.deleteOffset(tp)
			}
		}
	}
	sweep(g.offsets)
	for _, pending := range g.pending {
		sweep(pending)
	}
}

// forgetDeletedTopics deletes the offsets of topics that the image records as deleted. A topic that is merely missing does not
// count, since the image may be behind. An offset without a topic ID goes only if its topic is among the given names.
func (g *group) forgetDeletedTopics(names map[string]bool) {
	g.membership.onTopicsDeleted()
	g.deleteOffsets(func(tp protocol.TopicPartition, o *offset) bool {
		if o.topicID == [16]byte{} {
			return names[tp.Topic]
		}
		return g.shard.image.TopicDeleted(o.topicID)
	})
}

// scheduleExpiry starts the timer of offsets.retention.check.interval.ms, unless it runs or there is no group.
func (s *shard) scheduleExpiry() {
	if len(s.groups) == 0 || s.expiry.Active() {
		return
	}
	if s.expiry == nil {
		s.expiry = s.NewTimer(s.expireOffsets)
	}
	s.expiry.Reset(s.opts.Config().OffsetsRetentionCheckInterval)
}

// expireOffsets deletes offsets past their retention, and then empty groups that have none left. While the broker's clock is
// in doubt, TrustedMs is 0 and no offset expires.
func (s *shard) expireOffsets() {
	now, retention := s.opts.Clock.TrustedMs(), s.opts.Config().OffsetsRetention.Milliseconds()
	for _, g := range s.groups {
		for tp, o := range g.offsets {
			if g.expired(tp, o, now, retention) {
				g.deleteOffset(tp)
			}
		}
		unused := g.membership.empty() && len(g.offsets) == 0 && len(g.pending) == 0
		if unused && g.membership.expirable(now-g.activeMs, retention) {
			g.delete()
		}
	}
	s.scheduleExpiry()
}

// expired reports whether a committed offset is past its retention. One that is in use never is.
func (g *group) expired(tp protocol.TopicPartition, committed *offset, nowMs, retentionMs int64) bool {
	sinceMs, ok := g.membership.retentionStartMs(committed)
	if !ok || g.membership.subscribedTo(tp.Topic) || g.isPending(tp) || g.redrives(tp.Topic) {
		return false
	}
	if committed.expireMs != noExpiry {
		return nowMs >= committed.expireMs
	}
	return nowMs-sinceMs >= retentionMs && !g.shard.keepsAdoptedOffsets(tp.Topic)
}

// keepsAdoptedOffsets reports whether the topic came from a Kafka that may have kept offsets for longer than the default.
func (s *shard) keepsAdoptedOffsets(topic string) bool {
	t := s.image.Topic(topic)
	return t != nil && s.opts.Config().KeepsAdoptedOffsets(t.Configs)
}
