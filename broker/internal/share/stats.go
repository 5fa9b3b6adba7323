package share

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol/private"
)

// logLinesPerMinute bounds each kind of line about dead records, for all groups together.
const logLinesPerMinute = 20

// deadStats counts and logs what has become of dead records since the broker's start.
type deadStats struct {
	written atomic.Int64
	// These are for records without a letter. Each has a log of its own, so that many rejections cannot hide a record that was
	// given up without any consumer's word.
	rejected, exhausted dropStats
	stallLog, bareLog   zerolog.Logger
}

type dropStats struct {
	count atomic.Int64
	log   zerolog.Logger
}

func (s *deadStats) init(log zerolog.Logger) {
	for _, sampled := range []*zerolog.Logger{&s.rejected.log, &s.exhausted.log, &s.stallLog, &s.bareLog} {
		*sampled = log.Sample(&zerolog.BurstSampler{Burst: logLinesPerMinute, Period: time.Minute})
	}
}

func (p *partition) topic() string { return p.leader.Partition().ID().Topic }

func (p *partition) identify(line *zerolog.Event) *zerolog.Event {
	return line.Str("group", p.group).Str("topic", p.topic()).Int32("partition", p.ref.Partition)
}

// reportDropped counts and logs records that were finished without a letter.
func (p *partition) reportDropped(dropped []sharestate.DeadRecord) {
	for _, r := range dropped {
		stats, message := &p.manager.deadStats.exhausted, "gave up a record after its last delivery; the group has no dead-letter topic"
		if r.Cause == sharestate.Rejected {
			stats, message = &p.manager.deadStats.rejected, "a consumer rejected a record; the group has no dead-letter topic"
		}
		stats.count.Add(1)
		p.identify(stats.log.Warn()).Int64("offset", r.Offset).Int16("deliveries", r.Deliveries).Msg(message)
	}
}

func (p *partition) reportStall(cause error) {
	p.identify(p.manager.deadStats.stallLog.Warn()).Int("letters", p.unwrittenLetters()).Err(cause).
		Msg("dead letters are waiting, and will hold up the share group")
}

func (p *partition) unwrittenLetters() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window == nil {
		return 0
	}
	return p.window.Dead()
}

// Locks counts a group's locked and waiting records on the partitions that this broker leads.
func (m *Manager) Locks(groupID string) (list []private.PartitionLocks) {
	for _, p := range m.partitionsOf(groupID) {
		counts := private.PartitionLocks{Topic: p.topic(), Partition: p.ref.Partition}
		p.mu.Lock()
		if p.window != nil && p.ended() == nil {
			counts.Locked, counts.Waiting = p.window.Count(sharestate.Locked), p.window.Count(sharestate.Waiting)
			list = append(list, counts)
		}
		p.mu.Unlock()
	}
	return list
}

// Collector returns the metrics of the dead records on the partitions that this broker leads.
func (m *Manager) Collector() prometheus.Collector { return collector{m} }

type collector struct{ *Manager }

// Describe names nothing, which makes the registry check each scrape instead.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	var (
		waiting = prometheus.NewDesc("klamm_share_dead_letters_waiting", "Dead letters that are not written yet.", nil, nil)
		written = prometheus.NewDesc("klamm_share_dead_letters_total", "Dead letters that this broker has written.", nil, nil)
		dropped = prometheus.NewDesc("klamm_share_dropped_records_total",
			"Records that share groups without a dead-letter topic have given up.", []string{"reason"}, nil)
	)
	unwritten := 0
	c.mu.Lock()
	for _, partitions := range c.partitions {
		for _, p := range partitions {
			unwritten += p.unwrittenLetters()
		}
	}
	c.mu.Unlock()

	out <- prometheus.MustNewConstMetric(waiting, prometheus.GaugeValue, float64(unwritten))
	out <- prometheus.MustNewConstMetric(written, prometheus.CounterValue, float64(c.deadStats.written.Load()))
	out <- prometheus.MustNewConstMetric(dropped, prometheus.CounterValue, float64(c.deadStats.rejected.count.Load()), "rejected")
	out <- prometheus.MustNewConstMetric(dropped, prometheus.CounterValue, float64(c.deadStats.exhausted.count.Load()), "delivery_limit")
}
