package controller

import (
	"crypto/sha256"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// topicDefaults is what a new topic gets for whatever its request leaves out.
type topicDefaults struct {
	partitions        int32
	replicationFactor int16 // or config.Unset
	configs           map[string]string
}

// defaultsFor returns a system topic's own defaults, and the broker's for any other topic.
func defaultsFor(name string, settings *config.Broker) topicDefaults {
	if spec, ok := systopic.Lookup(name); ok {
		return topicDefaults{spec.Partitions(settings), spec.ReplicationFactor(settings), spec.Configs(settings)}
	}
	return topicDefaults{settings.NumPartitions, settings.DefaultReplicationFactor, map[string]string{}}
}

// createTopics decides CreateTopics. Each topic succeeds or fails on its own, and sees those created before it.
func (a admin) createTopics(req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreateTopicsResponse()
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	duplicate := duplicateKeys(req.Topics, name)
	for _, rt := range firstOfEachKey(req.Topics, name) {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = rt.Topic
		if duplicate[rt.Topic] {
			result.ErrorCode, result.ErrorMessage = Outcome(duplicateTopic())
		} else if err := a.createTopic(rt); err != nil {
			result.ErrorCode, result.ErrorMessage = Outcome(err)
		} else {
			t := a.img.Topic(rt.Topic)
			result.TopicID, result.NumPartitions = t.ID, int32(len(t.Partitions))
			result.ReplicationFactor = int16(len(t.Partitions[0].Replicas))
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

// createTopic checks one topic and adds its records. It adds none unless every check passes.
func (a admin) createTopic(rt kmsg.CreateTopicsRequestTopic) error {
	if err := a.checkNewName(rt.Topic); err != nil {
		return err
	}

	defaults := defaultsFor(rt.Topic, a.settings)
	for _, c := range rt.Configs {
		if c.Name == config.AdoptionMark {
			return errAdoptionMark()
		}
		if c.Value == nil {
			return protocol.Errorf(kerr.InvalidConfig, "setting %q has a null value", c.Name)
		}
		defaults.configs[c.Name] = *c.Value
	}
	if err := a.checkConfigs(image.TopicConfig, rt.Topic, defaults.configs); err != nil {
		return err
	}

	assignment, err := a.assignReplicas(rt, defaults)
	if err != nil {
		return err
	}

	if config.IsSchemaStore(defaults.configs) && len(assignment) > 1 {
		return protocol.Errorf(kerr.InvalidConfig, "%s needs a topic of one partition", config.SchemaStore)
	}

	id := a.newTopicID(rt.Topic)
	if a.img.TopicDeleted(id) {
		return protocol.Errorf(kerr.InvalidRequest, "this request already created the topic, which was deleted since")
	}
	if err := a.quota.charge(len(assignment)); err != nil {
		return err
	}
	topic := &image.Topic{Name: rt.Topic, ID: id, Configs: defaults.configs}
	records := []image.Record{
		&image.TopicRecord{Name: topic.Name, ID: id},
		&image.ConfigsRecord{Kind: image.TopicConfig, Name: topic.Name, Configs: topic.Configs},
	}
	a.add(append(records, a.newPartitions(topic, 0, assignment)...)...)

	tookDefaultFactor := rt.ReplicationFactor == -1 && len(rt.ReplicaAssignment) == 0
	if tookDefaultFactor {
		a.maybeMarkGrowing(a.img.Topic(rt.Topic))
	}
	return nil
}

// checkNewName requires a name that is legal and free.
func (a admin) checkNewName(name string) error {
	if name == MetadataTopic {
		return protocol.Errorf(kerr.InvalidRequest, "the name %s is reserved", name)
	}
	if a.img.Topic(name) != nil {
		// The message is Kafka's, word for word, because scripts look for it.
		return protocol.Errorf(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	if other := a.img.CollidingTopic(name); other != "" {
		return protocol.Errorf(kerr.InvalidTopicException, "topic %q collides with %q: '.' and '_' count as the same", name, other)
	}
	return CheckTopicName(name)
}

// newTopicID derives an ID from the request's, which is random. The controller itself draws no random numbers.
func (a admin) newTopicID(name string) [16]byte {
	sum := sha256.Sum256(append(a.requestID[:], name...))
	// This keeps the ID's base64 form from starting with '-', which tools would take for a flag.
	sum[0] &= 0x7f
	return [16]byte(sum[:16])
}

// assignReplicas returns the replicas of each partition of a new topic. In the request, -1 asks for the default (KIP-464).
func (a admin) assignReplicas(rt kmsg.CreateTopicsRequestTopic, defaults topicDefaults) ([][]int32, error) {
	count, factor := rt.NumPartitions, rt.ReplicationFactor
	switch {
	case len(rt.ReplicaAssignment) > 0 && (count != -1 || factor != -1):
		return nil, protocol.Errorf(kerr.InvalidRequest,
			"with a replica assignment, the partition count and replication factor must be -1")
	case len(rt.ReplicaAssignment) > 0:
		return a.manualAssignment(rt.ReplicaAssignment)
	case factor < -1 || factor == 0:
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "replication factor must be positive, or -1 for the default")
	case count < -1 || count == 0:
		return nil, protocol.Errorf(kerr.InvalidPartitions, "partition count must be positive, or -1 for the default")
	}

	if count == -1 {
		count = defaults.partitions
	}
	if factor == -1 {
		factor = config.ReplicationFactor(defaults.replicationFactor, len(a.uncordoned(a.img.Members())))
	}
	if err := a.checkPartitionLimit(rt.Topic, int(count)); err != nil {
		return nil, err
	}
	return a.placeReplicas(nil, int(count), int(factor))
}

// checkPartitionLimit enforces max.partitions before any memory is spent. A system topic of its configured size is exempt,
// or a cluster filled with other topics could never have groups.
func (a admin) checkPartitionLimit(topic string, more int) error {
	if systopic.Is(topic) && more <= int(defaultsFor(topic, a.settings).partitions) {
		return nil
	}
	if have := a.img.PartitionCount(); have+more > a.settings.MaxPartitions {
		return protocol.Errorf(kerr.PolicyViolation, "the cluster has %d partitions; %d more would exceed max.partitions (%d)",
			have, more, a.settings.MaxPartitions)
	}
	return nil
}

// placeReplicas chooses the replicas of count new partitions, for a topic that already has the existing ones. Brokers that are
// down count too, so an outage does not lower the replication factor that the cluster allows.
func (a admin) placeReplicas(existing []*image.Partition, count, factor int) ([][]int32, error) {
	placer := newPlacer(a.img, a.uncordoned(a.img.Members()), existing)
	if cordoned := len(a.img.Members()) - len(placer.brokers); cordoned > 0 && factor > len(placer.brokers) {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor,
			"replication factor %d exceeds the cluster's %d brokers that are not cordoned", factor, len(placer.brokers))
	}
	if factor > len(placer.brokers) {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor,
			"replication factor %d exceeds the cluster's %d brokers", factor, len(placer.brokers))
	}
	if placer.active == 0 {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "every broker is fenced or stopping")
	}
	return placer.placeAll(count, factor), nil
}

// manualAssignment checks the replicas that a client chose, and returns them in the order of their partitions.
func (a admin) manualAssignment(given []kmsg.CreateTopicsRequestTopicReplicaAssignment) ([][]int32, error) {
	if err := a.checkPartitionLimit("", len(given)); err != nil {
		return nil, err
	}

	assignment := make([][]int32, len(given))
	for _, p := range given {
		if p.Partition < 0 || int(p.Partition) >= len(given) || assignment[p.Partition] != nil {
			return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "partitions must be numbered 0 to %d, each once", len(given)-1)
		}
		if err := a.checkNewReplicas(p.Replicas, len(given[0].Replicas)); err != nil {
			return nil, err
		}
		assignment[p.Partition] = slices.Clone(p.Replicas)
	}
	return assignment, nil
}

// checkReplicas requires one or more distinct, registered brokers.
func (a admin) checkReplicas(replicas []int32) error {
	if len(replicas) == 0 {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "a partition needs at least one replica")
	}

	for i, id := range replicas {
		if a.img.Broker(id) == nil {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "broker %d is not registered", id)
		}
		if slices.Contains(replicas[:i], id) {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "broker %d is listed twice for one partition", id)
		}
	}
	return nil
}

