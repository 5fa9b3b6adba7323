package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type offsetChange struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Old       *int64 `json:"old_offset"`
	New       int64  `json:"new_offset"`
	Lag       int64  `json:"new_lag"`
}

type resetFlags struct {
	consent
	to         string
	topics     []string
	partitions []int32
}

func (a *app) groupReset() *cobra.Command {
	var f resetFlags
	cmd := &cobra.Command{
		Use: "reset GROUP --to POSITION", Short: "Move the offsets of a group that has no members", Args: takes(1, 1), ValidArgsFunction: a.completing(groupNames),
		Long: "Move the offsets of a group that has no members. It shows the change, and asks.\n\n" + positionHelp,
		Example: `  klamm group reset billing --to start
  klamm group reset billing --to 2h --topic orders --yes
  klamm group reset billing --to 1042 --topic orders --partition 3`,
	}
	cmd.Flags().StringVar(&f.to, "to", "", "the `POSITION` to go on from")
	cmd.Flags().StringSliceVarP(&f.topics, "topic", "t", nil, "only these, as `TOPIC,...` (default: all in which the group has offsets)")
	cmd.Flags().Int32SliceVarP(&f.partitions, "partition", "p", nil, "only these partitions, as `NUMBER,...`")
	f.addFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("topic", a.completing(topicNames)))
	completeFlag(cmd, "to", "start", "end")
	return a.lasting(cmd, func(ctx context.Context, s *session, args []string) error {
		g, changes, err := s.planReset(ctx, args[0], f)
		if err != nil {
			return err
		}
		rows, offsets := newTable("TOPIC", "PARTITION", "OLD", "NEW", "LAG"), kadm.Offsets{}
		for _, c := range changes {
			rows.add(c.Topic, c.Partition, c.Old, c.New, c.Lag)
			offsets.AddOffset(c.Topic, c.Partition, c.New, -1)
		}
		if err := a.print(changes, rows); err != nil {
			return err
		}
		if proceed, err := a.confirm(f.consent); !proceed {
			return err
		}
		if err := s.commitOffsets(ctx, g, offsets); err != nil {
			return err
		}
		a.remark("Reset %s of group %s.", count(len(changes), "offset"), g.Name)
		return nil
	})
}

func (s *session) planReset(ctx context.Context, name string, f resetFlags) (g *group, changes []offsetChange, err error) {
	to, err := parsePosition(f.to, time.Now())
	if err != nil {
		return nil, nil, fmt.Errorf("--to: %w", err)
	}
	ctx, cancel := s.step(ctx)
	defer cancel()
	if g, err = s.findGroup(ctx, name); errors.Is(err, kerr.GroupIDNotFound) && len(f.topics) > 0 {
		s.remark("There is no group %q yet, so this would create it.", name)
		g = &group{groupSummary: groupSummary{Name: name}}
	} else if err != nil {
		return nil, nil, err
	}
	if len(g.Members) > 0 && !f.dryRun {
		return nil, nil, failure("group", name, kerr.NonEmptyGroup, "")
	}
	names := unique(f.topics)
	if len(names) == 0 {
		if names = g.topics(); len(names) == 0 {
			return nil, nil, fmt.Errorf("group %q has no offsets; name the topics with --topic", name)
		}
	}
	topics, err := s.topics(ctx, names...)
	if err != nil {
		return nil, nil, err
	}
	if err := keepPartitions(topics, f.partitions); err != nil {
		return nil, nil, err
	}
	places, err := s.resolve(ctx, topics, to, false)
	s.remarkOnPlaces(places)
	for _, id := range sortedIDs(places) {
		p := places[id]
		changes = append(changes, offsetChange{id.topic, id.partition, lookup(g.offsets, id), p.offset, p.end - p.offset})
	}
	return g, changes, err
}

func (s *session) commitOffsets(ctx context.Context, g *group, offsets kadm.Offsets) error {
	ctx, cancel := s.step(ctx)
	defer cancel()
	var err error
	if g.Type == shareGroup {
		var altered kadm.AlterShareGroupOffsetsResponses
		altered, err = s.admin.AlterShareGroupOffsets(ctx, g.Name, offsets)
		offsets.Each(func(o kadm.Offset) { err = cmp.Or(err, altered[o.Topic][o.Partition]) })
	} else if err = s.admin.CommitAllOffsets(ctx, g.Name, offsets); errors.Is(err, kerr.UnknownMemberID) {
		err = kerr.NonEmptyGroup // a member has joined meanwhile
	}
	return failure("group", g.Name, err, "")
}
