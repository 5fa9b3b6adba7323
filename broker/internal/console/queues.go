package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/internal/admin/queues"
)

// redriveStepTimeout lets a redrive commit several transactions within requestTimeout.
const redriveStepTimeout = 10 * time.Second

func queueRoutes() []route {
	return []route{{path: "redrive", title: "Redrive", under: "groups", form: (*pageRequest).redriveForm, plan: (*pageRequest).planRedrive}}
}

// queueView is a share group's records by state. Without a Queue, Failure says why.
type queueView struct {
	*queues.Queue
	Group   string
	Total   queueRow
	States  *table[queueRow]
	Failure string
}

// queueRow has inspect.Unknown for what is not known.
type queueRow struct {
	Topic                                     string
	Partition                                 int32
	Available, Locked, Waiting, Dead, Dropped int64
}

func newQueueRow(topic string, partition int32, c queues.Counts) queueRow {
	known := func(count *int64) int64 {
		if count == nil {
			return inspect.Unknown
		}
		return *count
	}
	return queueRow{topic, partition, known(c.Available), known(c.Locked), known(c.Waiting), known(c.Dead), known(c.Dropped)}
}

// queueView returns nil for a group of any other type.
func (r *pageRequest) queueView(group inspect.Group) (*queueView, error) {
	if group.Type != inspect.ShareGroup {
		return nil, nil
	}
	q, err := queues.Describe(r.Context(), r.client(), group.ID, group.Coordinator)
	if err != nil {
		return &queueView{Failure: explain(err)}, nil
	}

	rows := make([]queueRow, len(q.Partitions))
	for i, p := range q.Partitions {
		rows[i] = newQueueRow(p.Topic, p.Partition, p.Counts)
	}
	states, err := newTable(r, rows, tableSpec[queueRow]{
		noun: "partitions", prefix: "states_", order: "topic",
		columns: []column[queueRow]{
			sortedColumn("Topic", func(q queueRow) string { return q.Topic }),
			sortedColumn("Partition", func(q queueRow) int32 { return q.Partition }),
			numberColumn("Available", func(q queueRow) int64 { return q.Available }),
			numberColumn("Locked", func(q queueRow) int64 { return q.Locked }),
			numberColumn("Waiting", func(q queueRow) int64 { return q.Waiting }),
			numberColumn("Dead", func(q queueRow) int64 { return q.Dead }),
		},
	})
	return &queueView{Queue: q, Group: group.ID, Total: newQueueRow("", 0, q.Counts), States: states}, err
}

// findDeadLetterTopic returns that of the group which the request names.
func (r *pageRequest) findDeadLetterTopic() (groupID, topic string, err error) {
	group, err := r.findGroup(r.FormValue("group"))
	if err != nil {
		return "", "", err
	}
	q := new(queues.Queue)
	if group.Type == inspect.ShareGroup {
		q, err = queues.Describe(r.Context(), r.client(), group.ID, group.Coordinator)
	}
	if err == nil && q.DeadLetterTopic == "" {
		err = statusError{http.StatusNotFound, fmt.Sprintf("Group %q has no dead-letter topic that you may describe.", group.ID)}
	}
	if err != nil {
		return "", "", err
	}
	return group.ID, q.DeadLetterTopic, nil
}

func (r *pageRequest) redriveForm() (*form, error) {
	group, from, err := r.findDeadLetterTopic()
	if err != nil {
		return nil, err
	}
	return &form{
		Title: "Redrive the dead letters of " + group, Submit: "Preview", Back: linkTo("group", "name", group),
		Intro: fmt.Sprintf("This copies the records of the group's letters in %s to a topic, from where the last redrive ended.", from),
		Fields: []formField{
			{Name: "group", Kind: "hidden", Value: group},
			{Name: "to", Label: "To topic", Help: "Every group that reads this topic gets the records.", Required: true},
		},
	}, nil
}

func (r *pageRequest) planRedrive() (*change, error) {
	group, from, err := r.findDeadLetterTopic()
	if err != nil {
		return nil, err
	}
	redrive := queues.Redrive{Group: group, From: from, To: r.text("to"), Timeout: redriveStepTimeout}
	switch {
	case r.view.Topic(redrive.To) == nil || !r.mayDescribeTopic(redrive.To):
		return nil, badField("to", "There is no topic %q that you may describe.", redrive.To)
	case redrive.To == from:
		return nil, badField("to", "That is the dead-letter topic itself.")
	}

	planned := &change{
		Question: fmt.Sprintf("Redrive the dead letters of %s to %s?", group, redrive.To), Confirm: "Redrive",
		Next: linkTo("group", "name", group),
	}
	if !r.confirmed() {
		planned.Notes, err = r.previewRedrive(redrive)
	}
	planned.apply = func() error {
		outcome, err := redrive.Run(r.Context(), r.newClient(redrive.ClientOptions(r.Context(), r.admin())...))
		planned.done = fmt.Sprintf("Records redriven to %s: %s.", redrive.To, formatCount(outcome.Redriven))
		if outcome.Skipped > 0 {
			planned.done += fmt.Sprintf(" Skipped, because they have been deleted: %s.", formatCount(outcome.Skipped))
		}
		if errors.Is(err, context.DeadlineExceeded) && outcome.Redriven > 0 {
			planned.done += " Time ran out; redrive again for the rest."
			return nil
		}
		return err
	}
	return planned, err
}

// previewRedrive counts the letters, as far as one step's time allows.
func (r *pageRequest) previewRedrive(redrive queues.Redrive) (notes []string, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), redriveStepTimeout)
	defer cancel()
	redrive.DryRun = true
	outcome, err := redrive.Run(ctx, r.client())
	count := formatCount(outcome.Redriven)
	if ctx.Err() != nil && outcome.Redriven > 0 {
		count, err = "at least "+count, nil
	}
	notes = []string{"Records to redrive: " + count + "."}
	if outcome.Skipped > 0 {
		notes = append(notes, "Letters to skip, which have no copy of their deleted records: "+formatCount(outcome.Skipped)+".")
	}
	return notes, err
}
