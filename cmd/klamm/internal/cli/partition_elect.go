package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// election is a partition that klamm partition elect would give another leader. Leader is the present one, or -1.
type election struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Leader    int32   `json:"leader"`
	Replicas  []int32 `json:"replicas"`
	ISR       []int32 `json:"isr"`
}

func (a *app) partitionElect() *cobra.Command {
	var (
		asking     confirmFlags
		unclean    bool
		partitions []int32
	)
	cmd := &cobra.Command{
		Use:               "elect [TOPIC...]",
		Short:             "Return partitions to their preferred leaders, or bring offline ones back",
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long: `Make each partition's first replica its leader, if that is in sync. Without a TOPIC, this covers all.
With --unclean, it gives each partition that has no leader any running replica. The records that this one lacks are
lost for good, even if they were acknowledged, so it shows the partitions and asks.`,
		Example: `  klamm partition elect
  klamm partition elect orders --partition 3
  klamm partition elect orders --unclean`,
	}

	cmd.Flags().Int32SliceVarP(&partitions, "partition", "p", nil, "only these partitions, as `NUMBER,...`")
	cmd.Flags().BoolVar(&unclean, "unclean", false, "elect leaders for offline partitions, at the risk of losing records")
	asking.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		topics, err := s.selectPartitions(ctx, args, partitions)
		if err != nil {
			return err
		}
		elections := planElections(topics, unclean)
		if len(elections) == 0 && unclean {
			return a.print(elections, sentenceTable("Every partition has a leader."))
		}
		if len(elections) == 0 {
			return a.print(elections, sentenceTable("Every partition has its preferred leader."))
		}

		rows, chosen := newTable("PARTITION", "LEADER", "REPLICAS", "ISR"), kadm.TopicsSet{}
		for _, e := range elections {
			rows.add(partitionID{e.Topic, e.Partition}, brokerName(e.Leader), e.Replicas, e.ISR)
			chosen.Add(e.Topic, e.Partition)
		}
		if err := a.print(elections, rows); err != nil {
			return err
		}

		how := kadm.ElectPreferredReplica
		if unclean {
			how = kadm.ElectLiveReplica
			a.remark("An unclean election loses the records that the new leader lacks, even acknowledged ones.")
		} else {
			asking.yes = true // A preferred election loses nothing.
		}
		if proceed, err := a.confirm(asking); !proceed {
			return err
		}
		return s.electLeaders(ctx, how, chosen)
	})
}

// selectPartitions describes the topics, narrowed to the partitions if any are given. No names stand for all, internal ones too.
func (s *session) selectPartitions(ctx context.Context, names []string, partitions []int32) (kadm.TopicDetails, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	switch {
	case len(names) == 0 && len(partitions) > 0:
		return nil, errors.New("--partition needs a topic")
	case len(names) == 0:
		return s.admin.ListTopicsWithInternal(ctx)
	}
	topics, err := s.describeTopics(ctx, unique(names)...)
	if err != nil {
		return nil, err
	}
	return topics, keepPartitions(topics, partitions)
}

func planElections(topics kadm.TopicDetails, unclean bool) []election {
	elections := []election{}
	for _, t := range byName(topics) {
		for _, p := range t.Partitions.Sorted() {
			needed := p.Leader < 0
			if !unclean {
				needed = len(p.Replicas) > 0 && p.Leader != p.Replicas[0]
			}
			if needed {
				elections = append(elections, election{t.Topic, p.Partition, p.Leader, p.Replicas, orEmpty(p.ISR)})
			}
		}
	}
	return elections
}

// electLeaders says how many leaders it has elected, also if other elections failed.
func (s *session) electLeaders(ctx context.Context, how kadm.ElectLeadersHow, partitions kadm.TopicsSet) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	results, err := s.admin.ElectLeaders(ctx, how, partitions)
	if err != nil {
		return err
	}
	s.awaitMetadata(ctx)

	elected := 0
	var failures []error
	for _, t := range partitions.Sorted() {
		for _, p := range t.Partitions {
			result := results[t.Topic][p]
			if result.Err == nil {
				elected++
			} else if !errors.Is(result.Err, kerr.ElectionNotNeeded) {
				failures = append(failures, partitionError(partitionID{t.Topic, p}, result.Err, result.ErrMessage))
			}
		}
	}
	s.remark("Elected %s.", plural(elected, "leader"))
	return errors.Join(failures...)
}
