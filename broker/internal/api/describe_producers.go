package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// DescribeProducers v0. Any replica answers, so that an operator can compare them.

func (h *Handlers) describeProducers(_ context.Context, _ *server.Request, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	for _, t := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p, err := h.Replicas.Lookup(replica.Ref{Topic: t.Topic, Partition: index})
			if err != nil {
				err = cmp.Or(controller.CheckTopicName(t.Topic), err)
			}
			reply := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
			if err == nil {
				reply.ActiveProducers = activeProducers(p)
			}
			topic.Partitions = append(topic.Partitions, reply)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func activeProducers(p *replica.Partition) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
	for _, s := range p.Log().Producers() {
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: s.ProducerID, ProducerEpoch: int32(s.ProducerEpoch), LastSequence: s.LastSequence,
			LastTimestamp: s.LastTimestamp, CoordinatorEpoch: s.CoordinatorEpoch, CurrentTxnStartOffset: s.TxnFirstOffset,
		})
	}
	return active
}
