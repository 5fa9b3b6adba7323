package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// describeTopicPartitions serves v0: topics in name order, a page at a time.
func (h *Handlers) describeTopicPartitions(_ context.Context, r *server.Request, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	v := clusterView{h.Images.Current(), r.Session}
	resp := req.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	names, first, valid := pageStart(v.Image, req)
	if !valid {
		for _, t := range req.Topics {
			topic := kmsg.NewDescribeTopicPartitionsResponseTopic()
			topic.ErrorCode, topic.Topic = kerr.InvalidRequest.Code, &t.Topic
			resp.Topics = append(resp.Topics, topic)
		}
		return resp
	}
	room := max(1, min(h.Config().MaxRequestPartitionSizeLimit, int(req.ResponsePartitionLimit)))
	for _, name := range names {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		topic := kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, IsInternal: systopic.Is(name), AuthorizedOperations: allTopicOperations}
		t := v.Topic(name)
		if t == nil {
			topic.ErrorCode = missingTopicCode(name)
		} else {
			topic.TopicID = t.ID
		}
		for ; t.Partition(first) != nil && room > 0; first, room = first+1, room-1 {
			topic.Partitions = append(topic.Partitions, v.describePartition(first, t.Partition(first)))
		}
		resp.Topics = append(resp.Topics, topic)
		if t.Partition(first) != nil {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: first}
			break
		}
		first = 0
	}
	return resp
}

// pageStart returns the topics from the cursor on, and the partition at which to start in the first of them.
func pageStart(img *image.Image, req *kmsg.DescribeTopicPartitionsRequest) (names []string, first int32, valid bool) {
	for _, t := range req.Topics {
		names = append(names, t.Topic)
	}
	if len(req.Topics) == 0 {
		for t := range img.Topics() {
			names = append(names, t.Name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if req.Cursor == nil {
		return names, 0, true
	}
	i, found := slices.BinarySearch(names, req.Cursor.Topic)
	if found {
		first = req.Cursor.Partition
	}
	return names[i:], first, req.Cursor.Partition >= 0 && (found || len(req.Topics) == 0)
}

func (v clusterView) describePartition(index int32, p *image.Partition) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	return kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: index, LeaderID: v.leader(p), LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
		// Null would mean that the cluster does not track these.
		EligibleLeaderReplicas: append([]int32{}, p.ELR...), LastKnownELR: append([]int32{}, p.LastKnownELR...),
		OfflineReplicas: v.offlineReplicas(p),
	}
}
