package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
)

func mayShareGroupHeartbeat(c caller, req *kmsg.ShareGroupHeartbeatRequest) verdict {
	err := c.group(auth.Read, req.GroupID)
	for _, name := range req.SubscribedTopicNames {
		err = cmp.Or(err, c.topic(auth.Describe, name))
	}
	return refuseIf(req, err)
}

func mayShareGroupDescribe(c caller, req *kmsg.ShareGroupDescribeRequest) verdict {
	v := refuseEach[kmsg.ShareGroupDescribeResponseGroup](&req.GroupIDs, func(g *string) error { return c.group(auth.Describe, *g) })
	showsHidden := func(m kmsg.ShareGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.Assignment.TopicPartitions, func(t kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition) bool {
			return !c.Allows(auth.Describe, auth.Topic, t.Topic)
		})
	}
	return amending(v, func(resp *kmsg.ShareGroupDescribeResponse) {
		for i := range resp.Groups {
			g := &resp.Groups[i]
			g.AuthorizedOperations = c.Among(g.AuthorizedOperations, auth.Group, g.GroupID)
			if slices.ContainsFunc(g.Members, showsHidden) {
				*g = failure[kmsg.ShareGroupDescribeResponseGroup](&g.GroupID,
					protocol.Errorf(kerr.TopicAuthorizationFailed, "the group reads topics that this client may not describe"))
			}
		}
	})
}

// mayShareFetch and mayShareAcknowledge leave the topics to the handler, as mayFetch does.
func mayShareFetch(c caller, req *kmsg.ShareFetchRequest) verdict {
	return refuseIf(req, c.group(auth.Read, orEmpty(req.GroupID)))
}

func mayShareAcknowledge(c caller, req *kmsg.ShareAcknowledgeRequest) verdict {
	return refuseIf(req, c.group(auth.Read, orEmpty(req.GroupID)))
}

// mayDescribeShareGroupOffsets refuses a topic that was named, and leaves it out where all were asked for.
func mayDescribeShareGroupOffsets(c caller, req *kmsg.DescribeShareGroupOffsetsRequest) verdict {
	type topic = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	v := refuseEach[kmsg.DescribeShareGroupOffsetsResponseGroup](&req.Groups, func(g *kmsg.DescribeShareGroupOffsetsRequestGroup) error {
		err := c.group(auth.Describe, g.GroupID)
		if err != nil {
			g.Topics = nil // the refusal lists none
		}
		return err
	})
	refused := make([][]topic, len(req.Groups))
	for i := range req.Groups {
		refused[i] = sift[topic](&req.Groups[i].Topics, func(t *kmsg.DescribeShareGroupOffsetsRequestGroupTopic) error {
			return c.topic(auth.Describe, t.Topic)
		})
		for _, t := range refused[i] {
			for j := range t.Partitions {
				t.Partitions[j].StartOffset = -1
			}
		}
	}
	return amending(v, func(resp *kmsg.DescribeShareGroupOffsetsResponse) {
		for i := range resp.Groups { // one for each of the request's, in order
			if g := &resp.Groups[i]; g.ErrorCode == 0 {
				g.Topics = append(visible(c, auth.Topic, g.Topics, func(t topic) string { return t.Topic }), refused[i]...)
			}
		}
	})
}

func mayAlterShareGroupOffsets(c caller, req *kmsg.AlterShareGroupOffsetsRequest) verdict {
	if err := c.group(auth.Read, req.GroupID); err != nil {
		return refuseIf(req, err)
	}
	return refuseEach[kmsg.AlterShareGroupOffsetsResponseTopic](&req.Topics, func(t *kmsg.AlterShareGroupOffsetsRequestTopic) error {
		return c.topic(auth.Read, t.Topic)
	})
}

func mayDeleteShareGroupOffsets(c caller, req *kmsg.DeleteShareGroupOffsetsRequest) verdict {
	if err := c.group(auth.Delete, req.GroupID); err != nil {
		return refuseIf(req, err)
	}
	return refuseEach[kmsg.DeleteShareGroupOffsetsResponseTopic](&req.Topics, func(t *kmsg.DeleteShareGroupOffsetsRequestTopic) error {
		return c.topic(auth.Read, t.Topic)
	})
}
