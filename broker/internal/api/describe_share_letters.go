package api

import (
	"context"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/private"
)

// describeShareLetters serves DescribeShareLetters, from what the group's coordinator has stored.
func (h *Handlers) describeShareLetters(
	ctx context.Context, _ *server.Request, args private.DescribeShareLettersArgs,
) (private.ShareLetters, error) {
	topics, err := h.Groups.ShareOffsets(ctx, askedShareGroup{GroupID: args.Group})
	if err != nil {
		return private.ShareLetters{}, err
	}

	name, obstacle := h.Shares.DeadLetterTopic(args.Group)
	letters := private.ShareLetters{Topic: name, Counted: h.Images.Current().FormatLevel().Allows(format.ShareSnapshotV2)}
	if obstacle != nil {
		letters.Obstacle = obstacle.Error()
	}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			letters.Partitions = append(letters.Partitions, private.PartitionLetters{
				Topic: topic.Topic, Partition: p.Partition, Written: p.Written, Unwritten: p.Unwritten, Dropped: p.Dropped,
			})
		}
	}
	return letters, nil
}

// guardDescribeShareLetters requires Describe on the group, and leaves out the topics that the caller may not describe.
func (c caller) guardDescribeShareLetters(req *private.DescribeShareLetters) verdict {
	if err := c.checkGroup(auth.Describe, req.Args.Group); err != nil {
		return refusePrivateIf(err, req)
	}
	return amend(func(resp *private.Response[private.DescribeShareLettersArgs, private.ShareLetters]) {
		letters := &resp.Result
		isHidden := func(p private.PartitionLetters) bool { return c.cannotDescribe(auth.Topic(p.Topic)) }
		letters.Partitions = slices.DeleteFunc(letters.Partitions, isHidden)
		if letters.Topic != "" && c.cannotDescribe(auth.Topic(letters.Topic)) {
			letters.Topic, letters.Obstacle, letters.TopicHidden = "", "", true
		}
	})
}