// checkNewReplicas adds the rules for a new partition, which must match its topic's replication factor and have a leader.
func (a admin) checkNewReplicas(replicas []int32, factor int) error {
	if err := a.checkReplicas(replicas); err != nil {
		return err
	}
	if len(replicas) != factor {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "a partition has %d replicas where others have %d", len(replicas), factor)
	}
	if !slices.ContainsFunc(replicas, a.active) {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "brokers %v are all fenced or stopping", replicas)
	}
	return a.checkNotCordoned(replicas)
}

// newPartitions returns the records for new partitions, numbered from first. Their logs are empty, so every active replica
// is in sync from the start.
func (a admin) newPartitions(t *image.Topic, first int, assignment [][]int32) []image.Record {
	records := make([]image.Record, len(assignment))
	for i, replicas := range assignment {
		isr := filter(replicas, a.active)
		c := partitionChange{Partition: image.Partition{Replicas: replicas, ISR: isr, Leader: isr[0], LossyEpoch: -1}}

		// A sick broker that is left out has never been in sync, so it does not start in the ELR.
		a.avoidSickBrokers(t, &c, false)
		c.ELR = nil
		records[i] = &image.PartitionRecord{TopicID: t.ID, Index: int32(first + i), Partition: &c.Partition}
	}
	return records
}
