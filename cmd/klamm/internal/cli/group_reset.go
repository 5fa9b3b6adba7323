package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
)

// offsetChange is one row of the plan that klamm group reset shows.
type offsetChange struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Old       *int64 `json:"old_offset"` // It is nil if the group has no offset there.
	New       int64  `json:"new_offset"`
	Lag       int64  `json:"new_lag"`
}

type resetFlags struct {
	confirmFlags
	to         string
	topics     []string
	partitions []int32
	// These say what kind of group is meant, which matters if there is none yet.
	share, consumer bool
}

func (a *app) groupReset() *cobra.Command {
	var opts resetFlags
	cmd := &cobra.Command{
		Use:               "reset GROUP --to POSITION",
		Short:             "Move the offsets of a group that has no members",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(groupNames),
		Long:              "Move the offsets of a group that has no members. It shows the change, and asks.\n\n" + positionHelp,
		Example: `  klamm group reset billing --to start
  klamm group reset billing --to 2h --topic orders --yes
  klamm group reset billing --to 1042 --topic orders --partition 3
  klamm group reset workers --to start --topic jobs --share`,
	}

	cmd.Flags().StringVar(&opts.to, "to", "", "the `POSITION` to go on from")
	cmd.Flags().StringSliceVarP(&opts.topics, "topic", "t", nil, "only these, as `TOPIC,...` (default: all in which the group has offsets)")
	cmd.Flags().Int32SliceVarP(&opts.partitions, "partition", "p", nil, "only these partitions, as `NUMBER,...`")
	cmd.Flags().BoolVar(&opts.consumer, "consumer", false, "if there is no such group, create a consumer group")
	cmd.Flags().BoolVar(&opts.share, "share", false, "if there is no such group, create a share group")
	cmd.MarkFlagsMutuallyExclusive("consumer", "share")
	opts.addFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("topic", a.completeFromCluster(topicNames)))
	completeFlag(cmd, "to", "start", "end")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		g, changes, err := s.planReset(ctx, args[0], opts)
		if err != nil {
			return err
		}
		rows, planned := newTable("TOPIC", "PARTITION", "OLD", "NEW", "LAG"), kadm.Offsets{}
		for _, c := range changes {
			rows.add(c.Topic, c.Partition, c.Old, c.New, c.Lag)
			planned.AddOffset(c.Topic, c.Partition, c.New, offsets.NoLeaderEpoch)
		}

		if err := a.print(changes, rows); err != nil {
			return err
		}
		if proceed, err := a.confirmReset(g, opts); !proceed {
			return err
		}
		if err := s.commitOffsets(ctx, g, planned); err != nil {
			return err
		}
		a.remark("Reset %s of group %s.", plural(len(changes), "offset"), g.Name)
		return nil
	})
}

// confirmReset asks which kind of group to create, if there is none and no flag says. The answer also confirms the reset. A guess would
// take the name for the wrong kind, whose consumers could then not join.
func (a *app) confirmReset(g *group, f resetFlags) (bool, error) {
	switch {
	case g.Type != "" || f.dryRun:
		return a.confirm(f.confirmFlags)
	case !a.InTerminal:
		return false, fmt.Errorf("nothing was changed; say what kind of group %q is to be, with --consumer or --share", g.Name)
	}

	fmt.Fprint(a.Err, "Create a consumer group, a share group, or nothing? [c/s/N] ")
	line, _ := bufio.NewReader(a.In).ReadString('\n')
	switch normalize(line) {
	case "c", consumerGroup:
		g.Type = consumerGroup
	case "s", shareGroup:
		g.Type = shareGroup
	default:
		return false, errors.New("nothing was changed")
	}
	return true, nil
}

// planReset works out the new offsets, and changes nothing.
func (s *session) planReset(ctx context.Context, name string, f resetFlags) (g *group, changes []offsetChange, err error) {
	to, err := offsets.ParsePosition(f.to, time.Now())
	if err != nil {
		return nil, nil, fmt.Errorf("--to: %w", err)
	}

	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	g, err = s.findGroup(ctx, name)
	if errors.Is(err, kerr.GroupIDNotFound) && len(f.topics) > 0 {
		s.remark("There is no group %q yet, so this would create it.", name)
		g = &group{groupSummary: groupSummary{Name: name}}
		if f.share {
			g.Type = shareGroup
		} else if f.consumer {
			g.Type = consumerGroup
		}
	} else if err != nil {
		return nil, nil, err
	}
	if isShare := g.Type == shareGroup; f.share && !isShare || f.consumer && isShare {
		return nil, nil, fmt.Errorf("%q is the name of a %s group", name, g.Type)
	}
	if len(g.Members) > 0 && !f.dryRun {
		return nil, nil, resourceError("group", name, kerr.NonEmptyGroup, "")
	}

	names := unique(f.topics)
	if len(names) == 0 {
		names = g.topics()
	}
	if len(names) == 0 {
		return nil, nil, fmt.Errorf("group %q has no offsets; name the topics with --topic", name)
	}
	topics, err := s.describeTopics(ctx, names...)
	if err != nil {
		return nil, nil, err
	}
	if err := keepPartitions(topics, f.partitions); err != nil {
		return nil, nil, err
	}

	positions, err := s.resolvePosition(ctx, topics, to, false)
	s.remarkOnPositions(positions)
	for _, id := range sortedIDs(positions) {
		p := positions[id]
		changes = append(changes, offsetChange{id.topic, id.partition, lookupOrNil(g.offsets, id), p.Offset, p.End - p.Offset})
	}
	return g, changes, err
}

func (s *session) commitOffsets(ctx context.Context, g *group, planned kadm.Offsets) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return resourceError("group", g.Name, offsets.Reset(ctx, s.admin, g.Name, g.Type == shareGroup, planned), "")
}
