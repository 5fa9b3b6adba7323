package metrics

import (
	"time"

	"github.com/klamm-mq/klamm/internal/objectstore"
)

// emitTiering reports nothing unless tiered storage is on. Each partition counts on its leader.
func (s scrape) emitTiering() {
	if s.Tiers == nil {
		return
	}
	var (
		requests = describe("remote_requests_total", "Requests to the object store. A listing counts once.", "operation")
		failures = describe("remote_request_failures_total", "Requests to the object store that have failed or stalled.", "operation")
		moved    = describe("remote_transferred_bytes_total", "Bytes that were sent to the object store, or received from it.", "operation")
	)
	for operation := range objectstore.Operations {
		counts := &s.Tiers.Store.Counts[operation]
		s.counterOf(requests, float64(counts.Requests.Load()), operation.String())
		s.counterOf(failures, float64(counts.Failures.Load()), operation.String())
		if operation == objectstore.Put || operation == objectstore.Get {
			s.counterOf(moved, float64(counts.Bytes.Load()), operation.String())
		}
	}

	var stored, pending, lagMs int64
	for _, p := range s.Tiers.Describe("") {
		stored, pending, lagMs = stored+p.RemoteBytes, pending+p.Leader.PendingBytes, max(lagMs, p.Leader.LagMs)
	}
	s.gauge("remote_log_bytes", "Bytes that the bucket holds of the partitions that this broker leads.", float64(stored))
	s.gauge("remote_upload_pending_bytes", "About how many bytes of those partitions wait for their upload.", float64(pending))
	s.gauge("remote_upload_lag_seconds", "Age of the oldest record that waits.", (time.Duration(lagMs) * time.Millisecond).Seconds())
	s.gauge("remote_cache_bytes", "Disk space of the records that were read from the bucket.", float64(s.Replicas.Remote.CachedBytes()))
}
