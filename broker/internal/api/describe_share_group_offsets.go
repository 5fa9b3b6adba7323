package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// The protocol's names for the parts of this API's messages are too long to read.
type (
	askedShareGroup      = kmsg.DescribeShareGroupOffsetsRequestGroup
	askedShareTopic      = kmsg.DescribeShareGroupOffsetsRequestGroupTopic
	shareGroupResult     = kmsg.DescribeShareGroupOffsetsResponseGroup
	shareTopicResult     = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	sharePartitionResult = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition
)

// describeShareOffsets serves DescribeShareGroupOffsets (KIP-932). v1 has the lag (KIP-1226).
func (h *Handlers) describeShareOffsets(ctx context.Context, _ *server.Request, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	view := inspect.Open(h.Images.Current(), h.Meta.DialBroker).WithReplicas(h.Replicas)
	defer view.Close()

	resp := req.ResponseKind().(*kmsg.DescribeShareGroupOffsetsResponse)
	for _, asked := range req.Groups {
		topics, err := h.Groups.ShareOffsets(ctx, asked)
		if err != nil {
			resp.Groups = append(resp.Groups, failDescribeShareOffsetsGroup(asked, err))
			continue
		}

		var watermarks map[protocol.TopicPartition]int64
		if req.Version >= 1 {
			watermarks = highWatermarks(ctx, view, topics)
		}
		result := shareGroupResult{GroupID: asked.GroupID}
		for _, topic := range topics {
			result.Topics = append(result.Topics, encodeShareOffsets(topic, watermarks))
		}
		resp.Groups = append(resp.Groups, result)
	}
	return resp
}

// highWatermarks covers the partitions that a group has started on, except those whose leaders do not answer.
func highWatermarks(ctx context.Context, view *inspect.View, topics []group.ShareOffsets) map[protocol.TopicPartition]int64 {
	var started []protocol.TopicPartition
	for _, topic := range topics {
		for _, partition := range topic.Partitions {
			if partition.Start >= 0 {
				started = append(started, protocol.TopicPartition{Topic: topic.Topic, Partition: partition.Partition})
			}
		}
	}
	return view.Offsets(ctx, started, inspect.HighWatermark)
}

// encodeShareOffsets leaves the lag out if watermarks is nil.
func encodeShareOffsets(topic group.ShareOffsets, watermarks map[protocol.TopicPartition]int64) shareTopicResult {
	encoded := shareTopicResult{Topic: topic.Topic, TopicID: topic.TopicID}
	for _, partition := range topic.Partitions {
		result := sharePartitionResult{
			Partition: partition.Partition, StartOffset: partition.Start, LeaderEpoch: partition.LeaderEpoch, Lag: -1,
		}
		watermark, known := watermarks[protocol.TopicPartition{Topic: topic.Topic, Partition: partition.Partition}]
		switch {
		case known:
			// Records past the start offset that are finished already are no part of the lag.
			result.Lag = max(0, watermark-partition.Start-partition.Finished)
		case watermarks != nil && partition.Start >= 0:
			err := protocol.Errorf(kerr.LeaderNotAvailable, "the partition's leader did not give its end, so the lag is unknown")
			result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
		}
		encoded.Partitions = append(encoded.Partitions, result)
	}
	return encoded
}

// guardDescribeShareOffsets requires Describe on each group and topic. A denied topic is refused if the request named it, and
// left out if the request asked for all.
func (c caller) guardDescribeShareOffsets(req *kmsg.DescribeShareGroupOffsetsRequest) verdict {
	checkGroup := func(asked askedShareGroup) error { return c.checkGroup(auth.Describe, asked.GroupID) }
	refusedGroups := removeDenied(&req.Groups, checkGroup, failDescribeShareOffsetsGroup)

	checkTopic := func(asked askedShareTopic) error { return c.checkTopic(auth.Describe, asked.Topic) }
	refusedTopics := make([][]shareTopicResult, len(req.Groups))
	for i := range req.Groups {
		refusedTopics[i] = removeDenied(&req.Groups[i].Topics, checkTopic, failDescribeShareOffsetsTopic)
	}

	isHidden := func(topic shareTopicResult) bool { return c.cannotDescribe(auth.Topic(topic.Topic)) }
	return amend(func(resp *kmsg.DescribeShareGroupOffsetsResponse) {
		// The response has one group for each that is left in the request, in the same order.
		for i, result := range resp.Groups {
			if result.ErrorCode == 0 {
				resp.Groups[i].Topics = append(slices.DeleteFunc(result.Topics, isHidden), refusedTopics[i]...)
			}
		}
		resp.Groups = append(resp.Groups, refusedGroups...)
	})
}

func failDescribeShareOffsetsGroup(asked askedShareGroup, err error) shareGroupResult {
	return shareGroupResult{GroupID: asked.GroupID, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}

func failDescribeShareOffsetsTopic(asked askedShareTopic, err error) shareTopicResult {
	code, message := codeAndMessage(err)
	partitions := mapSlice(asked.Partitions, func(index int32) sharePartitionResult {
		return sharePartitionResult{Partition: index, ErrorCode: code, ErrorMessage: message, StartOffset: -1, Lag: -1}
	})
	return shareTopicResult{Topic: asked.Topic, Partitions: partitions}
}
