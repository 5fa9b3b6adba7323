package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
)

func mayFindCoordinator(c caller, req *kmsg.FindCoordinatorRequest) verdict {
	check := func(key string) error {
		switch req.CoordinatorType {
		case groupCoordinator:
			return c.group(auth.Describe, key)
		case transactionCoordinator:
			return c.transaction(auth.Describe, key)
		}
		return c.cluster(auth.ClusterAction)
	}
	if req.Version < 4 {
		v := refuseIf(req, check(req.CoordinatorKey))
		if resp, ok := v.refusal.(*kmsg.FindCoordinatorResponse); ok {
			resp.NodeID, resp.Port = -1, -1
		}
		return v
	}
	refuse := func(resp *kmsg.FindCoordinatorResponse) {
		for i, found := range resp.Coordinators {
			if err := check(found.Key); err != nil {
				resp.Coordinators[i] = kmsg.FindCoordinatorResponseCoordinator{
					Key: found.Key, NodeID: -1, Port: -1, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
				}
			}
		}
	}
	if len(req.CoordinatorKeys) == 0 || slices.ContainsFunc(req.CoordinatorKeys, func(key string) bool { return check(key) == nil }) {
		return amending(verdict{}, refuse)
	}
	// The handler would create the coordinators' topic.
	resp := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1})
	}
	refuse(resp)
	return verdict{refusal: resp}
}

func mayJoinGroup(c caller, req *kmsg.JoinGroupRequest) verdict {
	return refuseIf(req, c.group(auth.Read, req.Group))
}

func maySyncGroup(c caller, req *kmsg.SyncGroupRequest) verdict {
	return refuseIf(req, c.group(auth.Read, req.Group))
}

func mayHeartbeat(c caller, req *kmsg.HeartbeatRequest) verdict {
	return refuseIf(req, c.group(auth.Read, req.Group))
}

func mayLeaveGroup(c caller, req *kmsg.LeaveGroupRequest) verdict {
	return refuseIf(req, c.group(auth.Read, req.Group))
}

func mayConsumerGroupHeartbeat(c caller, req *kmsg.ConsumerGroupHeartbeatRequest) verdict {
	err := c.group(auth.Read, req.Group)
	for _, name := range req.SubscribedTopicNames {
		err = cmp.Or(err, c.topic(auth.Describe, name))
	}
	return refuseIf(req, err)
}

func mayOffsetCommit(c caller, req *kmsg.OffsetCommitRequest) verdict {
	if err := c.group(auth.Read, req.Group); err != nil {
		return refuseIf(req, err)
	}
	return refuseEach[kmsg.OffsetCommitResponseTopic](&req.Topics, func(t *kmsg.OffsetCommitRequestTopic) error {
		return c.topicOrID(auth.Read, req.Version >= 10, t.Topic, t.TopicID)
	})
}

func mayTxnOffsetCommit(c caller, req *kmsg.TxnOffsetCommitRequest) verdict {
	if err := cmp.Or(c.transaction(auth.Write, req.TransactionalID), c.group(auth.Read, req.Group)); err != nil {
		return refuseIf(req, err)
	}
	return refuseEach[kmsg.TxnOffsetCommitResponseTopic](&req.Topics, func(t *kmsg.TxnOffsetCommitRequestTopic) error {
		return c.topicOrID(auth.Read, req.Version >= 6, t.Topic, t.TopicID)
	})
}

func mayOffsetDelete(c caller, req *kmsg.OffsetDeleteRequest) verdict {
	if err := c.group(auth.Delete, req.Group); err != nil {
		return refuseIf(req, err)
	}
	return refuseEach[kmsg.OffsetDeleteResponseTopic](&req.Topics, func(t *kmsg.OffsetDeleteRequestTopic) error {
		return c.topic(auth.Read, t.Topic)
	})
}

