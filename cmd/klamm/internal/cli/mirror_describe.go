package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol/private"
)

// describeMirrors describes one mirror, or all if name is empty.
func (s *session) describeMirrors(ctx context.Context, name string) (private.Mirrors, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return (&private.DescribeMirrors{Args: private.DescribeMirrorsArgs{Mirror: name}}).Send(ctx, s.client)
}

func lagRecords(records *int64) string { return cmp.Or(formatCell(records), "unknown") }

func lagSeconds(seconds *float64) string {
	if seconds == nil {
		return "unknown"
	}
	return fmt.Sprintf("%.1f", *seconds)
}

// lagCells leaves the lag out for what is no longer being copied.
func lagCells(state string, lag private.MirrorLag) (records, seconds string) {
	if state == "promoted" || state == "promoting" {
		return "", ""
	}
	return lagRecords(lag.Records), lagSeconds(lag.Seconds)
}

func stateOfMirrored(t private.MirrorTopic) string {
	if t.State == "failed" {
		return "failed: " + t.Failure
	}
	return t.State
}

func sourceOf(m private.Mirror) string { return cmp.Or(m.Source, m.Name+".properties") }

func (a *app) mirrorList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the mirrors and their lag", Args: argCount(0, 0), Example: "  klamm mirror list"}
	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		described, err := s.describeMirrors(ctx, "")
		if err != nil {
			return err
		}
		list := newTable("MIRROR", "SOURCE", "STATE", "TOPICS", "LAG", "SECONDS")
		for _, m := range described.Mirrors {
			records, seconds := lagCells(m.State, m.MirrorLag)
			list.add(m.Name, sourceOf(m), m.State, len(m.Topics), records, seconds)
		}
		return s.print(orEmpty(described.Mirrors), list)
	})
}

func (a *app) mirrorDescribe() *cobra.Command {
	var allPartitions bool
	cmd := &cobra.Command{
		Use:               "describe NAME",
		Short:             "Show each topic's state and lag, and what is in the way",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(mirrorNames),
		Example:           "  klamm mirror describe old\n  klamm mirror describe old --partitions",
	}
	cmd.Flags().BoolVar(&allPartitions, "partitions", false, "list every partition, and not only those with something to report")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		described, err := s.describeMirrors(ctx, args[0])
		if err != nil {
			return err
		}
		for _, missing := range described.Missing {
			s.remark("Broker %d is left out: %s.", missing.Broker, missing.Reason)
		}
		m := described.Mirrors[0]
		return s.print(m, mirrorHead(m), mirroredTopics(m), mirroredPartitions(m, allPartitions))
	})
}

func mirrorHead(m private.Mirror) *table {
	head := newTable("Mirror", m.Name).add("Source", fmt.Sprintf("%s (cluster %s)", sourceOf(m), m.ClusterID)).add("State", m.State)
	head.add("Topics", m.TopicPattern).add("Groups", m.GroupPattern)
	if m.ACLs {
		head.add("ACLs", "copied")
	}
	if records, seconds := lagCells(m.State, m.MirrorLag); records != "" && len(m.Topics) > 0 {
		head.add("Lag", fmt.Sprintf("%s records, %s seconds", records, seconds))
	}
	for _, t := range m.Topics {
		if t.State == "failed" {
			head.add("Failed", fmt.Sprintf("%s: %s; failover keeps its records, and resync copies it again", t.Name, t.Detail))
		}
	}
	for _, problem := range m.Problems {
		head.add("Problem", problem)
	}
	for _, note := range m.Notes {
		head.add("Note", note)
	}
	return head
}

func mirroredTopics(m private.Mirror) *table {
	topics := newTable("TOPIC", "PARTITIONS", "LAG", "SECONDS", "STATE")
	for _, t := range m.Topics {
		records, seconds := lagCells(t.State, t.MirrorLag)
		topics.add(t.Name, len(t.Partitions), records, seconds, stateOfMirrored(t))
	}
	return topics.dropIfEmpty()
}

func mirroredPartitions(m private.Mirror, all bool) *table {
	partitions := newTable("PARTITION", "LEADER", "END", "SOURCE END", "LAG", "SECONDS", "REMARK")
	for _, t := range m.Topics {
		for _, p := range t.Partitions {
			remark := p.Remark()
			if all || remark != "" {
				records, seconds := lagCells(t.State, p.MirrorLag)
				partitions.add(partitionID{t.Name, p.Partition}, brokerName(p.Leader), p.End, p.SourceEnd, records, seconds, remark)
			}
		}
	}
	if !all {
		partitions.truncate(maxListedPartitions)
	}
	return partitions.dropIfEmpty()
}

// mirrorStatus is a mirror in klamm cluster status.
type mirrorStatus struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Topics int    `json:"topics"`
	private.MirrorLag
}

func mirrorStatuses(mirrors []health.Mirror) (statuses []mirrorStatus) {
	for _, m := range mirrors {
		lag := private.MirrorLag{Records: m.LagRecords, Seconds: m.LagSeconds}
		statuses = append(statuses, mirrorStatus{m.Name, m.State, m.Topics, lag})
	}
	return statuses
}

func (m mirrorStatus) String() string {
	text := fmt.Sprintf("%s: %s, %s", m.Name, m.State, plural(m.Topics, "topic"))
	if records, _ := lagCells(m.State, m.MirrorLag); records == "" || m.Topics == 0 {
		return text
	}
	behind := "an unknown time"
	if m.Seconds != nil {
		behind = time.Duration(*m.Seconds * float64(time.Second)).Round(time.Second / 10).String()
	}
	return fmt.Sprintf("%s, behind by %s records and %s", text, lagRecords(m.Records), behind)
}
