package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/queues"
	"github.com/klamm-mq/klamm/internal/config"
)

// remarkOnDeadLetters warns of a dead-letter topic that cannot take letters, since the group will stall once it has one.
func (s *session) remarkOnDeadLetters(ctx context.Context, g *group) {
	if q, err := queues.Describe(ctx, s.client, g.Name, g.Coordinator); err == nil && q.Obstacle != "" {
		s.remark("klamm: dead letters of %s will wait, because %s", g.Name, q.Obstacle)
	}
}

// addQueueSummary adds a share group's totals to the head of its description.
func addQueueSummary(head *table, q *queues.Queue) {
	dead := formatCell(q.Dead)
	if q.Unwritten > 0 {
		dead += fmt.Sprintf(" (%d with letters not written yet)", q.Unwritten)
	}
	if q.Dropped != nil && *q.Dropped > 0 {
		dead += fmt.Sprintf(" (%d dropped without a letter)", *q.Dropped)
	}
	topic := cmp.Or(q.DeadLetterTopic, "none")
	switch {
	case q.TopicHidden:
		topic = "a topic that you may not describe"
	case q.Obstacle != "":
		topic = "held up: " + q.Obstacle
	}
	head.add("Available", q.Available).add("Locked", q.Locked).add("Waiting", q.Waiting).add("Dead", dead).add("Dead letters", topic)
}

func queueTable(q *queues.Queue) *table {
	states := newTable("TOPIC", "PARTITION", "AVAILABLE", "LOCKED", "WAITING", "DEAD")
	for _, p := range q.Partitions {
		states.add(p.Topic, p.Partition, p.Available, p.Locked, p.Waiting, p.Dead)
	}
	return states.dropIfEmpty()
}

func (a *app) groupRedrive() *cobra.Command {
	var redrive queues.Redrive
	cmd := &cobra.Command{
		Use:               "redrive GROUP --to TOPIC",
		Short:             "Copy a share group's dead letters to a topic",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(groupNames),
		Long: "Copy the records of a share group's dead letters to a topic, going on from where the last redrive ended.\n" +
			"Every group that reads the topic gets them, which is why --to has no default.",
		Example: "  klamm group redrive workers --to jobs\n  klamm group redrive workers --to jobs --dry-run",
	}

	cmd.Flags().StringVar(&redrive.To, "to", "", "the `TOPIC` that gets the records")
	cmd.Flags().StringVar(&redrive.From, "from", "", "the `TOPIC` that has the letters (default: the group's dead-letter topic)")
	cmd.Flags().BoolVar(&redrive.DryRun, "dry-run", false, "count the letters, and stop")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("to", a.completeFromCluster(topicNames)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("from", a.completeFromCluster(topicNames)))

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		redrive.Group, redrive.Timeout = args[0], s.config.timeout
		if err := s.completeRedrive(ctx, &redrive); err != nil {
			return err
		}
		client, err := s.newClient(redrive.ClientOptions(ctx, s.admin)...)
		if err != nil {
			return err
		}
		defer client.Close()

		ctx, stop := interruptible(ctx)
		defer stop()
		outcome, err := redrive.Run(ctx, client)
		if err != nil {
			return fmt.Errorf("after %s: %w; another run goes on from there", plural(outcome.Redriven, "record"), err)
		}
		return s.reportRedrive(redrive, outcome)
	})
}

// completeRedrive fills in the group's dead-letter topic if --from is absent, and checks that both topics exist.
func (s *session) completeRedrive(ctx context.Context, r *queues.Redrive) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	if r.From == "" {
		g, err := s.findGroup(ctx, r.Group)
		if err != nil {
			return err
		}
		if g.Type != shareGroup {
			return fmt.Errorf("%q is a %s group, and only a share group has dead letters", g.Name, g.Type)
		}
		q, err := queues.Describe(ctx, s.client, g.Name, g.Coordinator)
		switch {
		case err != nil:
			return err
		case q.TopicHidden:
			return fmt.Errorf("the dead-letter topic of group %q: %w", g.Name, kerr.TopicAuthorizationFailed)
		case q.DeadLetterTopic == "":
			return fmt.Errorf("group %q has no %s; --from names a topic that it had before", g.Name, config.DeadLetterTopic)
		}
		r.From = q.DeadLetterTopic
	}
	if r.From == r.To {
		return errors.New("--to names the dead-letter topic itself")
	}
	_, err := s.describeTopics(ctx, r.From, r.To)
	return err
}

func (s *session) reportRedrive(r queues.Redrive, outcome queues.Outcome) error {
	for _, origin := range outcome.Gone {
		s.remark("klamm: skipped the letter for %v, which has no copy of its deleted record", origin)
	}
	verb, skipped := "Redrove", ""
	if r.DryRun {
		verb = "Would redrive"
	}
	if outcome.Skipped > 0 {
		skipped = fmt.Sprintf(" Skipped %d.", outcome.Skipped)
	}
	return s.print(outcome, sentenceTable("%s %s from %s to %s.%s", verb, plural(outcome.Redriven, "record"), r.From, r.To, skipped))
}