// mayOffsetFetch refuses a topic that was named, and leaves it out where all were asked for.
func mayOffsetFetch(c caller, req *kmsg.OffsetFetchRequest) verdict {
	if req.Version < 8 {
		return mayFetchOneGroup(c, req)
	}
	var refusedGroups []kmsg.OffsetFetchResponseGroup
	var refusedTopics [][]kmsg.OffsetFetchResponseGroupTopic
	var allowed []kmsg.OffsetFetchRequestGroup
	byID := req.Version >= 10
	for _, g := range req.Groups {
		if err := c.group(auth.Describe, g.Group); err != nil {
			refusedGroups = append(refusedGroups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: protocol.Code(err)})
			continue
		}
		refusedTopics = append(refusedTopics, sift[kmsg.OffsetFetchResponseGroupTopic](&g.Topics, func(t *kmsg.OffsetFetchRequestGroupTopic) error {
			return c.topicOrID(auth.Describe, byID, t.Topic, t.TopicID)
		}))
		allowed = append(allowed, g)
	}
	req.Groups = allowed
	return amending(verdict{}, func(resp *kmsg.OffsetFetchResponse) {
		for i := range resp.Groups { // one for each of the request's, in order
			g := &resp.Groups[i]
			g.Topics = slices.DeleteFunc(g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool {
				return c.topicOrID(auth.Describe, byID, t.Topic, t.TopicID) != nil
			})
			if g.ErrorCode == 0 {
				g.Topics = append(g.Topics, refusedTopics[i]...)
			}
		}
		resp.Groups = append(resp.Groups, refusedGroups...)
	})
}

func mayFetchOneGroup(c caller, req *kmsg.OffsetFetchRequest) verdict {
	denied := c.group(auth.Describe, req.Group)
	if denied != nil && req.Version >= 2 {
		return refuseIf(req, denied)
	}
	v := refuseEach[kmsg.OffsetFetchResponseTopic](&req.Topics, func(t *kmsg.OffsetFetchRequestTopic) error {
		return cmp.Or(denied, c.topic(auth.Describe, t.Topic))
	})
	return amending(v, func(resp *kmsg.OffsetFetchResponse) {
		resp.Topics = visible(c, auth.Topic, resp.Topics, func(t kmsg.OffsetFetchResponseTopic) string { return t.Topic })
	})
}

func mayDescribeGroups(c caller, req *kmsg.DescribeGroupsRequest) verdict {
	v := refuseEach[kmsg.DescribeGroupsResponseGroup](&req.Groups, func(g *string) error { return c.group(auth.Describe, *g) })
	return amending(v, func(resp *kmsg.DescribeGroupsResponse) {
		for i := range resp.Groups {
			g := &resp.Groups[i]
			g.AuthorizedOperations = c.Among(g.AuthorizedOperations, auth.Group, g.Group)
		}
	})
}

func mayConsumerGroupDescribe(c caller, req *kmsg.ConsumerGroupDescribeRequest) verdict {
	v := refuseEach[kmsg.ConsumerGroupDescribeResponseGroup](&req.Groups, func(g *string) error { return c.group(auth.Describe, *g) })
	showsHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions),
			func(t kmsg.AssignmentTopicPartition) bool { return !c.Allows(auth.Describe, auth.Topic, t.Topic) })
	}
	return amending(v, func(resp *kmsg.ConsumerGroupDescribeResponse) {
		for i := range resp.Groups {
			g := &resp.Groups[i]
			g.AuthorizedOperations = c.Among(g.AuthorizedOperations, auth.Group, g.Group)
			if slices.ContainsFunc(g.Members, showsHidden) {
				*g = failure[kmsg.ConsumerGroupDescribeResponseGroup](&g.Group,
					protocol.Errorf(kerr.TopicAuthorizationFailed, "the group reads topics that this client may not describe"))
			}
		}
	})
}

func mayListGroups(c caller, _ *kmsg.ListGroupsRequest) verdict {
	if c.AllowsCluster(auth.Describe) {
		return verdict{}
	}
	return amending(verdict{}, func(resp *kmsg.ListGroupsResponse) {
		resp.Groups = visible(c, auth.Group, resp.Groups, func(g kmsg.ListGroupsResponseGroup) string { return g.Group })
	})
}

func mayDeleteGroups(c caller, req *kmsg.DeleteGroupsRequest) verdict {
	return refuseEach[kmsg.DeleteGroupsResponseGroup](&req.Groups, func(g *string) error { return c.group(auth.Delete, *g) })
}
