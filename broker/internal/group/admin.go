package group

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// ListGroups lists the groups of all shards on this broker, sorted by ID. It filters by state (KIP-518) and by type (KIP-848).
func (c *Coordinator) ListGroups(ctx context.Context, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	states, types := map[string]bool{}, map[string]bool{}
	for _, state := range req.StatesFilter {
		states[strings.ToLower(strings.TrimSpace(state))] = true
	}
	for _, groupType := range req.TypesFilter {
		types[strings.ToLower(groupType)] = true
	}

	resp := &kmsg.ListGroupsResponse{Version: req.Version}
	for _, partition := range c.runtime.LedPartitions() {
		before := len(resp.Groups)
		err := c.runtime.Do(ctx, partition, func(s *shard) error {
			for _, g := range s.groups {
				summary := g.membership.summary()
				stateWanted := len(states) == 0 || states[strings.ToLower(summary.GroupState)]
				typeWanted := len(types) == 0 || types[summary.GroupType]
				if stateWanted && typeWanted {
					resp.Groups = append(resp.Groups, summary)
				}
			}
			return nil
		})
		if errors.Is(err, kerr.NotCoordinator) {
			// The shard has moved, and its new coordinator lists these groups.
			resp.Groups = resp.Groups[:before]
		} else if err != nil {
			return &kmsg.ListGroupsResponse{Version: req.Version, ErrorCode: protocol.Code(err)}
		}
	}

	slices.SortFunc(resp.Groups, func(a, b kmsg.ListGroupsResponseGroup) int { return cmp.Compare(a.Group, b.Group) })
	return resp
}

// DescribeGroups describes classic groups.
func (c *Coordinator) DescribeGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	resp := &kmsg.DescribeGroupsResponse{Version: req.Version}
	for _, id := range req.Groups {
		described := kmsg.NewDescribeGroupsResponseGroup()
		err := c.do(ctx, id, func(s *shard) error {
			classic, err := findGroup[*classicGroup](s, id, classicGroupType)
			if err == nil {
				classic.describe(&described)
			}
			return err
		})
		if err != nil {
			described = kmsg.NewDescribeGroupsResponseGroup()
			described.ErrorCode, described.ErrorMessage = protocol.Code(err), errorMessage(err)
		}
		if errors.Is(err, kerr.GroupIDNotFound) {
			// Before version 6 (KIP-1043), a group that does not exist is no error, and only has the state Dead.
			described.State = "Dead"
			if req.Version < 6 {
				described.ErrorCode = 0
			}
		}
		described.Group = id
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

// describe gives the protocol and the members' metadata only for a stable group, as Kafka does: a rebalance may change them.
func (c *classicGroup) describe(described *kmsg.DescribeGroupsResponseGroup) {
	described.State, described.ProtocolType = string(c.state), c.protocolType
	if c.state == stateStable {
		described.Protocol = c.protocolName
	}

	for _, m := range c.sortedMembers() {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host, MemberAssignment: m.assignment,
		}
		if c.state == stateStable {
			member.ProtocolMetadata = m.protocols.metadata(c.protocolName)
		}
		described.Members = append(described.Members, member)
	}
}

// DeleteGroups deletes empty groups and their offsets.
func (c *Coordinator) DeleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	resp := &kmsg.DeleteGroupsResponse{Version: req.Version}
	seen := map[string]bool{}
	for _, id := range req.Groups {
		if seen[id] {
			continue
		}
		seen[id] = true
		err := c.do(ctx, id, func(s *shard) error {
			g := s.groups[id]
			if g == nil {
				return kerr.GroupIDNotFound
			}
			if !g.membership.empty() {
				return kerr.NonEmptyGroup
			}
			if share, ok := g.membership.(*shareGroup); ok {
				if err := share.checkNoLettersWait(); err != nil {
					return err
				}
			}
			g.delete()
			return nil
		})
		result := kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: protocol.Code(err)}
		if errors.Is(err, kerr.PolicyViolation) { // Kafka's own refusals come without a message.
			result.ErrorMessage = protocol.Message(err)
		}
		resp.Groups = append(resp.Groups, result)
	}
	return resp
}

// OffsetDelete deletes offsets of topics that the group does not subscribe to (KIP-496).
func (c *Coordinator) OffsetDelete(ctx context.Context, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	topics := make(topicList, len(req.Topics))
	for i, t := range req.Topics {
		topics[i].name = t.Topic
		for _, p := range t.Partitions {
			topics[i].partitions = append(topics[i].partitions, partitionEntry{index: p.Partition})
		}
	}

	known, unknown := topics.resolve(c.runtime.Image(), false)
	var err error = kerr.InvalidGroupID
	if req.Group != "" {
		err = c.do(ctx, req.Group, func(s *shard) error { return s.deleteOffsets(req.Group, known) })
	}

	resp := &kmsg.OffsetDeleteResponse{Version: req.Version, ErrorCode: protocol.Code(err)}
	if err != nil {
		return resp
	}

	for _, t := range unknown.merge(known) {
		topic := kmsg.OffsetDeleteResponseTopic{Topic: t.name}
		for _, p := range t.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.index, ErrorCode: p.code})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// deleteOffsets sets the error code of each partition that it refuses. One that has no offset is no error.
func (s *shard) deleteOffsets(groupID string, topics topicList) error {
	g := s.groups[groupID]
	if g == nil {
		return kerr.GroupIDNotFound
	}
	if err := g.membership.validateOffsetDelete(); err != nil {
		return err
	}

	for t, p := range topics.accepted {
		tp := protocol.TopicPartition{Topic: t.name, Partition: p.index}
		_, committed := g.offsets[tp]
		if g.membership.subscribedTo(t.name) {
			p.code = kerr.GroupSubscribedToTopic.Code
		} else if committed || g.isPending(tp) {
			g.deleteOffset(tp)
		}
	}
	return nil
}

// errorMessage returns the text for a response's ErrorMessage. It is nil for an error that says no more than its code.
func errorMessage(err error) *string {
	if _, bare := err.(*kerr.Error); bare { //nolint:errorlint // A wrapped code has a message of its own.
		return nil
	}
	return protocol.Message(err)
}
