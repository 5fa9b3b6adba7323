// Package metrics serves a broker's Prometheus metrics. Everything is read at the
// time of a scrape from counters that the other packages keep anyway, so an
// unscraped broker pays nothing.
package metrics

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/schedule"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// scrapeTimeout is below the 10 s after which Prometheus gives up by default.
	scrapeTimeout = 8 * time.Second
	maxScrapes    = 4
)

// Source is the broker that is measured.
type Source struct {
	*api.Handlers
	Server    *server.Server
	Schedules *schedule.Manager
	Dial      inspect.Dialer
	// Certificates returns those of all the broker's ports.
	Certificates func() []auth.Certificate
}

// Handler serves the metrics of s.
func Handler(s Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector{s})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

type collector struct{ Source }

// Describe names nothing, which makes the registry check each scrape instead.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	view := inspect.Open(c.Images.Current(), c.Dial)
	defer view.Close()
	s := scrape{c.Source, out}
	s.traffic()
	cluster := view.Health(ctx, c.Meta.ControllerID(), func(string) bool { return true })
	s.findings(cluster)
	s.partitions(view.Image, cluster)
	s.raft(view.Image)
	s.disk()
	s.schedules()
	s.certificates()
	s.transactions(ctx)
	s.limits(ctx)
	s.lag(ctx, view)
}

type scrape struct {
	Source
	out chan<- prometheus.Metric
}

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("klamm_"+name, help, labels, nil)
}

func (s scrape) gauge(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(desc(name, help), prometheus.GaugeValue, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s scrape) traffic() {
	var (
		latency  = desc("request_duration_seconds", "Time from having read a request to having its reply, long polls included.", "api", "from")
		received = desc("received_bytes_total", "Bytes of requests.", "api", "from")
		sent     = desc("sent_bytes_total", "Bytes of replies.", "api", "from")
	)
	s.Server.EachTraffic(func(api string, peer bool, t *server.Traffic) {
		if t.Received.Load() == 0 {
			return
		}
		from := "client"
		if peer {
			from = "broker"
		}
		var count uint64
		buckets := make(map[float64]uint64)
		for i := range t.Latency {
			if count += t.Latency[i].Load(); i < len(server.LatencyBounds) {
				buckets[server.LatencyBounds[i].Seconds()] = count
			}
		}
		s.out <- prometheus.MustNewConstHistogram(latency, count, time.Duration(t.Total.Load()).Seconds(), buckets, api, from)
		s.out <- prometheus.MustNewConstMetric(received, prometheus.CounterValue, float64(t.Received.Load()), api, from)
		s.out <- prometheus.MustNewConstMetric(sent, prometheus.CounterValue, float64(t.Sent.Load()), api, from)
	})
	s.gauge("connections", "Open connections, from clients and brokers.", float64(s.Server.Connections()))
}

func (s scrape) partitions(img *image.Image, cluster *health.Cluster) {
	fenced := 0
	for _, b := range img.Brokers() {
		if b.Fenced {
			fenced++
		}
	}
	var h health.Counts
	for t := range img.Topics() {
		for _, p := range t.Partitions {
			if p.Leader == s.NodeID {
				h.Add(inspect.Partition(img, t, p))
			}
		}
	}
	s.gauge("replicas", "Replicas assigned to this broker.", float64(img.Load(s.NodeID).Replicas))
	s.gauge("leader_partitions", "Partitions that this broker leads.", float64(h.Partitions))
	// Metadata that is out of date may still show trouble, but it cannot show that there is none.
	trouble := func(name, help string, count int) {
		if count > 0 || cluster.PartitionsKnown() {
			s.gauge(name, help, float64(count))
		}
	}
	trouble("under_replicated_partitions", "Partitions that this broker leads with a replica out of sync.", h.UnderReplicated)
	trouble("under_min_isr_partitions", "Partitions that this broker leads with too few in-sync replicas for acks=all.", h.UnderMinISR)
	trouble("offline_partitions", "Partitions in the cluster with no leader.", cluster.Offline)
	trouble("fenced_brokers", "Registered brokers that are stopped or silent.", fenced)
}

func (s scrape) raft(img *image.Image) {
	controller := s.Meta.ControllerID()
	s.gauge("brokers", "Registered brokers.", float64(len(img.Brokers())))
	s.gauge("raft_has_leader", "1 if this broker knows of a controller.", oneIf(controller >= 0))
	s.gauge("raft_is_leader", "1 if this broker is the controller.", oneIf(controller == s.NodeID))
	s.gauge("raft_term", "Raft's current term on this broker.", float64(s.Meta.Term()))
	s.gauge("raft_applied_index", "Raft index of the newest metadata that this broker has acted on.", float64(img.Index()))
	s.gauge("raft_voters", "Voters in the metadata quorum.", float64(len(img.Voters())))
	if spare, known := s.Meta.SpareVoters(); known {
		s.gauge("raft_spare_voters", "How many more voters can be lost before the quorum is.", float64(spare))
	}
}

func (s scrape) disk() {
	var size int64
	for _, log := range s.Replicas.Store.Logs() {
		size += log.Size()
	}
	s.gauge("log_bytes", "Bytes in this broker's partition logs.", float64(size))
	held, target := s.Replicas.Store.ReserveBytes()
	s.gauge("disk_reserve_bytes", "Space that is held back for a full disk.", float64(held))
	s.gauge("disk_reserve_target_bytes", "Space that is held back for a full disk when none of it is in use.", float64(target))
	total, free, err := s.Replicas.Store.Space()
	if err != nil {
		s.Log.Warn().Err(fmt.Errorf("disk space: %w", err)).Msg("a scrape lacks some metrics")
		return
	}
	s.gauge("disk_total_bytes", "Size of the data directory's file system.", float64(total))
	s.gauge("disk_free_bytes", "Free space on the data directory's file system.", float64(free))
}

func (s scrape) transactions(ctx context.Context) {
	open, _, err := s.Txns.List(ctx, txn.Filter{States: []string{"Ongoing", "PrepareCommit", "PrepareAbort"}, OlderThanMs: -1})
	if err != nil {
		return // The coordinator is loading. A gap is truer than a zero.
	}
	var oldest time.Duration
	for _, t := range open {
		if t.StartMs >= 0 {
			oldest = max(oldest, time.Since(time.UnixMilli(t.StartMs)))
		}
	}
	s.gauge("open_transactions", "Unfinished transactions that this broker coordinates.", float64(len(open)))
	s.gauge("oldest_open_transaction_seconds", "Age of the oldest of them.", oldest.Seconds())
}
