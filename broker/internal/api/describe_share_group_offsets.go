package api

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// describeShareGroupOffsets serves v0-1. Version 1 has the lag.
func (h *Handlers) describeShareGroupOffsets(ctx context.Context, _ *server.Request, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeShareGroupOffsetsResponse)
	view := inspect.Open(h.Images.Current(), h.Meta.DialBroker)
	defer view.Close()
	for _, asked := range req.Groups {
		topics, err := h.Groups.ShareOffsets(ctx, asked)
		g := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: asked.GroupID, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
		if err == nil {
			var ends map[protocol.TopicPartition]int64
			if req.Version >= 1 {
				ends = h.shareEnds(ctx, view, topics)
			}
			for _, t := range topics {
				g.Topics = append(g.Topics, describeShareTopic(t, ends))
			}
		}
		resp.Groups = append(resp.Groups, g)
	}
	return resp
}

// shareEnds returns the high watermarks of the partitions that a group has started on, where their leaders answer.
func (h *Handlers) shareEnds(ctx context.Context, view *inspect.View, topics []group.ShareOffsets) map[protocol.TopicPartition]int64 {
	var elsewhere []protocol.TopicPartition
	here := map[protocol.TopicPartition]int64{}
	for _, t := range topics {
		for _, p := range t.Partitions {
			if p.Start < 0 {
				continue
			}
			tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			if leader, err := h.Replicas.CurrentLeader(byID(t.TopicID, p.Partition)); err != nil {
				elsewhere = append(elsewhere, tp)
			} else if end, err := leader.OffsetAt(replica.LatestTimestamp); err == nil {
				here[tp] = end
			}
		}
	}
	ends := view.Offsets(ctx, elsewhere, inspect.HighWatermark)
	maps.Copy(ends, here)
	return ends
}

// describeShareTopic leaves the lag out if ends is nil.
func describeShareTopic(t group.ShareOffsets, ends map[protocol.TopicPartition]int64) kmsg.DescribeShareGroupOffsetsResponseGroupTopic {
	topic := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, p := range t.Partitions {
		out := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: p.Partition, StartOffset: p.Start, LeaderEpoch: p.LeaderEpoch, Lag: -1}
		if end, ok := ends[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}]; ok {
			out.Lag = max(0, end-p.Start-p.Finished)
		} else if ends != nil && p.Start >= 0 {
			err := protocol.Errorf(kerr.LeaderNotAvailable, "the partition's leader did not give its end, so the lag is unknown")
			out.ErrorCode, out.ErrorMessage = protocol.Code(err), protocol.Message(err)
		}
		topic.Partitions = append(topic.Partitions, out)
	}
	return topic
}
