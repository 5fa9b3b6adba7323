package api

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// steadyCommitGap is the longest pause between commits that still counts as a consumer's ordinary work.
const steadyCommitGap = time.Minute

func logDeleteGroups(l changeLog, _ *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	for _, g := range resp.Groups {
		l.entry(g.ErrorCode).Str("group", g.Group).Msg("deleted a group")
	}
}

// logRemovedMembers passes over members that leave by themselves, which know their member IDs.
func logRemovedMembers(l changeLog, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	for i, m := range req.Members {
		if m.MemberID == "" && m.InstanceID != nil && i < len(resp.Members) {
			l.entry(resp.ErrorCode, resp.Members[i].ErrorCode).Str("group", req.Group).Str("instance_id", *m.InstanceID).
				Msg("removed a member from a group")
		}
	}
}

// logOffsetReset logs a commit from outside the group, which is how tools reset offsets. A consumer that assigns itself
// partitions commits in the same way all day, so of a steady run of such commits only the first is logged.
func (h *Handlers) logOffsetReset(r *server.Request, response kmsg.Response) {
	req, resp := r.Body.(*kmsg.OffsetCommitRequest), response.(*kmsg.OffsetCommitResponse)
	if req.Generation >= 0 || req.MemberID != "" {
		return
	}
	if r.LastCommit.Group == req.Group && time.Since(r.LastCommit.At) < steadyCommitGap {
		r.LastCommit.At = time.Now()
		return
	}
	img := h.Images.Current()
	nameOf := func(name string, id [16]byte) string {
		if t := img.TopicByID(id); name == "" && t != nil {
			return t.Name
		}
		return name
	}
	asked := map[topicPartition]int64{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[topicPartition{nameOf(t.Topic, t.TopicID), p.Partition}] = p.Offset
		}
	}
	var offsets []string
	var codes []int16
	for _, t := range resp.Topics {
		name := nameOf(t.Topic, t.TopicID)
		for _, p := range t.Partitions {
			if !isRefusal(p.ErrorCode) {
				offsets = append(offsets, fmt.Sprintf("%s-%d=%d", name, p.Partition, asked[topicPartition{name, p.Partition}]))
				codes = append(codes, p.ErrorCode)
			}
		}
	}
	if offsets != nil {
		r.LastCommit.Group = req.Group
		r.LastCommit.At = time.Now()
		h.changeLogOf(r).entry(codes...).Str("group", req.Group).Strs("offsets", offsets).Msg("set a group's offsets")
	}
}

func logOffsetDelete(l changeLog, req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			l.entry(resp.ErrorCode, p.ErrorCode).Str("group", req.Group).Str("topic", t.Topic).Int32("partition", p.Partition).
				Msg("deleted a group's offset")
		}
	}
}

func logAlterShareOffsets(l changeLog, req *kmsg.AlterShareGroupOffsetsRequest, resp *kmsg.AlterShareGroupOffsetsResponse) {
	codes := map[topicPartition]int16{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			codes[topicPartition{t.Topic, p.Partition}] = p.ErrorCode
		}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			l.entry(resp.ErrorCode, codes[topicPartition{t.Topic, p.Partition}]).Str("group", req.GroupID).Str("topic", t.Topic).
				Int32("partition", p.Partition).Int64("offset", p.StartOffset).Msg("set a share group's offset")
		}
	}
}

func logDeleteShareOffsets(l changeLog, req *kmsg.DeleteShareGroupOffsetsRequest, resp *kmsg.DeleteShareGroupOffsetsResponse) {
	results := keyed(resp.Topics, func(t kmsg.DeleteShareGroupOffsetsResponseTopic) string { return t.Topic })
	for _, t := range req.Topics {
		l.entry(resp.ErrorCode, results[t.Topic].ErrorCode).Str("group", req.GroupID).Str("topic", t.Topic).
			Msg("deleted a share group's offsets")
	}
}
