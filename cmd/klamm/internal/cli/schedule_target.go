package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/schedules"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/private"
)

// This file has what the topic commands say of schedules. The brokers accept a target that cannot take records, since it may be about
// to be created or grown. So a mistyped one would otherwise show only when its first record is overdue.

// scheduleCounts is a schedule's part in the results of klamm schedule show and klamm topic describe. The sums leave out the
// partitions in Unknown.
type scheduleCounts struct {
	Target     string            `json:"target"`
	Pending    int               `json:"pending"`
	Overdue    int               `json:"overdue"`
	FirstDue   string            `json:"first_due,omitempty"`
	Obstacle   string            `json:"obstacle,omitempty"`
	Warning    string            `json:"warning,omitempty"`
	Partitions []partitionCounts `json:"partitions"`
	Unknown    []int32           `json:"unknown_partitions"`
}

type partitionCounts struct {
	Partition int32  `json:"partition"`
	Pending   int    `json:"pending"`
	Overdue   int    `json:"overdue"`
	FirstDue  string `json:"first_due,omitempty"`
}

func (s *session) countSchedule(ctx context.Context, summary schedules.Summary) *scheduleCounts {
	firstDue := func(pending int, ms int64) string {
		if pending == 0 {
			return ""
		}
		return timestamp(ms)
	}
	counts := &scheduleCounts{
		Target: summary.Target, Pending: summary.Pending, Overdue: summary.Overdue, Obstacle: summary.Obstacle,
		FirstDue: firstDue(summary.Pending, summary.FirstDueMs), Partitions: []partitionCounts{}, Unknown: orEmpty(summary.Unknown),
		Warning: s.targetFault(ctx, summary.Topic, summary.Target),
	}
	for _, p := range summary.Partitions {
		counts.Partitions = append(counts.Partitions, partitionCounts{p.Partition, p.Pending, p.Overdue, firstDue(p.Pending, p.FirstDueMs)})
	}
	return counts
}

// describeSchedule returns nil for a topic that is no schedule. Without the right to read its settings, only its leaders can tell.
func (s *session) describeSchedule(ctx context.Context, topic string, settings []setting, settingsKnown bool) *scheduleCounts {
	target := targetIn(settings)
	if target == "" && settingsKnown {
		return nil
	}
	summary, err := schedules.Describe(ctx, s.client, topic)
	if err != nil {
		s.remark("The counts of a schedule are left out: %v", err)
		return nil
	}
	if target != "" {
		summary.Target = target
	}
	if summary.Target == "" {
		return nil
	}
	return s.countSchedule(ctx, summary)
}

func targetIn(settings []setting) string {
	i := slices.IndexFunc(settings, func(s setting) bool { return s.Name == config.ScheduleTarget })
	if i < 0 {
		return ""
	}
	return settings[i].Value
}

func (c *scheduleCounts) addRows(head *table) *table {
	head.add("Target", c.Target)
	pending, overdue := fmt.Sprint(c.Pending), fmt.Sprint(c.Overdue)
	switch {
	case len(c.Partitions) == 0:
		pending, overdue = "unknown: no leader has counted them", "unknown"
	case len(c.Unknown) > 0:
		pending = fmt.Sprintf("at least %d, with no count from partition %s", c.Pending, formatCell(c.Unknown))
		overdue = "at least " + overdue
	}
	if c.FirstDue != "" {
		pending += "; the first is due at " + c.FirstDue
	}
	if c.Obstacle != "" {
		overdue += ": " + c.Obstacle
	}

	head.add("Pending", pending).add("Overdue", overdue)
	if c.Warning != "" {
		head.add("Warning", c.Warning)
	}
	return head
}

