package api

import (
	"cmp"
	"context"
	"math"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// With no authorizer, a client may do everything that applies to a resource.
const (
	allTopicOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate |
		1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	allClusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs |
		1<<kmsg.ACLOperationIdempotentWrite
)

// metadata serves v0-13. Topic IDs may be asked for from v12; versions before 4 always allow auto-creation.
// Unlike Kafka it waits for a topic that it creates, so that no client has to back off. A deleted topic that it creates
// again is first reported as unknown, as in Kafka, because programs check a deletion that way.
func (h *Handlers) metadata(ctx context.Context, r *server.Request, req *kmsg.MetadataRequest) kmsg.Response {
	names, ids, valid := askedTopics(req)
	if !valid {
		return invalidMetadata(req)
	}
	var failures map[string]error
	arrival := h.Images.Current()
	if h.Config().AutoCreateTopicsEnable && (req.Version < 4 || req.AllowAutoTopicCreation) {
		failures = h.autoCreate(ctx, h.changeLogOf(r), names)
	}
	v := clusterView{h.Images.Current(), r.Session}
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.Brokers, resp.ClusterID = slices.DeleteFunc(v.brokers(false), v.toBeAvoided), kmsg.StringPtr(v.ClusterID())
	resp.ControllerID = h.adminBroker(resp.Brokers)
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, t := range controller.SortedTopics(v.Image) {
			resp.Topics = append(resp.Topics, v.topic(req, t))
		}
	}
	for _, id := range ids {
		topic := kmsg.MetadataResponseTopic{ErrorCode: kerr.UnknownTopicID.Code, TopicID: id, AuthorizedOperations: math.MinInt32}
		if t := v.TopicByID(id); t != nil {
			topic = v.topic(req, t)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	for _, name := range names {
		t := v.Topic(name)
		if t == nil || arrival.Topic(name) == nil && h.WasDeleted(name) {
			t = &image.Topic{Name: name}
		}
		topic := v.topic(req, t)
		if len(topic.Partitions) == 0 {
			topic.ErrorCode = missingTopicCode(name)
			if protocol.Code(failures[name]) == kerr.RequestTimedOut.Code {
				topic.ErrorCode = kerr.LeaderNotAvailable.Code // it may yet appear, and clients wait longer on this
			}
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = allClusterOperations
	}
	return resp
}

// askedTopics returns each topic once. As in Kafka, names are ignored if any ID is given.
func askedTopics(req *kmsg.MetadataRequest) (names []string, ids [][16]byte, valid bool) {
	seenNames, seenIDs := map[string]bool{}, map[[16]byte]bool{}
	valid = true
	for _, t := range req.Topics {
		switch {
		case t.TopicID != [16]byte{}:
			if !seenIDs[t.TopicID] {
				seenIDs[t.TopicID], ids = true, append(ids, t.TopicID)
			}
		case t.Topic == nil:
			valid = false
		case !seenNames[*t.Topic]:
			seenNames[*t.Topic], names = true, append(names, *t.Topic)
		}
	}
	if len(ids) > 0 {
		return nil, ids, req.Version >= 12
	}
	return names, nil, valid
}

func invalidMetadata(req *kmsg.MetadataRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.ErrorCode = kerr.InvalidRequest.Code
	for _, t := range req.Topics {
		topic := kmsg.NewMetadataResponseTopic()
		topic.ErrorCode, topic.Topic, topic.TopicID = resp.ErrorCode, cmp.Or(t.Topic, new(string)), t.TopicID
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func missingTopicCode(name string) int16 {
	return cmp.Or(protocol.Code(controller.CheckTopicName(name)), kerr.UnknownTopicOrPartition.Code)
}

// adminBroker is where clients should send admin requests. Any broker forwards them, so if the controller is
// not among those listed, another will do.
func (h *Handlers) adminBroker(brokers []kmsg.MetadataResponseBroker) int32 {
	for _, id := range []int32{h.Meta.ControllerID(), h.NodeID} {
		if slices.ContainsFunc(brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id }) {
			return id
		}
	}
	if len(brokers) == 0 {
		return -1
	}
	return brokers[0].NodeID
}

// clusterView is the cluster as the client of one connection can reach it.
type clusterView struct {
	*image.Image
	session *server.Session
}

func (v clusterView) brokers(includeFenced bool) []kmsg.MetadataResponseBroker {
	var brokers []kmsg.MetadataResponseBroker
	for _, b := range v.Brokers() {
		e, ok := b.Endpoint(v.session.Listener)
		if !ok || b.Fenced && !includeFenced {
			continue
		}
		if e.Host == "" {
			e.Host, _, _ = net.SplitHostPort(v.session.LocalAddr.String())
		}
		broker := kmsg.MetadataResponseBroker{NodeID: b.ID, Host: e.Host, Port: e.Port}
		if b.Rack != "" {
			broker.Rack = kmsg.StringPtr(b.Rack)
		}
		brokers = append(brokers, broker)
	}
	return brokers
}

// toBeAvoided reports whether a client that picked the broker for any request might get no answer, or a stale one,
// and has no partition to go there for.
func (v clusterView) toBeAvoided(b kmsg.MetadataResponseBroker) bool {
	if s := v.Broker(b.NodeID).Sickness; s != image.DiskHung && s != image.OutOfFiles {
		return false
	}
	for t := range v.Topics() {
		if slices.ContainsFunc(t.Partitions, func(p *image.Partition) bool { return slices.Contains(p.ISR, b.NodeID) }) {
			return false
		}
	}
	return slices.ContainsFunc(v.Brokers(), func(other *image.Broker) bool { return other.Active() && other.Sickness == image.Well })
}

func (v clusterView) offline(id int32) bool {
	b := v.Broker(id)
	_, ok := b.Endpoint(v.session.Listener)
	return !ok || b.Fenced
}

func (v clusterView) offlineReplicas(p *image.Partition) []int32 {
	var ids []int32
	for _, id := range p.Replicas {
		if v.offline(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (v clusterView) leader(p *image.Partition) int32 {
	if v.offline(p.Leader) {
		return image.NoLeader
	}
	return p.Leader
}

func (v clusterView) topic(req *kmsg.MetadataRequest, t *image.Topic) kmsg.MetadataResponseTopic {
	topic := kmsg.NewMetadataResponseTopic()
	topic.Topic, topic.TopicID, topic.IsInternal = &t.Name, t.ID, systopic.Is(t.Name)
	if req.IncludeTopicAuthorizedOperations {
		topic.AuthorizedOperations = allTopicOperations
	}
	topic.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i, p := range t.Partitions {
		topic.Partitions[i] = v.partition(req.Version, int32(i), p)
	}
	return topic
}

func (v clusterView) partition(version int16, index int32, p *image.Partition) kmsg.MetadataResponseTopicPartition {
	result := kmsg.MetadataResponseTopicPartition{
		Partition: index, Leader: v.leader(p), LeaderEpoch: p.LeaderEpoch,
		Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: v.offlineReplicas(p),
	}
	// A v0 client expects to find every replica among the brokers.
	if version == 0 && len(result.OfflineReplicas) > 0 {
		result.ErrorCode = kerr.ReplicaNotAvailable.Code
		result.Replicas = slices.DeleteFunc(slices.Clone(p.Replicas), v.offline)
		result.ISR = slices.DeleteFunc(slices.Clone(p.ISR), v.offline)
	}
	if result.Leader != p.Leader && version >= 6 {
		result.ErrorCode = kerr.ListenerNotFound.Code
	} else if result.Leader == image.NoLeader {
		result.ErrorCode = kerr.LeaderNotAvailable.Code
	}
	return result
}
