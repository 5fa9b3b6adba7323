package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// shareGroupDescribe serves ShareGroupDescribe (KIP-932).
func (h *Handlers) shareGroupDescribe(ctx context.Context, _ *server.Request, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp := h.Groups.ShareGroupDescribe(ctx, req)
	for i, group := range resp.Groups {
		if req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			resp.Groups[i].AuthorizedOperations = allGroupOperations
		}
	}
	return resp
}

// guardShareGroupDescribe requires Describe on each group, and on every topic that is assigned to one of its members.
func (c caller) guardShareGroupDescribe(req *kmsg.ShareGroupDescribeRequest) verdict {
	check := func(id string) error { return c.checkGroup(auth.Describe, id) }
	refused := removeDenied(&req.GroupIDs, check, failDescribeShareGroup)

	return amend(func(resp *kmsg.ShareGroupDescribeResponse) {
		for i, group := range resp.Groups {
			if slices.ContainsFunc(group.Members, c.shareMemberRevealsTopic) {
				resp.Groups[i] = failDescribeShareGroup(group.GroupID, errHiddenTopics)
			} else {
				resp.Groups[i].AuthorizedOperations = c.allowedOperations(group.AuthorizedOperations, auth.Group(group.GroupID))
			}
		}
		resp.Groups = append(resp.Groups, refused...)
	})
}

func (c caller) shareMemberRevealsTopic(member kmsg.ShareGroupDescribeResponseGroupMember) bool {
	for _, topic := range member.Assignment.TopicPartitions {
		if c.cannotDescribe(auth.Topic(topic.Topic)) {
			return true
		}
	}
	return false
}

func failDescribeShareGroup(id string, err error) kmsg.ShareGroupDescribeResponseGroup {
	result := kmsg.NewShareGroupDescribeResponseGroup()
	result.GroupID = id
	result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
	return result
}
