package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// metadata serves Metadata. Topic IDs may be asked for from v12. Unlike Kafka it waits for a topic that it creates, so that no
// client has to back off.
func (h *Handlers) metadata(ctx context.Context, r *server.Request, req *kmsg.MetadataRequest) kmsg.Response {
	names, ids, valid := askedTopics(req)
	if !valid {
		return invalidMetadata(req)
	}

	onArrival := h.Images.Current()
	var creationErrs map[string]error
	if h.mayAutoCreate(req) {
		creationErrs = h.autoCreate(withSender(ctx, r), r, names)
	}

	view := h.viewFor(r.Session)
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.Brokers = slices.DeleteFunc(view.liveBrokers(), view.shouldAvoid)
	resp.ClusterID = new(view.ClusterID())
	resp.ControllerID = h.adminBroker(resp.Brokers)
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = allClusterOperations
	}

	if asksForAllTopics(req) {
		for _, topic := range controller.SortedTopics(view.Image) {
			resp.Topics = append(resp.Topics, view.topicMetadata(req, topic))
		}
	}
	for _, id := range ids {
		resp.Topics = append(resp.Topics, view.topicMetadataByID(req, id))
	}
	for _, name := range names {
		// A deleted topic that this request has created again is first reported as unknown, as in Kafka, because programs
		// check a deletion that way.
		topic := view.Topic(name)
		if topic == nil || onArrival.Topic(name) == nil && h.WasDeleted(name) {
			resp.Topics = append(resp.Topics, view.missingTopicMetadata(req, name, creationErrs[name]))
		} else {
			resp.Topics = append(resp.Topics, view.topicMetadata(req, topic))
		}
	}
	return resp
}

// asksForAllTopics knows that v0 has no null list, and uses the empty one for that.
func asksForAllTopics(req *kmsg.MetadataRequest) bool {
	return req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
}

// mayAutoCreate knows that a client cannot forbid auto-creation before v4.
func (h *Handlers) mayAutoCreate(req *kmsg.MetadataRequest) bool {
	return h.Config().AutoCreateTopicsEnable && (req.Version < 4 || req.AllowAutoTopicCreation)
}

// askedTopics returns each topic once. As in Kafka, names are ignored if any ID is given.
func askedTopics(req *kmsg.MetadataRequest) (names []string, ids [][16]byte, valid bool) {
	seenNames, seenIDs := map[string]bool{}, map[[16]byte]bool{}
	allNamed := true
	for _, topic := range req.Topics {
		switch {
		case topic.TopicID != [16]byte{}:
			if !seenIDs[topic.TopicID] {
				seenIDs[topic.TopicID] = true
				ids = append(ids, topic.TopicID)
			}
		case topic.Topic == nil:
			allNamed = false
		case !seenNames[*topic.Topic]:
			seenNames[*topic.Topic] = true
			names = append(names, *topic.Topic)
		}
	}

	if len(ids) > 0 {
		return nil, ids, req.Version >= 12
	}
	return names, nil, allNamed
}

func invalidMetadata(req *kmsg.MetadataRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.ErrorCode = kerr.InvalidRequest.Code
	for _, asked := range req.Topics {
		// A name cannot be null in a response before v12.
		asked.Topic = new(orEmpty(asked.Topic))
		resp.Topics = append(resp.Topics, failMetadataTopic(asked, kerr.InvalidRequest))
	}
	return resp
}

// shouldAvoid reports whether to leave a broker out of the list. A client may pick any listed broker for any request, and
// from a sick one it might get no answer, or a stale one. The broker stays listed while a partition needs it or none is well.
func (v clusterView) shouldAvoid(broker kmsg.MetadataResponseBroker) bool {
	sickness := v.Broker(broker.NodeID).Sickness
	if sickness != image.DiskHung && sickness != image.OutOfFiles {
		return false
	}

	for topic, index := range v.PartitionsOn(broker.NodeID) {
		if slices.Contains(topic.Partitions[index].ISR, broker.NodeID) {
			return false
		}
	}
	return slices.ContainsFunc(v.Brokers(), func(other *image.Broker) bool { return other.Active() && other.Sickness == image.Well })
}

func (v clusterView) topicMetadata(req *kmsg.MetadataRequest, topic *image.Topic) kmsg.MetadataResponseTopic {
	result := kmsg.NewMetadataResponseTopic()
	result.Topic, result.TopicID, result.IsInternal = &topic.Name, topic.ID, systopic.Is(topic.Name)
	if req.IncludeTopicAuthorizedOperations {
		result.AuthorizedOperations = allTopicOperations
	}

	result.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, partition := range topic.Partitions {
		result.Partitions[i] = v.partitionMetadata(req.Version, int32(i), partition)
	}
	return result
}

