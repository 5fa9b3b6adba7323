package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-mq/klamm/broker/internal/server"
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

		count, buckets := cumulativeBuckets(traffic)
		totalSeconds := time.Duration(traffic.Total.Load()).Seconds()
		s.out <- prometheus.MustNewConstHistogram(latency, count, totalSeconds, buckets, api, from)
		s.counterOf(received, float64(traffic.Received.Load()), api, from)
		s.counterOf(sent, float64(traffic.Sent.Load()), api, from)
	})
	s.gauge("connections", "Open connections, from clients and brokers.", float64(s.Server.Connections()))
}

// cumulativeBuckets converts the server's latency counts. The server counts a request in one bucket, while Prometheus wants it in
// that and all higher ones. The server's last bucket has no bound, and shows only in the total count.
func cumulativeBuckets(traffic *server.Traffic) (count uint64, buckets map[float64]uint64) {
	buckets = make(map[float64]uint64)
	for i := range traffic.Latency {
		count += traffic.Latency[i].Load()
		if i < len(server.LatencyBounds) {
			buckets[server.LatencyBounds[i].Seconds()] = count
		}
	}
	return count, buckets
}
