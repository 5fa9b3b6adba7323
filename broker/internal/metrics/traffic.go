package metrics

import (
	"time"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// emitTraffic leaves out the APIs that have had no request, which are most of them.
func (s scrape) emitTraffic() {
	var (
		latency = describe("request_duration_seconds",
			"Time from having read a request to having its reply, long polls included.", "api", "from")
		received = describe("received_bytes_total", "Bytes of requests.", "api", "from")
		sent     = describe("sent_bytes_total", "Bytes of replies.", "api", "from")
	)
	s.Server.EachTraffic(func(api string, peer bool, traffic *server.Traffic) {
		if traffic.Received.Load() == 0 {
			return
		}
		from := "client"
		if peer {
			from = "broker"
		}

		s.histogramOf(latency, server.LatencyBounds[:], traffic.Latency[:], time.Duration(traffic.Total.Load()), api, from)
		s.counterOf(received, float64(traffic.Received.Load()), api, from)
		s.counterOf(sent, float64(traffic.Sent.Load()), api, from)
	})
	s.gauge("connections", "Open connections, from clients and brokers.", float64(s.Server.Connections()))

	throttled := describe("quota_throttled_seconds_total", "Time for which quotas have held connections back.", "quota")
	for _, quota := range image.QuotaKeys() {
		s.counterOf(throttled, s.Server.Throttled(quota).Seconds(), quota)
	}
	delayed, refused := s.Server.ConnectionRateCounts()
	s.counterOf(throttled, delayed.Seconds(), "max.connection.creation.rate")
	s.counterOf(describe("quota_refused_connections_total", "Connections that connection_creation_rate has closed."), float64(refused))
}
