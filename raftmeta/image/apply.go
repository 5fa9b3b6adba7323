package image

import (
	"fmt"
	"maps"
	"slices"
)

// These bound the history that an image keeps. They decide what applying a record does, so all nodes must use the same values.
const (
	maxDeletedTopics = 100_000
	maxReplies       = 4096
	maxReplyBytes    = 16 << 20
)

// builder makes the next image. It begins as a shallow copy of the previous one, so each apply method must replace a slice
// or map rather than write to it.
type builder struct {
	Image
	// copied holds the topics that no earlier image shares. They are changed in place, so a topic is copied only once,
	// however many of its partitions change.
	copied map[*Topic]bool
	// editedAssignments holds the lists of the broker-to-partition index that have changed. While it is nil,
	// Image.assignments is still shared with the previous image.
	editedAssignments map[brokerTopic][]int32
}

// With returns the image as it would be after the records, at the same index. The controller uses it to base
// one decision on another before either is committed.
func (m *Image) With(records ...Record) (*Image, error) { return m.advance(m.index, records) }

// advance returns a new image with all the records applied. On an error nothing has changed.
func (m *Image) advance(index uint64, records []Record) (*Image, error) {
	b := builder{Image: *m, copied: map[*Topic]bool{}}
	b.index = index
	for _, r := range records {
		if err := r.apply(&b); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
	}
	b.finishAssignments()
	next := b.Image
	return &next, nil
}

// putTopic adds or replaces a topic. The builder owns t from then on.
func (b *builder) putTopic(t *Topic) {
	b.copied[t] = true
	b.topicsByName.set(t.Name, t)
	b.topicsByID.set(string(t.ID[:]), t)
}

// editTopic returns a version of the topic whose fields and list of partitions may be changed.
func (b *builder) editTopic(t *Topic) *Topic {
	if !b.copied[t] {
		t = new(*t)
		t.Partitions, t.Remote = slices.Clone(t.Partitions), t.Remote.clone()
		b.putTopic(t)
	}
	return t
}

func (r *ClusterRecord) apply(b *builder) error {
	b.cluster = *r
	return nil
}

func (r *VotersRecord) apply(b *builder) error {
	b.voters = r.IDs
	return nil
}

func (r *FeatureRecord) apply(b *builder) error {
	features := map[string]int16{}
	maps.Copy(features, b.features)
	features[r.Name] = r.Level
	if r.Level == 0 {
		delete(features, r.Name)
	}
	b.features, b.featuresEpoch = features, int64(b.index)
	return nil
}

func (r *BrokerRecord) apply(b *builder) error {
	i, found := b.findBroker(r.Broker.ID)
	rest := b.brokers[i:]
	if found {
		rest = rest[1:]
	}
	b.brokers = slices.Concat(b.brokers[:i], []*Broker{&r.Broker}, rest)
	return nil
}

func (r *RemoveBrokerRecord) apply(b *builder) error {
	if i, found := b.findBroker(r.ID); found {
		b.brokers = slices.Concat(b.brokers[:i], b.brokers[i+1:])
	}
	return nil
}

func (r *TopicRecord) apply(b *builder) error {
	if b.Topic(r.Name) != nil || b.TopicByID(r.ID) != nil || b.TopicDeleted(r.ID) {
		return fmt.Errorf("name or ID of new topic %q is taken", r.Name)
	}
	b.putTopic(&Topic{Name: r.Name, ID: r.ID})
	b.metricNames.set(metricName(r.Name), r.Name)
	return nil
}

func (r *PartitionRecord) apply(b *builder) error {
	t := b.TopicByID(r.TopicID)
	if t == nil || r.Index < 0 || int(r.Index) > len(t.Partitions) {
		return fmt.Errorf("no place for partition %d of topic %x", r.Index, r.TopicID)
	}

	t = b.editTopic(t)
	old := t.Partition(r.Index)
	if old == nil {
		t.Partitions = append(t.Partitions, r.Partition)
		b.partitions++
		b.reindex(t.Name, r.Index, nil, r.Partition.Replicas)
		return nil
	}

	t.Partitions[r.Index] = r.Partition
	b.reindex(t.Name, r.Index, old.Replicas, r.Partition.Replicas)
	return nil
}

func (r *GrowingTopicRecord) apply(b *builder) error {
	t := b.TopicByID(r.TopicID)
	if t == nil {
		return fmt.Errorf("there is no topic %x to grow", r.TopicID)
	}
	b.editTopic(t).Growing = r.Growing
	return nil
}

// apply does not require the topic to exist, because a snapshot lists old deletions with this record too.
func (r *RemoveTopicRecord) apply(b *builder) error {
	if t := b.TopicByID(r.ID); t != nil {
		// Going backwards removes each index from the end of its list, which moves no other.
		for index, p := range slices.Backward(t.Partitions) {
			b.reindex(t.Name, int32(index), p.Replicas, nil)
		}
		b.maybeKeepDeleted(t)
		b.partitions -= len(t.Partitions)
		b.topicsByName.set(t.Name, nil)
		b.metricNames.set(metricName(t.Name), "")
		b.topicsByID.set(string(t.ID[:]), nil)
	}

	b.deleted.add(r.ID, nil, maxDeletedTopics, 0)
	return nil
}

func (r *ConfigsRecord) apply(b *builder) error {
	switch {
	case r.Kind == TopicConfig && b.Topic(r.Name) != nil:
		b.editTopic(b.Topic(r.Name)).Configs = r.Configs
	case r.Kind != BrokerConfig && r.Kind != GroupConfig:
		return fmt.Errorf("settings for unknown resource %q of kind %d", r.Name, r.Kind)
	case len(r.Configs) == 0:
		b.configs.set(r.Kind.key(r.Name), nil)
	default:
		b.configs.set(r.Kind.key(r.Name), r)
	}
	return nil
}

func (r *ProducerIDsRecord) apply(b *builder) error {
	if r.Next < b.nextProducerID {
		return fmt.Errorf("next producer ID falls from %d to %d", b.nextProducerID, r.Next)
	}
	b.nextProducerID = r.Next
	return nil
}

func (r *ReplyRecord) apply(b *builder) error {
	b.replies.add(r.RequestID, r.Reply, maxReplies, maxReplyBytes)
	return nil
}
