package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// describeProducers serves DescribeProducers (KIP-664). Any replica answers, so that an operator can compare them.
func (h *Handlers) describeProducers(_ context.Context, _ *server.Request, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	for _, topic := range req.Topics {
		result := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			result.Partitions = append(result.Partitions, h.producersOf(topic.Topic, index))
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func (h *Handlers) producersOf(topic string, index int32) kmsg.DescribeProducersResponseTopicPartition {
	partition, err := h.Replicas.Lookup(replica.Ref{Topic: topic, Partition: index})
	if err != nil {
		return failDescribeProducersPartition(index, cmp.Or(controller.CheckTopicName(topic), err))
	}

	result := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
	for _, state := range partition.Log().Producers() {
		result.ActiveProducers = append(result.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: state.ProducerID, ProducerEpoch: int32(state.ProducerEpoch), LastSequence: state.LastSequence,
			LastTimestamp: state.LastTimestamp, CoordinatorEpoch: state.CoordinatorEpoch, CurrentTxnStartOffset: state.TxnFirstOffset,
		})
	}
	return result
}

// guardDescribeProducers requires Read on each topic.
func (c caller) guardDescribeProducers(req *kmsg.DescribeProducersRequest) verdict {
	check := func(topic kmsg.DescribeProducersRequestTopic) error { return c.checkTopic(auth.Read, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failDescribeProducersTopic)
	return amend(func(resp *kmsg.DescribeProducersResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failDescribeProducersTopic(topic kmsg.DescribeProducersRequestTopic, err error) kmsg.DescribeProducersResponseTopic {
	partitions := failAll(topic.Partitions, err, failDescribeProducersPartition)
	return kmsg.DescribeProducersResponseTopic{Topic: topic.Topic, Partitions: partitions}
}

func failDescribeProducersPartition(index int32, err error) kmsg.DescribeProducersResponseTopicPartition {
	result := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
	result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
	return result
}
