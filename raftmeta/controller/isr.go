package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ISRChange is a leader's proposal of a new ISR, like one partition of Kafka's AlterPartition (KIP-497).
type ISRChange struct {
	TopicID [16]byte
	// The epochs are those of the state that the leader based its proposal on.
	Partition, LeaderEpoch, PartitionEpoch int32
	// ISR is the whole proposed set. Each new member carries the broker epoch of the fetch that showed it to have caught up.
	ISR []Member
}

// AlterISR decides a leader's proposals. The leader learns the outcome from the metadata.
//
// A refusal raises the partition epoch too. Once the leader sees an epoch above the one that it named, no late copy of its
// proposal can take effect, and its high watermark may stop waiting for the members that it proposed.
func AlterISR(img *image.Image, from Member, changes []ISRChange) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}

	d := newDecision(img)
	for _, proposal := range changes {
		p, found := d.partition(img.TopicByID(proposal.TopicID), proposal.Partition)
		if !found || p.PartitionEpoch != proposal.PartitionEpoch {
			// The change that overtook the proposal is on its way to the leader, and serves as the refusal.
			continue
		}

		isr, valid := d.validateISRChange(p, from.ID, proposal)
		d.update(p, func(c *partitionChange) {
			c.bumpPartitionEpoch = true
			if valid {
				removed := without(c.ISR, isr...)
				c.ISR = isr
				c.ELR = union(c.ELR, removed...)
			}
		})
	}
	return d.records, nil
}

// validateISRChange returns the IDs of the proposed ISR, and whether the proposal may take effect.
func (d *decision) validateISRChange(p topicPartition, from int32, proposal ISRChange) (isr []int32, valid bool) {
	if p.Leader != from || p.LeaderEpoch != proposal.LeaderEpoch {
		return nil, false
	}

	for _, member := range proposal.ISR {
		if !slices.Contains(p.Replicas, member.ID) || slices.Contains(isr, member.ID) {
			return nil, false
		}
		if !slices.Contains(p.ISR, member.ID) && !d.mayJoinISR(p, member) {
			return nil, false
		}
		isr = append(isr, member.ID)
	}
	return isr, slices.Contains(isr, from)
}

// mayJoinISR refuses a broker that has restarted since the leader saw it catch up, because it may have come back with
// fewer records (KIP-903).
func (d *decision) mayJoinISR(p topicPartition, member Member) bool {
	broker := d.img.Broker(member.ID)
	underMinISR := p.InSyncCount() < d.img.MinISR(p.topic, p.Partition)
	return broker.MayJoinISR(p.topic.Name, underMinISR) && broker.Epoch == member.Epoch
}

// ReportDamage takes a broker that found its logs damaged out of their ISRs and ELRs, except where it is the last member.
// The leader epoch rises even if it was in neither set. That voids any proposal based on the progress of the log that the
// broker is about to discard.
func ReportDamage(img *image.Image, from Member, partitions []PartitionRef) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}

	d := newDecision(img)
	for _, ref := range partitions {
		p, found := d.partition(img.TopicByID(ref.TopicID), ref.Partition)
		if !found || !slices.Contains(p.Replicas, from.ID) {
			continue
		}
		isLastCopy := slices.Equal(union(p.ISR, p.ELR...), []int32{from.ID})
		if isLastCopy {
			continue
		}

		d.update(p, func(c *partitionChange) {
			c.bumpLeaderEpoch = true
			c.ISR = without(c.ISR, from.ID)
			c.ELR = without(c.ELR, from.ID)
			// A broker keeps a damaged log for as long as it is in LastKnownELR. While there is a leader to copy from, it is
			// released, because the ISR may need its fresh copy to reach MinISR.
			if len(c.ISR) > 0 {
				c.LastKnownELR = without(c.LastKnownELR, from.ID)
			}
		})
	}
	return d.records, nil
}
