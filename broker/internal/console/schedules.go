package console

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/schedules"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func scheduleRoutes() []route {
	return []route{
		{path: "schedule", title: "Pending records", under: "topics", assets: []string{"records.css"}, page: (*pageRequest).schedulePage},
		{path: "cancel-timer", title: "Cancel a timer", under: "topics", plan: (*pageRequest).planCancelTimer},
	}
}

// scheduleFigures is what the template "schedule-figures" shows.
type scheduleFigures struct {
	schedules.Summary
	FirstDue      string // It is empty if nothing is pending.
	TargetMissing bool
}

// describeSchedule returns nil for a topic that is no schedule.
func (r *pageRequest) describeSchedule(topic *image.Topic) *scheduleFigures {
	target := config.TargetOf(topic.Configs)
	if target == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), markTimeout)
	defer cancel()
	summary, _ := schedules.Describe(ctx, r.client(), topic.Name) // After an error it has no partitions, which shows as unknown.
	summary.Target = target

	figures := &scheduleFigures{Summary: summary, TargetMissing: r.mayDescribeTopic(target) && r.view.Topic(target) == nil}
	if summary.Pending > 0 {
		figures.FirstDue = formatTimestamp(summary.FirstDueMs)
	}
	return figures
}

func isDelayed(topic *image.Topic) bool {
	ms, _ := strconv.ParseInt(topic.Configs["delivery.delay.ms"], 10, 64) // The controller has checked the value.
	return ms > 0
}

// HeldBack returns how many offsets consumers cannot read yet, or 0 if that is not known.
func (p partitionRow) HeldBack() int64 {
	if p.HighWatermark < 0 || p.End < 0 {
		return 0
	}
	return p.End - p.HighWatermark
}

type schedulePage struct {
	Topic, ID string
	Figures   *scheduleFigures
	Timers    []timerRow
	// Failure says why there is no list. First and Next are links, and empty where there is nowhere to go.
	Failure, First, Next string
}

type timerRow struct {
	private.Timer
	Position, Due   string
	IDText, KeyText field
	Cancel          string // It is a link, and empty for a record that cannot be cancelled.
}

// findReadableSchedule returns the schedule that the parameters name, if the user may read it.
func (r *pageRequest) findReadableSchedule() (*image.Topic, error) {
	topic, err := r.findReadableTopic()
	if err == nil && config.TargetOf(topic.Configs) == "" {
		err = statusError{http.StatusNotFound, fmt.Sprintf("Topic %q is not a schedule.", topic.Name)}
	}
	return topic, err
}

// schedulePage lists pending records by due time, or those with the ID that the parameter "id" gives.
func (r *pageRequest) schedulePage() (any, error) {
	topic, err := r.findReadableSchedule()
	if err != nil {
		return nil, err
	}
	after, err := schedules.ParsePosition(r.text("after"))
	if err != nil {
		return nil, badField("after", "%v", err)
	}
	r.title = "Pending records of " + topic.Name
	page := schedulePage{Topic: topic.Name, ID: r.text("id"), Figures: r.describeSchedule(topic)}

	var found private.TimerPage
	if page.ID != "" {
		found.Timers, err = schedules.Find(r.Context(), r.client(), topic.Name, []byte(page.ID))
	} else {
		found, err = schedules.List(r.Context(), r.client(), topic.Name, after, pageRecords)
	}
	if err != nil {
		page.Failure = explain(err)
	}

	for _, timer := range found.Timers {
		row := timerRow{
			Timer: timer, Position: schedules.FormatPosition(timer.TimerPosition), Due: formatTimestamp(timer.DueMs),
			IDText: newField(wholePart(timer.ID)), KeyText: newField(wholePart(timer.Key)),
		}
		if timer.ID != nil && !timer.Delivering {
			// A form would change an ID's line ends and the bytes that are not UTF-8, so the ID travels in hex.
			row.Cancel = linkTo("cancel-timer", "topic", topic.Name, "hex", hex.EncodeToString(timer.ID))
		}
		page.Timers = append(page.Timers, row)
	}
	if after != nil {
		page.First = linkTo("schedule", "topic", topic.Name)
	}
	if found.More {
		page.Next = linkTo("schedule", "topic", topic.Name, "after", page.Timers[len(page.Timers)-1].Position)
	}
	return page, nil
}

func (r *pageRequest) planCancelTimer() (*change, error) {
	topic, err := r.findReadableSchedule()
	if err != nil {
		return nil, err
	}
	id, err := hex.DecodeString(r.text("hex"))
	if err != nil || len(id) == 0 {
		return nil, badField("hex", "hex must be a schedule-id in hexadecimal")
	}

	name := newField(wholePart(id)).Text
	planned := &change{
		Question: fmt.Sprintf("Cancel the timer %s?", name), Confirm: "Cancel the timer",
		Notes: []string{fmt.Sprintf("The pending record with this ID in %s will not be delivered, nor repeat.", topic.Name)},
		done:  fmt.Sprintf("Cancelled %s.", name), Next: linkTo("schedule", "topic", topic.Name),
	}
	planned.apply = func() error {
		timer, err := schedules.Cancel(r.Context(), r.client(), topic.Name, id)
		if errors.Is(err, schedules.ErrNotPending) || errors.Is(err, schedules.ErrDelivering) {
			return statusError{http.StatusConflict, fmt.Sprintf("Nothing was cancelled: %v.", err)}
		}
		switch {
		case timer.Delivering:
			planned.done += " One delivery is on its way, and will still arrive."
		case timer.DueMs <= time.Now().UnixMilli():
			planned.done += " It was already due, so it may have been delivered first."
		}
		return err
	}
	return planned, nil
}

// timerMark is the state of a schedule's record, which the template "timer" shows. It is zero in any other topic.
type timerMark struct {
	State private.TimerState
	Due   string
}

// markTimers gives each of a schedule's records its state.
func (r *pageRequest) markTimers(tp protocol.TopicPartition, rows []recordRow) {
	if config.TargetOf(r.view.Topic(tp.Topic).Configs) == "" {
		return
	}
	var offsets []int64
	for _, row := range rows {
		if row.Kind == "" {
			offsets = append(offsets, row.Offset)
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), markTimeout)
	defer cancel()
	traces, _ := schedules.Trace(ctx, r.client(), tp.Topic, tp.Partition, offsets) // The records say so if their states are missing.

	for i := range rows {
		trace, known := traces[rows[i].Offset]
		switch {
		case rows[i].Kind != "":
		case !known:
			rows[i].Timer = timerMark{State: "state unknown"}
		case trace.State == private.TimerPending || trace.State == private.TimerDelivering:
			rows[i].Timer = timerMark{State: trace.State, Due: formatTimestamp(trace.DueMs)}
		default:
			rows[i].Timer = timerMark{State: trace.State}
		}
	}
}
