package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/protocol"
)

// ConsumerGroupDescribe describes consumer groups. A classic group is not found, which sends clients to
// DescribeGroups.
func (c *Coordinator) ConsumerGroupDescribe(
	ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest,
) *kmsg.ConsumerGroupDescribeResponse {
	resp := &kmsg.ConsumerGroupDescribeResponse{Version: req.Version}
	for _, id := range req.Groups {
		described := kmsg.NewConsumerGroupDescribeResponseGroup()
		err := c.checkConsumerProtocol()
		if err == nil && id == "" {
			err = kerr.InvalidGroupID
		}
		if err == nil {
			err = c.do(ctx, id, func(s *shard) error {
				consumer, err := findGroup[*consumerGroup](s, id, consumerGroupType)
				if err == nil {
					consumer.describe(&described)
				}
				return err
			})
		}
		if err != nil {
			described = kmsg.NewConsumerGroupDescribeResponseGroup()
			described.ErrorCode, described.ErrorMessage = protocol.Code(err), errorMessage(err)
		}
		described.Group = id
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (c *consumerGroup) describe(described *kmsg.ConsumerGroupDescribeResponseGroup) {
	described.State, described.AssignorName = c.state(), c.assignorName()
	described.Epoch, described.AssignmentEpoch = c.epoch, c.target.epoch
	for _, m := range c.sortedMembers() {
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, RackID: m.rack, MemberEpoch: m.epoch,
			ClientID: m.client.ID, ClientHost: m.client.Host, SubscribedTopics: m.topics, SubscribedTopicRegex: new(m.regex),
			Assignment: c.describeAssignment(m.owned()), TargetAssignment: c.describeAssignment(m.target),
		}
		if m.classic == nil {
			member.MemberType = 1 // The consumer protocol. 0 is the classic one (KIP-1099).
		}
		described.Members = append(described.Members, member)
	}
}

// describeAssignment leaves out topics that have been deleted, which a member keeps until its next heartbeat.
func (c *consumerGroup) describeAssignment(sorted []assignor.Partition) (a kmsg.Assignment) {
	for id, indexes := range byTopic(sorted) {
		if t := c.shard.image.TopicByID(id); t != nil {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: id, Topic: t.Name, Partitions: indexes})
		}
	}
	return a
}
