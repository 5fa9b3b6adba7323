package server

import (
	"sync/atomic"
	"time"
)

// LatencyBounds are the upper bounds of the buckets in Traffic.Latency.
var LatencyBounds = [...]time.Duration{
	100 * time.Microsecond, 500 * time.Microsecond, 2500 * time.Microsecond, 10 * time.Millisecond,
	50 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

// Traffic counts the requests of one API, from clients or from peers.
type Traffic struct {
	// Received and Sent are in bytes.
	Received, Sent atomic.Int64
	// Latency counts requests by the time from having been read to having a reply. The last bucket has no bound.
	Latency [len(LatencyBounds) + 1]atomic.Uint64
	// Total is the sum of those times, in nanoseconds.
	Total atomic.Int64
}

type apiTraffic struct{ clients, peers Traffic }

// EachTraffic calls visit with the counters of every API, once for clients and once for peers.
func (s *Server) EachTraffic(visit func(api string, peer bool, traffic *Traffic)) {
	for slot, api := range s.apis {
		if api.Handle != nil {
			visit(api.Name(), false, &s.traffic[slot].clients)
			visit(api.Name(), true, &s.traffic[slot].peers)
		}
	}
}

// meter measures one request.
type meter struct {
	traffic *Traffic
	// start is a duration since the server started.
	start         time.Duration
	receivedBytes int
}

func (c *conn) startMeter(key int16, receivedBytes int) meter {
	traffic := &c.server.traffic[slotOf(key)].clients
	if c.session.Peer {
		traffic = &c.server.traffic[slotOf(key)].peers
	}
	traffic.Received.Add(int64(receivedBytes))
	return meter{traffic: traffic, start: c.server.now(), receivedBytes: receivedBytes}
}

func (c *conn) stopMeter(m meter, sentBytes int) {
	latency := c.server.now() - m.start
	bucket := 0
	for bucket < len(LatencyBounds) && latency > LatencyBounds[bucket] {
		bucket++
	}

	m.traffic.Latency[bucket].Add(1)
	m.traffic.Total.Add(int64(latency))
	m.traffic.Sent.Add(int64(sentBytes))
	c.session.Meter.CountRequest(m.receivedBytes, sentBytes)
}
