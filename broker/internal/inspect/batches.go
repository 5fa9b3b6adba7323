package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// noFetchSession is the session epoch of a fetch that wants no session (KIP-227).
const noFetchSession = -1

// Batches reads from the batch that holds offset, as a read_uncommitted consumer would: up to maxBytes, but at least one batch.
// The batches lie in the connection's buffer, so they are valid only until the View's next request.
func (v *View) Batches(ctx context.Context, tp protocol.TopicPartition, offset int64, maxBytes int32) ([]batch.Batch, error) {
	leader := v.leader(tp)
	if leader == image.NoLeader {
		return nil, kerr.LeaderNotAvailable
	}
	resp, err := ask[*kmsg.FetchResponse](ctx, v, leader, fetchRequest(tp, offset, maxBytes))
	if err != nil {
		return nil, err
	}

	var batches []batch.Batch
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, err
			}
			batches = appendWholeBatches(batches, p.RecordBatches)
		}
	}
	return batches, kerr.ErrorForCode(resp.ErrorCode)
}

func fetchRequest(tp protocol.TopicPartition, offset int64, maxBytes int32) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition = tp.Partition
	p.FetchOffset = offset
	p.PartitionMaxBytes = maxBytes

	req := kmsg.NewPtrFetchRequest()
	req.Version = 12 // This is the last version that names topics, and not their IDs.
	req.ReplicaID = consumerReplicaID
	req.MaxBytes = maxBytes
	req.SessionEpoch = noFetchSession
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// appendWholeBatches ignores the rest of data after the last whole batch, since a fetch response may end inside one.
func appendWholeBatches(batches []batch.Batch, data []byte) []batch.Batch {
	for {
		b, rest, err := batch.Next(data)
		if err != nil {
			return batches
		}
		batches = append(batches, b)
		data = rest
	}
}
