package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

const (
	// scrapeTimeout is below the 10 s after which Prometheus gives up by default.
	scrapeTimeout = 8 * time.Second
	// maxScrapes is how many scrapes may run at once. Further ones get status 503.
	maxScrapes = 4
)

// Source is the broker that is measured.
type Source struct {
	*api.Handlers
	Server *server.Server
	// Dial connects to any broker, this one included.
	Dial          link.Dialer
	ReadableAfter inspect.ReadableAfter
	// Certificates returns those of all the broker's ports.
	Certificates func() []auth.Certificate
	// Collectors are those of features that supply their own metrics.
	Collectors []prometheus.Collector
}

// Handler serves the metrics of source. It has a registry of its own, so that one process can run several brokers.
func Handler(source Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(collector{source})
	registry.MustRegister(source.Collectors...)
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

	s := scrape{Source: c.Source, view: view, out: out}
	s.emitTraffic()

	cluster := view.Health(ctx, c.Meta.ControllerID(), func(string) bool { return true })
	s.emitFindings(cluster)
	s.emitSickness()
	s.emitPartitions(cluster)
	s.emitRaft()

	s.emitDisk()
	s.emitCertificates()
	s.emitTransactions(ctx)
	s.emitLimits(ctx)
	// Lag comes last because it takes longest, so that the timeout costs nothing else.
	s.emitLag(ctx)
}

// scrape is one call of Collect.
type scrape struct {
	Source
	view *inspect.View
	out  chan<- prometheus.Metric
}

// describe gives a name the prefix that all Klamm's metrics have.
func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("klamm_"+name, help, labels, nil)
}

// gauge emits a gauge that has no labels.
func (s scrape) gauge(name, help string, value float64) {
	s.gaugeOf(describe(name, help), value)
}

// gaugeOf emits one series of a gauge. It panics on a label that is not UTF-8, so labels from outside must be cleaned first.
func (s scrape) gaugeOf(desc *prometheus.Desc, value float64, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

// counterOf is gaugeOf for a counter.
func (s scrape) counterOf(desc *prometheus.Desc, value float64, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
