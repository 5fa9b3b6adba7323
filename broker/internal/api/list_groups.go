package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// listGroups serves ListGroups. It lists only the groups that this broker coordinates, so clients ask every broker.
func (h *Handlers) listGroups(ctx context.Context, _ *server.Request, req *kmsg.ListGroupsRequest) kmsg.Response {
	return h.Groups.ListGroups(ctx, req)
}

// guardListGroups shows every group to a caller with Describe on the cluster. Others see the groups that they may
// describe (KIP-231).
func (c caller) guardListGroups(*kmsg.ListGroupsRequest) verdict {
	if c.Allows(auth.Describe, auth.Cluster()) {
		return allow()
	}
	isHidden := func(group kmsg.ListGroupsResponseGroup) bool { return c.cannotDescribe(auth.Group(group.Group)) }
	return amend(func(resp *kmsg.ListGroupsResponse) { resp.Groups = slices.DeleteFunc(resp.Groups, isHidden) })
}
