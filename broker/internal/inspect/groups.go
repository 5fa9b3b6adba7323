package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Group is a group of any type.
type Group struct {
	ID, Type, State string
	Coordinator     int32
}

// Member is a member of a group.
type Member struct {
	ID, ClientID, Host string
	Assigned           []protocol.TopicPartition
}

// Groups lists the groups that the given brokers coordinate, sorted by ID.
func (v *View) Groups(ctx context.Context, nodes ...int32) (groups []Group) {
	for _, node := range nodes {
		resp, err := ask[*kmsg.ListGroupsResponse](ctx, v, node, &kmsg.ListGroupsRequest{Version: 5})
		if err != nil {
			continue
		}
		for _, g := range resp.Groups {
			groups = append(groups, Group{ID: g.Group, Type: g.GroupType, State: g.GroupState, Coordinator: node})
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.ID, b.ID) })
	return groups
}

// Members describes a group's members.
func (v *View) Members(ctx context.Context, g Group) ([]Member, error) {
	switch g.Type {
	case "consumer":
		return v.consumerMembers(ctx, g)
	case "share":
		return v.shareMembers(ctx, g)
	}
	return v.classicMembers(ctx, g)
}

func (m *Member) assign(topic string, partitions []int32) {
	for _, p := range slices.Sorted(slices.Values(partitions)) {
		m.Assigned = append(m.Assigned, protocol.TopicPartition{Topic: topic, Partition: p})
	}
}

func (v *View) classicMembers(ctx context.Context, g Group) (members []Member, err error) {
	resp, err := ask[*kmsg.DescribeGroupsResponse](ctx, v, g.Coordinator, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{g.ID}})
	if err != nil {
		return nil, err
	}
	described := resp.Groups[0]
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
		// Other protocol types, such as Connect's, assign things that are not partitions.
		var assignment kmsg.ConsumerMemberAssignment
		if described.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
			for _, t := range assignment.Topics {
				member.assign(t.Topic, t.Partitions)
			}
		}
		members = append(members, member)
	}
	return members, kerr.ErrorForCode(described.ErrorCode)
}

func (v *View) consumerMembers(ctx context.Context, g Group) (members []Member, err error) {
	resp, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, v, g.Coordinator, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.ID}})
	if err != nil {
		return nil, err
	}
	for _, m := range resp.Groups[0].Members {
		member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
		for _, t := range m.Assignment.TopicPartitions {
			member.assign(t.Topic, t.Partitions)
		}
		members = append(members, member)
	}
	return members, kerr.ErrorForCode(resp.Groups[0].ErrorCode)
}

func (v *View) shareMembers(ctx context.Context, g Group) (members []Member, err error) {
	resp, err := ask[*kmsg.ShareGroupDescribeResponse](ctx, v, g.Coordinator, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{g.ID}})
	if err != nil {
		return nil, err
	}
	for _, m := range resp.Groups[0].Members {
		member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
		for _, t := range m.Assignment.TopicPartitions {
			member.assign(t.Topic, t.Partitions)
		}
		members = append(members, member)
	}
	return members, kerr.ErrorForCode(resp.Groups[0].ErrorCode)
}
