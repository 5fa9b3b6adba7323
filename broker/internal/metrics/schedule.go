package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
)

func (s scrape) schedules() {
	stats := s.Schedules.Stats(s.Schedules.Clock.Now())
	s.gauge("schedule_pending_records", "Undelivered records in the schedule partitions that this broker leads.", float64(stats.Pending))
	s.gauge("schedule_late_records", "Those of them that fell due over a second ago.", float64(stats.Late))
	s.gauge("schedule_lateness_seconds", "How long ago the oldest of them fell due, or 0.", stats.Lateness.Seconds())
	s.gauge("schedule_loading_partitions", "Schedule partitions whose records are not counted yet.", float64(stats.Loading))
	delivered := desc("schedule_delivered_records_total", "Records that this broker's schedules have delivered.")
	s.out <- prometheus.MustNewConstMetric(delivered, prometheus.CounterValue, float64(stats.Delivered))
	refused := desc("schedule_refused_batches_total", "Batches that schedule.max.pending.records has turned away.")
	s.out <- prometheus.MustNewConstMetric(refused, prometheus.CounterValue, float64(stats.Refused))
}
