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
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// describeTopicPartitions serves DescribeTopicPartitions (KIP-966), which gives topics in name order, a page at a time.
func (h *Handlers) describeTopicPartitions(_ context.Context, r *server.Request, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	view := h.viewFor(r.Session)
	resp := req.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	names, index, valid := pageStart(view.Image, req)
	if !valid {
		for _, asked := range req.Topics {
			resp.Topics = append(resp.Topics, failDescribeTopic(asked.Topic, kerr.InvalidRequest))
		}
		return resp
	}

	// room is how many more partitions fit on the page.
	room := max(1, min(h.Config().MaxRequestPartitionSizeLimit, int(req.ResponsePartitionLimit)))
	for _, name := range names {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}

		topic := view.Topic(name)
		result := describeTopic(name, topic)
		for topic.Partition(index) != nil && room > 0 {
			result.Partitions = append(result.Partitions, view.describePartition(index, topic.Partition(index)))
			index++
			room--
		}
		resp.Topics = append(resp.Topics, result)

		if topic.Partition(index) != nil {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: index}
			break
		}
		index = 0
	}
	return resp
}

// pageStart returns the topics from the request's cursor on, and the partition at which to start in the first of them.
func pageStart(img *image.Image, req *kmsg.DescribeTopicPartitionsRequest) (names []string, firstPartition int32, valid bool) {
	for _, asked := range req.Topics {
		names = append(names, asked.Topic)
	}
	wantsAll := len(req.Topics) == 0
	if wantsAll {
		for topic := range img.Topics() {
			names = append(names, topic.Name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if req.Cursor == nil {
		return names, 0, true
	}

	// In a list of all topics, the cursor's topic may have been deleted since the last page.
	i, found := slices.BinarySearch(names, req.Cursor.Topic)
	if found {
		firstPartition = req.Cursor.Partition
	}
	return names[i:], firstPartition, req.Cursor.Partition >= 0 && (found || wantsAll)
}

// describeTopic returns a topic's entry without its partitions. topic is nil if there is none of that name.
func describeTopic(name string, topic *image.Topic) kmsg.DescribeTopicPartitionsResponseTopic {
	result := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic: &name, IsInternal: systopic.Is(name), AuthorizedOperations: allTopicOperations,
	}
	if topic == nil {
		result.ErrorCode = missingTopicCode(name)
	} else {
		result.TopicID = topic.ID
	}
	return result
}

func (v clusterView) describePartition(index int32, partition *image.Partition) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	return kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: index, LeaderID: v.reachableLeader(partition), LeaderEpoch: partition.LeaderEpoch,
		Replicas: partition.Replicas, ISR: partition.ISR, OfflineReplicas: v.offlineReplicas(partition),
		// Null would mean that the cluster does not track these.
		EligibleLeaderReplicas: append([]int32{}, partition.ELR...), LastKnownELR: append([]int32{}, partition.LastKnownELR...),
	}
}

// guardDescribeTopicPartitions requires Describe on each topic. It rewrites the request to name just the topics that the caller
// may see, so that no hidden one takes room on a page or ends up in a cursor.
func (c caller) guardDescribeTopicPartitions(req *kmsg.DescribeTopicPartitionsRequest) verdict {
	names, _, valid := pageStart(c.img, req)
	if !valid {
		// The handler rejects it without looking at any topic.
		return allow()
	}

	refused := removeDenied(&names, func(name string) error { return c.checkTopic(auth.Describe, name) }, failDescribeTopic)
	if len(req.Topics) == 0 {
		// The caller asked for all topics, and must not learn the names of the hidden ones.
		refused = nil
	}
	if len(names) == 0 {
		// The handler would take an empty list as asking for all.
		return refuse(&kmsg.DescribeTopicPartitionsResponse{Topics: refused})
	}

	req.Topics = mapSlice(names, func(name string) kmsg.DescribeTopicPartitionsRequestTopic {
		return kmsg.DescribeTopicPartitionsRequestTopic{Topic: name}
	})
	if req.Cursor != nil && req.Cursor.Topic != names[0] {
		req.Cursor = nil
	}
	return amend(func(resp *kmsg.DescribeTopicPartitionsResponse) {
		for i, topic := range resp.Topics {
			resp.Topics[i].AuthorizedOperations = c.allowedOperations(topic.AuthorizedOperations, auth.Topic(*topic.Topic))
		}
		resp.Topics = append(resp.Topics, refused...)
	})
}

func failDescribeTopic(name string, err error) kmsg.DescribeTopicPartitionsResponseTopic {
	result := kmsg.NewDescribeTopicPartitionsResponseTopic()
	result.Topic, result.ErrorCode = &name, protocol.Code(err)
	return result
}
