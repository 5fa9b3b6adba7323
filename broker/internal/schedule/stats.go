package schedule

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// lateAfter is how long past its time an undelivered record counts as late.
const lateAfter = time.Second

// stats sums up some partitions.
type stats struct {
	// pending counts the records that are committed and not delivered, and late those of them that fell due over lateAfter ago.
	pending, late int
	// lateness is how long ago the oldest pending record fell due, if any has.
	lateness time.Duration
	// firstDueMs is the time of the first pending record, if there is one.
	firstDueMs int64
	// loading counts the partitions that are still replaying their logs. Their records are not counted.
	loading int
	// delivered counts records since the broker's start.
	delivered int64
}

// Collector returns the metrics of the partitions that this broker leads. They are worked out at each scrape.
func (m *Manager) Collector() prometheus.Collector { return collector{m} }

type collector struct{ manager *Manager }

// Describe names nothing, which makes the registry check each scrape instead.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("klamm_"+name, help, nil, nil), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	total := c.manager.stats()
	refused := c.manager.limit.refusedBatches.Load()

	emit(gauge, "schedule_pending_records", "Undelivered records in the schedule partitions that this broker leads.",
		float64(total.pending))
	emit(gauge, "schedule_late_records", "Those of them that fell due over a second ago.", float64(total.late))
	emit(gauge, "schedule_lateness_seconds", "How long ago the oldest of them fell due, or 0.", total.lateness.Seconds())
	emit(gauge, "schedule_loading_partitions", "Schedule partitions whose records are not counted yet.", float64(total.loading))
	emit(counter, "schedule_delivered_records_total", "Records that this broker's schedules have delivered.", float64(total.delivered))
	emit(counter, "schedule_refused_batches_total", "Batches that schedule.max.pending.records has turned away.", float64(refused))
}

func (m *Manager) stats() stats {
	now := m.opts.Clock.Now()

	m.mu.Lock()
	defer m.mu.Unlock()
	total := stats{delivered: m.deliveredBefore}
	for _, led := range m.led {
		led.addStats(&total, now)
	}
	return total
}

func (r *runner) addStats(total *stats, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	total.delivered += r.deliveredRecords
	if !r.loaded {
		total.loading++
		return
	}

	lateMs := now.Add(-lateAfter).UnixMilli()
	if first := r.state.firstDue(); first != nil {
		total.noteDue(first.dueMs(), now)
	}
	total.pending += r.state.pending
	total.late += r.state.countDue(lateMs)

	// To the state, fired records are finished. To a user they are pending until the target has them.
	if !r.hasOpenDelivery() {
		return
	}
	for _, e := range r.state.delivery.entries {
		total.noteDue(e.dueMs(), now)
		total.pending++
		if e.dueMs() <= lateMs {
			total.late++
		}
	}
}

// noteDue must be called before the record is counted as pending.
func (s *stats) noteDue(dueMs int64, now time.Time) {
	if s.pending == 0 || dueMs < s.firstDueMs {
		s.firstDueMs = dueMs
	}
	s.lateness = max(s.lateness, now.Sub(time.UnixMilli(dueMs)))
}

func (r *runner) deliveredCount() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deliveredRecords
}
