package inspect

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// groupsPerRequest keeps a request far below its size limit.
const groupsPerRequest = 100

// Group is a group of any type.
type Group struct {
	ID, Type, State string
	Coordinator     int32
}

// Member is a member of a group.
type Member struct {
	Group, ID, ClientID, Host string
	Assigned                  []protocol.TopicPartition
}

// Groups lists the groups that the given brokers coordinate, sorted by ID. Failures names those whose list is not whole.
func (v *View) Groups(ctx context.Context, nodes ...int32) (groups []Group) {
	for _, node := range nodes {
		resp, err := ask[*kmsg.ListGroupsResponse](ctx, v, node, &kmsg.ListGroupsRequest{Version: 5})
		if err != nil {
			continue
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			v.failed[node] = fmt.Errorf("broker %d: %w", node, err)
		}
		for _, g := range resp.Groups {
			groups = append(groups, Group{ID: g.Group, Type: g.GroupType, State: g.GroupState, Coordinator: node})
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.ID, b.ID) })
	return groups
}

// GroupsOffline reports whether some groups have no coordinator, and so are in no broker's list.
func (v *View) GroupsOffline() bool {
	t := v.Topic(systopic.Offsets)
	return t != nil && slices.ContainsFunc(t.Partitions, func(p *image.Partition) bool { return p.Leader == image.NoLeader })
}

// perRequest yields the groups in lists that one request can ask about: of one type, and with one coordinator.
func perRequest(groups []Group) iter.Seq[[]Group] {
	return func(yield func([]Group) bool) {
		lists := make(map[Group][]Group)
		for _, g := range groups {
			alike := Group{Type: g.Type, Coordinator: g.Coordinator}
			lists[alike] = append(lists[alike], g)
			if len(lists[alike]) < groupsPerRequest {
				continue
			}
			if !yield(lists[alike]) {
				return
			}
			delete(lists, alike)
		}
		for _, list := range lists {
			if !yield(list) {
				return
			}
		}
	}
}

// groupError takes a group that was deleted since it was listed for one that has nothing.
func groupError(code int16) error {
	if code == kerr.GroupIDNotFound.Code {
		return nil
	}
	return kerr.ErrorForCode(code)
}

// Members describes the members of groups that have one type and one coordinator.
func (v *View) Members(ctx context.Context, groups []Group) ([]Member, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	ids := make([]string, len(groups))
	for i, g := range groups {
		ids[i] = g.ID
	}
	switch node := groups[0].Coordinator; groups[0].Type {
	case "consumer":
		return v.consumerMembers(ctx, node, ids)
	case "share":
		return v.shareMembers(ctx, node, ids)
	default:
		return v.classicMembers(ctx, node, ids)
	}
}

func (m *Member) assign(topic string, partitions []int32) {
	for _, p := range slices.Sorted(slices.Values(partitions)) {
		m.Assigned = append(m.Assigned, protocol.TopicPartition{Topic: topic, Partition: p})
	}
}

func (v *View) classicMembers(ctx context.Context, node int32, ids []string) (members []Member, err error) {
	resp, err := ask[*kmsg.DescribeGroupsResponse](ctx, v, node, &kmsg.DescribeGroupsRequest{Version: 5, Groups: ids})
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, m := range g.Members {
			member := Member{Group: g.Group, ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			// Other protocol types, such as Connect's, assign things that are not partitions.
			var assignment kmsg.ConsumerMemberAssignment
			if g.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
				for _, t := range assignment.Topics {
					member.assign(t.Topic, t.Partitions)
				}
			}
			members = append(members, member)
		}
	}
	return members, err
}

func (v *View) consumerMembers(ctx context.Context, node int32, ids []string) (members []Member, err error) {
	resp, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, v, node, &kmsg.ConsumerGroupDescribeRequest{Groups: ids})
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, m := range g.Members {
			member := Member{Group: g.Group, ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			for _, t := range m.Assignment.TopicPartitions {
				member.assign(t.Topic, t.Partitions)
			}
			members = append(members, member)
		}
	}
	return members, err
}

func (v *View) shareMembers(ctx context.Context, node int32, ids []string) (members []Member, err error) {
	resp, err := ask[*kmsg.ShareGroupDescribeResponse](ctx, v, node, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: ids})
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, m := range g.Members {
			member := Member{Group: g.GroupID, ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			for _, t := range m.Assignment.TopicPartitions {
				member.assign(t.Topic, t.Partitions)
			}
			members = append(members, member)
		}
	}
	return members, err
}
