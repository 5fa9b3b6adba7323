package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// describeLogDirs serves DescribeLogDirs (KIP-113). A broker has one directory. v4 adds the disk's size (KIP-827), and v5 whether
// it is cordoned (KIP-1066).
func (h *Handlers) describeLogDirs(_ context.Context, _ *server.Request, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir, dir.IsCordoned = h.Config().LogDir, h.Images.Current().Cordoned(h.NodeID)
	total, free, err := h.Replicas.Store.Space()
	if err != nil {
		dir.ErrorCode = kerr.KafkaStorageError.Code
	} else {
		dir.TotalBytes, dir.UsableBytes = total, free
	}

	for _, partition := range h.hostedPartitions(req.Topics) {
		id := partition.ID()
		startsTopic := len(dir.Topics) == 0 || dir.Topics[len(dir.Topics)-1].Topic != id.Topic
		if startsTopic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: id.Topic})
		}
		topic := &dir.Topics[len(dir.Topics)-1]
		topic.Partitions = append(topic.Partitions,
			kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: id.Partition, Size: partition.Log().Size()})
	}

	resp := req.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	resp.Dirs = append(resp.Dirs, dir)
	return resp
}

// hostedPartitions returns those of the partitions asked for that this broker has, sorted and each once. Nil asks for all.
func (h *Handlers) hostedPartitions(asked []kmsg.DescribeLogDirsRequestTopic) (hosted []*replica.Partition) {
	if asked == nil {
		hosted = h.Replicas.Partitions()
	}
	for _, topic := range asked {
		for _, index := range topic.Partitions {
			if partition, err := h.Replicas.Lookup(replica.Ref{Topic: topic.Topic, Partition: index}); err == nil {
				hosted = append(hosted, partition)
			}
		}
	}

	slices.SortFunc(hosted, func(a, b *replica.Partition) int {
		return cmp.Or(cmp.Compare(a.ID().Topic, b.ID().Topic), cmp.Compare(a.ID().Partition, b.ID().Partition))
	})
	return slices.Compact(hosted)
}

// guardDescribeLogDirs requires Describe on the cluster.
func (c caller) guardDescribeLogDirs(*kmsg.DescribeLogDirsRequest) verdict {
	if err := c.checkCluster(auth.Describe); err != nil {
		return refuse(&kmsg.DescribeLogDirsResponse{ErrorCode: protocol.Code(err)})
	}
	return allow()
}
