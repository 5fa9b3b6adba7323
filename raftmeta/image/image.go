// Package image holds the cluster's metadata: the records of the Raft log, and the Image that results from
// applying them. It is not a supported API.
//
// An Image and everything reachable from it is immutable, so it is read without locks. Applying a command
// makes a new Image that shares whatever did not change. Applying is deterministic: it reads no clock, no
// randomness and no local setting. The package takes no locks.
package image

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// NoLeader is the Leader of a partition that has none.
const NoLeader = -1

// MinISRConfig is the setting that MinISR reads from topic and cluster configs.
const MinISRConfig = "min.insync.replicas"

// Endpoint is where clients of one listener find a broker. An empty Host means the address that the client reached.
type Endpoint struct {
	Listener, Host string
	Port           int32
}

// Broker is a broker's registration.
type Broker struct {
	ID                       int32
	Epoch                    int64
	Incarnation, DirectoryID [16]byte
	Rack                     string
	Endpoints                []Endpoint
	PeerAddr                 string
	Fenced, Stopping         bool
	Features                 []FeatureRange // the levels that its build understands
	EmptiedEpoch             int64          // the epoch in which it last came back with another disk, or 0
	Sickness                 Sickness       // as it last reported; a lone broker reports none
}

// Active reports whether the broker may lead or join an ISR. A nil broker may not.
func (b *Broker) Active() bool { return b != nil && !b.Fenced && !b.Stopping }

// Endpoint returns the broker's endpoint for a listener. A nil broker has none.
func (b *Broker) Endpoint(listener string) (Endpoint, bool) {
	if b != nil {
		for _, e := range b.Endpoints {
			if e.Listener == listener {
				return e, true
			}
		}
	}
	return Endpoint{}, false
}

// Topic keeps its pointer from image to image for as long as nothing in it changes.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions []*Partition
	Configs    map[string]string
	Growing    bool // it took the default replication factor, and gains replicas as the cluster gains brokers
}

// Partition returns nil if the topic is nil or has no such partition.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// Partition is the replication state of one partition. PartitionEpoch rises at every change, and also when
// the partition's MinISR changes.
type Partition struct {
	Replicas         []int32 // the first is the preferred leader; includes Adding and Removing
	ISR              []int32
	ELR              []int32 // outside the ISR, yet known to hold the whole committed log
	LastKnownELR     []int32 // were in the ISR or ELR until they stopped uncleanly
	Adding, Removing []int32 // a reassignment in progress
	Original         []int32 // Replicas as they were before it, for cancelling

	Leader, LeaderEpoch, PartitionEpoch int32
	LossyEpoch                          int32 // leader epoch of the last election that may have lost data, or -1
}

