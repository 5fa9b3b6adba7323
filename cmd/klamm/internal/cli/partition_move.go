package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

// A move is an ordinary reassignment (KIP-455). Its throttle is that of a plan which only awaits the reassignments under way, so
// the throttle ends with the move, whatever becomes of this command.

func (a *app) partitionCommand() *cobra.Command {
	return commandGroup("partition", "Move a partition, and elect leaders", a.partitionMove(), a.partitionCancel(), a.partitionElect())
}

func parsePartition(args []string) (partitionID, error) {
	index, err := strconv.ParseUint(strings.TrimSpace(args[1]), 10, 31)
	if err != nil {
		return partitionID{}, fmt.Errorf("%q is not a partition, which is a number such as 3", args[1])
	}
	return partitionID{args[0], int32(index)}, nil
}

// partitionMove is the plan that klamm partition move shows.
type partitionMove struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	Copies    int     `json:"copies"`   // It counts the replicas to be made.
	Bytes     *int64  `json:"bytes"`    // It is the size of one, and null if the leader did not tell.
	Throttle  int64   `json:"throttle"` // It is in bytes a second, and 0 for none.
	UnderWay  bool    `json:"under_way"`
}

func (m partitionMove) id() partitionID { return partitionID{m.Topic, m.Partition} }

func (m partitionMove) tables() []*table {
	size := "unknown"
	if m.Bytes != nil {
		size = byteSize(*m.Bytes)
	}
	summary := sentenceTable("This copies nothing.")
	if m.Copies > 0 {
		summary = sentenceTable("This copies %s, %s.", plural(m.Copies, "replica"), describeThrottle(m.Throttle))
	}
	if len(m.To) != len(m.From) {
		summary.add(fmt.Sprintf("The partition goes from %s to %d.", plural(len(m.From), "replica"), len(m.To)))
	}
	return []*table{newTable("PARTITION", "FROM", "TO", "SIZE").add(m.id(), m.From, m.To, size), summary}
}

func (a *app) partitionMove() *cobra.Command {
	var (
		opts moveFlags
		to   string
	)
	cmd := &cobra.Command{
		Use:               "move TOPIC PARTITION --to BROKER,...",
		Short:             "Give one partition the replicas that you name",
		Args:              argCount(2, 2),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long: `Give one partition the replicas that you name, of which the first is its preferred leader.
It shows the move, asks, and waits.
A replica goes only once its successor is in sync. Ctrl-C cancels the move, which goes on if this command ends in any other way.
Run the command again to watch a move that is under way, or to change its throttle.`,
		Example: "  klamm partition move orders 3 --to 2,3,4\n  klamm partition move orders 3 --to 2,3,4 --throttle 200MiB --yes --no-wait",
	}

	cmd.Flags().StringVar(&to, "to", "", "all the replicas that it is to have, as `BROKER,...`")
	opts.addFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("to", a.completeFromCluster(brokerIDs)))

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		id, idErr := parsePartition(args)
		target, targetErr := parseIDs(to)
		rate, rateErr := parseThrottle(opts.throttle)
		if err := cmp.Or(idErr, targetErr, rateErr); err != nil {
			return err
		}
		if len(target) != len(strings.Fields(strings.ReplaceAll(to, ",", " "))) {
			return fmt.Errorf("--to %q names a broker twice", to)
		}

		move, err := s.planMove(ctx, id, target, rate)
		if err != nil {
			return err
		}
		if move.UnderWay && !cmd.Flags().Changed("throttle") {
			move.Throttle, err = s.currentThrottle(ctx, id)
		}
		if err != nil {
			return err
		}
		if !move.UnderWay && slices.Equal(move.From, move.To) {
			return a.print(move, sentenceTable("Partition %s has these replicas already.", id))
		}

		if err := a.print(move, move.tables()...); err != nil {
			return err
		}
		opts.yes = opts.yes || move.UnderWay
		if proceed, err := a.confirm(opts.confirmFlags); !proceed {
			return err
		}
		return s.movePartition(ctx, move, opts.noWait)
	})
}

