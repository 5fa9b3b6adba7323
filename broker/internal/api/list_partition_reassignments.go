package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// listPartitionReassignments serves v0. It asks the controller, so that a reassignment just started
// through another broker is never taken for finished.
func (h *Handlers) listPartitionReassignments(ctx context.Context, _ *server.Request, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}
