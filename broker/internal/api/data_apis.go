package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
)

func (h *Handlers) dataAPIs() []row {
	return []row{
		h.scheduleNotices(),
		serveInline(3, 13, h.produce, mayProduce),
		serveInline(4, 18, h.fetch, mayFetch),
		serve(1, 11, h.listOffsets, mayListOffsets),
		serve(2, 4, h.offsetForLeaderEpoch, mayOffsetForLeaderEpoch),
		serve(0, 2, h.deleteRecords, mayDeleteRecords),
		serve(0, 0, h.describeProducers, mayDescribeProducers),
		serve(1, 5, h.describeLogDirs, onCluster[*kmsg.DescribeLogDirsRequest](auth.Describe)),
		serve(1, 2, h.alterReplicaLogDirs, mayAlterReplicaLogDirs),
		serve(1, 2, h.writeTxnMarkers, mayWriteTxnMarkers),
	}
}
