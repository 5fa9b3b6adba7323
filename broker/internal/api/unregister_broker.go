package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// unregisterBroker serves v0.
func (h *Handlers) unregisterBroker(ctx context.Context, _ *server.Request, req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.UnregisterBrokerResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}
