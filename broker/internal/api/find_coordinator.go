package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The types of coordinator that a client can ask for.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// findCoordinator serves FindCoordinator. v4 asks about several keys (KIP-699). The first call creates the coordinators'
// topic and waits for it, where Kafka would send the client into a back-off.
func (h *Handlers) findCoordinator(ctx context.Context, r *server.Request, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	keys := coordinatorKeys(req)
	if len(keys) == 0 {
		return encodeCoordinators(req, nil)
	}
	topic, err := h.coordinatorTopic(ctx, req.CoordinatorType)
	if err != nil {
		return encodeCoordinators(req, failAll(keys, err, failCoordinator))
	}

	brokers := indexBy(h.viewFor(r.Session).liveBrokers(), func(broker kmsg.MetadataResponseBroker) int32 { return broker.NodeID })
	return encodeCoordinators(req, mapSlice(keys, func(key string) kmsg.FindCoordinatorResponseCoordinator {
		// A key's coordinator is the leader of the partition that the key hashes to.
		partition := topic.Partitions[coord.PartitionFor(key, int32(len(topic.Partitions)))]
		leader, isLive := brokers[partition.Leader]
		if !isLive {
			return failCoordinator(key, kerr.CoordinatorNotAvailable)
		}
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: leader.NodeID, Host: leader.Host, Port: leader.Port, ErrorMessage: new(""),
		}
	}))
}

func coordinatorKeys(req *kmsg.FindCoordinatorRequest) []string {
	if req.Version < 4 {
		return []string{req.CoordinatorKey}
	}
	return req.CoordinatorKeys
}

// encodeCoordinators takes one result for each key. Before v4 the only one goes into the response's own fields.
func encodeCoordinators(req *kmsg.FindCoordinatorRequest, results []kmsg.FindCoordinatorResponseCoordinator) kmsg.Response {
	resp := &kmsg.FindCoordinatorResponse{Version: req.Version, Coordinators: results}
	if req.Version < 4 {
		only := results[0]
		resp.ErrorCode, resp.ErrorMessage = only.ErrorCode, only.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = only.NodeID, only.Host, only.Port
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

// guardFindCoordinator requires Describe on each group or transactional ID. The results keep the order of the keys.
func (c caller) guardFindCoordinator(req *kmsg.FindCoordinatorRequest) verdict {
	keys := coordinatorKeys(req)
	denials := mapSlice(keys, func(key string) error { return c.checkCoordinatorKey(req.CoordinatorType, key) })
	replaceDenied := func(results []kmsg.FindCoordinatorResponseCoordinator) {
		for i, denial := range denials {
			if denial != nil {
				results[i] = failCoordinator(keys[i], denial)
			}
		}
	}

	if slices.Contains(denials, nil) {
		return amend(func(resp *kmsg.FindCoordinatorResponse) { replaceDenied(resp.Coordinators) })
	}

	// The handler must not run for a caller who may ask about none of the keys, since it would create the coordinators' topic.
	results := make([]kmsg.FindCoordinatorResponseCoordinator, len(keys))
	replaceDenied(results)
	return refuse(encodeCoordinators(req, results))
}

func (c caller) checkCoordinatorKey(coordinatorType int8, key string) error {
	switch coordinatorType {
	case groupCoordinator:
		return c.checkGroup(auth.Describe, key)
	case transactionCoordinator:
		return c.checkTransactionalID(auth.Describe, key)
	}
	// In Kafka, only brokers ask for any other type.
	return c.checkCluster(auth.ClusterAction)
}

func failCoordinator(key string, err error) kmsg.FindCoordinatorResponseCoordinator {
	result := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
	return result
}
