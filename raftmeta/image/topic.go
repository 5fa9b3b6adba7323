package image

import (
	"iter"
	"slices"
	"strings"
)

// NoLeader is the Leader of a partition that has none.
const NoLeader = -1

// Topic is a topic with its partitions and settings. It keeps its pointer from image to image for as long as nothing in it
// changes, and so does each of its partitions. Comparing pointers is therefore enough to find what changed.
type Topic struct {
	Name       string
	ID         [16]byte // It is never reused, even if the name is (KIP-516).
	Partitions []*Partition
	Configs    map[string]string // only the settings that override the brokers' defaults
	Growing    bool              // It took the default replication factor, and gains replicas as the cluster gains brokers.
	Remote     TopicRemote
	Mirror     *TopicMirror // It is nil unless a mirror created the topic.
}

// Partition returns nil if the topic is nil or has no such partition.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// Partition is the replication state of one partition. All its lists hold broker IDs.
type Partition struct {
	// Replicas is the assignment, whose first broker is the preferred leader. It includes Adding and Removing.
	Replicas []int32

	// These three are disjoint subsets of Replicas (KIP-966).
	ISR          []int32 // The high watermark waits for each of these.
	ELR          []int32 // These are outside the ISR, yet known to hold the whole committed log.
	LastKnownELR []int32 // These were in the ISR or the ELR until they stopped uncleanly.

	// These are empty unless a reassignment is in progress.
	Adding, Removing []int32
	Original         []int32 // Replicas as they were before it, for cancelling

	Leader         int32 // a member of the ISR, or NoLeader
	LeaderEpoch    int32 // It rises at every change of leader.
	PartitionEpoch int32 // It rises at every change, and also when the partition's MinISR changes.
	LossyEpoch     int32 // the leader epoch of the last election that may have lost committed records, or -1
}

// Reassigning reports whether a reassignment is in progress.
func (p *Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// InSyncCount is the number to compare with MinISR. It leaves out the replicas that are still being added, because
// cancelling the reassignment would remove them together with their copies.
func (p *Partition) InSyncCount() int {
	n := len(p.ISR)
	for _, id := range p.Adding {
		if slices.Contains(p.ISR, id) {
			n--
		}
	}
	return n
}

// Topic returns nil if there is no such topic.
func (m *Image) Topic(name string) *Topic { return m.topicsByName.get(name) }

// TopicByID returns nil if there is no such topic.
func (m *Image) TopicByID(id [16]byte) *Topic { return m.topicsByID.get(string(id[:])) }

// Topics yields every topic, in an order that is arbitrary but the same on every node.
func (m *Image) Topics() iter.Seq[*Topic] { return m.topicsByName.values() }

// CollidingTopic returns the topic whose name equals this one once '.' and '_' are taken as the same, or "".
// Kafka forbids such pairs, since their metric names would clash.
func (m *Image) CollidingTopic(name string) string { return m.metricNames.get(metricName(name)) }

func metricName(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

// ChangedTopics yields (before, after) for each topic that differs from old, matched by ID. Before is nil for a new topic,
// and after for a deleted one. All deletions come first, so that a name is free again before the topic that reuses it appears.
func (m *Image) ChangedTopics(old *Image) iter.Seq2[*Topic, *Topic] {
	return func(yield func(before, after *Topic) bool) {
		for _, deletions := range []bool{true, false} {
			for before, after := range m.topicsByID.changes(old.topicsByID) {
				if (after == nil) == deletions && !yield(before, after) {
					return
				}
			}
		}
	}
}

// TopicDeleted reports whether the topic is among the last 100,000 that were deleted. Before a broker discards a topic's
// logs or offsets, this tells it a deleted topic from one that the image merely does not have.
func (m *Image) TopicDeleted(id [16]byte) bool { return m.deleted.get(id) != nil }

// PartitionCount is the number of partitions in all topics.
func (m *Image) PartitionCount() int { return m.partitions }
