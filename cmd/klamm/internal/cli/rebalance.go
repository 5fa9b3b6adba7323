package cli

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

const moveHelp = `It shows its plan, and asks. A replica goes only once its successor is in sync.
Ctrl-C cancels the moves that are under way and keeps those that are done; run it again to go on.`

// moveFlags are shared by klamm cluster rebalance and klamm cluster drain.
type moveFlags struct {
	confirmFlags
	throttle string
}

func (f *moveFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.throttle, "throttle", "50MiB",
		"the `BYTES` a second that each broker may send, and receive, for the moves; or off")
	f.confirmFlags.addFlags(cmd)
}

// parseRate returns bytes a second, or 0 for no limit. It refuses a rate below 1kB, which is more likely a forgotten unit.
func parseRate(typed string) (int64, error) {
	normalized := strings.TrimSuffix(normalize(typed), "/s")
	if normalized == "off" {
		return 0, nil
	}
	number := strings.TrimRight(normalized, "kmgib")
	units := map[string]float64{
		"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9,
		"ki": 1 << 10, "kib": 1 << 10, "mi": 1 << 20, "mib": 1 << 20, "gi": 1 << 30, "gib": 1 << 30,
	}
	unit := units[normalized[len(number):]] // An unknown unit gives 0, which is refused below.

	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	rate := n * unit
	if err == nil && rate >= 1000 && rate < math.MaxInt64 {
		return int64(rate), nil
	}
	return 0, fmt.Errorf("--throttle %q: want a rate of at least 1kB, such as 50MiB, or off", typed)
}

// clusterRebalance refuses while a broker is down. The plan could give that broker nothing, and would be uneven once it is back.
func (a *app) clusterRebalance() *cobra.Command {
	var (
		opts        moveFlags
		minReplicas int
	)
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Give every broker its share of replicas and leaders",
		Args:  argCount(0, 0),
		Long: "Give every broker its share of replicas and leaders in the fewest moves, and spread each partition over the racks.\n" +
			moveHelp,
		Example: `  klamm cluster rebalance
  klamm cluster rebalance --throttle 200MiB --yes
  klamm cluster rebalance --min-replicas 3`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPositive(cmd, "min-replicas") },
	}

	cmd.Flags().IntVar(&minReplicas, "min-replicas", 0, "also add copies to partitions that have fewer than `NUMBER`")
	opts.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		return s.moveReplicas(ctx, opts, true,
			func(_ clusterInfo, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error) {
				for _, b := range brokers {
					if b.Down {
						return nil, fmt.Errorf(
							"broker %d is down; start it, or give it up with klamm cluster drain %[1]d and klamm cluster remove %[1]d",
							b.ID)
					}
				}
				moves, err := balance.Rebalance(brokers, partitions, minReplicas)
				return moves, adviseMoreBrokers(err)
			})
	})
}

// adviseMoreBrokers explains an error of package balance, which fails only for want of brokers.
func adviseMoreBrokers(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; add or start a broker first", err)
}

func (a *app) clusterDrain() *cobra.Command {
	var opts moveFlags
	cmd := &cobra.Command{
		Use:               "drain BROKER...",
		Short:             "Move every replica off some brokers",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(brokerIDs),
		Long:              "Move every replica off some brokers, running or not, and move nothing else.\n" + moveHelp,
		Example:           "  klamm cluster drain 4\n  klamm cluster drain 4 5 --dry-run",
	}

	opts.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		ids, err := parseIDs(args...)
		if err != nil {
			return err
		}
		return s.moveReplicas(ctx, opts, false,
			func(cluster clusterInfo, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error) {
				for _, id := range ids {
					if cluster.broker(id) == nil && cluster.replicasOn(id) == 0 {
						return nil, noSuchBroker(id)
					}
				}
				moves, err := balance.Drain(brokers, partitions, ids...)
				return moves, adviseMoreBrokers(err)
			})
	})
}

// moveReplicas makes a plan, shows it, asks, and carries it out. With allLeaders it also hands the partitions that do not move to
// their preferred leaders.
func (s *session) moveReplicas(ctx context.Context, f moveFlags, allLeaders bool, makePlan planner) error {
	rate, err := parseRate(f.throttle)
	if err != nil {
		return err
	}
	p, err := s.planMoves(ctx, makePlan)
	if err != nil {
		return err
	}
	p.Throttle = rate
	if !allLeaders {
		p.needElection = nil
	}

	if err := s.print(p, p.tables()...); err != nil || f.dryRun {
		return err
	}
	if p.isEmpty() {
		if s.throttleInEffect(ctx) == "" {
			return nil
		}
		s.remark("An earlier run has left its throttle behind, which this one lifts.")
	}
	if proceed, err := s.confirm(f.confirmFlags); !proceed {
		return err
	}

	ctx, stop := interruptible(ctx)
	defer stop()
	r := &reassigner{session: s, plan: p, progress: s.newProgress()}
	return r.run(ctx)
}
