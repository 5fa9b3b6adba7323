package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/protocol/private"
)

// This file has the commands that start a plan. The controller makes it and carries it out, so they only show, ask and wait.

const (
	moveHelp = `It shows its plan, and asks. The controller carries the plan out, and goes on if this command is killed.
A replica goes only once its successor is in sync. Ctrl-C cancels the moves that are under way and keeps those that are done.`
	throttleHelp = "the `BYTES` a second that each broker may send, and receive, for the moves on top of new writes; or off"
)

// moveFlags are shared by the commands that start a plan.
type moveFlags struct {
	confirmFlags
	throttle string
	noWait   bool
}

func (f *moveFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.throttle, "throttle", balancing.DefaultThrottle, throttleHelp)
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the plan has started; klamm cluster plan shows its progress")
	f.confirmFlags.addFlags(cmd)
}

func parseThrottle(typed string) (int64, error) {
	rate, err := balancing.ParseRate(typed)
	if err != nil {
		return 0, fmt.Errorf("--throttle %w", err)
	}
	return rate, nil
}

func (a *app) clusterRebalance() *cobra.Command {
	var (
		opts        moveFlags
		minReplicas int
	)
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Give every broker its share of bytes, traffic, replicas and leaders",
		Args:  argCount(0, 0),
		Long: "Give every broker its share of bytes, traffic, replicas and leaders in few moves,\n" +
			"and spread each partition over the racks.\n" +
			moveHelp,
		Example: `  klamm cluster rebalance
  klamm cluster rebalance --throttle 200MiB --yes
  klamm cluster rebalance --min-replicas 3`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPositive(cmd, "min-replicas") },
	}

	cmd.Flags().IntVar(&minReplicas, "min-replicas", 0, "also add copies to partitions that have fewer than `NUMBER`")
	opts.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		return s.moveReplicas(ctx, opts, private.DescribeBalanceArgs{Goal: private.GoalRebalance, MinReplicas: minReplicas})
	})
}

func (a *app) clusterDrain() *cobra.Command {
	var opts moveFlags
	cmd := &cobra.Command{
		Use:               "drain BROKER...",
		Short:             "Cordon some brokers, and move every replica off them",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(brokerIDs),
		Long: "Move every replica off some brokers, running or not, and move nothing else.\n" +
			"They take no new replicas from then on, until klamm cluster uncordon.\n" + moveHelp,
		Example: "  klamm cluster drain 4\n  klamm cluster drain 4 5 --dry-run",
	}

	opts.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		ids, err := parseIDs(args...)
		if err != nil {
			return err
		}
		return s.moveReplicas(ctx, opts, private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: ids})
	})
}

func (a *app) clusterUncordon() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "uncordon BROKER...",
		Short:             "Let drained brokers take new replicas again",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(brokerIDs),
		Long:              "Let brokers take new replicas again. This moves nothing: klamm cluster rebalance gives them their share.",
		Example:           "  klamm cluster uncordon 4",
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		ids, err := parseIDs(args...)
		if err != nil {
			return err
		}
		var results outcomes
		for _, id := range ids {
			if err := balancing.Uncordon(ctx, s.client, id); err != nil {
				results.failed(formatCell(id), err)
			} else {
				results.done(formatCell(id), "uncordoned", "Broker %d takes new replicas.", id)
			}
		}
		return s.report(ctx, &results)
	})
}

// moveReplicas has the controller make a plan, shows it, asks, starts it and waits for its end.
func (s *session) moveReplicas(ctx context.Context, f moveFlags, goal private.DescribeBalanceArgs) error {
	rate, err := parseThrottle(f.throttle)
	if err != nil {
		return err
	}
	described, err := s.describeBalance(ctx, goal)
	if err != nil {
		return err
	}
	if goal.Goal == private.GoalRebalance && len(described.Cordoned) > 0 {
		s.remark("Left out until klamm cluster uncordon: %s.", formatCell(described.Cordoned))
	}
	preview := described.Preview
	shown := newPlan(preview, rate)
	if err := s.print(shown, shown.tables()...); err != nil || f.dryRun {
		return err
	}

	start := private.AlterBalanceArgs{Start: preview.ID, Throttle: rate}
	if len(preview.Moves) == 0 {
		return s.cordonEmptyBrokers(ctx, start, without(goal.Brokers, described.Cordoned))
	}
	if proceed, err := s.confirm(f.confirmFlags); !proceed {
		return err
	}

	// Only Ctrl-C cancels the plan. It is meant to outlive a command that is ended in any other way.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)
	err = s.alterBalance(ctx, start)
	if err == nil && f.noWait {
		s.remark("The plan has started; klamm cluster plan shows its progress.")
		return nil
	}
	if err == nil {
		err = s.awaitPlan(ctx, preview.ID)
	}

	switch {
	case err != nil && ctx.Err() != nil:
		if err := s.alterBalance(context.WithoutCancel(ctx), private.AlterBalanceArgs{Cancel: preview.ID}); err != nil {
			return fmt.Errorf("the plan could not be cancelled, and goes on: %w", err)
		}
		return errors.New("interrupted (run the command again to go on)")
	case err == nil && preview.LeftOut > 0:
		return fmt.Errorf("%s did not fit into the plan; run the command again to go on", plural(preview.LeftOut, "move"))
	}
	return err
}

