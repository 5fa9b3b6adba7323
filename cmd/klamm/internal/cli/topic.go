package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/internal/config"
)

func (a *app) topicCommand() *cobra.Command {
	return commandGroup("topic", "Create, inspect, change and delete topics",
		a.topicCreate(), a.topicList(), a.topicDescribe(), a.topicAlter(), a.topicTrim(), a.topicDelete(), a.topicRestore())
}

// topicNames lists the topics for shell completion, without the internal ones.
func topicNames(ctx context.Context, s *session) ([]string, error) {
	topics, err := s.admin.ListTopics(ctx)
	return topics.Names(), err
}

// parseConfigs reads the values of --set. They are pointers because kadm takes nil for a setting to remove.
func parseConfigs(pairs []string) (map[string]*string, error) {
	configs := map[string]*string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--set %q: want KEY=VALUE, such as retention.ms=3600000", pair)
		}
		configs[normalize(key)] = new(strings.TrimSpace(value))
	}
	return configs, nil
}

// parseConfigChanges reads the values of --set and --unset.
func parseConfigChanges(set, unset []string) (map[string]*string, error) {
	configs, err := parseConfigs(set)
	if err != nil {
		return nil, err
	}
	for _, key := range unset {
		if configs[normalize(key)] != nil {
			return nil, fmt.Errorf("%s is named by both --set and --unset", key)
		}
		configs[normalize(key)] = nil
	}
	return configs, nil
}

// orDefault turns a flag that was left out into the protocol's request for the broker's default.
func orDefault[N int16 | int32](n N) N {
	if n == 0 {
		return -1
	}
	return n
}

// topicCreate shows the shape of every command here: it declares the help and then the flags, and hands onlineCommand the body. All
// the topics go in one CreateTopics request, in which each succeeds or fails on its own.
func (a *app) topicCreate() *cobra.Command {
	var (
		partitions  int32
		replicas    int16
		settings    []string
		ifNotExists bool
	)

	cmd := &cobra.Command{
		Use:               "create TOPIC...",
		Short:             "Create topics",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  klamm topic create orders --partitions 6
  klamm topic create prices --set cleanup.policy=compact
  klamm topic create orders payments --if-not-exists --wait 1m`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPositive(cmd, "partitions", "replicas") },
	}

	cmd.Flags().Int32VarP(&partitions, "partitions", "p", 0, "the `NUMBER` of partitions (default: the broker's num.partitions)")
	cmd.Flags().Int16VarP(&replicas, "replicas", "r", 0, "the `NUMBER` of copies (default: 3, or fewer in a smaller cluster)")
	cmd.Flags().StringArrayVarP(&settings, "set", "c", nil, "a topic setting, as `KEY=VALUE`; repeatable")
	cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "leave a topic that exists as it is, and succeed")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, topics []string) error {
		configs, err := parseConfigs(settings)
		if err != nil {
			return err
		}
		created, err := s.admin.CreateTopics(ctx, orDefault(partitions), orDefault(replicas), configs, unique(topics)...)
		if err != nil {
			return err
		}

		var results outcomes
		for _, t := range byName(created) {
			switch {
			case t.Err == nil:
				results.done(t.Topic, "created", "Created topic %s with %s and %s.",
					t.Topic, plural(t.NumPartitions, "partition"), plural(t.ReplicationFactor, "replica"))
			case ifNotExists && errors.Is(t.Err, kerr.TopicAlreadyExists):
				results.done(t.Topic, "exists", "Topic %s exists already.", t.Topic)
			default:
				results.failed(t.Topic, resourceError("topic", t.Topic, t.Err, t.ErrMessage))
			}
		}
		err = s.report(ctx, &results)
		if configs[config.ScheduleTarget] != nil {
			s.warnOfTargets(ctx, &results)
		}
		return err
	})
}

func (a *app) topicAlter() *cobra.Command {
	var (
		partitions int
		set, unset []string
	)
	cmd := &cobra.Command{
		Use:               "alter TOPIC...",
		Short:             "Change topics' settings, or add partitions",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long:              "Change topics' settings, or add partitions. More partitions change which one a key goes to.",
		Example: `  klamm topic alter orders --set retention.ms=86400000
  klamm topic alter orders --unset retention.ms
  klamm topic alter orders --partitions 12`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkPositive(cmd, "partitions"); err != nil {
				return err
			}
			if partitions == 0 && len(set) == 0 && len(unset) == 0 {
				return usageError(cmd, errors.New("say what to change, with --set, --unset or --partitions"))
			}
			return nil
		},
	}

	cmd.Flags().IntVarP(&partitions, "partitions", "p", 0, "the new `NUMBER` of partitions, which can only grow")
	cmd.Flags().StringArrayVarP(&set, "set", "c", nil, "a topic setting, as `KEY=VALUE`; repeatable")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "return the setting `KEY` to its default; repeatable")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, topics []string) error {
		configs, err := parseConfigChanges(set, unset)
		if err != nil {
			return err
		}

		var results outcomes
		for _, topic := range unique(topics) {
			if err := s.alterTopic(ctx, topic, partitions, configs); err != nil {
				results.failed(topic, err)
			} else {
				results.done(topic, "altered", "Altered topic %s.", topic)
			}
		}
		err = s.report(ctx, &results)
		if configs[config.ScheduleTarget] != nil || partitions > 0 {
			s.warnOfTargets(ctx, &results)
		}
		return err
	})
}

func (s *session) alterTopic(ctx context.Context, topic string, partitions int, configs map[string]*string) error {
	if partitions > math.MaxInt32 {
		return fmt.Errorf("--partitions %d is too many", partitions)
	}
	change := manage.TopicChange{Topic: topic, Partitions: partitions, Configs: configs}
	return resourceError("topic", topic, change.Apply(ctx, s.admin), "")
}

func (a *app) topicDelete() *cobra.Command {
	var ifExists, yes bool
	cmd := &cobra.Command{
		Use:               "delete TOPIC...",
		Short:             "Delete topics and their records",
		Aliases:           []string{"rm"},
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Example:           "  klamm topic delete orders\n  klamm topic delete orders payments --if-exists",
	}

	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a topic does not exist")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before deleting a topic that a schedule has pending records for")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, topics []string) error {
		// A script gets only the warning. Nothing that is pending is lost, so it need not stop.
		if s.warnOfPendingRecords(ctx, topics) && a.InTerminal {
			if _, err := a.confirm(confirmFlags{yes: yes}); err != nil {
				return err
			}
		}

		ctx, cancel := s.withTimeout(ctx)
		defer cancel()
		deleted, err := s.admin.DeleteTopics(ctx, unique(topics)...)
		if err != nil {
			return err
		}
		var results outcomes
		for _, t := range byName(deleted) {
			switch {
			case t.Err == nil:
				results.done(t.Topic, "deleted", "Deleted topic %s.", t.Topic)
			case ifExists && errors.Is(t.Err, kerr.UnknownTopicOrPartition):
				results.done(t.Topic, "absent", "There is no topic %s.", t.Topic)
			default:
				results.failed(t.Topic, resourceError("topic", t.Topic, t.Err, t.ErrMessage))
			}
		}
		return s.report(ctx, &results)
	})
}
