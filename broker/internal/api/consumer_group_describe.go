package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// errHiddenTopics replaces the description of a group that would reveal a topic's name.
var errHiddenTopics = protocol.Errorf(kerr.TopicAuthorizationFailed, "the group reads topics that this client may not describe")

// consumerGroupDescribe serves ConsumerGroupDescribe (KIP-848).
func (h *Handlers) consumerGroupDescribe(ctx context.Context, _ *server.Request, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := h.Groups.ConsumerGroupDescribe(ctx, req)
	for i, group := range resp.Groups {
		if req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			resp.Groups[i].AuthorizedOperations = allGroupOperations
		}
	}
	return resp
}

// guardConsumerGroupDescribe requires Describe on each group, and on every topic that is assigned to one of its members.
func (c caller) guardConsumerGroupDescribe(req *kmsg.ConsumerGroupDescribeRequest) verdict {
	check := func(id string) error { return c.checkGroup(auth.Describe, id) }
	refused := removeDenied(&req.Groups, check, failDescribeConsumerGroup)

	return amend(func(resp *kmsg.ConsumerGroupDescribeResponse) {
		for i, group := range resp.Groups {
			if slices.ContainsFunc(group.Members, c.consumerRevealsTopic) {
				resp.Groups[i] = failDescribeConsumerGroup(group.Group, errHiddenTopics)
			} else {
				resp.Groups[i].AuthorizedOperations = c.allowedOperations(group.AuthorizedOperations, auth.Group(group.Group))
			}
		}
		resp.Groups = append(resp.Groups, refused...)
	})
}

func (c caller) consumerRevealsTopic(member kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
	assigned := slices.Concat(member.Assignment.TopicPartitions, member.TargetAssignment.TopicPartitions)
	return slices.ContainsFunc(assigned, func(topic kmsg.AssignmentTopicPartition) bool {
		return c.cannotDescribe(auth.Topic(topic.Topic))
	})
}

func failDescribeConsumerGroup(id string, err error) kmsg.ConsumerGroupDescribeResponseGroup {
	result := kmsg.NewConsumerGroupDescribeResponseGroup()
	result.Group = id
	result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
	return result
}
