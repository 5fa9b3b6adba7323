package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
)

// partitionTrim is one row of the plan that klamm topic trim shows.
type partitionTrim struct {
	Partition int32 `json:"partition"`
	Start     int64 `json:"start_offset"`
	NewStart  int64 `json:"new_start_offset"`
	End       int64 `json:"end_offset"`
}

func (a *app) topicTrim() *cobra.Command {
	var (
		asking     confirmFlags
		before     string
		partitions []int32
	)
	cmd := &cobra.Command{
		Use:               "trim TOPIC --before POSITION",
		Short:             "Delete a topic's oldest records",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long: `Delete the records before a position, for good. It shows the change, and asks.

A POSITION is an offset, -10 to keep the last 10 offsets, an age such as 7d, a time such as 2026-03-01T12:00:00Z,
or end for all records. With an age or a time, each partition is kept from its first record that is not older.`,
		Example: `  klamm topic trim orders --before 7d
  klamm topic trim orders --before 1042 --partition 3
  klamm topic trim orders --before end --yes`,
	}

	cmd.Flags().StringVar(&before, "before", "", "the `POSITION` of the first record to keep")
	cmd.Flags().Int32SliceVarP(&partitions, "partition", "p", nil, "only these partitions, as `NUMBER,...`")
	asking.addFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("before"))
	completeFlag(cmd, "before", "end")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		trims, err := s.planTrim(ctx, args[0], partitions, before)
		if err != nil {
			return err
		}
		rows, planned := newTable("PARTITION", "START", "NEW-START", "END", "DELETED"), kadm.Offsets{}
		for _, t := range trims {
			rows.add(t.Partition, t.Start, t.NewStart, t.End, t.NewStart-t.Start)
			if t.NewStart > t.Start {
				planned.AddOffset(args[0], t.Partition, t.NewStart, offsets.NoLeaderEpoch)
			}
		}

		if err := a.print(trims, rows); err != nil {
			return err
		}
		if len(planned) == 0 {
			a.remark("There is nothing before that position.")
			return nil
		}
		if proceed, err := a.confirm(asking); !proceed {
			return err
		}
		return s.deleteRecords(ctx, planned)
	})
}

// planTrim changes nothing. It refuses a position past the end, which other commands take for the end, since a slip of the finger
// would then delete everything.
func (s *session) planTrim(ctx context.Context, topic string, partitions []int32, typed string) (trims []partitionTrim, err error) {
	before, err := offsets.ParsePosition(typed, time.Now())
	if err != nil {
		return nil, fmt.Errorf("--before: %w", err)
	}
	if before.Time.After(time.Now()) {
		return nil, fmt.Errorf("--before: %s has not come yet; use end to delete all records", before.Time.Format(time.RFC3339))
	}

	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	topics, err := s.describeTopics(ctx, topic)
	if err != nil {
		return nil, err
	}
	if before.Exact && len(partitions) == 0 && len(topics[topic].Partitions) > 1 {
		return nil, errors.New("each partition has its own offsets, so say which with --partition")
	}
	if err := keepPartitions(topics, partitions); err != nil {
		return nil, err
	}

	positions, err := s.resolvePosition(ctx, topics, before, false)
	for _, id := range sortedIDs(positions) {
		p := positions[id]
		if before.Exact && before.Offset > p.End {
			return nil, fmt.Errorf("%s ends at offset %d, before %d; use end to delete all records", id, p.End, before.Offset)
		}
		trims = append(trims, partitionTrim{id.partition, p.Start, p.Offset, p.End})
	}
	return trims, err
}

// deleteRecords says how many partitions it has trimmed, also if others failed.
func (s *session) deleteRecords(ctx context.Context, starts kadm.Offsets) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	deleted, err := s.admin.DeleteRecords(ctx, starts)

	trimmed := 0
	for _, d := range deleted.Sorted() {
		var message string
		switch {
		case d.Err == nil:
			trimmed++
		case errors.Is(d.Err, kerr.PolicyViolation):
			message = "records cannot be deleted while cleanup.policy is only compact, nor past one that a schedule has yet to deliver"
		case errors.Is(d.Err, kerr.InvalidTopicException):
			message = "an internal topic cannot be trimmed"
		}
		err = errors.Join(err, partitionError(partitionID{d.Topic, d.Partition}, d.Err, message))
	}
	s.remark("Trimmed %s.", plural(trimmed, "partition"))
	return err
}
