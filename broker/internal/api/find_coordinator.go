package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// findCoordinator serves v0-6. Version 4 asks about several keys. The first call creates the coordinator's
// topic and waits for it, where Kafka would send the client into a back-off.
func (h *Handlers) findCoordinator(ctx context.Context, r *server.Request, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	keys := req.CoordinatorKeys
	if req.Version < 4 {
		keys = []string{req.CoordinatorKey}
	}
	resp := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
	if len(keys) == 0 {
		return resp
	}
	topic, topicErr := h.coordinatorTopic(ctx, req.CoordinatorType)
	brokers := map[int32]kmsg.MetadataResponseBroker{}
	for _, b := range (clusterView{h.Images.Current(), r.Session}).brokers(false) {
		brokers[b.NodeID] = b
	}
	for _, key := range keys {
		found, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorMessage: new("")}, topicErr
		if err == nil {
			leader := topic.Partitions[coord.PartitionFor(key, int32(len(topic.Partitions)))].Leader
			if b, ok := brokers[leader]; ok {
				found.NodeID, found.Host, found.Port = b.NodeID, b.Host, b.Port
			} else {
				err = kerr.CoordinatorNotAvailable
			}
		}
		if err != nil {
			found.ErrorCode, found.ErrorMessage = protocol.Code(err), protocol.Message(err)
		}
		resp.Coordinators = append(resp.Coordinators, found)
	}
	if req.Version < 4 {
		found := resp.Coordinators[0]
		resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
	}
	return resp
}

func (h *Handlers) coordinatorTopic(ctx context.Context, coordinatorType int8) (*image.Topic, error) {
	var name string
	switch coordinatorType {
	case groupCoordinator:
		name = systopic.Offsets
	case transactionCoordinator:
		name = systopic.Transactions
	default:
		return nil, protocol.Errorf(kerr.InvalidRequest, "there is no coordinator of type %d", coordinatorType)
	}
	topic, err := h.ensureTopic(ctx, name)
	if err != nil {
		return nil, protocol.Errorf(kerr.CoordinatorNotAvailable, "cannot create %s: %v", name, err)
	}
	return topic, nil
}
