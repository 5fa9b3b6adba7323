package metrics

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
)

// maxLagSeries bounds the pairs of group and topic that one broker reports.
const maxLagSeries = 5000

type lagLabels struct{ group, topic string }

type lagSeries struct {
	lagLabels
	records int64
	age     time.Duration
	hasAge  bool
}

func (s scrape) lag(ctx context.Context, view *inspect.View) {
	var (
		records = desc("group_lag_records", "Records that a group has yet to commit, over a topic's partitions.", "group", "topic")
		seconds = desc("group_lag_seconds", "Age of the oldest of those records.", "group", "topic")
	)
	list := s.shortlist(ctx, view)
	lags, unanswered := view.Lags(ctx, list.groups)
	view.AddAges(ctx, lags)
	lags = append(lags, list.summed...)
	series, omitted := sumLags(lags, maxLagSeries)
	for _, l := range series {
		s.out <- prometheus.MustNewConstMetric(records, prometheus.GaugeValue, float64(l.records), l.group, l.topic)
		if l.hasAge {
			s.out <- prometheus.MustNewConstMetric(seconds, prometheus.GaugeValue, l.age.Seconds(), l.group, l.topic)
		}
	}
	s.gauge("groups", "Groups that this broker coordinates.", float64(list.total))
	s.gauge("group_lag_omitted", "Pairs of group and topic left out of the lag metrics, which keep those most behind.", float64(omitted+list.omitted))
	s.gauge("group_lag_unknown", "Groups for which some lag is not known, and so not reported.", float64(countUnknown(lags, unanswered)+list.unknown))
	s.gauge("group_lag_unreachable_brokers", "Brokers whose partitions are missing from the lag metrics.", float64(len(view.Failures())))
}

func countUnknown(lags []inspect.Lag, unanswered map[string]bool) int {
	groups := maps.Clone(unanswered)
	for _, l := range lags {
		if l.Records == inspect.Unknown {
			groups[l.Group] = true
		}
	}
	return len(groups)
}

// sumLags keeps the limit series with the most records. A sum that lacks a partition is left out, since it would be too low.
func sumLags(lags []inspect.Lag, limit int) (series []lagSeries, omitted int) {
	sums := make(map[lagLabels]lagSeries)
	for _, l := range lags {
		// A label must be UTF-8, and a group ID may be any 32,767 bytes.
		labels := lagLabels{string([]rune(fmt.Sprintf("%.255s", l.Group))), l.Topic}
		sum := sums[labels]
		// A partition with no lag says nothing of the age of the others.
		hasAge := l.HasAge && l.Records > 0 || sum.hasAge && sum.records > 0 || sum.records+l.Records == 0
		sums[labels] = lagSeries{labels, inspect.AddRecords(sum.records, l.Records), max(sum.age, l.Age), hasAge}
	}
	maps.DeleteFunc(sums, func(_ lagLabels, sum lagSeries) bool { return sum.records == inspect.Unknown })
	series = slices.SortedFunc(maps.Values(sums), func(a, b lagSeries) int {
		return cmp.Or(cmp.Compare(b.records, a.records), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	kept := min(len(series), limit)
	return series[:kept], len(series) - kept
}
