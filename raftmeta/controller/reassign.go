package controller

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (a admin) named(topic string, index int32) (located, error) {
	p, ok := a.find(a.img.Topic(topic), index)
	if !ok {
		return p, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no partition %d of topic %.249q", index, topic)
	}
	return p, nil
}

// SortedTopics returns all topics by name.
func SortedTopics(img *image.Image) []*image.Topic {
	return slices.SortedFunc(img.Topics(), func(a, b *image.Topic) int { return strings.Compare(a.Name, b.Name) })
}

func indexesOf(t *image.Topic) []int32 {
	indexes := make([]int32, len(t.Partitions))
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}

func (a admin) alterReassignments(req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	for _, rt := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			p, err := a.named(rt.Topic, rp.Partition)
			if err == nil && rp.Replicas == nil {
				err = a.cancelReassignment(p)
			} else if err == nil {
				err = a.startReassignment(p, rp.Replicas, req.AllowReplicationFactorChange)
			}
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: rp.Partition}
			result.ErrorCode, result.ErrorMessage = Outcome(err)
			topic.Partitions = append(topic.Partitions, result)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (a admin) startReassignment(p located, target []int32, allowFactorChange bool) error {
	if err := a.checkReplicas(target); err != nil {
		return err
	}
	factor := len(p.Replicas) - len(p.Removing)
	if !allowFactorChange && factor != len(target) {
		return protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d", factor, len(target))
	}
	if len(target) < factor {
		a.stopGrowing(p.topic)
	}
	a.update(p, func(c *change) { c.reassign(target) })
	return nil
}

func (a admin) cancelReassignment(p located) error {
	if !p.Reassigning() {
		return protocol.Errorf(kerr.NoReassignmentInProgress, "the partition is not being reassigned")
	}
	holders := with(p.ISR, p.ELR...)
	loses := len(holders) > 0 && len(within(holders, p.Original)) == 0 ||
		len(holders) == 0 && len(within(p.LastKnownELR, p.Adding)) > 0
	if loses && !a.settings.Topic(p.topic.Configs).UncleanLeaderElectionEnable {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "cancelling could lose data: none of the original replicas is known to hold it all")
	}
	if len(p.Adding) > len(p.Removing) {
		a.stopGrowing(p.topic)
	}
	a.update(p, func(c *change) { c.endReassignment(c.Original) })
	return nil
}

func (a admin) listReassignments(req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	asked := req.Topics
	if asked == nil {
		for _, t := range SortedTopics(a.img) {
			asked = append(asked, kmsg.ListPartitionReassignmentsRequestTopic{Topic: t.Name, Partitions: indexesOf(t)})
		}
	}
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	for _, rt := range asked {
		t := a.img.Topic(rt.Topic)
		topic := kmsg.ListPartitionReassignmentsResponseTopic{Topic: rt.Topic}
		for _, index := range rt.Partitions {
			if p := t.Partition(index); p != nil && p.Reassigning() {
				topic.Partitions = append(topic.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: index, Replicas: p.Replicas, AddingReplicas: p.Adding, RemovingReplicas: p.Removing,
				})
			}
		}
		if len(topic.Partitions) > 0 {
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}
