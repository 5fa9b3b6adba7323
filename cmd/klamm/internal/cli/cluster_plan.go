package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

// planPollInterval is longer than pollInterval, because each look has the controller ask brokers for their sizes.
const planPollInterval = 250 * time.Millisecond

func (a *app) clusterPlan() *cobra.Command {
	var wait, cancel bool
	var throttle string
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show, throttle, await or cancel the moves of replicas",
		Args:  argCount(0, 0),
		Long: "Show the controller's plan for moving replicas, and every reassignment under way.\n" +
			"If no plan is running, --throttle and --follow make one of the reassignments that other tools have begun.",
		Example: "  klamm cluster plan\n  klamm cluster plan --throttle 200MiB --follow\n  klamm cluster plan --cancel",
	}

	cmd.Flags().BoolVar(&wait, "follow", false, "show the progress until the plan has ended; Ctrl-C leaves it running")
	cmd.Flags().StringVar(&throttle, "throttle", "", throttleHelp)
	cmd.Flags().BoolVar(&cancel, "cancel", false, "cancel the plan's moves that are under way, and keep those that are done")
	cmd.MarkFlagsMutuallyExclusive("cancel", "follow")
	cmd.MarkFlagsMutuallyExclusive("cancel", "throttle")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		var rate *int64
		if cmd.Flags().Changed("throttle") {
			parsed, err := parseThrottle(throttle)
			if err != nil {
				return err
			}
			rate = &parsed
		}

		var err error
		if cancel {
			err = s.cancelPlan(ctx)
		} else if wait || rate != nil {
			err = s.followMoves(ctx, rate, wait)
		}
		if err != nil {
			return err
		}

		described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
		if err != nil {
			return err
		}
		return s.print(described, balanceTables(&described)...)
	})
}

func (s *session) describeBalance(ctx context.Context, args private.DescribeBalanceArgs) (private.Balance, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return (&private.DescribeBalance{Args: args}).Send(ctx, s.client)
}

func (s *session) alterBalance(ctx context.Context, args private.AlterBalanceArgs) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	_, err := (&private.AlterBalance{Args: args}).Send(ctx, s.client)
	return err
}

func isRunning(plan *private.Plan) bool { return plan != nil && plan.State == private.PlanRunning }

func (s *session) cancelPlan(ctx context.Context) error {
	described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
	if err != nil {
		return err
	}
	if !isRunning(described.Plan) {
		return errors.New("no plan is running")
	}
	if described.Automatic {
		s.remark("The controller may make another plan, unless you set auto.balance.enable=false.")
	}
	return s.alterBalance(ctx, private.AlterBalanceArgs{Cancel: described.Plan.ID})
}

// followMoves gives the running plan a new rate, unless that is nil, and may wait for its end. If there is no such plan, it starts
// one of the reassignments that are under way.
func (s *session) followMoves(ctx context.Context, rate *int64, wait bool) error {
	described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
	if err != nil {
		return err
	}

	var change private.AlterBalanceArgs
	if rate != nil {
		change.Throttle = *rate
	}
	var id string
	switch {
	case isRunning(described.Plan):
		id = described.Plan.ID
	case described.Moving == 0:
		s.remark("Nothing is moving.")
		return nil
	default:
		described, err = s.describeBalance(ctx, private.DescribeBalanceArgs{Goal: private.GoalFinish})
		if err != nil {
			return err
		}
		id, change.Start = described.Preview.ID, described.Preview.ID
	}

	if rate != nil || change.Start != "" {
		err = s.alterBalance(ctx, change)
	}
	if err != nil || !wait {
		return err
	}
	return s.awaitPlan(ctx, id)
}

// awaitPlan shows a plan's progress until it has ended. It fails unless every move was made.
func (s *session) awaitPlan(ctx context.Context, id string) error {
	began, progress := time.Now(), s.newProgress()
	defer progress.clear()
	for {
		described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
		plan := described.Plan
		switch {
		case err != nil:
			return fmt.Errorf("%w (the plan goes on; klamm cluster plan shows it)", err)
		case plan == nil || plan.ID != id:
			return errors.New("another plan has taken this one's place; klamm cluster plan shows it")
		case plan.State == private.PlanCancelled:
			return fmt.Errorf("the plan was cancelled after %d of %s", plan.Done, plural(plan.Moves, "move"))
		case plan.State == private.PlanDone:
			progress.clear()
			s.remark("Made %s in %s.", plural(plan.Done, "move"), time.Since(began).Round(100*time.Millisecond))
			return s.checkNothingSkipped(ctx, plan)
		}

		progress.update("%s", describeProgress(plan))
		if !retry.Sleep(ctx, nil, planPollInterval) {
			return ctx.Err()
		}
	}
}

// checkNothingSkipped first lets every broker learn of the last move, so that the next command sees it.
func (s *session) checkNothingSkipped(ctx context.Context, plan *private.Plan) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	s.awaitMetadata(ctx)
	if plan.Skipped > 0 {
		return fmt.Errorf("skipped %s, whose partitions or brokers something else had changed (run the command again to go on)",
			plural(plan.Skipped, "move"))
	}
	return nil
}

func describeProgress(plan *private.Plan) string {
	text := fmt.Sprintf("%d of %s done, %s of %s copied", plan.Done, plural(plan.Moves, "move"), byteSize(plan.Copied),
		byteSize(plan.Bytes))
	if plan.Skipped > 0 {
		text += fmt.Sprintf(", %d skipped", plan.Skipped)
	}
	if plan.Stuck != "" {
		text += "; stuck, since " + plan.Stuck
	}
	return text
}

// addBalanceRows adds what is worth a line to a table of names and values.
func addBalanceRows(head *table, b *private.Balance) {
	if isRunning(b.Plan) {
		head.add("Plan", balancing.Name(b.Plan)+": "+describeProgress(b.Plan))
		if b.Plan.Throttle > 0 {
			head.add("Throttle", fmt.Sprintf("%d bytes a second, until the plan ends", b.Plan.Throttle))
		}
	}
	if b.Automatic {
		head.add("Balancing", strings.TrimSuffix("automatic; "+b.AutomaticNote, "; "))
	}
	if len(b.Cordoned) > 0 {
		head.add("Cordoned", b.Cordoned)
	}
}

func balanceTables(b *private.Balance) []*table {
	head := newTable("Moving", plural(b.Moving, "partition"))
	if b.Plan != nil && !isRunning(b.Plan) {
		head.add("Last plan", fmt.Sprintf("%s, %s: %s", balancing.Name(b.Plan), b.Plan.State, describeProgress(b.Plan)))
	}
	addBalanceRows(head, b)

	size := func(bytes *int64) string {
		if bytes == nil {
			return ""
		}
		return byteSize(*bytes)
	}
	moves := newTable("PARTITION", "FROM", "TO", "COPIED", "OF")
	for _, m := range b.Moves {
		moves.add(partitionID{m.Topic, m.Partition}, m.From, m.To, size(m.Copied), size(m.Bytes))
	}
	return []*table{head, moves.dropIfEmpty()}
}