// planMove changes nothing. It refuses to redirect a move that is under way, which may be part of a plan.
func (s *session) planMove(ctx context.Context, id partitionID, target []int32, rate int64) (move partitionMove, err error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	topics, err := s.selectPartitions(ctx, []string{id.topic}, []int32{id.partition})
	if err != nil {
		return move, err
	}
	cluster, err := s.describeCluster(ctx)
	if err != nil {
		return move, err
	}
	current := topics[id.topic].Partitions[id.partition]
	move = partitionMove{Topic: id.topic, Partition: id.partition, From: current.Replicas, To: target, Throttle: rate}

	underWay, err := s.reassignmentOf(ctx, id)
	if err != nil {
		return move, err
	}
	if underWay != nil {
		heading := without(underWay.Replicas, underWay.RemovingReplicas)
		if !slices.Equal(heading, target) {
			return move, fmt.Errorf("%s is moving to %s already; wait, or stop that with klamm partition cancel", id, formatCell(heading))
		}
		move.From, move.UnderWay = without(underWay.Replicas, underWay.AddingReplicas), true
	}

	for _, added := range without(target, move.From) {
		switch b := cluster.broker(added); {
		case b == nil:
			return move, noSuchBroker(added)
		case b.IsFenced && rate > 0 && !move.UnderWay:
			return move, fmt.Errorf("broker %d is down; start it, or choose another", added)
		case b.IsFenced:
			s.remark("Broker %d is down, and the move cannot end until it returns.", added)
		}
		move.Copies++
	}
	move.Bytes = lookupOrNil(s.replicaSizes(ctx, topics.TopicsSet())[current.Leader], id)
	return move, nil
}

// reassignmentOf returns nil if the partition is not being moved.
func (s *session) reassignmentOf(ctx context.Context, id partitionID) (*kadm.ListPartitionReassignmentsResponse, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	listed, err := s.admin.ListPartitionReassignments(ctx, kadm.TopicsSet{id.topic: {id.partition: {}}})
	if found, ok := listed[id.topic][id.partition]; ok {
		return &found, nil
	}
	return nil, err
}

// progressOf returns nil if the controller does not list the partition among its moves.
func progressOf(described private.Balance, id partitionID) *private.MoveProgress {
	for _, m := range described.Moves {
		if m.Topic == id.topic && m.Partition == id.partition {
			return &m
		}
	}
	return nil
}

// throttleOf returns the rate that a plan holds the partition's move to, or 0.
func throttleOf(described private.Balance, id partitionID) int64 {
	if m := progressOf(described, id); m != nil && m.Planned && isRunning(described.Plan) {
		return described.Plan.Throttle
	}
	return 0
}

func (s *session) currentThrottle(ctx context.Context, id partitionID) (int64, error) {
	described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
	return throttleOf(described, id), err
}

// movePartition starts the move unless it is under way, throttles it, and waits for its end. It cancels only a move of its own.
func (s *session) movePartition(ctx context.Context, move partitionMove, noWait bool) error {
	described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
	if err != nil {
		return err
	}
	needsPlan := move.Copies > 0 && move.Throttle != throttleOf(described, move.id())
	if needsPlan && isRunning(described.Plan) && described.Plan.Goal != private.GoalFinish {
		return fmt.Errorf("the move cannot have a throttle of its own during the %s, which klamm cluster plan shows; "+
			"wait, or start it with --throttle off", balancing.Name(described.Plan))
	}

	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)
	// Ctrl-C must not cut the start short, or nobody would know whether there is a move to cancel.
	uninterrupted := context.WithoutCancel(ctx)
	cancelAfter := func(cause error) error {
		if move.UnderWay {
			return fmt.Errorf("%w (the move goes on)", cause)
		}
		if err := s.reassign(uninterrupted, move.id(), nil); err != nil {
			return fmt.Errorf("%w, and the move was not cancelled: %w", cause, err)
		}
		s.awaitMetadata(uninterrupted)
		return fmt.Errorf("%w (the move was cancelled)", cause)
	}

	if !move.UnderWay {
		if err := s.reassign(uninterrupted, move.id(), move.To); err != nil {
			return err
		}
	}
	if needsPlan {
		if err := s.throttleReassignments(uninterrupted, move.Throttle); err != nil {
			return cancelAfter(fmt.Errorf("the throttle cannot be set, and --throttle off does without one: %w", err))
		}
	}
	if noWait {
		s.remark("The move has started; klamm cluster plan shows its progress.")
		return nil
	}

	err = s.awaitMove(ctx, move)
	if err != nil && ctx.Err() != nil {
		return cancelAfter(errors.New("interrupted"))
	}
	return err
}

