package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Batches reads from the batch that holds offset, as a read_uncommitted consumer
// would: up to maxBytes, but at least one batch. They are valid until the View's
// next request.
func (v *View) Batches(ctx context.Context, tp protocol.TopicPartition, offset int64, maxBytes int32) ([]batch.Batch, error) {
	leader := v.leader(tp)
	if leader == image.NoLeader {
		return nil, kerr.LeaderNotAvailable
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = tp.Partition, offset, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID, req.MaxBytes, req.SessionEpoch = 12, -1, maxBytes, -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := ask[*kmsg.FetchResponse](ctx, v, leader, req)
	if err != nil {
		return nil, err
	}
	var batches []batch.Batch
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, err
			}
			// A reply may end inside a batch.
			for b, rest, err := batch.Next(p.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
				batches = append(batches, b)
			}
		}
	}
	return batches, kerr.ErrorForCode(resp.ErrorCode)
}
