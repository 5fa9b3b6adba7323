package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/internal/admin/queues"
)

const consumerGroup, shareGroup = "consumer", "share"

// group is a classic group, a consumer group (KIP-848) or a share group (KIP-932).
type group struct {
	groupSummary
	Assignor   string         `json:"assignor"`
	Lag        *int64         `json:"lag"` // It is nil if the lag of a partition that the group reads is not known.
	Members    []member       `json:"members"`
	Partitions []partitionLag `json:"partitions"`
	// Queue is for a share group. It and Settings are nil if the cluster does not tell them, or not to this user.
	Queue    *queues.Queue `json:"queue,omitzero"`
	Settings []setting     `json:"settings"`

	// offsets holds the committed offsets, or a share group's start offsets.
	offsets map[partitionID]int64
	// shareLag comes from the broker, which alone knows which records after the start offset are done with.
	shareLag map[partitionID]int64
}

// member is one client in a group. Instance is the group.instance.id of a static member (KIP-345), and Assigned is sorted.
type member struct {
	ID       string             `json:"id"`
	Instance string             `json:"instance_id,omitempty"`
	Client   string             `json:"client_id"`
	Host     string             `json:"host"`
	Assigned map[string][]int32 `json:"assigned"`
}

// partitionLag has nil for each number that is not known.
type partitionLag struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    *int64 `json:"offset"`
	End       *int64 `json:"end_offset"`
	Lag       *int64 `json:"lag"`
}

func (g *group) addMember(m member, assigned kadm.TopicsSet) {
	m.Assigned = map[string][]int32{}
	for topic, partitions := range assigned {
		if len(partitions) > 0 {
			m.Assigned[topic] = slices.Sorted(maps.Keys(partitions))
		}
	}
	g.Members = append(g.Members, m)
}

// topics names those in which the group has offsets or assignments.
func (g *group) topics() (names []string) {
	for id := range g.offsets {
		names = append(names, id.topic)
	}
	for _, m := range g.Members {
		names = slices.AppendSeq(names, maps.Keys(m.Assigned))
	}
	return unique(names)
}

func (g *group) isAssigned(id partitionID) bool {
	return slices.ContainsFunc(g.Members, func(m member) bool {
		_, found := slices.BinarySearch(m.Assigned[id.topic], id.partition)
		return found
	})
}

// findGroup describes a group, and waits for its coordinator if need be.
func (s *session) findGroup(ctx context.Context, name string) (g *group, err error) {
	err = untilCoordinatorFound(ctx, func() error {
		g, err = s.findGroupOnce(ctx, name)
		return err
	})
	return g, err
}

// findGroupOnce tries each type in turn, since each has its own API, which does not know the others' groups.
func (s *session) findGroupOnce(ctx context.Context, name string) (g *group, err error) {
	describers := []func(context.Context, *group) error{s.describeClassic, s.describeConsumer, s.describeShare}
	for _, describe := range describers {
		g = &group{groupSummary: groupSummary{Name: name}, Members: []member{}, offsets: map[partitionID]int64{}}
		err = describe(ctx, g)
		if !errors.Is(err, kerr.GroupIDNotFound) {
			break
		}
	}
	slices.SortFunc(g.Members, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	return g, resourceError("group", name, err, "")
}

func (s *session) describeClassic(ctx context.Context, g *group) error {
	all, err := s.admin.DescribeGroups(ctx, g.Name)
	described := all[g.Name]
	if err := cmp.Or(err, described.Err); err != nil {
		return err
	}

	g.Type = "classic"
	g.State = described.State
	g.Coordinator = described.Coordinator.NodeID
	g.Assignor = described.Protocol
	for _, m := range described.Members {
		assigned := kadm.TopicsSet{}
		// A classic group's assignments are opaque bytes, which have this form only for consumers and not, say, for Connect.
		if consumer, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range consumer.Topics {
				assigned.Add(t.Topic, t.Partitions...)
			}
		}
		g.addMember(member{ID: m.MemberID, Instance: stringOrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost}, assigned)
	}
	return s.fetchCommits(ctx, g)
}

func (s *session) describeConsumer(ctx context.Context, g *group) error {
	all, err := s.admin.DescribeConsumerGroups(ctx, g.Name)
	described := all[g.Name]
	if err := cmp.Or(err, described.Err); err != nil {
		return err
	}

	g.Type = consumerGroup
	g.State = described.State
	g.Coordinator = described.Coordinator.NodeID
	g.Assignor = described.AssignorName
	for _, m := range described.Members {
		g.addMember(member{ID: m.MemberID, Instance: stringOrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost}, m.Assignment)
	}
	return s.fetchCommits(ctx, g)
}

func (s *session) fetchCommits(ctx context.Context, g *group) error {
	commits, err := s.admin.FetchOffsets(ctx, g.Name)
	commits.Each(func(o kadm.OffsetResponse) {
		err = cmp.Or(err, o.Err)
		if o.At >= 0 {
			g.offsets[partitionID{o.Topic, o.Partition}] = o.At
		}
	})
	return err
}

