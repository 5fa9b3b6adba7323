package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
)

// WriteTxnMarkers v1-2. Coordinators send it on the peer port. On a client port
// it is how Kafka's transactions tool aborts a hanging transaction.

func (h *Handlers) writeTxnMarkers(ctx context.Context, r *server.Request, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	markers := txn.DecodeMarkers(req, r.Peer)
	errs := h.Produce.WriteMarkers(ctx, markers)
	for i, m := range markers {
		if errs[i] == nil || r.Peer {
			continue
		}
		// Kafka looks no further than its own replicas here.
		_, err := h.Replicas.Lookup(replica.Ref{Topic: m.Topic, Partition: m.Partition})
		if err != nil {
			errs[i] = kerr.UnknownTopicOrPartition
		}
	}
	return txn.MarkersResponse(req, errs)
}
