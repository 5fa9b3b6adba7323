package api

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// steadyCommitGap is the longest pause between commits that still counts as a consumer's ordinary work.
const steadyCommitGap = time.Minute

// offsetCommit serves OffsetCommit. v10 names topics by ID.
func (h *Handlers) offsetCommit(ctx context.Context, r *server.Request, req *kmsg.OffsetCommitRequest) kmsg.Response {
	resp := h.Groups.OffsetCommit(withSender(ctx, r), req)
	fromOutsideGroup := req.Generation < 0 && req.MemberID == ""
	if fromOutsideGroup && !r.Peer {
		h.maybeLogOffsetReset(r, req, resp)
	}
	return resp
}

// guardOffsetCommit requires Read on the group and on each topic.
func (c caller) guardOffsetCommit(req *kmsg.OffsetCommitRequest) verdict {
	if err := c.checkGroup(auth.Read, req.Group); err != nil {
		return refuse(&kmsg.OffsetCommitResponse{Topics: failAll(req.Topics, err, failOffsetCommitTopic)})
	}

	check := func(topic kmsg.OffsetCommitRequestTopic) error {
		return c.checkTopicRef(auth.Read, req.Version >= 10, topic.Topic, topic.TopicID)
	}
	refused := removeDenied(&req.Topics, check, failOffsetCommitTopic)
	return amend(func(resp *kmsg.OffsetCommitResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failOffsetCommitTopic(topic kmsg.OffsetCommitRequestTopic, err error) kmsg.OffsetCommitResponseTopic {
	partitions := mapSlice(topic.Partitions, func(asked kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
		return kmsg.OffsetCommitResponseTopicPartition{Partition: asked.Partition, ErrorCode: protocol.Code(err)}
	})
	return kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: partitions}
}

// maybeLogOffsetReset logs a commit from outside the group, which is how tools reset offsets. A consumer that assigns itself
// partitions commits in the same way all day, so of a steady run of such commits on one connection only the first is logged.
// resetBudget bounds the rest.
func (h *Handlers) maybeLogOffsetReset(r *server.Request, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	if r.LastCommit.Group == req.Group && time.Since(r.LastCommit.At) < steadyCommitGap {
		r.LastCommit.At = time.Now()
		return
	}

	if !slices.ContainsFunc(resp.Topics, mayHaveCommitted) {
		return
	}
	r.LastCommit.Group, r.LastCommit.At = req.Group, time.Now()
	allowed, last := h.resets.take(time.Now(), senderOf(r), req.Group)
	if !allowed {
		return
	}

	offsets, codes := formatCommittedOffsets(h.Images.Current(), req, resp)
	line := h.changeLogOf(r).entry(codes...).Str("group", req.Group).Strs("offsets", offsets)
	if last {
		line = line.Bool("last_this_hour", true)
	}
	line.Msg("set a group's offsets")
}

func mayHaveCommitted(topic kmsg.OffsetCommitResponseTopic) bool {
	return slices.ContainsFunc(topic.Partitions, func(p kmsg.OffsetCommitResponseTopicPartition) bool { return !isRefusal(p.ErrorCode) })
}

// formatCommittedOffsets returns "topic-partition=offset" and the result's code for each offset that was not refused.
func formatCommittedOffsets(
	img *image.Image, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse,
) (offsets []string, codes []int16) {
	nameOf := func(name string, id [16]byte) string {
		topic := img.TopicByID(id)
		if name == "" && topic != nil {
			return topic.Name
		}
		return name
	}

	askedOffsets := map[topicPartition]int64{}
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			askedOffsets[topicPartition{nameOf(topic.Topic, topic.TopicID), asked.Partition}] = asked.Offset
		}
	}

	for _, topic := range resp.Topics {
		name := nameOf(topic.Topic, topic.TopicID)
		for _, result := range topic.Partitions {
			if !isRefusal(result.ErrorCode) {
				offset := askedOffsets[topicPartition{name, result.Partition}]
				offsets = append(offsets, fmt.Sprintf("%s-%d=%d", name, result.Partition, offset))
				codes = append(codes, result.ErrorCode)
			}
		}
	}
	return offsets, codes
}
