package metrics

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
)

// maxLagSeries bounds the pairs of group and topic that one broker reports.
const maxLagSeries = 5000

type lagLabels struct{ group, topic string }

// lagSeries is a group's lag on a topic, summed over the partitions.
type lagSeries struct {
	lagLabels
	records int64 // It is inspect.Unknown if that of any partition is.
	age     time.Duration
	hasAge  bool
}

// emitLag reports the groups that this broker coordinates, so each group is in one broker's metrics.
func (s scrape) emitLag(ctx context.Context) {
	var (
		records = describe("group_lag_records", "Records that a group has yet to commit, over a topic's partitions.", "group", "topic")
		seconds = describe("group_lag_seconds", "Age of the oldest of those records.", "group", "topic")
	)
	selection := s.selectGroups(ctx)
	lags, unanswered := s.view.Lags(ctx, selection.toLookUp)
	s.view.AddAges(ctx, lags, s.ReadableAfter)
	lags = append(lags, selection.summed...)

	series, omitted := sumLags(lags, maxLagSeries)
	for _, lag := range series {
		s.gaugeOf(records, float64(lag.records), lag.group, lag.topic)
		if lag.hasAge {
			s.gaugeOf(seconds, lag.age.Seconds(), lag.group, lag.topic)
		}
	}

	omitted += selection.omitted
	unknown := countUnknownGroups(lags, unanswered) + selection.unknown
	s.gauge("groups", "Groups that this broker coordinates.", float64(selection.total))
	s.gauge("group_lag_omitted", "Pairs of group and topic left out of the lag metrics, which keep those most behind.", float64(omitted))
	s.gauge("group_lag_unknown", "Groups for which some lag is not known, and so not reported.", float64(unknown))
	s.gauge("group_lag_unreachable_brokers", "Brokers whose partitions are missing from the lag metrics.", float64(len(s.view.Failures())))
}

func countUnknownGroups(lags []inspect.Lag, unanswered map[string]bool) int {
	groups := maps.Clone(unanswered)
	for _, lag := range lags {
		if lag.Records == inspect.Unknown {
			groups[lag.Group] = true
		}
	}
	return len(groups)
}

// sumLags returns up to limit series, those with the most records, and how many more there were. A sum that lacks a partition is in
// neither, since it would be too low.
func sumLags(lags []inspect.Lag, limit int) (series []lagSeries, omitted int) {
	sums := make(map[lagLabels]lagSeries)
	for _, lag := range lags {
		labels := lagLabels{group: groupLabel(lag.Group), topic: lag.Topic}
		sum := sums[labels]
		sum.lagLabels = labels
		sum.add(lag)
		sums[labels] = sum
	}
	maps.DeleteFunc(sums, func(_ lagLabels, sum lagSeries) bool { return sum.records == inspect.Unknown })

	series = slices.SortedFunc(maps.Values(sums), func(a, b lagSeries) int {
		return cmp.Or(cmp.Compare(b.records, a.records), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	kept := min(len(series), limit)
	return series[:kept], len(series) - kept
}

func (s *lagSeries) add(partition inspect.Lag) {
	// A partition with no lag has the age 0, which says nothing of the age of the others.
	partitionIsAged := partition.HasAge && partition.Records > 0
	sumIsAged := s.hasAge && s.records > 0
	caughtUp := s.records+partition.Records == 0

	s.hasAge = partitionIsAged || sumIsAged || caughtUp
	s.age = max(s.age, partition.Age)
	s.records = inspect.AddRecords(s.records, partition.Records)
}

// groupLabel cuts a group ID to 255 characters and replaces its invalid bytes. An ID may be any 32,767 bytes, and a label must be
// UTF-8. Groups whose labels come out the same are summed.
func groupLabel(id string) string {
	return string([]rune(fmt.Sprintf("%.255s", id)))
}
