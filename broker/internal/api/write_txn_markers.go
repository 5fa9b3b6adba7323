package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// writeTxnMarkers serves WriteTxnMarkers. Coordinators send it on the peer port to end a transaction. On a client port it is
// how Kafka's transactions tool aborts a hanging one (KIP-664).
func (h *Handlers) writeTxnMarkers(ctx context.Context, r *server.Request, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	markers := txn.DecodeMarkers(req, r.Peer)
	errs := h.Produce.WriteMarkers(ctx, markers)
	for i, marker := range markers {
		if errs[i] == nil || r.Peer {
			continue
		}
		// Kafka looks no further than its own replicas here, so a client is not told that the partition lives elsewhere.
		if _, err := h.Replicas.Lookup(replica.Ref{Topic: marker.Topic, Partition: marker.Partition}); err != nil {
			errs[i] = kerr.UnknownTopicOrPartition
		}
	}
	return txn.MarkersResponse(req, errs)
}

// guardWriteTxnMarkers requires Alter or ClusterAction on the cluster (KIP-1037).
func (c caller) guardWriteTxnMarkers(req *kmsg.WriteTxnMarkersRequest) verdict {
	if c.Allows(auth.Alter, auth.Cluster()) {
		return allow()
	}
	return refuseIf(c.checkCluster(auth.ClusterAction), req, failWriteTxnMarkers)
}

func failWriteTxnMarkers(req *kmsg.WriteTxnMarkersRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	for _, marker := range req.Markers {
		topics := failAll(marker.Topics, err, failMarkerTopic)
		resp.Markers = append(resp.Markers, kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID, Topics: topics})
	}
	return resp
}

func failMarkerTopic(topic kmsg.WriteTxnMarkersRequestMarkerTopic, err error) kmsg.WriteTxnMarkersResponseMarkerTopic {
	partitions := mapSlice(topic.Partitions, func(index int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
		return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: protocol.Code(err)}
	})
	return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: partitions}
}

func logWriteTxnMarkers(changes changeLog, req *kmsg.WriteTxnMarkersRequest, resp *kmsg.WriteTxnMarkersResponse) {
	asked := indexBy(req.Markers, func(marker kmsg.WriteTxnMarkersRequestMarker) int64 { return marker.ProducerID })
	for _, marker := range resp.Markers {
		for _, topic := range marker.Topics {
			for _, result := range topic.Partitions {
				changes.entry(result.ErrorCode).Str("topic", topic.Topic).Int32("partition", result.Partition).
					Int64("producer_id", marker.ProducerID).Bool("committed", asked[marker.ProducerID].Committed).
					Msg("ended a transaction by force")
			}
		}
	}
}
