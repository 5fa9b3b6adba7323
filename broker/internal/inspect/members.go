package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Member is a member of a group of any type.
type Member struct {
	Group, ID, ClientID, Host string
	// Assigned keeps each topic's partitions together, in rising order.
	Assigned []protocol.TopicPartition
}

// Members describes the members of groups, which must all have one type and one coordinator. If only some of the groups fail, it
// returns the others' members along with the first error.
func (v *View) Members(ctx context.Context, groups []Group) ([]Member, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	ids := make([]string, len(groups))
	for i, g := range groups {
		ids[i] = g.ID
	}

	coordinator := groups[0].Coordinator
	switch groups[0].Type {
	case ConsumerGroup:
		return v.consumerMembers(ctx, coordinator, ids)
	case ShareGroup:
		return v.shareMembers(ctx, coordinator, ids)
	default:
		return v.classicMembers(ctx, coordinator, ids)
	}
}

func (m *Member) addAssigned(topic string, partitions []int32) {
	for _, partition := range slices.Sorted(slices.Values(partitions)) {
		m.Assigned = append(m.Assigned, protocol.TopicPartition{Topic: topic, Partition: partition})
	}
}

func (v *View) classicMembers(ctx context.Context, coordinator int32, ids []string) (members []Member, err error) {
	resp, err := ask[*kmsg.DescribeGroupsResponse](ctx, v, coordinator, &kmsg.DescribeGroupsRequest{Version: 5, Groups: ids})
	if err != nil {
		return nil, err
	}

	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, m := range g.Members {
			member := Member{Group: g.Group, ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			// A classic group's assignment is opaque bytes. Protocol types such as Connect's assign things that are not partitions.
			var assignment kmsg.ConsumerMemberAssignment
			if g.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
				for _, topic := range assignment.Topics {
					member.addAssigned(topic.Topic, topic.Partitions)
				}
			}
			members = append(members, member)
		}
	}
	return members, err
}

func (v *View) consumerMembers(ctx context.Context, coordinator int32, ids []string) (members []Member, err error) {
	resp, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, v, coordinator, &kmsg.ConsumerGroupDescribeRequest{Groups: ids})
	if err != nil {
		return nil, err
	}

	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, m := range g.Members {
			member := Member{Group: g.Group, ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			for _, topic := range m.Assignment.TopicPartitions {
				member.addAssigned(topic.Topic, topic.Partitions)
			}
			members = append(members, member)
		}
	}
	return members, err
}

func (v *View) shareMembers(ctx context.Context, coordinator int32, ids []string) (members []Member, err error) {
	resp, err := ask[*kmsg.ShareGroupDescribeResponse](ctx, v, coordinator, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: ids})
	if err != nil {
		return nil, err
	}

	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, m := range g.Members {
			member := Member{Group: g.GroupID, ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			for _, topic := range m.Assignment.TopicPartitions {
				member.addAssigned(topic.Topic, topic.Partitions)
			}
			members = append(members, member)
		}
	}
	return members, err
}
