package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/watchdog"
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
	SyncTimes *watchdog.SyncTimes
	// Dial connects to any broker, this one included.
	Dial          link.Dialer
	ReadableAfter inspect.ReadableAfter
	// Certificates returns those of all the broker's ports.
	Certificates func() []auth.Certificate
	// Logins returns the figures of each SASL listener.
	Logins func() []auth.LoginStats
	// Collectors are those of features that supply their own metrics.
	Collectors []prometheus.Collector
}

// Handler serves the metrics of source. It has a registry of its own, so that one process can run several brokers.
func Handler(source Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(source.Collectors...)
	all := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := registry.Gather()
		return append(families, source.gather()...), err
	})
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// gather returns Klamm's own metrics.
func (source Source) gather() (families []*dto.MetricFamily) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	view := inspect.Open(source.Images.Current(), source.Dial).WithReplicas(source.Replicas)
	defer view.Close()

	s := scrape{Source: source, view: view, families: &families}
	s.emitTraffic()
	s.emitTopics()
	s.emitChanges()

	cluster := view.Health(ctx, s.Meta.ControllerID(), func(string) bool { return true })
	s.emitFindings(cluster)
	s.emitSickness()
	s.emitPartitions(cluster)
	s.emitRaft()
	s.emitBalance()
	s.emitMirrors()

	s.emitDisk()
	s.emitTiering()
	s.emitCertificates()
	s.emitLogins()
	s.emitAudit()
	s.emitTransactions(ctx)
	s.emitSchemaValidation()
	s.emitLimits(ctx)
	// Lag comes last because it takes longest, so that the timeout costs nothing else.
	s.emitLag(ctx)
	return families
}

// scrape is one call of gather.
type scrape struct {
	Source
	view *inspect.View
	// families has the metrics that have been emitted so far.
	families *[]*dto.MetricFamily
}
