package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// describeGroups serves DescribeGroups. Before v6 an unknown group gets no error, and is only reported as Dead (KIP-1043).
func (h *Handlers) describeGroups(ctx context.Context, _ *server.Request, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := h.Groups.DescribeGroups(ctx, req)
	for i, group := range resp.Groups {
		if req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			resp.Groups[i].AuthorizedOperations = allGroupOperations
		}
	}
	return resp
}

// guardDescribeGroups requires Describe on each group.
func (c caller) guardDescribeGroups(req *kmsg.DescribeGroupsRequest) verdict {
	check := func(id string) error { return c.checkGroup(auth.Describe, id) }
	refused := removeDenied(&req.Groups, check, failDescribeGroup)

	return amend(func(resp *kmsg.DescribeGroupsResponse) {
		for i, group := range resp.Groups {
			resp.Groups[i].AuthorizedOperations = c.allowedOperations(group.AuthorizedOperations, auth.Group(group.Group))
		}
		resp.Groups = append(resp.Groups, refused...)
	})
}

func failDescribeGroup(id string, err error) kmsg.DescribeGroupsResponseGroup {
	result := kmsg.NewDescribeGroupsResponseGroup()
	result.Group = id
	result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
	return result
}
