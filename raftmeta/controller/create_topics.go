package controller

import (
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// MetadataTopic is the name under which Kafka's tools ask about the Raft log. No real topic may have it.
const MetadataTopic = "__cluster_metadata"

const maxTopicNameLength = 249

// CheckTopicName fails with INVALID_TOPIC_EXCEPTION unless the name is legal. It will name a directory.
func CheckTopicName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	switch {
	case name == "" || name == "." || name == "..":
		return protocol.Errorf(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case len(name) > maxTopicNameLength:
		return protocol.Errorf(kerr.InvalidTopicException, "topic name is longer than %d characters", maxTopicNameLength)
	case strings.ContainsFunc(name, illegal):
		return protocol.Errorf(kerr.InvalidTopicException, "topic name %q may hold only ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// topicDefaults is what a new topic gets where the request is silent.
type topicDefaults struct {
	partitions        int32
	replicationFactor int16 // or config.Unset
	configs           map[string]string
}

func defaultsFor(name string, s *config.Broker) topicDefaults {
	if spec, ok := systopic.Lookup(name); ok {
		return topicDefaults{spec.Partitions(s), spec.ReplicationFactor(s), spec.Configs(s)}
	}
	return topicDefaults{s.NumPartitions, s.DefaultReplicationFactor, map[string]string{}}
}

func duplicateTopic() error {
	return protocol.Errorf(kerr.InvalidRequest, "the request names this topic more than once")
}

func (a admin) createTopics(req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreateTopicsResponse()
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	twice := repeated(req.Topics, name)
	for _, rt := range firsts(req.Topics, name) {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = rt.Topic
		if twice[rt.Topic] {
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

func (a admin) createTopic(rt kmsg.CreateTopicsRequestTopic) error {
	if err := a.checkNewName(rt.Topic); err != nil {
		return err
	}
	defaults := defaultsFor(rt.Topic, a.settings)
	for _, c := range rt.Configs {
		if c.Value == nil {
			return protocol.Errorf(kerr.InvalidConfig, "setting %q has a null value", c.Name)
		}
		defaults.configs[c.Name] = *c.Value
	}
	if err := a.checkConfigs(image.TopicConfig, rt.Topic, defaults.configs); err != nil {
		return err
	}
	assignment, err := a.assign(rt, defaults)
	if err != nil {
		return err
	}
	id := a.newTopicID(rt.Topic)
	if a.img.TopicDeleted(id) {
		return protocol.Errorf(kerr.InvalidRequest, "this request already created the topic, which was deleted since")
	}
	a.add(append([]image.Record{
		&image.TopicRecord{Name: rt.Topic, ID: id},
		&image.ConfigsRecord{Kind: image.TopicConfig, Name: rt.Topic, Configs: defaults.configs},
	}, a.newPartitions(&image.Topic{Name: rt.Topic, ID: id, Configs: defaults.configs}, 0, assignment)...)...)
	if rt.ReplicationFactor == -1 && len(rt.ReplicaAssignment) == 0 {
		a.markGrowing(a.img.Topic(rt.Topic))
	}
	return nil
}

func (a admin) checkNewName(name string) error {
	if name == MetadataTopic {
		return protocol.Errorf(kerr.InvalidRequest, "the name %s is reserved", name)
	}
	if a.img.Topic(name) != nil {
		return protocol.Errorf(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name) // Kafka's words, which scripts look for
	}
	if other := a.img.CollidingTopic(name); other != "" {
		return protocol.Errorf(kerr.InvalidTopicException, "topic %q collides with %q: '.' and '_' count as the same", name, other)
	}
	return CheckTopicName(name)
}

// newTopicID is as random as the request's ID.
func (a admin) newTopicID(name string) [16]byte {
	sum := sha256.Sum256(append(a.requestID[:], name...))
	sum[0] &= 0x7f // so that its base64 form never starts with '-', which tools would take for a flag
	return [16]byte(sum[:16])
}

func (a admin) assign(rt kmsg.CreateTopicsRequestTopic, defaults topicDefaults) ([][]int32, error) {
	count, factor := rt.NumPartitions, rt.ReplicationFactor
	switch {
	case len(rt.ReplicaAssignment) > 0 && (count != -1 || factor != -1):
		return nil, protocol.Errorf(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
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
		factor = config.ReplicationFactor(defaults.replicationFactor, len(a.img.Members()))
	}
	if err := a.checkRoom(rt.Topic, int(count)); err != nil {
		return nil, err
	}
	return a.place(nil, int(count), int(factor))
}

// checkRoom enforces max.partitions before any memory is spent. It spares the coordinators' topics at their
// configured size, or a cluster filled with user topics could never have groups.
func (a admin) checkRoom(topic string, more int) error {
	if systopic.Is(topic) && more <= int(defaultsFor(topic, a.settings).partitions) {
		return nil
	}
	if have := a.img.PartitionCount(); have+more > a.settings.MaxPartitions {
		return protocol.Errorf(kerr.PolicyViolation, "the cluster has %d partitions; %d more would exceed max.partitions (%d)",
			have, more, a.settings.MaxPartitions)
	}
	return nil
}

func (a admin) place(existing []*image.Partition, count, factor int) ([][]int32, error) {
	pl := newPlacer(a.img, a.img.Members(), existing)
	if factor > len(pl.nodes) {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "replication factor %d exceeds the cluster's %d brokers", factor, len(pl.nodes))
	}
	if pl.active == 0 {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "every broker is fenced or stopping")
	}
	assignment := make([][]int32, count)
	for i := range assignment {
		assignment[i] = pl.place(factor)
	}
	return assignment, nil
}

func (a admin) manualAssignment(given []kmsg.CreateTopicsRequestTopicReplicaAssignment) ([][]int32, error) {
	if err := a.checkRoom("", len(given)); err != nil {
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
	return nil
}

func (a admin) newPartitions(t *image.Topic, first int, assignment [][]int32) []image.Record {
	records := make([]image.Record, len(assignment))
	for i, replicas := range assignment {
		isr := filter(replicas, a.active)
		c := change{Partition: image.Partition{Replicas: replicas, ISR: isr, Leader: isr[0], LossyEpoch: -1}}
		a.relieveSick(t, &c, false)
		c.ELR = nil
		records[i] = &image.PartitionRecord{TopicID: t.ID, Index: int32(first + i), Partition: &c.Partition}
	}
	return records
}

func (a admin) createPartitions(req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreatePartitionsResponse()
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	twice := repeated(req.Topics, name)
	for _, rt := range firsts(req.Topics, name) {
		result := kmsg.NewCreatePartitionsResponseTopic()
		result.Topic = rt.Topic
		if twice[rt.Topic] {
			result.ErrorCode, result.ErrorMessage = Outcome(duplicateTopic())
		} else {
			result.ErrorCode, result.ErrorMessage = Outcome(a.addPartitions(rt))
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func (a admin) addPartitions(rt kmsg.CreatePartitionsRequestTopic) error {
	t := a.img.Topic(rt.Topic)
	if t == nil {
		return unknownTopic(rt.Topic)
	}
	more := int(rt.Count) - len(t.Partitions)
	switch {
	case more <= 0:
		return protocol.Errorf(kerr.InvalidPartitions, "topic already has %d partitions; %d is not an increase", len(t.Partitions), rt.Count)
	case systopic.Is(t.Name):
		return protocol.Errorf(kerr.InvalidPartitions, "the partition count of %s is fixed: it decides where each coordinator's state is", t.Name)
	case rt.Assignment != nil && len(rt.Assignment) != more:
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "%d assignments for %d new partitions", len(rt.Assignment), more)
	}
	err := a.checkRoom(t.Name, more)
	if err != nil {
		return err
	}
	factor := len(t.Partitions[0].Replicas) - len(t.Partitions[0].Removing)
	var assignment [][]int32
	for _, given := range rt.Assignment {
		if err := a.checkNewReplicas(given.Replicas, factor); err != nil {
			return err
		}
		assignment = append(assignment, slices.Clone(given.Replicas))
	}
	if assignment == nil {
		if assignment, err = a.place(t.Partitions, more, factor); err != nil {
			return err
		}
	}
	a.add(a.newPartitions(t, len(t.Partitions), assignment)...)
	return nil
}

func unknownTopic(name string) error {
	return protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no topic %q", name)
}
