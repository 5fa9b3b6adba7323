package api

import "github.com/klamm-mq/klamm/broker/internal/server"

func (h *Handlers) dataAPIs() []server.API {
	return []server.API{
		serveInline(3, 13, h.produce),
		serveInline(4, 18, h.fetch),
		serve(1, 11, h.listOffsets),
		serve(2, 4, h.offsetForLeaderEpoch),
		serve(0, 2, h.deleteRecords),
		serve(0, 0, h.describeProducers),
		serve(1, 5, h.describeLogDirs),
		serve(1, 2, h.writeTxnMarkers),
	}
}
