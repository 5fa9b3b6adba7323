package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
)

func (s scrape) limits(ctx context.Context) {
	var (
		used    = desc("limit_used", "How much of a limit this broker uses.", "setting")
		allowed = desc("limit_allowed", "How much that limit allows on this broker.", "setting")
		refused = desc("limit_refusals_total", "Requests that the limit has refused.", "setting")
		evicted = desc("groups_evicted_total", "Abandoned groups whose offsets were deleted early, to make room for other groups.")
		paced   = desc("produce_paced_seconds_total", "Time that producers' batches have waited for followers to catch up.")
	)
	usages := []fairshare.Usage{s.Produce.ProducerUsage(), s.Txns.Usage(), s.Groups.Memory()}
	if groups, err := s.Groups.Count(ctx); err == nil { // While a shard loads, a gap is truer than a low count.
		usages = append(usages, groups)
	}
	for _, u := range usages {
		s.out <- prometheus.MustNewConstMetric(used, prometheus.GaugeValue, float64(u.Used), u.Setting)
		s.out <- prometheus.MustNewConstMetric(allowed, prometheus.GaugeValue, float64(u.Limit), u.Setting)
		s.out <- prometheus.MustNewConstMetric(refused, prometheus.CounterValue, float64(u.Refused), u.Setting)
	}
	s.out <- prometheus.MustNewConstMetric(evicted, prometheus.CounterValue, float64(s.Groups.Evicted()))
	s.out <- prometheus.MustNewConstMetric(paced, prometheus.CounterValue, s.Replicas.PacedTime().Seconds())
}