// cordonEmptyBrokers starts a drain that has nothing to move, and so nothing to ask about, for the sake of its cordon.
func (s *session) cordonEmptyBrokers(ctx context.Context, start private.AlterBalanceArgs, uncordoned []int32) error {
	if len(uncordoned) == 0 {
		return nil
	}
	err := s.alterBalance(ctx, start)
	switch {
	case errors.Is(err, kerr.UnsupportedVersion):
		s.remark("Nothing was cordoned: %v", err)
	case err != nil:
		return err
	default:
		s.remark("Cordoned %s.", formatCell(uncordoned))
	}
	return nil
}

// plan is a preview as it is printed.
type plan struct {
	Brokers  []plannedBroker `json:"brokers"`
	Moves    []plannedMove   `json:"moves"`
	Copies   int             `json:"copies"` // It counts the replicas to be made.
	Bytes    int64           `json:"bytes"`
	Throttle int64           `json:"throttle"` // It is in bytes a second, and 0 for none.
}

type plannedBroker struct {
	ID            int32  `json:"id"`
	Rack          string `json:"rack"`
	Replicas      int    `json:"replicas"`
	ReplicasAfter int    `json:"replicas_after"`
	Leaders       int    `json:"leaders"`
	LeadersAfter  int    `json:"leaders_after"`
	Bytes         int64  `json:"bytes"`
	BytesAfter    int64  `json:"bytes_after"`
}

type plannedMove struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	Copies    int     `json:"copies"`
	Bytes     int64   `json:"bytes"`
	UnderWay  bool    `json:"under_way"`
}

func newPlan(preview *private.Preview, throttle int64) *plan {
	p := &plan{Moves: []plannedMove{}, Copies: preview.Copies, Bytes: preview.Bytes, Throttle: throttle}
	for _, b := range preview.Brokers {
		p.Brokers = append(p.Brokers, plannedBroker(b))
	}
	for _, m := range preview.Moves {
		p.Moves = append(p.Moves, plannedMove(m))
	}
	return p
}

func (p *plan) tables() []*table {
	if len(p.Moves) == 0 {
		return []*table{sentenceTable("Nothing has to move.")}
	}
	moves := newTable("PARTITION", "FROM", "TO", "COPY")
	for _, m := range p.Moves {
		size := byteSize(m.Bytes)
		if m.UnderWay {
			size += ", under way"
		} else if m.Copies == 0 {
			size = "nothing, a new leader"
		}
		moves.add(partitionID{m.Topic, m.Partition}, m.From, m.To, size)
	}

	brokers := newTable("BROKER", "RACK", "REPLICAS", "LEADERS", "SIZE")
	for _, b := range p.Brokers {
		brokers.add(b.ID, b.Rack, fmt.Sprint(b.Replicas, " -> ", b.ReplicasAfter), fmt.Sprint(b.Leaders, " -> ", b.LeadersAfter),
			byteSize(b.Bytes)+" -> "+byteSize(b.BytesAfter))
	}
	summary := sentenceTable("This copies %s, %s in all, %s.", plural(p.Copies, "replica"), byteSize(p.Bytes), describeThrottle(p.Throttle))
	return []*table{moves, brokers, summary}
}

func describeThrottle(rate int64) string {
	if rate == 0 {
		return "with no throttle"
	}
	return "at up to " + byteSize(rate) + "/s for each broker"
}
