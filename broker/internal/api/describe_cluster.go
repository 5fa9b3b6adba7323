package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol"
)

// The endpoint types that a client can ask for (KIP-919).
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeCluster serves DescribeCluster (KIP-700). Clients never talk to the controller as such, so only brokers can be asked
// for. Klamm's own tools can also ask, in a private tag, for this broker's health report.
func (h *Handlers) describeCluster(_ context.Context, r *server.Request, req *kmsg.DescribeClusterRequest) kmsg.Response {
	if req.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if req.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		return failDescribeCluster(req, protocol.Errorf(code, "this is a broker's endpoint, and it describes only brokers"))
	}

	view := h.viewFor(r.Session)
	resp := req.ResponseKind().(*kmsg.DescribeClusterResponse)
	resp.ClusterID, resp.ControllerID = view.ClusterID(), h.adminBroker(view.liveBrokers())
	for _, broker := range view.brokers(req.IncludeFencedBrokers) {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{
			NodeID: broker.NodeID, Host: broker.Host, Port: broker.Port, Rack: broker.Rack, IsFenced: view.Broker(broker.NodeID).Fenced,
		})
	}

	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = allClusterOperations
	}
	if health.AsksForReport(req) {
		resp.ErrorCode, resp.ErrorMessage = codeAndMessage(h.Report().AddTo(resp))
	}
	return resp
}

// guardDescribeCluster shows the brokers to anyone, as Kafka does. The health report requires Describe on the cluster.
func (c caller) guardDescribeCluster(req *kmsg.DescribeClusterRequest) verdict {
	if health.AsksForReport(req) {
		if err := c.checkCluster(auth.Describe); err != nil {
			return refuse(failDescribeCluster(req, err))
		}
	}
	return amend(func(resp *kmsg.DescribeClusterResponse) {
		resp.ClusterAuthorizedOperations = c.allowedClusterOperations(resp.ClusterAuthorizedOperations)
	})
}

func failDescribeCluster(req *kmsg.DescribeClusterRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClusterResponse)
	resp.ErrorCode, resp.ErrorMessage = codeAndMessage(err)
	return resp
}
