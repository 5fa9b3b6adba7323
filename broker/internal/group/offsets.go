package group

import "github.com/klamm-mq/klamm/protocol"

const noExpiry = -1

// offset is a committed or pending offset.
type offset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	commitMs    int64
	expireMs    int64    // noExpiry, unless an old client asked for its own retention
	topicID     [16]byte // zero when there is an expireMs: that record format has no ID
	position    int64    // of its record in the log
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

func (g *group) setPending(producerID int64, tp protocol.TopicPartition, o offset) {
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
	g.pending[producerID].set(tp, o)
}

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
			if old, ok := g.offsets[tp]; commit && (!ok || old.position < o.position) {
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
		if delete(pending, tp); len(pending) == 0 {
			delete(g.pending, producerID)
		}
	}
}

func (g *group) deleteOffset(tp protocol.TopicPartition) {
	g.shard.put(recordKey{kindOffset, g.id, tp.Topic, tp.Partition}, nil)
	g.shard.Split()
	g.forgetOffset(tp)
	g.measureLater()
}

// deleteOffsets deletes each partition that has a committed or pending offset for which doomed holds.
func (g *group) deleteOffsets(doomed func(protocol.TopicPartition, *offset) bool) {
	sweep := func(from offsets) {
		for tp, o := range from {
			if doomed(tp, o) {
				g.deleteOffset(tp)
			}
		}
	}
	sweep(g.offsets)
	for _, pending := range g.pending {
		sweep(pending)
	}
}

// forgetDeletedTopics deletes the offsets of topics whose deletion is on record. An offset without a topic
// ID goes only if its topic is among the given names.
func (g *group) forgetDeletedTopics(names map[string]bool) {
	g.membership.onTopicsDeleted()
	g.deleteOffsets(func(tp protocol.TopicPartition, o *offset) bool {
		if o.topicID == [16]byte{} {
			return names[tp.Topic]
		}
		return g.shard.image.TopicDeleted(o.topicID)
	})
}

func (s *shard) scheduleExpiry() {
	if len(s.groups) == 0 || s.expiry.Active() {
		return
	}
	if s.expiry == nil {
		s.expiry = s.NewTimer(s.expire)
	}
	s.expiry.Reset(s.opts.Config().OffsetsRetentionCheckInterval)
}

// expire deletes offsets past their retention, and then empty groups that have none left. A share
// group goes as a whole, once it has been unused for the retention.
func (s *shard) expire() {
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
	if !ok || g.membership.subscribedTo(tp.Topic) || g.isPending(tp) {
		return false
	}
	if committed.expireMs != noExpiry {
		return nowMs >= committed.expireMs
	}
	return nowMs-sinceMs >= retentionMs
}
