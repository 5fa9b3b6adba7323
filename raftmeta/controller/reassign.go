package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// alterReassignments decides AlterPartitionReassignments (KIP-455). A null list of replicas cancels a reassignment.
func (a admin) alterReassignments(req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	var altered []PartitionRef
	for _, rt := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			err := a.alterReassignment(rt.Topic, rp.Partition, rp.Replicas, req.AllowReplicationFactorChange)
			if err == nil {
				altered = append(altered, PartitionRef{TopicID: a.img.Topic(rt.Topic).ID, Partition: rp.Partition})
			}
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: rp.Partition}
			result.ErrorCode, result.ErrorMessage = Outcome(err)
			topic.Partitions = append(topic.Partitions, result)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	a.pin(altered)
	return resp
}

func (a admin) alterReassignment(topic string, index int32, target []int32, allowFactorChange bool) error {
	p, err := a.findPartition(topic, index)
	if err != nil {
		return err
	}
	if target == nil {
		return a.cancelReassignment(p)
	}

	if err := a.checkReplicas(target); err != nil {
		return err
	}
	// As in Kafka, a target may not name a cordoned broker even if that has the replica already.
	if err := a.checkNotCordoned(target); err != nil {
		return err
	}
	factor := len(p.Replicas) - len(p.Removing)
	if !allowFactorChange && factor != len(target) {
		return protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d", factor, len(target))
	}

	if len(target) < factor {
		a.stopGrowing(p.topic)
	}
	a.update(p, func(c *partitionChange) { c.beginReassignment(target) })
	return nil
}

// cancelReassignment returns a partition to its original replicas. It refuses if the added ones may hold committed records
// that the original ones lack, unless the topic allows unclean elections.
func (a admin) cancelReassignment(p topicPartition) error {
	if !p.Reassigning() {
		return protocol.Errorf(kerr.NoReassignmentInProgress, "the partition is not being reassigned")
	}

	if cancellingMayLoseData(p.Partition) && !a.settings.Topic(p.topic.Configs).UncleanLeaderElectionEnable {
		return protocol.Errorf(kerr.InvalidReplicaAssignment,
			"cancelling could lose data: none of the original replicas is known to hold it all")
	}

	if len(p.Adding) > len(p.Removing) {
		a.stopGrowing(p.topic)
	}
	a.update(p, func(c *partitionChange) { c.endReassignment(c.Original) })
	return nil
}

// cancellingMayLoseData reports whether the replicas being added may hold committed records that the original ones lack.
func cancellingMayLoseData(p *image.Partition) bool {
	complete := union(p.ISR, p.ELR...)
	onlyAddedAreComplete := len(complete) > 0 && len(intersect(complete, p.Original)) == 0
	addedMayBeLongest := len(complete) == 0 && len(intersect(p.LastKnownELR, p.Adding)) > 0
	return onlyAddedAreComplete || addedMayBeLongest
}

// beginReassignment starts moving the partition to target. Until the move ends, Replicas holds both the old and the new ones.
// A reassignment in progress is redirected. What it had added stays until the end, since that may be what keeps the
// partition available.
func (c *partitionChange) beginReassignment(target []int32) {
	if !c.Reassigning() {
		c.Original = c.Replicas
	}
	c.Removing = without(c.Replicas, target...)
	c.Replicas = union(target, c.Removing...)
	c.Adding = without(c.Replicas, c.Original...)
	slices.Sort(c.Adding)
	slices.Sort(c.Removing)

	// A target that only reorders the replicas takes effect at once.
	if !c.Reassigning() {
		c.Original = nil
	}
}

// maybeFinishReassignment drops the old replicas once the new ones are in sync, provided that the target alone has
// enough in sync to accept writes.
func (d *decision) maybeFinishReassignment(t *image.Topic, c *partitionChange) {
	if !c.Reassigning() {
		return
	}
	target := without(c.Replicas, c.Removing...)
	mustBeInSync := intersect(c.Adding, target)
	if len(c.Adding) < len(c.Removing) {
		// The partition will have fewer copies, so each that stays must be complete before the others go.
		mustBeInSync = target
	}

	caughtUp := len(without(mustBeInSync, c.ISR...)) == 0
	minISR := d.img.MinISR(t, &image.Partition{Replicas: target})
	if caughtUp && len(intersect(target, c.ISR)) >= minISR {
		c.endReassignment(target)
	}
}

// endReassignment leaves the partition with exactly these replicas.
func (c *partitionChange) endReassignment(replicas []int32) {
	for _, id := range without(c.Replicas, replicas...) {
		c.removeFromAllSets(id)
	}
	c.Replicas = replicas
	c.Adding, c.Removing, c.Original = nil, nil, nil
}

// listReassignments answers ListPartitionReassignments. A null list of topics asks about all of them.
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
