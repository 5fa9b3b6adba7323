package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeCluster serves v0-2. Clients never talk to the controller as such, so only brokers can be asked for.
func (h *Handlers) describeCluster(_ context.Context, r *server.Request, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClusterResponse)
	if req.EndpointType != brokerEndpoints {
		resp.ErrorCode, resp.ErrorMessage = kerr.UnsupportedEndpointType.Code, kmsg.StringPtr("this is a broker's endpoint, and it describes only brokers")
		if req.EndpointType == controllerEndpoints {
			resp.ErrorCode = kerr.MismatchedEndpointType.Code
		}
		return resp
	}
	v := clusterView{h.Images.Current(), r.Session}
	resp.ClusterID, resp.ControllerID = v.ClusterID(), h.adminBroker(v.brokers(false))
	for _, b := range v.brokers(req.IncludeFencedBrokers) {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{
			NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack, IsFenced: v.Broker(b.NodeID).Fenced,
		})
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = allClusterOperations
	}
	if health.AsksForReport(req) {
		if err := h.Report().AddTo(resp); err != nil {
			resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		}
	}
	return resp
}
