package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// ShareGroupDescribe describes share groups.
func (c *Coordinator) ShareGroupDescribe(ctx context.Context, req *kmsg.ShareGroupDescribeRequest) *kmsg.ShareGroupDescribeResponse {
	resp := &kmsg.ShareGroupDescribeResponse{Version: req.Version}
	for _, id := range req.GroupIDs {
		described := kmsg.NewShareGroupDescribeResponseGroup()
		err := c.doShare(ctx, id, func(s *shard) error {
			g, err := s.shareGroup(id)
			if err == nil {
				g.describe(&described)
			}
			return err
		})
		if err != nil {
			described = kmsg.NewShareGroupDescribeResponseGroup()
			described.ErrorCode, described.ErrorMessage = protocol.Code(err), errorMessage(err)
		}
		described.GroupID = id
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (c *shareGroup) describe(described *kmsg.ShareGroupDescribeResponseGroup) {
	described.GroupState, described.Assignor = c.state(), shareAssignor
	described.GroupEpoch, described.AssignmentEpoch = c.epoch, c.target.epoch
	for _, m := range c.sortedMembers() {
		member := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: m.id, RackID: m.rack, MemberEpoch: m.epoch,
			ClientID: m.client.ID, ClientHost: m.client.Host, SubscribedTopicNames: m.topics,
		}
		for id, indexes := range byTopic(m.assigned.sorted()) {
			if t := c.shard.image.TopicByID(id); t != nil {
				member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions,
					kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: id, Topic: t.Name, Partitions: indexes})
			}
		}
		described.Members = append(described.Members, member)
	}
}
