package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// alterPartitionReassignments serves v0-1.
func (h *Handlers) alterPartitionReassignments(ctx context.Context, _ *server.Request, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}