func (s *session) describeShare(ctx context.Context, g *group) error {
	all, err := s.admin.DescribeShareGroups(ctx, g.Name)
	described := all[g.Name]
	if err := cmp.Or(err, described.Err); err != nil {
		return err
	}

	g.Type = shareGroup
	g.State = described.GroupState
	g.Coordinator = described.Coordinator.NodeID
	g.Assignor = described.Assignor
	for _, m := range described.Members {
		g.addMember(member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost}, m.Assignment)
	}

	starts, err := s.admin.DescribeShareGroupOffsets(ctx, g.Name)
	g.shareLag = map[partitionID]int64{}
	for topic, partitions := range starts[g.Name].Offsets {
		for partition, o := range partitions {
			if o.StartOffset < 0 {
				continue
			}
			id := partitionID{topic, partition}
			g.offsets[id] = o.StartOffset
			if o.Err == nil && o.Lag >= 0 {
				g.shareLag[id] = o.Lag
			}
		}
	}
	return cmp.Or(err, starts[g.Name].Err)
}

// measureLag fills in g.Partitions and g.Lag. What no leader can tell stays nil, so that an unknown lag is never shown as 0.
// Records that retention has deleted do not count.
func (s *session) measureLag(ctx context.Context, g *group) error {
	g.Lag, g.Partitions = new(int64), []partitionLag{}
	if len(g.topics()) == 0 {
		return nil
	}
	metadata, err := s.admin.Metadata(ctx, g.topics()...)
	starts, _ := s.listOffsets(ctx, metadata.Topics, offsets.Earliest, false)
	ends, _ := s.listOffsets(ctx, metadata.Topics, offsets.Latest, false)

	// There is a row for every partition of the group's topics, and for every offset whose partition is gone.
	rows := maps.Clone(g.offsets)
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) { rows[partitionID{p.Topic, p.Partition}] = 0 })
	for _, id := range sortedIDs(rows) {
		row := partitionLag{
			Topic: id.topic, Partition: id.partition, Offset: lookupOrNil(g.offsets, id),
			End: lookupOrNil(ends, id), Lag: lookupOrNil(g.shareLag, id),
		}

		// A consumer that is stuck on its first record has no commit, and is behind by the whole log.
		isRead := row.Offset != nil || g.isAssigned(id)
		start, hasStart := starts[id]
		if g.Type != shareGroup && hasStart && row.End != nil {
			isEmpty := *row.End == start
			if isRead || isEmpty {
				row.Lag = new(max(0, *row.End-max(g.offsets[id], start)))
			}
		}

		// One unknown lag makes the total unknown.
		if row.Lag == nil && isRead {
			g.Lag = nil
		} else if row.Lag != nil && g.Lag != nil {
			*g.Lag += *row.Lag
		}
		g.Partitions = append(g.Partitions, row)
	}
	return err
}

func (a *app) groupDescribe() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:               "describe GROUP",
		Short:             "Show a group's members, offsets, lag and settings",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(groupNames),
		Example:           "  klamm group describe billing\n  klamm group describe billing --json | jq .lag",
	}

	cmd.Flags().BoolVar(&all, "all", false, "show the inherited settings too")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		g, err := s.findGroup(ctx, args[0])
		if err != nil {
			return err
		}
		if err := s.measureLag(ctx, g); err != nil {
			return err
		}
		g.Settings, err = s.groupSettings(ctx, g, all)
		if err != nil && all {
			return err
		}
		if g.Type == shareGroup {
			g.Queue, err = queues.Describe(ctx, s.client, g.Name, g.Coordinator)
			if err != nil {
				s.remark("klamm: the states of the group's records are not known: %v", err)
			}
		}
		return a.print(g, g.tables()...)
	})
}

func (g *group) tables() []*table {
	head := newTable("Group", g.Name).
		add("Type", g.Type).
		add("State", g.State).
		add("Assignor", g.Assignor).
		add("Coordinator", g.Coordinator).
		add("Lag", g.Lag)

	members := newTable("MEMBER", "CLIENT", "HOST", "ASSIGNED")
	readers := map[partitionID]string{}
	for _, m := range g.Members {
		members.add(cmp.Or(m.Instance, m.ID), m.Client, m.Host, describeAssignment(m.Assigned))
		for topic, partitions := range m.Assigned {
			for _, p := range partitions {
				id := partitionID{topic, p}
				if readers[id] == "" {
					readers[id] = m.Client + " " + m.Host
				} else {
					readers[id] = "several" // The members of a share group read the same partitions.
				}
			}
		}
	}

	partitions := newTable("TOPIC", "PARTITION", "OFFSET", "END", "LAG", "READER")
	for _, p := range g.Partitions {
		partitions.add(p.Topic, p.Partition, p.Offset, p.End, p.Lag, readers[partitionID{p.Topic, p.Partition}])
	}

	states, settings := new(table), newTable("SETTING", "VALUE", "SOURCE")
	if g.Queue != nil {
		addQueueSummary(head, g.Queue)
		states = queueTable(g.Queue)
	}
	for _, s := range g.Settings {
		settings.add(s.Name, s.Value, s.Source)
	}
	return []*table{head, partitions.dropIfEmpty(), states, members.dropIfEmpty(), settings.dropIfEmpty()}
}

// describeAssignment gives "orders:0,1 prices:2".
func describeAssignment(assigned map[string][]int32) string {
	var parts []string
	for topic, partitions := range assigned {
		parts = append(parts, topic+":"+formatCell(partitions))
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}
