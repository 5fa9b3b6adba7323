package metrics

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	dto "github.com/prometheus/client_model/go"
)

// A scrape builds its series in the form in which they are encoded. Prometheus's registry would hash, check and sort each of them,
// which takes several times as long. So nothing but the tests checks that no series is emitted twice.

// descriptor is one metric in one scrape.
type descriptor struct {
	family dto.MetricFamily
	// labels is sorted by name, as Prometheus expects.
	labels []label
}

type label struct {
	name string
	// position is where the emitting methods take the label's value.
	position int
}

// describe gives a name the prefix that all Klamm's metrics have. The result serves one scrape.
func describe(name, help string, labels ...string) *descriptor {
	desc := &descriptor{family: dto.MetricFamily{Name: new("klamm_" + name), Help: &help}}
	for position, name := range labels {
		desc.labels = append(desc.labels, label{name, position})
	}
	slices.SortFunc(desc.labels, func(a, b label) int { return cmp.Compare(a.name, b.name) })
	return desc
}

// emit adds a series, whose value the caller then sets. Label values must be UTF-8, so those from outside must be cleaned first.
func (s scrape) emit(desc *descriptor, kind dto.MetricType, values []string) *dto.Metric {
	if len(desc.family.Metric) == 0 {
		desc.family.Type = new(kind)
		*s.families = append(*s.families, &desc.family)
	}
	series := &dto.Metric{Label: make([]*dto.LabelPair, len(desc.labels))}
	for i := range desc.labels {
		series.Label[i] = &dto.LabelPair{Name: &desc.labels[i].name, Value: new(values[desc.labels[i].position])}
	}
	desc.family.Metric = append(desc.family.Metric, series)
	return series
}

// gauge emits a gauge that has no labels.
func (s scrape) gauge(name, help string, value float64) {
	s.gaugeOf(describe(name, help), value)
}

// gaugeOf emits one series of a gauge.
func (s scrape) gaugeOf(desc *descriptor, value float64, labels ...string) {
	s.emit(desc, dto.MetricType_GAUGE, labels).Gauge = &dto.Gauge{Value: &value}
}

// counterOf is gaugeOf for a counter.
func (s scrape) counterOf(desc *descriptor, value float64, labels ...string) {
	s.emit(desc, dto.MetricType_COUNTER, labels).Counter = &dto.Counter{Value: &value}
}

// histogramOf emits one series of a histogram of times. counts has each event in one bucket, while Prometheus wants it in that and
// all higher ones. The last of counts has no bound, and shows only in the total count.
func (s scrape) histogramOf(desc *descriptor, bounds []time.Duration, counts []atomic.Uint64, total time.Duration, labels ...string) {
	histogram := &dto.Histogram{SampleSum: new(total.Seconds())}
	var count uint64
	for i := range counts {
		count += counts[i].Load()
		if i < len(bounds) {
			histogram.Bucket = append(histogram.Bucket, &dto.Bucket{UpperBound: new(bounds[i].Seconds()), CumulativeCount: new(count)})
		}
	}
	histogram.SampleCount = &count
	s.emit(desc, dto.MetricType_HISTOGRAM, labels).Histogram = histogram
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
