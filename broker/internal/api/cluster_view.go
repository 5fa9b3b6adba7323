package api

import (
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// clusterView is the cluster as the client of one connection can reach it, which is through listeners of the same name.
type clusterView struct {
	*image.Image
	session *server.Session
}

func (h *Handlers) viewFor(session *server.Session) clusterView {
	return clusterView{Image: h.Images.Current(), session: session}
}

// liveBrokers returns the brokers that the client can use now.
func (v clusterView) liveBrokers() []kmsg.MetadataResponseBroker { return v.brokers(false) }

func (v clusterView) brokers(includeFenced bool) []kmsg.MetadataResponseBroker {
	var brokers []kmsg.MetadataResponseBroker
	for _, broker := range v.Brokers() {
		endpoint, ok := v.endpointOf(broker)
		if !ok || broker.Fenced && !includeFenced {
			continue
		}
		if endpoint.Host == "" {
			// A lone broker that has no name gives each client the address that the client has reached.
			endpoint.Host, _, _ = net.SplitHostPort(v.session.LocalAddr.String())
		}

		entry := kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: endpoint.Host, Port: endpoint.Port}
		if broker.Rack != "" {
			entry.Rack = new(broker.Rack)
		}
		brokers = append(brokers, entry)
	}
	return brokers
}

// endpointOf returns where the client reaches a broker, which may be nil.
func (v clusterView) endpointOf(broker *image.Broker) (image.Endpoint, bool) {
	if v.session.Forwarded && broker != nil {
		return image.Endpoint{Listener: v.session.Listener, Host: peer.BrokerHost(broker.ID)}, true
	}
	return broker.Endpoint(v.session.Listener)
}

func indexOfBroker(brokers []kmsg.MetadataResponseBroker, id int32) int {
	return slices.IndexFunc(brokers, func(broker kmsg.MetadataResponseBroker) bool { return broker.NodeID == id })
}

// isOffline reports whether the client cannot use a broker, which is fenced, unknown or without the client's listener.
func (v clusterView) isOffline(id int32) bool {
	broker := v.Broker(id)
	_, ok := v.endpointOf(broker)
	return !ok || broker.Fenced
}

func (v clusterView) offlineReplicas(partition *image.Partition) []int32 {
	var offline []int32
	for _, id := range partition.Replicas {
		if v.isOffline(id) {
			offline = append(offline, id)
		}
	}
	return offline
}

// reachableLeader returns image.NoLeader for a leader that the client cannot use.
func (v clusterView) reachableLeader(partition *image.Partition) int32 {
	if v.isOffline(partition.Leader) {
		return image.NoLeader
	}
	return partition.Leader
}

// adminBroker returns the broker to name as the controller, to which clients send admin requests. Any broker forwards
// those, so if the controller is not among the listed ones, another will do.
func (h *Handlers) adminBroker(listed []kmsg.MetadataResponseBroker) int32 {
	for _, id := range []int32{h.Meta.ControllerID(), h.NodeID} {
		if indexOfBroker(listed, id) >= 0 {
			return id
		}
	}
	if len(listed) == 0 {
		return -1
	}
	return listed[0].NodeID
}

// currentLeader says where a client that has reached the wrong broker should go (KIP-951). It uses the newest metadata, which
// the replicas may still be acting on. If there is nowhere to go, ok is false and the leader's ID is -1.
func (h *Handlers) currentLeader(ref replica.Ref, session *server.Session) (leader kmsg.FetchResponseBroker, epoch int32, ok bool) {
	view := clusterView{Image: h.Meta.Images().Current(), session: session}
	nobody := kmsg.FetchResponseBroker{NodeID: -1}
	partition := ref.In(view.Image).Partition(ref.Partition)
	if partition == nil {
		return nobody, -1, false
	}

	brokers := view.liveBrokers()
	i := indexOfBroker(brokers, partition.Leader)
	if i < 0 {
		return nobody, partition.LeaderEpoch, false
	}
	return kmsg.FetchResponseBroker(brokers[i]), partition.LeaderEpoch, true
}