// targetFault says why a target cannot take all of a schedule's records. It is empty if it can, or if this user cannot tell.
func (s *session) targetFault(ctx context.Context, schedule, target string) string {
	if target == "" {
		return ""
	}
	topics, _ := s.describeTopics(ctx, schedule, target)
	has, needs := len(topics[target].Partitions), len(topics[schedule].Partitions)
	switch {
	case errors.Is(topics[target].Err, kerr.UnknownTopicOrPartition):
		return fmt.Sprintf("the target of %s, %s, does not exist; due records wait until klamm topic create %s --partitions %d",
			schedule, target, target, needs)
	case has > 0 && has < needs:
		return fmt.Sprintf("the target of %s, %s, has only %s; due records on the others wait until klamm topic alter %s --partitions %d",
			schedule, target, plural(has, "partition"), target, needs)
	}
	if settings, _ := s.topicSettings(ctx, target, false); targetIn(settings) != "" {
		return fmt.Sprintf("the target of %s, %s, is itself a schedule, so writes are refused and pending records wait", schedule, target)
	}
	return ""
}

// warnOfTargets is for topics that have just been created or changed, once the brokers know of that.
func (s *session) warnOfTargets(ctx context.Context, changed *outcomes) {
	for _, topic := range changed.all {
		if topic.Error != "" {
			continue
		}
		settings, _ := s.topicSettings(ctx, topic.Name, false)
		if fault := s.targetFault(ctx, topic.Name, targetIn(settings)); fault != "" {
			s.remark("Warning: %s.", fault)
		}
	}
}

// warnOfPendingRecords reports whether it has warned that some of the topics are the targets of pending records. It passes over the
// schedules that are among the topics themselves, and knows nothing of those that this user may not describe.
func (s *session) warnOfPendingRecords(ctx context.Context, topics []string) (warned bool) {
	type route struct{ schedule, target string }
	pending, uncounted := map[route]int{}, map[route]bool{}
	answers := s.requestEachBroker(ctx, func() kmsg.Request { return new(private.DescribeSchedules) })
	for schedule, target := range s.schedulesOutOfReach(ctx, answers) {
		if slices.Contains(topics, target) && !slices.Contains(topics, schedule) {
			pending[route{schedule, target}], uncounted[route{schedule, target}] = 0, true
		}
	}
	for _, resp := range answers {
		for _, p := range resp.(*private.Response[private.DescribeSchedulesArgs, []private.SchedulePartition]).Result {
			if slices.Contains(topics, p.Target) && !slices.Contains(topics, p.Topic) {
				r := route{p.Topic, p.Target}
				pending[r] += p.Pending
				uncounted[r] = uncounted[r] || p.Loading
			}
		}
	}

	for _, r := range slices.SortedFunc(maps.Keys(pending), func(a, b route) int { return strings.Compare(a.schedule, b.schedule) }) {
		has := "has " + plural(pending[r], "pending record")
		switch {
		case uncounted[r]:
			has = "may have pending records"
		case pending[r] == 0:
			continue
		}
		s.remark("Warning: %s is the target of the schedule %s, which %s. They will wait until a topic of that name exists again.",
			r.target, r.schedule, has)
		warned = true
	}
	return warned
}

// schedulesOutOfReach returns the target of each schedule with a partition that has no leader, or one that has not answered.
func (s *session) schedulesOutOfReach(ctx context.Context, answers map[int32]kmsg.Response) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, s.config.timeout/4)
	defer cancel()

	// This serves only a warning, so a topic that cannot be described is passed over.
	metadata, _ := s.admin.Metadata(ctx)
	var names []string
	for name, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			if answers[p.Leader] == nil {
				names = append(names, name)
				break
			}
		}
	}
	if len(names) == 0 {
		return nil
	}

	targets := map[string]string{}
	described, _ := s.admin.DescribeTopicConfigs(ctx, names...)
	for _, topic := range described {
		for _, c := range topic.Configs {
			if c.Key == config.ScheduleTarget && c.MaybeValue() != "" {
				targets[topic.Name] = c.MaybeValue()
			}
		}
	}
	return targets
}
