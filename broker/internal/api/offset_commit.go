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

const (
	// steadyCommitGap is the longest pause between commits that still counts as a consumer's ordinary work.
	steadyCommitGap = time.Minute
	// auditedCommits is how many commits of a run the audit log takes for resets, since an operator may correct one at once.
	auditedCommits = 5
)

// offsetCommit serves OffsetCommit. v10 names topics by ID.
func (h *Handlers) offsetCommit(ctx context.Context, r *server.Request, req *kmsg.OffsetCommitRequest) kmsg.Response {
	resp := h.Groups.OffsetCommit(withSender(ctx, r), req)
	if isFromOutsideGroup(req) && !r.Peer {
		h.maybeLogOffsetReset(r, req, resp)
	}
	return resp
}

func isFromOutsideGroup(req *kmsg.OffsetCommitRequest) bool {
	return req.Generation < 0 && req.MemberID == ""
}

// isSteadyCommit reports whether a commit from outside its group continues a run of such commits on its connection.
func isSteadyCommit(r *server.Request, req *kmsg.OffsetCommitRequest) bool {
	return r.LastCommit.Group == req.Group && time.Since(r.LastCommit.At) < steadyCommitGap
}

// mayBeReset reports whether the audit log counts a commit as a change, and not as a consumer's work.
func mayBeReset(r *server.Request, req *kmsg.OffsetCommitRequest) bool {
	return isFromOutsideGroup(req) && (!isSteadyCommit(r, req) || r.LastCommit.Count < auditedCommits)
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
	if isSteadyCommit(r, req) {
		r.LastCommit.At = time.Now()
		r.LastCommit.Count++
		return
	}

	if !slices.ContainsFunc(resp.Topics, mayHaveCommitted) {
		return
	}
	r.LastCommit.Group, r.LastCommit.At, r.LastCommit.Count = req.Group, time.Now(), 1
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

// logOffsetReset writes the audit log's lines for a commit from outside the group. No budget applies to them.
func (h *Handlers) logOffsetReset(changes changeLog, request kmsg.Request, response kmsg.Response) {
	req, resp, img := request.(*kmsg.OffsetCommitRequest), response.(*kmsg.OffsetCommitResponse), h.Images.Current()
	askedOffsets := offsetsToCommit(img, req)
	for _, topic := range resp.Topics {
		name := topicName(img, topic.Topic, topic.TopicID)
		for _, result := range topic.Partitions {
			changes.entry(result.ErrorCode).Str("group", req.Group).Str("topic", name).Int32("partition", result.Partition).
				Int64("offset", askedOffsets[topicPartition{name, result.Partition}]).Msg("set a group's offsets")
		}
	}
}

// topicName returns the name of a topic that is given by its name or by its ID.
func topicName(img *image.Image, name string, id [16]byte) string {
	topic := img.TopicByID(id)
	if name == "" && topic != nil {
		return topic.Name
	}
	return name
}

func offsetsToCommit(img *image.Image, req *kmsg.OffsetCommitRequest) map[topicPartition]int64 {
	offsets := map[topicPartition]int64{}
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			offsets[topicPartition{topicName(img, topic.Topic, topic.TopicID), asked.Partition}] = asked.Offset
		}
	}
	return offsets
}

func mayHaveCommitted(topic kmsg.OffsetCommitResponseTopic) bool {
	return slices.ContainsFunc(topic.Partitions, func(p kmsg.OffsetCommitResponseTopicPartition) bool { return !isRefusal(p.ErrorCode) })
}

// formatCommittedOffsets returns "topic-partition=offset" and the result's code for each offset that was not refused.
func formatCommittedOffsets(
	img *image.Image, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse,
) (offsets []string, codes []int16) {
	askedOffsets := offsetsToCommit(img, req)
	for _, topic := range resp.Topics {
		name := topicName(img, topic.Topic, topic.TopicID)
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
