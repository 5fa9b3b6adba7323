package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// offsetFetch serves OffsetFetch. v8 asks about several groups (KIP-709), and v10 names topics by ID.
func (h *Handlers) offsetFetch(ctx context.Context, r *server.Request, req *kmsg.OffsetFetchRequest) kmsg.Response {
	// The broker must know of every deleted topic first. With an offset of one of those, a consumer would skip the first
	// records of the topic that has taken its name.
	if !r.Peer && !h.CatchUpWhileLive(ctx) {
		return nil
	}
	return h.Groups.OffsetFetch(ctx, req)
}

// guardOffsetFetch requires Describe on each group and topic. A denied topic is refused if the request named it, and left out
// if the request asked for all.
func (c caller) guardOffsetFetch(req *kmsg.OffsetFetchRequest) verdict {
	if req.Version < 8 {
		return c.guardOffsetFetchOfOneGroup(req)
	}

	checkGroup := func(group kmsg.OffsetFetchRequestGroup) error { return c.checkGroup(auth.Describe, group.Group) }
	refusedGroups := removeDenied(&req.Groups, checkGroup, failOffsetFetchGroup)

	byID := req.Version >= 10
	checkTopic := func(topic kmsg.OffsetFetchRequestGroupTopic) error {
		return c.checkTopicRef(auth.Describe, byID, topic.Topic, topic.TopicID)
	}
	refusedTopics := make([][]kmsg.OffsetFetchResponseGroupTopic, len(req.Groups))
	for i := range req.Groups {
		refusedTopics[i] = removeDenied(&req.Groups[i].Topics, checkTopic, failOffsetFetchGroupTopic)
	}

	isHidden := func(topic kmsg.OffsetFetchResponseGroupTopic) bool {
		return c.unrecorded().checkTopicRef(auth.Describe, byID, topic.Topic, topic.TopicID) != nil
	}
	return amend(func(resp *kmsg.OffsetFetchResponse) {
		// The response has one group for each that is left in the request, in the same order.
		for i := range resp.Groups {
			group := &resp.Groups[i]
			group.Topics = slices.DeleteFunc(group.Topics, isHidden)
			if group.ErrorCode == 0 {
				group.Topics = append(group.Topics, refusedTopics[i]...)
			}
		}
		resp.Groups = append(resp.Groups, refusedGroups...)
	})
}

func (c caller) guardOffsetFetchOfOneGroup(req *kmsg.OffsetFetchRequest) verdict {
	// A response of v1 has no code of its own, so there a denied group fails each partition.
	groupErr := c.checkGroup(auth.Describe, req.Group)
	if groupErr != nil && req.Version >= 2 {
		return refuse(&kmsg.OffsetFetchResponse{ErrorCode: protocol.Code(groupErr)})
	}
	if groupErr != nil {
		return refuse(&kmsg.OffsetFetchResponse{Topics: failAll(req.Topics, groupErr, failOffsetFetchTopic)})
	}

	check := func(topic kmsg.OffsetFetchRequestTopic) error { return c.checkTopic(auth.Describe, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failOffsetFetchTopic)
	isHidden := func(topic kmsg.OffsetFetchResponseTopic) bool { return c.cannotDescribe(auth.Topic(topic.Topic)) }
	return amend(func(resp *kmsg.OffsetFetchResponse) {
		resp.Topics = append(slices.DeleteFunc(resp.Topics, isHidden), refused...)
	})
}

func failOffsetFetchGroup(group kmsg.OffsetFetchRequestGroup, err error) kmsg.OffsetFetchResponseGroup {
	return kmsg.OffsetFetchResponseGroup{Group: group.Group, ErrorCode: protocol.Code(err)}
}

func failOffsetFetchGroupTopic(topic kmsg.OffsetFetchRequestGroupTopic, err error) kmsg.OffsetFetchResponseGroupTopic {
	partitions := mapSlice(topic.Partitions, func(index int32) kmsg.OffsetFetchResponseGroupTopicPartition {
		return kmsg.OffsetFetchResponseGroupTopicPartition(failOffsetFetchPartition(index, err))
	})
	return kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: partitions}
}

func failOffsetFetchTopic(topic kmsg.OffsetFetchRequestTopic, err error) kmsg.OffsetFetchResponseTopic {
	return kmsg.OffsetFetchResponseTopic{Topic: topic.Topic, Partitions: failAll(topic.Partitions, err, failOffsetFetchPartition)}
}

// failOffsetFetchPartition gives empty metadata, because some clients cannot decode null there.
func failOffsetFetchPartition(index int32, err error) kmsg.OffsetFetchResponseTopicPartition {
	return kmsg.OffsetFetchResponseTopicPartition{
		Partition: index, ErrorCode: protocol.Code(err), Offset: -1, LeaderEpoch: -1, Metadata: new(""),
	}
}
