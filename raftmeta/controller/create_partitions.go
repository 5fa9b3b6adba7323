package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// createPartitions decides CreatePartitions. Each topic succeeds or fails on its own.
func (a admin) createPartitions(req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreatePartitionsResponse()
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	duplicate := duplicateKeys(req.Topics, name)

	for _, rt := range firstOfEachKey(req.Topics, name) {
		result := kmsg.NewCreatePartitionsResponseTopic()
		result.Topic = rt.Topic
		if duplicate[rt.Topic] {
			result.ErrorCode, result.ErrorMessage = Outcome(duplicateTopic())
		} else if t := a.img.Topic(rt.Topic); t.Mirrored() {
			result.ErrorCode, result.ErrorMessage = Outcome(protocol.Errorf(kerr.PolicyViolation,
				"the mirror %s gives %s the partitions of its source; add them there, or after promotion", t.Mirror.Mirror, t.Name))
		} else {
			result.ErrorCode, result.ErrorMessage = Outcome(a.addPartitions(rt))
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

// addPartitions extends one topic. The request's Count is the new total, and not the number to add.
func (a admin) addPartitions(rt kmsg.CreatePartitionsRequestTopic) error {
	topic := a.img.Topic(rt.Topic)
	if topic == nil {
		return unknownTopic(rt.Topic)
	}

	have := len(topic.Partitions)
	more := int(rt.Count) - have
	switch {
	case more <= 0:
		return protocol.Errorf(kerr.InvalidPartitions, "topic already has %d partitions; %d is not an increase", have, rt.Count)
	case systopic.Is(topic.Name):
		return protocol.Errorf(kerr.InvalidPartitions,
			"the partition count of %s is fixed: it decides where each coordinator's state is", topic.Name)
	case config.IsSchemaStore(topic.Configs):
		return protocol.Errorf(kerr.InvalidPartitions, "%s holds the registry's schemas, and has one partition", topic.Name)
	case rt.Assignment != nil && len(rt.Assignment) != more:
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "%d assignments for %d new partitions", len(rt.Assignment), more)
	}
	if err := a.checkPartitionLimit(topic.Name, more); err != nil {
		return err
	}

	assignment, err := a.assignAddedPartitions(topic, more, rt.Assignment)
	if err != nil {
		return err
	}
	if err := a.quota.charge(more); err != nil {
		return err
	}
	a.add(a.newPartitions(topic, have, assignment)...)
	return nil
}

// assignAddedPartitions returns the replicas of each new partition: those given, or else the controller's choice.
func (a admin) assignAddedPartitions(t *image.Topic, count int, given []kmsg.CreatePartitionsRequestTopicAssignment) ([][]int32, error) {
	// A topic stores no replication factor. The first partition stands for it, as it will be after any reassignment.
	factor := len(t.Partitions[0].Replicas) - len(t.Partitions[0].Removing)
	if len(given) == 0 {
		return a.placeReplicas(t.Partitions, count, factor)
	}

	var assignment [][]int32
	for _, partition := range given {
		if err := a.checkNewReplicas(partition.Replicas, factor); err != nil {
			return nil, err
		}
		assignment = append(assignment, slices.Clone(partition.Replicas))
	}
	return assignment, nil
}