// Reassigning reports whether a reassignment is in progress.
func (p *Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// InSyncCount is the number to compare with MinISR: the ISR without the replicas that are still being added.
func (p *Partition) InSyncCount() int {
	n := len(p.ISR)
	for _, id := range p.Adding {
		if slices.Contains(p.ISR, id) {
			n--
		}
	}
	return n
}

// Image is the metadata as of one Raft index.
type Image struct {
	index          uint64
	cluster        ClusterRecord
	voters         []int32
	features       map[string]int16
	featuresEpoch  int64
	nextProducerID int64
	brokers        []*Broker // by ID
	topicsByName   table[*Topic]
	topicsByID     table[*Topic]
	metricNames    table[string]         // topic names by metricName
	configs        table[*ConfigsRecord] // of brokers and groups
	security       security
	deleted        recent
	replies        recent
	partitions     int
	assignments    map[int32]assignment
}

// Empty returns the image of a cluster that has no history.
func Empty() *Image { return &Image{featuresEpoch: -1} }

// Index is the Raft index of the last command applied.
func (m *Image) Index() uint64 { return m.index }

// ClusterID is empty until the first controller has chosen one.
func (m *Image) ClusterID() string { return m.cluster.ID }

// DefaultMinISR is the controller's static min.insync.replicas, or 0 if it has none.
func (m *Image) DefaultMinISR() int32 { return m.cluster.DefaultMinISR }

// Voters returns the node IDs of the Raft voters, sorted.
func (m *Image) Voters() []int32 { return m.voters }

// Brokers returns every registered broker, fenced or not, sorted by ID.
func (m *Image) Brokers() []*Broker { return m.brokers }

// Broker returns nil if the broker is not registered.
func (m *Image) Broker(id int32) *Broker {
	if i, ok := m.findBroker(id); ok {
		return m.brokers[i]
	}
	return nil
}

func (m *Image) findBroker(id int32) (int, bool) {
	return slices.BinarySearchFunc(m.brokers, id, func(b *Broker, id int32) int { return cmp.Compare(b.ID, id) })
}

// Members returns the IDs of all registered brokers and all voters, sorted. Their number is the cluster's size:
// a node that is down, or a voter that has yet to register, counts, so an outage never yields a one-copy topic.
func (m *Image) Members() []int32 {
	ids := slices.Clone(m.voters)
	for _, b := range m.brokers {
		ids = append(ids, b.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Topic returns nil if there is no such topic.
func (m *Image) Topic(name string) *Topic { return m.topicsByName.get(name) }

// CollidingTopic returns the topic whose name equals this one once '.' and '_' are taken as the same, or "".
// Kafka forbids such pairs, since their metric names would clash.
func (m *Image) CollidingTopic(name string) string { return m.metricNames.get(metricName(name)) }

func metricName(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

// TopicByID returns nil if there is no such topic.
func (m *Image) TopicByID(id [16]byte) *Topic { return m.topicsByID.get(string(id[:])) }

// Topics yields every topic, in an order that is arbitrary but the same on every node.
func (m *Image) Topics() iter.Seq[*Topic] { return m.topicsByName.values() }

// ChangedTopics yields (before, after) for each topic that differs from old, matched by ID; either may be nil.
// All deletions come first, so that a name is free again before the topic that reuses it appears.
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

// TopicDeleted reports whether the topic's deletion is on record. The newest 100,000 are kept.
func (m *Image) TopicDeleted(id [16]byte) bool { return m.deleted.get(id) != nil }

// PartitionCount is the number of partitions in all topics.
func (m *Image) PartitionCount() int { return m.partitions }

// MinISR is the partition's effective min.insync.replicas. Leaders and the controller must agree on it, or the
// ELR would hold replicas that lack committed data, so it depends on metadata alone.
func (m *Image) MinISR(t *Topic, p *Partition) int {
	replicas := len(p.Replicas) - len(p.Adding)
	n := m.ConfiguredMinISR(t)
	if n == 0 && replicas >= 3 {
		n = 2
	}
	return max(1, min(n, replicas))
}

// ConfiguredMinISR is min.insync.replicas as set for the topic, else for the cluster, else on the controller; or 0.
func (m *Image) ConfiguredMinISR(t *Topic) int {
	value, ok := t.Configs[MinISRConfig]
	if !ok {
		value, ok = m.ClusterConfigs()[MinISRConfig]
	}
	if ok {
		if n, err := strconv.Atoi(strings.TrimSpace(value)); err == nil {
			return n
		}
	}
	return int(m.cluster.DefaultMinISR)
}

// Configs returns the dynamic settings of a resource.
func (m *Image) Configs(kind ConfigKind, name string) map[string]string {
	if kind == TopicConfig {
		if t := m.Topic(name); t != nil {
			return t.Configs
		}
	} else if r := m.configs.get(kind.key(name)); r != nil {
		return r.Configs
	}
	return nil
}

// ClusterConfigs returns the dynamic defaults for all brokers.
func (m *Image) ClusterConfigs() map[string]string { return m.Configs(BrokerConfig, "") }

// BrokerConfigs returns the dynamic settings of one broker.
func (m *Image) BrokerConfigs(id int32) map[string]string {
	return m.Configs(BrokerConfig, strconv.Itoa(int(id)))
}

// GroupConfigs returns the settings of one group.
func (m *Image) GroupConfigs(name string) map[string]string { return m.Configs(GroupConfig, name) }

// ConfiguredGroups returns the names of the groups that have settings, sorted.
func (m *Image) ConfiguredGroups() []string {
	var names []string
	for r := range m.configs.values() {
		if r.Kind == GroupConfig {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return names
}

// NextProducerID is the lowest producer ID that was never handed out.
func (m *Image) NextProducerID() int64 { return m.nextProducerID }

// Reply returns the recorded reply to a recent admin request that changed something.
func (m *Image) Reply(requestID [16]byte) ([]byte, bool) {
	if e := m.replies.get(requestID); e != nil {
		return e.data, true
	}
	return nil, false
}