// reassign cancels the partition's reassignment if target is nil.
func (s *session) reassign(ctx context.Context, id partitionID, target []int32) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	results, err := s.admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{id.topic: {id.partition: target}})
	result := results[id.topic][id.partition]
	return cmp.Or(err, partitionError(id, result.Err, result.ErrMessage))
}

// throttleReassignments makes a plan of all the reassignments under way, in place of an earlier plan of that kind.
func (s *session) throttleReassignments(ctx context.Context, rate int64) error {
	described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{Goal: private.GoalFinish})
	if err != nil || len(described.Preview.Moves) == 0 {
		return err
	}
	return s.alterBalance(ctx, private.AlterBalanceArgs{Start: described.Preview.ID, Throttle: rate})
}

// awaitMove shows the move's progress until it has ended.
func (s *session) awaitMove(ctx context.Context, move partitionMove) error {
	progress := s.newProgress()
	defer progress.clear()
	for {
		underWay, err := s.reassignmentOf(ctx, move.id())
		if err != nil {
			return fmt.Errorf("%w (the move goes on; klamm cluster plan shows it)", err)
		}
		if underWay == nil {
			progress.clear()
			return s.checkMoved(ctx, move)
		}

		if progress.due() {
			described, _ := s.describeBalance(ctx, private.DescribeBalanceArgs{}) // Without it, only the numbers are missing.
			if m := progressOf(described, move.id()); m != nil && m.Bytes != nil && m.Copied != nil {
				progress.update("%s of %s copied", byteSize(*m.Copied), byteSize(*m.Bytes))
			} else {
				progress.update("waiting for %s to catch up", formatCell(underWay.AddingReplicas))
			}
		}
		if !retry.Sleep(ctx, nil, pollInterval) {
			return ctx.Err()
		}
	}
}

// checkMoved fails if something else has cancelled or redirected the move.
func (s *session) checkMoved(ctx context.Context, move partitionMove) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	s.awaitMetadata(ctx)

	// kadm may answer from its cache, which can be older than a quick move.
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &move.Topic}}}).RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	for _, t := range metadata.Topics {
		for _, p := range t.Partitions {
			if p.Partition != move.Partition {
				continue
			}
			if !slices.Equal(p.Replicas, move.To) {
				return fmt.Errorf("the move was cancelled or redirected, and %s is on %s", move.id(), formatCell(p.Replicas))
			}
			s.remark("Moved %s to %s.", move.id(), formatCell(move.To))
			planElects := move.Copies > 0 && move.Throttle > 0 // A plan hands each partition to its preferred leader as it ends.
			if p.Leader != move.To[0] && !planElects {
				s.remark("Its leader is %s; klamm partition elect makes it %d.", brokerName(p.Leader), move.To[0])
			}
			return nil
		}
	}
	return resourceError("topic", move.Topic, kerr.UnknownTopicOrPartition, "")
}

func (a *app) partitionCancel() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "cancel TOPIC PARTITION",
		Short:             "Cancel a partition's move, and keep its old replicas",
		Args:              argCount(2, 2),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Example:           "  klamm partition cancel orders 3",
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		id, err := parsePartition(args)
		if err != nil {
			return err
		}
		var results outcomes
		if err := s.reassign(ctx, id, nil); err != nil {
			results.failed(id.String(), err)
		} else {
			results.done(id.String(), "cancelled", "Cancelled the move of %s.", id)
		}
		return s.report(ctx, &results)
	})
}
