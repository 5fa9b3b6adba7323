package replica

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Reconcile brings the hosted partitions in line with img. The first image must
// hold this start's registration: an older one could name roles that have ended
// and omit topics that exist.
func (m *Manager) Reconcile(img *image.Image) {
	m.reconciling <- struct{}{}
	defer func() { <-m.reconciling }()
	old := m.image.Swap(img)
	if m.defaults == nil {
		m.dropOrphans(img)
	}
	cfg := m.Config()
	reconfigured := cfg != m.defaults
	m.defaults = cfg
	for before, after := range img.ChangedTopics(old) {
		if after == nil {
			m.dropTopic(before, img.TopicDeleted(before.ID))
		} else if !reconfigured {
			m.updateTopic(img, before, after)
		}
	}
	if reconfigured {
		for t := range img.Topics() {
			m.updateTopic(img, nil, t)
		}
	}
	m.saveDelays()
	if !slices.Equal(old.Brokers(), img.Brokers()) {
		// A follower that has caught up may have been waiting to be unfenced.
		signal(m.rescan)
	}
}

// dropOrphans deletes the logs that were taken from this broker while it was
// down. Mere absence from the metadata is not reason enough.
func (m *Manager) dropOrphans(img *image.Image) {
	for _, log := range m.Store.Logs() {
		id := log.ID()
		t := img.TopicByID(id.TopicID)
		switch {
		case t != nil && int(id.Partition) < len(t.Partitions):
			if !slices.Contains(t.Partitions[id.Partition].Replicas, m.NodeID) {
				m.deleteLog(log)
			}
		case img.TopicDeleted(id.TopicID):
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

func (m *Manager) dropTopic(t *image.Topic, deleteData bool) {
	m.mu.Lock()
	hosted := m.byID[t.ID]
	if hosted != nil {
		delete(m.byID, t.ID)
		delete(m.byName, t.Name)
	}
	m.mu.Unlock()
	if hosted == nil {
		return
	}
	for _, p := range hosted.partitions {
		if p != nil {
			m.dropPartition(p, deleteData)
		}
	}
}

func (m *Manager) dropPartition(p *Partition, deleteData bool) {
	p.stop()
	if deleteData {
		m.deleteLog(p.Log())
	}
}

// updateTopic applies after. With a nil before it takes everything as changed.
func (m *Manager) updateTopic(img *image.Image, before, after *image.Topic) {
	next := &topic{partitions: make([]*Partition, len(after.Partitions))}
	if current := m.byID[after.ID]; current != nil {
		copy(next.partitions, current.partitions)
		next.cfg = current.cfg
	}
	reconfigured := next.cfg == nil || before == nil || !maps.Equal(before.Configs, after.Configs)
	if reconfigured {
		next.cfg = m.defaults.Topic(after.Configs)
	}
	for i, state := range after.Partitions {
		if !reconfigured && i < len(before.Partitions) && before.Partitions[i] == state {
			continue
		}
		p := next.partitions[i]
		if !slices.Contains(state.Replicas, m.NodeID) {
			if p != nil {
				m.dropPartition(p, true)
				next.partitions[i] = nil
			}
			continue
		}
		if p == nil {
			p = newPartition(m, storage.ID{Topic: after.Name, Partition: int32(i), TopicID: after.ID}, next.cfg)
			next.partitions[i] = p
		}
		p.update(state, next.cfg, img.MinISR(after, state))
	}
	m.mu.Lock()
	m.byID[after.ID], m.byName[after.Name] = next, next
	m.mu.Unlock()
}

// fetcherFor returns the fetcher for a source broker, starting it if need be.
func (m *Manager) fetcherFor(source int32) *fetcher {
	f := m.fetchers[source]
	if f == nil {
		f = newFetcher(m, source)
		m.fetchers[source] = f
		m.wg.Go(f.run)
	}
	return f
}

// LogStartMoved tells followers and consumers that retention has trimmed log.
func (m *Manager) LogStartMoved(log *storage.Log) {
	if p := m.hosted(refOf(log.ID())); p != nil {
		p.notify(offsetsMoved)
	}
}
