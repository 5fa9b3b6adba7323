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

// logLeaveGroup logs only the members that an operator removes. Those that leave by themselves know their member IDs.
func logLeaveGroup(changes changeLog, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	for i, member := range req.Members {
		removedByOperator := member.MemberID == "" && member.InstanceID != nil
		if removedByOperator && i < len(resp.Members) {
			changes.entry(resp.ErrorCode, resp.Members[i].ErrorCode).Str("group", req.Group).Str("instance_id", *member.InstanceID).
				Msg("removed a member from a group")
		}
	}
}
