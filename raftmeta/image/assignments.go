package image

import (
	"iter"
	"maps"
	"slices"
)

// Load counts what is assigned to a broker.
type Load struct {
	Replicas  int // the partitions of which it is a replica
	Preferred int // those among them of which it is the first replica, and so the preferred leader
}

// assignment is one broker's part of the broker-to-partition index. It follows Partition.Replicas alone, so the frequent
// changes, which are to leaders and ISRs, do not touch it.
type assignment struct {
	load Load
	// topics is keyed by name, like Image.topicsByName, so that both yield topics in the same order. An entry for each
	// topic, rather than for each partition, lets a new topic of any size cost one write for each of its brokers.
	topics table[*assignedPartitions]
}

// assignedPartitions lists the partitions of one topic that are assigned to one broker.
type assignedPartitions struct {
	topic   string
	indexes []int32 // sorted, and never empty in a finished image
}

// brokerTopic is the key of an assignedPartitions.
type brokerTopic struct {
	broker int32
	topic  string
}

// Load returns what is assigned to a broker.
func (m *Image) Load(id int32) Load { return m.assignments[id].load }

// PartitionsOn yields the topic and index of every partition that lists the broker among its Replicas, whether or not the
// broker is registered. Topics come in the order of Topics, and indexes rise. Other partitions cost it nothing.
func (m *Image) PartitionsOn(id int32) iter.Seq2[*Topic, int32] {
	return func(yield func(*Topic, int32) bool) {
		for assigned := range m.assignments[id].topics.values() {
			topic := m.Topic(assigned.topic)
			for _, index := range assigned.indexes {
				if !yield(topic, index) {
					return
				}
			}
		}
	}
}

// reindex notes that a partition's replicas have changed. Before is nil for a new partition, and after for a deleted one.
func (b *builder) reindex(topic string, index int32, before, after []int32) {
	if slices.Equal(before, after) {
		return
	}
	if b.editedAssignments == nil {
		b.editedAssignments = map[brokerTopic][]int32{}
		shared := b.assignments
		b.assignments = make(map[int32]assignment, len(shared))
		maps.Copy(b.assignments, shared)
	}

	b.addLoad(before, -1)
	b.addLoad(after, +1)

	for _, id := range before {
		if !slices.Contains(after, id) {
			b.setAssigned(brokerTopic{id, topic}, index, false)
		}
	}
	for _, id := range after {
		if !slices.Contains(before, id) {
			b.setAssigned(brokerTopic{id, topic}, index, true)
		}
	}
}

// addLoad adds one partition to the loads of its replicas, or takes it away if delta is -1.
func (b *builder) addLoad(replicas []int32, delta int) {
	for i, id := range replicas {
		assigned := b.assignments[id]
		assigned.load.Replicas += delta
		if i == 0 {
			assigned.load.Preferred += delta
		}
		b.assignments[id] = assigned
	}
}

// setAssigned adds an index to the builder's own copy of a list, or removes it.
func (b *builder) setAssigned(key brokerTopic, index int32, assigned bool) {
	indexes, copied := b.editedAssignments[key]
	if !copied {
		if shared := b.assignments[key.broker].topics.get(key.topic); shared != nil {
			indexes = slices.Clone(shared.indexes)
		}
	}

	at, found := slices.BinarySearch(indexes, index)
	switch {
	case assigned && !found:
		indexes = slices.Insert(indexes, at, index)
	case !assigned && found:
		indexes = slices.Delete(indexes, at, at+1)
	}
	b.editedAssignments[key] = indexes
}

// finishAssignments writes each edited list to the index, once for all the records of a command.
func (b *builder) finishAssignments() {
	for key, indexes := range b.editedAssignments {
		assigned := b.assignments[key.broker]
		if assigned.load == (Load{}) {
			delete(b.assignments, key.broker)
			continue
		}

		var entry *assignedPartitions
		if len(indexes) > 0 {
			entry = &assignedPartitions{key.topic, indexes}
		}
		assigned.topics.set(key.topic, entry)
		b.assignments[key.broker] = assigned
	}
}
