package registry

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// replyCounts counts the replies on this broker's registry port, by the first digit of their status.
type replyCounts [6]atomic.Int64

func (c *replyCounts) add(status int) { c[status/100].Add(1) }

// Collector returns the registry's metrics.
func (s *Service) Collector() prometheus.Collector { return collector{s} }

type collector struct{ *Service }

// Describe names nothing, because which metrics there are depends on whether the broker leads.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	if c.opts.Config().ServesRegistry() {
		requests := prometheus.NewDesc("klamm_registry_requests_total", "Calls that the registry's port has answered.",
			[]string{"status"}, nil)
		for _, class := range []int{2, 4, 5} {
			count := float64(c.replies[class].Load())
			metrics <- prometheus.MustNewConstMetric(requests, prometheus.CounterValue, count, strconv.Itoa(class)+"xx")
		}
	}

	var subjects, versions, bytes float64
	err := c.shards.DoWithoutWait(context.Background(), 0, func(m *machine) error {
		subjects, versions, bytes = float64(len(m.subjects)), float64(m.versions), float64(m.bytes)
		return nil
	})
	if err != nil {
		return // This broker does not lead the topic, or is loading it, so the numbers are not known.
	}
	gauge := func(name, help string, value float64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("klamm_registry_"+name, help, nil, nil), prometheus.GaugeValue, value)
	}
	gauge("subjects", "Subjects in the schema registry, soft-deleted ones included.", subjects)
	gauge("versions", "Their versions.", versions)
	gauge("bytes", "What the registry holds, as schema.registry.max.bytes counts it.", bytes)
	gauge("max_bytes", "The setting schema.registry.max.bytes.", float64(c.opts.Config().SchemaRegistryMaxBytes))
}
