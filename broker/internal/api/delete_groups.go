package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// deleteGroups serves DeleteGroups (KIP-229), which deletes empty groups with their offsets.
func (h *Handlers) deleteGroups(ctx context.Context, _ *server.Request, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	return h.Groups.DeleteGroups(ctx, req)
}

// guardDeleteGroups requires Delete on each group.
func (c caller) guardDeleteGroups(req *kmsg.DeleteGroupsRequest) verdict {
	check := func(id string) error { return c.checkGroup(auth.Delete, id) }
	refused := removeDenied(&req.Groups, check, failDeleteGroup)
	return amend(func(resp *kmsg.DeleteGroupsResponse) { resp.Groups = append(resp.Groups, refused...) })
}

func failDeleteGroup(id string, err error) kmsg.DeleteGroupsResponseGroup {
	return kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}

func logDeleteGroups(changes changeLog, _ *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	for _, result := range resp.Groups {
		changes.entry(result.ErrorCode).Str("group", result.Group).Msg("deleted a group")
	}
}
