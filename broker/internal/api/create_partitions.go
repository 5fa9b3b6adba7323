package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// createPartitions serves CreatePartitions (KIP-195).
func (h *Handlers) createPartitions(ctx context.Context, r *server.Request, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	return forwardOrFail(withSender(ctx, r), h, req, failCreatePartitions)
}

// guardCreatePartitions requires Alter on each topic.
func (c caller) guardCreatePartitions(req *kmsg.CreatePartitionsRequest) verdict {
	check := func(topic kmsg.CreatePartitionsRequestTopic) error { return c.checkTopic(auth.Alter, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failCreatePartitionsTopic)
	return amend(func(resp *kmsg.CreatePartitionsResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failCreatePartitions(req *kmsg.CreatePartitionsRequest, err error) kmsg.Response {
	return &kmsg.CreatePartitionsResponse{Version: req.Version, Topics: failAll(req.Topics, err, failCreatePartitionsTopic)}
}

func failCreatePartitionsTopic(topic kmsg.CreatePartitionsRequestTopic, err error) kmsg.CreatePartitionsResponseTopic {
	result := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return result
}

func logCreatePartitions(changes changeLog, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	if req.ValidateOnly {
		return
	}
	asked := indexBy(req.Topics, func(topic kmsg.CreatePartitionsRequestTopic) string { return topic.Topic })
	for _, result := range resp.Topics {
		changes.entry(result.ErrorCode).Str("topic", result.Topic).Int32("partitions", asked[result.Topic].Count).Msg("added partitions")
	}
}
