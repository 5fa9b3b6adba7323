package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// unregisterBroker serves UnregisterBroker (KIP-631), which removes a broker from the cluster for good.
func (h *Handlers) unregisterBroker(ctx context.Context, _ *server.Request, req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	return forwardOrFail(ctx, h, req, failUnregisterBroker)
}

// guardUnregisterBroker requires Alter on the cluster.
func (c caller) guardUnregisterBroker(req *kmsg.UnregisterBrokerRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failUnregisterBroker)
}

func failUnregisterBroker(req *kmsg.UnregisterBrokerRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.UnregisterBrokerResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}

func logUnregisterBroker(changes changeLog, req *kmsg.UnregisterBrokerRequest, resp *kmsg.UnregisterBrokerResponse) {
	changes.entry(resp.ErrorCode).Int32("broker", req.BrokerID).Msg("removed a broker")
}
