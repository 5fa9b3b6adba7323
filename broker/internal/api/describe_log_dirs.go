package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// DescribeLogDirs v1-5. A broker has one directory. v4 adds the disk's size.

func (h *Handlers) describeLogDirs(_ context.Context, _ *server.Request, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = h.Config().LogDir
	if total, free, err := h.Replicas.Store.Space(); err != nil {
		dir.ErrorCode = kerr.KafkaStorageError.Code
	} else {
		dir.TotalBytes, dir.UsableBytes = total, free
	}
	for _, p := range h.hostedAmong(req.Topics) {
		id := p.ID()
		if n := len(dir.Topics); n == 0 || dir.Topics[n-1].Topic != id.Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: id.Topic})
		}
		t := &dir.Topics[len(dir.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: id.Partition, Size: p.Log().Size()})
	}
	resp.Dirs = append(resp.Dirs, dir)
	return resp
}

// hostedAmong returns, sorted, the hosted partitions among those asked for. Nil
// asks for all.
func (h *Handlers) hostedAmong(topics []kmsg.DescribeLogDirsRequestTopic) (hosted []*replica.Partition) {
	if topics == nil {
		hosted = h.Replicas.Partitions()
	}
	for _, t := range topics {
		for _, index := range t.Partitions {
			if p, err := h.Replicas.Lookup(replica.Ref{Topic: t.Topic, Partition: index}); err == nil {
				hosted = append(hosted, p)
			}
		}
	}
	slices.SortFunc(hosted, func(a, b *replica.Partition) int {
		return cmp.Or(cmp.Compare(a.ID().Topic, b.ID().Topic), cmp.Compare(a.ID().Partition, b.ID().Partition))
	})
	return slices.Compact(hosted)
}