func (v clusterView) topicMetadataByID(req *kmsg.MetadataRequest, id [16]byte) kmsg.MetadataResponseTopic {
	topic := v.TopicByID(id)
	if topic == nil {
		return failMetadataTopic(kmsg.MetadataRequestTopic{TopicID: id}, kerr.UnknownTopicID)
	}
	return v.topicMetadata(req, topic)
}

// missingTopicMetadata answers for a name that has no topic. creationErr is why it could not be created, if that was tried.
func (v clusterView) missingTopicMetadata(req *kmsg.MetadataRequest, name string, creationErr error) kmsg.MetadataResponseTopic {
	result := v.topicMetadata(req, &image.Topic{Name: name})
	result.ErrorCode = missingTopicCode(name)
	if protocol.Code(creationErr) == kerr.RequestTimedOut.Code {
		// The topic may yet appear, and clients wait longer on this code.
		result.ErrorCode = kerr.LeaderNotAvailable.Code
	}
	return result
}

func (v clusterView) partitionMetadata(version int16, index int32, partition *image.Partition) kmsg.MetadataResponseTopicPartition {
	result := kmsg.MetadataResponseTopicPartition{
		Partition: index, Leader: v.reachableLeader(partition), LeaderEpoch: partition.LeaderEpoch,
		Replicas: partition.Replicas, ISR: partition.ISR, OfflineReplicas: v.offlineReplicas(partition),
	}

	// A v0 client expects to find every replica among the brokers.
	if version == 0 && len(result.OfflineReplicas) > 0 {
		result.ErrorCode = kerr.ReplicaNotAvailable.Code
		result.Replicas = slices.DeleteFunc(slices.Clone(partition.Replicas), v.isOffline)
		result.ISR = slices.DeleteFunc(slices.Clone(partition.ISR), v.isOffline)
	}

	leaderUnreachable := result.Leader != partition.Leader
	switch {
	case leaderUnreachable && version >= 6:
		result.ErrorCode = kerr.ListenerNotFound.Code
	case result.Leader == image.NoLeader:
		result.ErrorCode = kerr.LeaderNotAvailable.Code
	}
	return result
}

// guardMetadata requires Describe on each topic, and Create where the request would create it. A name that the caller may
// not describe gets the same answer whether or not it has a topic. The brokers are shown to anyone.
func (c caller) guardMetadata(req *kmsg.MetadataRequest) verdict {
	_, ids, valid := askedTopics(req)
	if !valid {
		// The handler rejects it without looking at anything.
		return allow()
	}

	wantsAll := asksForAllTopics(req)
	var refused []kmsg.MetadataResponseTopic
	if len(ids) == 0 {
		autoCreates := c.handlers.mayAutoCreate(req)
		check := func(topic kmsg.MetadataRequestTopic) error { return c.checkMetadataTopic(*topic.Topic, autoCreates) }
		refused = removeDenied(&req.Topics, check, failMetadataTopic)
	}

	return amend(func(resp *kmsg.MetadataResponse) {
		if !wantsAll && len(req.Topics) == 0 {
			// Every topic was denied, and in v0 the handler took the emptied list as asking for all.
			resp.Topics = nil
		}
		resp.Topics = append(c.hideTopicMetadata(resp.Topics, wantsAll), refused...)
		resp.AuthorizedOperations = c.allowedClusterOperations(resp.AuthorizedOperations)
	})
}

func (c caller) checkMetadataTopic(name string, autoCreates bool) error {
	if err := c.checkTopic(auth.Describe, name); err != nil {
		return err
	}
	if autoCreates && c.img.Topic(name) == nil {
		return c.checkTopicCreation(name)
	}
	return nil
}

// hideTopicMetadata deals with the topics that could not be checked beforehand, since the request did not name them. One that
// the caller may not describe is left out of a list of all topics, and refused without its name if it was asked for by ID.
func (c caller) hideTopicMetadata(topics []kmsg.MetadataResponseTopic, wantsAll bool) []kmsg.MetadataResponseTopic {
	shown := topics[:0]
	for _, topic := range topics {
		switch {
		case topic.Topic == nil:
			shown = append(shown, topic)
		case c.Allows(auth.Describe, auth.Topic(*topic.Topic)):
			topic.AuthorizedOperations = c.allowedOperations(topic.AuthorizedOperations, auth.Topic(*topic.Topic))
			shown = append(shown, topic)
		case !wantsAll:
			denial := c.deny(auth.Describe, auth.Topic(*topic.Topic), kerr.TopicAuthorizationFailed)
			shown = append(shown, failMetadataTopic(kmsg.MetadataRequestTopic{TopicID: topic.TopicID}, denial))
		}
	}
	return shown
}

func failMetadataTopic(asked kmsg.MetadataRequestTopic, err error) kmsg.MetadataResponseTopic {
	result := kmsg.NewMetadataResponseTopic()
	result.Topic, result.TopicID, result.ErrorCode = asked.Topic, asked.TopicID, protocol.Code(err)
	return result
}
