package replica

import (
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Reconcile brings the hosted partitions in line with img: it creates and deletes logs, and gives each replica its role. Images
// may be skipped. The first must hold this start's registration, because an older one could name roles that have ended and
// omit topics that exist.
func (m *Manager) Reconcile(img *image.Image) {
	m.reconciling <- struct{}{}
	defer func() { <-m.reconciling }()

	old := m.image.Swap(img)
	if m.appliedConfig == nil {
		m.deleteOrphanedLogs(img)
	}

	// The broker's settings are the defaults of every topic, so a change of them touches all topics.
	cfg := m.Config()
	defaultsChanged := cfg != m.appliedConfig
	m.appliedConfig = cfg

	for before, after := range img.ChangedTopics(old) {
		if after == nil {
			m.removeTopic(before, img.TopicDeleted(before.ID))
		} else if !defaultsChanged {
			m.updateTopic(img, before, after)
		}
	}
	if defaultsChanged {
		for each := range img.Topics() {
			m.updateTopic(img, nil, each)
		}
	}
	m.Extensions.Reconciled()

	if !slices.Equal(old.Brokers(), img.Brokers()) {
		// A follower that has caught up may have been kept out of the ISR only because it was fenced.
		m.brokersChangedAt.Store(new(time.Now()))
		signal(m.scanNow)
	}
}

// deleteOrphanedLogs deletes the logs that were taken from this broker while it was down. Mere absence from the metadata is
// not reason enough, since it may be the metadata that has been lost.
func (m *Manager) deleteOrphanedLogs(img *image.Image) {
	for _, log := range m.Store.Logs() {
		id := log.ID()
		state := img.TopicByID(id.TopicID).Partition(id.Partition)
		switch {
		case state != nil && slices.Contains(state.Replicas, m.NodeID):
			// The log is still this broker's.
		case state != nil || img.TopicDeleted(id.TopicID):
			m.deleteLog(log)
		default:
			m.Log.Warn().Str("topic", id.Topic).Int32("partition", id.Partition).
				Msg("the metadata does not know this log; leaving its files alone")
		}
	}
}

func (m *Manager) deleteLog(log *storage.Log) {
	if err := m.Store.Delete(log); err != nil {
		m.Log.Error().Err(err).Str("topic", log.ID().Topic).Int32("partition", log.ID().Partition).
			Msg("could not delete a log; the next start tries again")
	}
}

// removeTopic stops hosting a topic that is no longer in the metadata.
func (m *Manager) removeTopic(gone *image.Topic, deleteLogs bool) {
	hosted := m.hostedTopic(Ref{TopicID: gone.ID, ByID: true})
	if hosted == nil {
		return
	}
	m.byID.Delete(gone.ID)
	m.byName.Delete(gone.Name)

	for _, p := range hosted.partitions {
		if p == nil {
			continue
		}
		p.stop()
		if deleteLogs {
			m.deleteLog(p.Log())
		}
	}
}

// updateTopic acts on the partitions that differ between two states of a topic. If before is nil, it acts on all.
func (m *Manager) updateTopic(img *image.Image, before, after *image.Topic) {
	next := &topic{name: after.Name, partitions: make([]*Partition, len(after.Partitions)), refusals: new(refusalCounters)}
	if current := m.hostedTopic(Ref{TopicID: after.ID, ByID: true}); current != nil {
		copy(next.partitions, current.partitions)
		next.cfg, next.flows, next.refusals = current.cfg, slices.Clone(current.flows), current.refusals
	}
	reconfigured := next.cfg == nil || before == nil || !maps.Equal(before.Configs, after.Configs) || before.Mirror != after.Mirror
	if reconfigured {
		next.cfg = m.appliedConfig.Topic(after.Configs)
		if after.Mirrored() {
			// The log's start follows the source's. If the source is lost, this may be the only copy.
			next.cfg = next.cfg.WithoutRetention()
		}
	}

	for i, state := range after.Partitions {
		// Images share the state of a partition that has not changed, so the pointers can be compared.
		unchanged := !reconfigured && i < len(before.Partitions) && before.Partitions[i] == state &&
			before.Pointer(int32(i)) == after.Pointer(int32(i))
		p := next.partitions[i]
		switch {
		case unchanged:
		case slices.Contains(state.Replicas, m.NodeID):
			if p == nil {
				p = newPartition(m, storage.ID{Topic: after.Name, Partition: int32(i), TopicID: after.ID}, next.cfg, next.flowOf(i))
				next.partitions[i] = p
			}
			p.setPointer(after)
			p.applyMetadata(state, next.cfg, img.MinISR(after, state), mirrorRoleOf(after, int32(i)))
		case p != nil:
			// A reassignment has taken the replica away.
			p.stop()
			m.deleteLog(p.Log())
			next.partitions[i] = nil
		}
	}

	m.byID.Store(after.ID, next)
	m.byName.Store(after.Name, next)
}

// LogStartMoved tells followers and consumers that retention has trimmed log.
func (m *Manager) LogStartMoved(log *storage.Log) {
	if p := m.hosted(RefOf(log.ID())); p != nil {
		p.NotifyOffsetsMoved()
	}
}
