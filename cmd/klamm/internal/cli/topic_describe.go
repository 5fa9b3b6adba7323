package cli

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/internal/health"
)

// topicSummary is one row of klamm topic list. UnderReplicated and Offline count partitions, and none is counted as both.
type topicSummary struct {
	Name            string `json:"name"`
	Partitions      int    `json:"partitions"`
	Replicas        int    `json:"replicas"`
	UnderReplicated int    `json:"under_replicated"`
	Offline         int    `json:"offline"`
	Internal        bool   `json:"internal"`
}

func summarize(t kadm.TopicDetail) topicSummary {
	s := topicSummary{Name: t.Topic, Partitions: len(t.Partitions), Internal: t.IsInternal}
	for _, p := range t.Partitions {
		// The replication factor is the least count, since a partition that is being moved has extra replicas.
		if s.Replicas == 0 || len(p.Replicas) < s.Replicas {
			s.Replicas = len(p.Replicas)
		}
		if p.Leader < 0 {
			s.Offline++
		} else if len(p.ISR) < len(p.Replicas) {
			s.UnderReplicated++
		}
	}
	return s
}

// topicJudge returns a function that says how a topic is. It asks the brokers themselves, since the metadata does not show a damaged
// last copy, and goes on listing dead brokers as in sync once the quorum is lost. Only Describe on the cluster reveals damage.
func (s *session) topicJudge(ctx context.Context) func(topicSummary) string {
	// JSON has the counts and no verdict, so it need not wait for every broker.
	if s.json {
		return func(topicSummary) string { return "" }
	}

	brokers, err := s.admin.ListBrokers(ctx)
	reports := s.healthReports(ctx)
	allAnswer := err == nil
	var cluster health.Cluster
	for _, b := range brokers {
		report, answered := reports[b.NodeID]
		allAnswer = allAnswer && answered
		cluster.Brokers = append(cluster.Brokers, health.Broker{ID: b.NodeID, Report: report})
	}
	damaged, overdue, unread := cluster.DamagedTopics(), cluster.OverdueRecords(), cluster.UnreadSchedules()

	return func(t topicSummary) string {
		switch {
		case t.Offline > 0:
			return plural(t.Offline, "partition") + " offline"
		case damaged[t.Name]:
			return "damaged"
		case t.UnderReplicated > 0:
			return plural(t.UnderReplicated, "partition") + " under-replicated"
		case unread[t.Name]:
			return "the schedule cannot be read"
		case overdue[t.Name] > 0:
			return plural(overdue[t.Name], "record") + " overdue"
		case !allAnswer:
			return "unknown: a broker does not answer"
		}
		return "ok"
	}
}

func (a *app) topicList() *cobra.Command {
	var internal bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List topics",
		Aliases: []string{"ls"},
		Args:    argCount(0, 0),
		Example: "  klamm topic list\n  klamm topic list --json | jq -r '.[].name'",
	}

	cmd.Flags().BoolVar(&internal, "internal", false, "include the broker's own topics")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		topics, err := s.admin.ListTopicsWithInternal(ctx)
		if err != nil {
			return err
		}
		verdict := s.topicJudge(ctx)
		list := []topicSummary{}
		rows := newTable("TOPIC", "PARTITIONS", "REPLICAS", "HEALTH")
		for _, detail := range byName(topics) {
			if t := summarize(detail); internal || !t.Internal {
				list = append(list, t)
				rows.add(t.Name, t.Partitions, t.Replicas, verdict(t))
			}
		}
		return a.print(list, rows)
	})
}

// describeTopics fails unless all the topics exist. Even then it returns what it has learned, with the error in each topic.
func (s *session) describeTopics(ctx context.Context, names ...string) (kadm.TopicDetails, error) {
	metadata, err := s.admin.Metadata(ctx, names...)
	for _, t := range byName(metadata.Topics) {
		err = errors.Join(err, resourceError("topic", t.Topic, t.Err, ""))
	}
	return metadata.Topics, err
}

// topicDescription is the result of klamm topic describe. ID is in URL-safe base64, as Kafka's tools print it.
type topicDescription struct {
	Name       string                 `json:"name"`
	ID         string                 `json:"id"`
	Partitions []partitionDescription `json:"partitions"`
	Settings   []setting              `json:"settings"`
	Schedule   *scheduleCounts        `json:"schedule,omitempty"`
}

