package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// leaveGroup serves LeaveGroup. v3 names several members, so that an operator can remove static ones (KIP-345).
func (h *Handlers) leaveGroup(ctx context.Context, _ *server.Request, req *kmsg.LeaveGroupRequest) kmsg.Response {
	return h.Groups.LeaveGroup(ctx, req)
}

// guardLeaveGroup requires Read on the group.
func (c caller) guardLeaveGroup(req *kmsg.LeaveGroupRequest) verdict {
	if err := c.checkGroup(auth.Read, req.Group); err != nil {
		return refuse(&kmsg.LeaveGroupResponse{ErrorCode: protocol.Code(err)})
	}
	return allow()
}

// isRemovedByOperator knows that members who leave by themselves give their member IDs.
func isRemovedByOperator(member kmsg.LeaveGroupRequestMember) bool {
	return member.MemberID == "" && member.InstanceID != nil
}

// logLeaveGroup logs only the members that an operator removes.
func logLeaveGroup(changes changeLog, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	for i, member := range req.Members {
		if isRemovedByOperator(member) && i < len(resp.Members) {
			changes.entry(resp.ErrorCode, resp.Members[i].ErrorCode).Str("group", req.Group).Str("instance_id", *member.InstanceID).
				Msg("removed a member from a group")
		}
	}
}
