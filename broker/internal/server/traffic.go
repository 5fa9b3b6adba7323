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
	Received, Sent atomic.Int64 // Bytes.
	// Latency counts requests by the time from having been read to having a
	// reply. The last bucket has no bound.
	Latency [len(LatencyBounds) + 1]atomic.Uint64
	Total   atomic.Int64 // The sum of those times.
}

// EachTraffic calls f with the counters of every API.
func (s *Server) EachTraffic(f func(api string, peer bool, t *Traffic)) {
	for key, api := range s.apis {
		if api.Handle != nil {
			f(api.Name(), false, &s.traffic[key].clients)
			f(api.Name(), true, &s.traffic[key].peers)
		}
	}
}

type apiTraffic struct{ clients, peers Traffic }

// meter follows one request.
type meter struct {
	traffic *Traffic
	start   time.Duration // Since server.started.
}

func (c *conn) startMeter(key int16, size int) meter {
	t := &c.server.traffic[key].clients
	if c.session.Peer {
		t = &c.server.traffic[key].peers
	}
	t.Received.Add(int64(size))
	return meter{t, time.Since(c.server.started)}
}

func (c *conn) stopMeter(m meter, sent int) {
	took, bucket := time.Since(c.server.started)-m.start, 0
	for bucket < len(LatencyBounds) && took > LatencyBounds[bucket] {
		bucket++
	}
	m.traffic.Latency[bucket].Add(1)
	m.traffic.Total.Add(int64(took))
	m.traffic.Sent.Add(int64(sent))
}