// partitionDescription has nulls for what no broker could tell.
type partitionDescription struct {
	Partition int32   `json:"partition"`
	Leader    int32   `json:"leader"`
	Epoch     int32   `json:"leader_epoch"`
	Replicas  []int32 `json:"replicas"`
	ISR       []int32 `json:"isr"`
	Start     *int64  `json:"start_offset"`
	End       *int64  `json:"end_offset"`
	Bytes     *int64  `json:"bytes"`

	Remote *remoteDescription `json:"remote,omitempty"`
}

// setting is a topic's setting in effect. Source says who set it: "topic", "broker" or "default".
type setting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"`
}

func (a *app) topicDescribe() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:               "describe TOPIC",
		Short:             "Show a topic's partitions and settings",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Example:           "  klamm topic describe orders\n  klamm topic describe orders --all",
	}

	cmd.Flags().BoolVar(&all, "all", false, "include the settings that the topic does not set itself")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		topics, err := s.describeTopics(ctx, args[0])
		if err != nil {
			return err
		}
		t := topics[args[0]]
		desc := topicDescription{Name: t.Topic, ID: base64.RawURLEncoding.EncodeToString(t.ID[:]), Partitions: s.describePartitions(ctx, t)}

		desc.Settings, err = s.topicSettings(ctx, t.Topic, all)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			a.remark("The settings are left out, as this user may not read them.")
		} else if err != nil {
			return err
		}
		desc.Schedule = s.describeSchedule(ctx, t.Topic, desc.Settings, err == nil)
		s.describeRemote(ctx, &desc, err == nil)
		verdict := s.topicJudge(ctx)
		return a.print(desc, desc.tables(verdict(summarize(t)))...)
	})
}

func (desc topicDescription) tables(verdict string) []*table {
	head := newTable("Topic", desc.Name).add("ID", desc.ID).add("Health", verdict)
	if desc.Schedule != nil {
		desc.Schedule.addRows(head)
	}
	partitions := newTable("PARTITION", "LEADER", "EPOCH", "REPLICAS", "ISR", "START", "END", "SIZE")
	for _, p := range desc.Partitions {
		size := ""
		if p.Bytes != nil {
			size = byteSize(*p.Bytes)
		}
		partitions.add(p.Partition, brokerName(p.Leader), p.Epoch, p.Replicas, p.ISR, p.Start, p.End, size)
	}

	settings := newTable("SETTING", "VALUE", "SOURCE")
	for _, s := range desc.Settings {
		settings.add(s.Name, s.Value, s.Source)
	}
	return []*table{head, partitions, desc.remoteTable(), settings.dropIfEmpty()}
}

// brokerName shows the leader of an offline partition, which is -1, as "none".
func brokerName(id int32) string {
	if id < 0 {
		return "none"
	}
	return formatCell(id)
}

// describePartitions asks only the leaders that there are, since a topic in trouble is the one most worth describing.
func (s *session) describePartitions(ctx context.Context, t kadm.TopicDetail) (list []partitionDescription) {
	topics := kadm.TopicDetails{t.Topic: t}
	starts, _ := s.listOffsets(ctx, topics, offsets.Earliest, false)
	ends, _ := s.listOffsets(ctx, topics, offsets.Latest, false)
	sizes := s.replicaSizes(ctx, topics.TopicsSet())
	for _, p := range t.Partitions.Sorted() {
		id := partitionID{t.Topic, p.Partition}
		list = append(list, partitionDescription{
			Partition: p.Partition, Leader: p.Leader, Epoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: orEmpty(p.ISR),
			Start: lookupOrNil(starts, id), End: lookupOrNil(ends, id), Bytes: lookupOrNil(sizes[p.Leader], id),
		})
	}
	return list
}

// topicSettings returns the settings that the topic sets itself, or with all those that it inherits too.
func (s *session) topicSettings(ctx context.Context, topic string, all bool) ([]setting, error) {
	settings := []setting{}
	described, err := kadm.FirstE(s.admin.DescribeTopicConfigs(ctx, topic))
	for _, c := range described.Configs {
		source := "broker"
		switch c.Source {
		case kmsg.ConfigSourceDynamicTopicConfig:
			source = "topic"
		case kmsg.ConfigSourceDefaultConfig:
			source = "default"
		}
		if all || source == "topic" {
			settings = append(settings, setting{c.Key, c.MaybeValue(), source})
		}
	}
	slices.SortFunc(settings, func(a, b setting) int { return strings.Compare(a.Name, b.Name) })
	return settings, errors.Join(err, resourceError("topic", topic, described.Err, described.ErrMessage))
}
