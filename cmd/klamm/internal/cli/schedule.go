package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/internal/admin/schedules"
	"github.com/klamm-mq/klamm/protocol/private"
)

// defaultListedTimers fits a screen.
const defaultListedTimers = 50

func (a *app) scheduleCommand() *cobra.Command {
	return commandGroup("schedule", "See and cancel the pending records of a schedule", a.scheduleList(), a.scheduleShow(),
		a.scheduleCancel())
}

// pendingTimer is a record in the results of klamm schedule. Value and Headers are there only for a record that was asked for by ID.
type pendingTimer struct {
	ID        recordjson.Payload  `json:"id"`
	State     string              `json:"state"`
	Due       string              `json:"due"`
	DueMs     int64               `json:"due_ms"`
	Repeats   string              `json:"repeats,omitempty"`
	Partition int32               `json:"partition"`
	Offset    int64               `json:"offset"`
	Key       recordjson.Payload  `json:"key"`
	Value     recordjson.Payload  `json:"value,omitzero"`
	Headers   []recordjson.Header `json:"headers,omitempty"`
}

func describeTimer(t private.Timer) pendingTimer {
	described := pendingTimer{
		ID: t.ID, State: string(private.TimerPending), Due: timestamp(t.DueMs), DueMs: t.DueMs, Repeats: t.Repeats,
		Partition: t.Partition, Offset: t.Offset, Key: t.Key, Value: t.Value,
	}
	if t.Delivering {
		described.State = string(private.TimerDelivering)
	}
	for _, h := range t.Headers {
		described.Headers = append(described.Headers, recordjson.Header{Key: h.Key, Value: h.Value})
	}
	return described
}

// fromNow gives "in 29m58s" or "5s ago".
func fromNow(ms int64) string {
	wait := time.Until(time.UnixMilli(ms)).Round(time.Second)
	if wait < 0 {
		return (-wait).String() + " ago"
	}
	return "in " + wait.String()
}

// scheduleError names the topic in an error of package schedules.
func scheduleError(topic string, err error) error {
	switch {
	case errors.Is(err, kerr.InvalidTopicException):
		return err // The broker's message names it.
	case err != nil && strings.Contains(err.Error(), "broker is too old"): // kgo does not export this error.
		return errors.New("a broker that leads the topic runs an earlier release, which cannot list a schedule's records")
	}
	return resourceError("topic", topic, err, "")
}

// timerList is the result of klamm schedule list. Next is the value of --after for the next page, if there is one.
type timerList struct {
	Records []pendingTimer `json:"records"`
	Next    string         `json:"next,omitempty"`
}

func (a *app) scheduleList() *cobra.Command {
	var limit int
	var after string
	cmd := &cobra.Command{
		Use:               "list TOPIC [ID]",
		Short:             "List pending records by due time",
		Aliases:           []string{"ls"},
		Args:              argCount(1, 2),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Example: "  klamm schedule list order-timers\n" +
			"  klamm schedule list order-timers --limit 5000 --json | jq -r '.records[].id'",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPositive(cmd, "limit") },
	}

	cmd.Flags().IntVarP(&limit, "limit", "n", defaultListedTimers, "list up to this `NUMBER` of records")
	cmd.Flags().StringVar(&after, "after", "", "go on after the `POSITION` that the last page named")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		position, err := schedules.ParsePosition(after)
		switch {
		case err != nil:
			return fmt.Errorf("--after: %w", err)
		case position != nil && len(args) == 2:
			return usageError(cmd, errors.New("--after does not go with an ID"))
		}
		page, err := s.listTimers(ctx, args, position, limit)
		if err != nil {
			return scheduleError(args[0], err)
		}

		list := timerList{Records: []pendingTimer{}}
		rows := newTable("DUE", "WHEN", "STATE", "PARTITION", "OFFSET", "ID", "KEY", "REPEATS")
		for _, timer := range page.Timers {
			t := describeTimer(timer)
			list.Records = append(list.Records, t)
			rows.add(t.Due, fromNow(t.DueMs), t.State, t.Partition, t.Offset, oneLine(t.ID), oneLine(t.Key), t.Repeats)
		}
		if page.More {
			list.Next = schedules.FormatPosition(page.Timers[len(page.Timers)-1].TimerPosition)
			defer a.remark("There are more; add --after %s for the next page.", list.Next)
		}
		return a.print(list, rows)
	})
}

// oneLine keeps an ID or a key to one short cell, in a pipe too. JSON has them whole.
func oneLine(p recordjson.Payload) string {
	if len(p) > widestColumn {
		return escape(string(p[:widestColumn]), "") + "..."
	}
	return escape(string(p), "")
}

