package api

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/internal/systopic"
)

// WriteTxnMarkers v1-2. Coordinators send it on the peer port. On a client port
// it is how Kafka's transactions tool aborts a hanging transaction.

func (h *Handlers) writeTxnMarkers(ctx context.Context, r *server.Request, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	markers := txn.DecodeMarkers(req, r.Peer)
	errs := h.WriteMarkers(ctx, markers)
	for i, m := range markers {
		if errs[i] == nil || r.Peer {
			continue
		}
		// Kafka looks no further than its own replicas here.
		if _, err := h.Replicas.Lookup(replica.Ref{Topic: m.Topic, Partition: m.Partition}); err != nil {
			errs[i] = kerr.UnknownTopicOrPartition
		}
	}
	return txn.MarkersResponse(req, errs)
}

// maxMarkerWaits bounds the group shards that one call waits for at once.
const maxMarkerWaits = 64

// WriteMarkers ends transactions on partitions that this broker leads, and
// returns one error or nil for each marker. A marker for __consumer_offsets goes
// through the group coordinator, which holds the pending offsets.
func (h *Handlers) WriteMarkers(ctx context.Context, markers []replica.Marker) []error {
	errs := make([]error, len(markers))
	var plain []replica.Marker
	var plainAt []int
	var offsets sync.WaitGroup
	slots := make(chan struct{}, maxMarkerWaits)
	for i, m := range markers {
		if m.Topic != systopic.Offsets {
			plain, plainAt = append(plain, m), append(plainAt, i)
			continue
		}
		slots <- struct{}{}
		offsets.Go(func() {
			errs[i] = h.Groups.WriteMarker(ctx, m)
			<-slots
		})
	}
	for i, err := range h.Replicas.WriteMarkers(ctx, plain) {
		if err == nil && plain[i].Commit {
			err = h.Schedules.AwaitNotices(ctx, plain[i].Topic, plain[i].Partition)
		}
		errs[plainAt[i]] = err
	}
	offsets.Wait()
	return errs
}
