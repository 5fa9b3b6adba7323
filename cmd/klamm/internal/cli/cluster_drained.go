package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/protocol/private"
)

func (a *app) clusterDrained() *cobra.Command {
	var from uint32
	cmd := &cobra.Command{
		Use:   "drained --from BROKER",
		Short: "Fail unless the brokers from an ID up can be stopped for good",
		Args:  argCount(0, 0),
		Long: "Fail unless every broker with this ID or a higher one holds no replica, is cordoned and has no vote.\n" +
			"It changes nothing. The Helm chart runs it before it lowers the number of pods.",
		Example: "  klamm cluster drained --from 4",
	}
	cmd.Flags().Uint32Var(&from, "from", 0, "the lowest `ID` that is to go")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		if !cmd.Flags().Changed("from") {
			return usageError(cmd, errors.New("--from is missing"))
		}
		leaving, err := s.nonVotersFrom(ctx, from)
		if err != nil {
			return err
		}
		if len(leaving) == 0 {
			return s.print([]outcome{}, sentenceTable("There is no broker from %d up.", from))
		}

		// The controller counts the replicas, since Metadata leaves out the topics that the user may not describe.
		balance, err := s.describeBalance(ctx, private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: leaving})
		if err != nil {
			return fmt.Errorf("the brokers from %d up cannot be drained: %w", from, err)
		}
		var results outcomes
		for _, id := range leaving {
			if err := checkDrained(balance, id); err != nil {
				results.failed(formatCell(id), err)
			} else {
				results.done(formatCell(id), "drained", "Broker %d is drained.", id)
			}
		}
		return s.report(ctx, &results)
	})
}

// nonVotersFrom returns the registered brokers from an ID up, and fails if a voter has such an ID.
func (s *session) nonVotersFrom(ctx context.Context, from uint32) (ids []int32, err error) {
	roles, err := s.quorumRoles(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask the controller for the voters: %w", err)
	}
	for id, role := range roles {
		if uint32(id) >= from && role != roleNonVoter {
			return nil, fmt.Errorf("broker %d is a voter, so the quorum would miss it", id)
		}
	}

	cluster, err := s.describeCluster(ctx)
	for _, b := range cluster.brokers {
		if uint32(b.NodeID) >= from {
			ids = append(ids, b.NodeID)
		}
	}
	return ids, err
}

// checkDrained judges one broker by the preview of its drain.
func checkDrained(balance private.Balance, id int32) error {
	for _, b := range balance.Preview.Brokers {
		if b.ID == id && b.Replicas > 0 {
			return fmt.Errorf("broker %d still holds %s; move them with klamm cluster drain %d", id, plural(b.Replicas, "replica"), id)
		}
	}
	// A replica that is still being added is not in that count.
	for _, move := range balance.Preview.Moves {
		if slices.Contains(move.From, id) || slices.Contains(move.To, id) {
			return fmt.Errorf("a replica is moving to or from broker %d; wait for that with klamm cluster drain %d", id, id)
		}
	}
	if !slices.Contains(balance.Cordoned, id) {
		return fmt.Errorf("broker %d may be given new replicas at any time; cordon it with klamm cluster drain %d", id, id)
	}
	return nil
}