// listTimers takes the arguments of klamm schedule list, and joins as many of the brokers' pages as the limit needs.
func (s *session) listTimers(
	ctx context.Context, args []string, after *private.TimerPosition, limit int,
) (all private.TimerPage, err error) {
	if len(args) == 2 {
		ctx, cancel := s.withTimeout(ctx)
		defer cancel()
		all.Timers, err = schedules.Find(ctx, s.client, args[0], []byte(args[1]))
		return all, err
	}

	for {
		pageCtx, cancel := s.withTimeout(ctx)
		page, err := schedules.List(pageCtx, s.client, args[0], after, limit-len(all.Timers))
		cancel()
		all = private.TimerPage{Timers: append(all.Timers, page.Timers...), More: page.More}
		if err != nil || !page.More || len(all.Timers) == limit {
			return all, err
		}
		after = &all.Timers[len(all.Timers)-1].TimerPosition
	}
}

func (a *app) scheduleShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show TOPIC [ID]",
		Short:             "Show the pending record with an ID, or a schedule's counts",
		Long:              "Show the pending record with an ID, and fail if there is none. Without an ID, show a schedule's counts.",
		Aliases:           []string{"describe"},
		Args:              argCount(1, 2),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Example:           "  klamm schedule show order-timers order-7\n  klamm schedule show order-timers",
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		if len(args) == 1 {
			return s.showSchedule(ctx, args[0])
		}
		topic, id := args[0], args[1]
		found, err := schedules.Find(ctx, s.client, topic, []byte(id))
		switch {
		case err != nil:
			return scheduleError(topic, err)
		case len(found) == 0:
			return notPending(topic, id)
		case len(found) > 1:
			a.remark("%s have this ID, and this is the last; klamm schedule list %s %q lists them.", plural(len(found), "record"), topic,
				id)
		}

		t := describeTimer(found[len(found)-1])
		rows := newTable("ID", quoted(t.ID)).add("State", t.State).add("Due", t.Due+", "+fromNow(t.DueMs))
		if t.Repeats != "" {
			rows.add("Repeats", t.Repeats)
		}
		rows.add("Partition", t.Partition).add("Offset", t.Offset).add("Key", quoted(t.Key)).add("Value", quoted(t.Value))
		for _, h := range t.Headers {
			rows.add("Header", quoted(h.Key)+"="+quoted(h.Value))
		}
		return a.print(t, rows)
	})
}

func notPending(topic, id string) error {
	return fmt.Errorf("no record with the ID %q is pending in %s; it may have been delivered or cancelled, or never committed", id, topic)
}

func (s *session) showSchedule(ctx context.Context, topic string) error {
	summary, err := schedules.Describe(ctx, s.client, topic)
	if err == nil && summary.Target == "" {
		// No leader knows the topic as a schedule. A list fails with the reason.
		_, err = schedules.List(ctx, s.client, topic, nil, 1)
	}
	if err != nil {
		return scheduleError(topic, err)
	}

	counts := s.countSchedule(ctx, summary)
	partitions := newTable("PARTITION", "PENDING", "OVERDUE", "FIRST DUE")
	for _, p := range counts.Partitions {
		partitions.add(p.Partition, p.Pending, p.Overdue, p.FirstDue)
	}
	return s.print(counts, counts.addRows(newTable("Schedule", topic)), partitions.dropIfEmpty())
}

func (a *app) scheduleCancel() *cobra.Command {
	var ifPending bool
	cmd := &cobra.Command{
		Use:               "cancel TOPIC ID...",
		Short:             "Cancel pending records by their IDs",
		Args:              argCount(2, unlimited),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Example: "  klamm schedule cancel order-timers order-7\n" +
			"  klamm schedule cancel order-timers order-7 order-8 --if-pending",
	}

	cmd.Flags().BoolVar(&ifPending, "if-pending", false, "succeed if no record with an ID is pending")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		topic := args[0]
		var results outcomes
		for _, id := range unique(args[1:]) {
			cancelCtx, cancel := s.withTimeout(ctx)
			timer, err := schedules.Cancel(cancelCtx, s.client, topic, []byte(id))
			cancel()
			switch {
			case err == nil && timer.Delivering:
				results.done(id, "cancelled", "Cancelled %s, but its delivery for %s is on its way.", id, timestamp(timer.DueMs))
			case err == nil && timer.DueMs <= time.Now().UnixMilli():
				results.done(id, "cancelled", "Cancelled %s. It was due at %s, so it may have been delivered first.", id,
					timestamp(timer.DueMs))
			case err == nil:
				results.done(id, "cancelled", "Cancelled %s, which was due at %s.", id, timestamp(timer.DueMs))
			case errors.Is(err, schedules.ErrNotPending) && ifPending:
				results.done(id, "absent", "No record with the ID %s is pending.", id)
			case errors.Is(err, schedules.ErrNotPending):
				results.failed(id, notPending(topic, id))
			default:
				results.failed(id, fmt.Errorf("cancel %q: %w", id, scheduleError(topic, err)))
			}
		}
		return errors.Join(append(results.errs, a.print(results.all, &results.lines))...)
	})
}
