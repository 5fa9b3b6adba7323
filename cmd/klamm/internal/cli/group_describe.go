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
)

const shareGroup = "share"

// group is a group of any type.
type group struct {
	groupSummary
	Assignor   string         `json:"assignor"`
	Lag        *int64         `json:"lag"` // null if that of a partition with an offset or a reader is not known
	Members    []member       `json:"members"`
	Partitions []partitionLag `json:"partitions"`

	offsets  map[partitionID]int64
	shareLag map[partitionID]int64
}

type member struct {
	ID       string             `json:"id"`
	Instance string             `json:"instance_id,omitempty"`
	Client   string             `json:"client_id"`
	Host     string             `json:"host"`
	Assigned map[string][]int32 `json:"assigned"`
}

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

func (g *group) assigned(id partitionID) bool {
	return slices.ContainsFunc(g.Members, func(m member) bool {
		_, found := slices.BinarySearch(m.Assigned[id.topic], id.partition)
		return found
	})
}

// findGroup tries each type in turn, since each has its own API, which does not know the others' groups.
func (s *session) findGroup(ctx context.Context, name string) (g *group, err error) {
	for _, describe := range []func(context.Context, *group) error{s.describeClassic, s.describeConsumer, s.describeShare} {
		g = &group{groupSummary: groupSummary{Name: name}, Members: []member{}, offsets: map[partitionID]int64{}}
		if err = describe(ctx, g); !errors.Is(err, kerr.GroupIDNotFound) {
			break
		}
	}
	slices.SortFunc(g.Members, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	return g, failure("group", name, err, "")
}

func (s *session) describeClassic(ctx context.Context, g *group) error {
	all, err := s.admin.DescribeGroups(ctx, g.Name)
	d := all[g.Name]
	if err = cmp.Or(err, d.Err); err != nil {
		return err
	}
	g.Type, g.State, g.Coordinator, g.Assignor = "classic", d.State, d.Coordinator.NodeID, d.Protocol
	for _, m := range d.Members {
		assigned := kadm.TopicsSet{}
		if consumer, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range consumer.Topics {
				assigned.Add(t.Topic, t.Partitions...)
			}
		}
		g.addMember(member{ID: m.MemberID, Instance: text(m.InstanceID), Client: m.ClientID, Host: m.ClientHost}, assigned)
	}
	return s.fetchCommits(ctx, g)
}

func (s *session) describeConsumer(ctx context.Context, g *group) error {
	all, err := s.admin.DescribeConsumerGroups(ctx, g.Name)
	d := all[g.Name]
	if err = cmp.Or(err, d.Err); err != nil {
		return err
	}
	g.Type, g.State, g.Coordinator, g.Assignor = "consumer", d.State, d.Coordinator.NodeID, d.AssignorName
	for _, m := range d.Members {
		g.addMember(member{ID: m.MemberID, Instance: text(m.InstanceID), Client: m.ClientID, Host: m.ClientHost}, m.Assignment)
	}
	return s.fetchCommits(ctx, g)
}

func (s *session) fetchCommits(ctx context.Context, g *group) error {
	commits, err := s.admin.FetchOffsets(ctx, g.Name)
	commits.Each(func(o kadm.OffsetResponse) {
		if err = cmp.Or(err, o.Err); o.At >= 0 {
			g.offsets[partitionID{o.Topic, o.Partition}] = o.At
		}
	})
	return err
}

func (s *session) describeShare(ctx context.Context, g *group) error {
	all, err := s.admin.DescribeShareGroups(ctx, g.Name)
	d := all[g.Name]
	if err = cmp.Or(err, d.Err); err != nil {
		return err
	}
	g.Type, g.State, g.Coordinator, g.Assignor = shareGroup, d.GroupState, d.Coordinator.NodeID, d.Assignor
	for _, m := range d.Members {
		g.addMember(member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost}, m.Assignment)
	}
	starts, err := s.admin.DescribeShareGroupOffsets(ctx, g.Name)
	g.shareLag = map[partitionID]int64{}
	for topic, partitions := range starts[g.Name].Offsets {
		for partition, o := range partitions {
			if id := (partitionID{topic, partition}); o.StartOffset >= 0 {
				g.offsets[id] = o.StartOffset
				if o.Err == nil && o.Lag >= 0 {
					g.shareLag[id] = o.Lag
				}
			}
		}
	}
	return cmp.Or(err, starts[g.Name].Err)
}

// measureLag leaves null what no leader can tell. Records that retention has taken do not count.
func (s *session) measureLag(ctx context.Context, g *group) error {
	g.Lag, g.Partitions = new(int64), []partitionLag{}
	if len(g.topics()) == 0 {
		return nil
	}
	metadata, err := s.admin.Metadata(ctx, g.topics()...)
	starts, _ := s.listOffsets(ctx, metadata.Topics, earliest, false)
	ends, _ := s.listOffsets(ctx, metadata.Topics, latest, false)
	rows := maps.Clone(g.offsets)
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) { rows[partitionID{p.Topic, p.Partition}] = 0 })
	for _, id := range sortedIDs(rows) {
		row := partitionLag{Topic: id.topic, Partition: id.partition, Offset: lookup(g.offsets, id), End: lookup(ends, id), Lag: lookup(g.shareLag, id)}
		// A consumer that is stuck on its first record has no commit, and is behind by the whole log.
		read := row.Offset != nil || g.assigned(id)
		start, hasStart := starts[id]
		if g.Type != shareGroup && row.End != nil && hasStart && (read || *row.End == start) {
			row.Lag = new(max(0, *row.End-max(g.offsets[id], start)))
		}
		if row.Lag == nil && read {
			g.Lag = nil
		} else if row.Lag != nil && g.Lag != nil {
			*g.Lag += *row.Lag
		}
		g.Partitions = append(g.Partitions, row)
	}
	return err
}

func (a *app) groupDescribe() *cobra.Command {
	cmd := &cobra.Command{
		Use: "describe GROUP", Short: "Show a group's members, offsets and lag", Args: takes(1, 1), ValidArgsFunction: a.completing(groupNames),
		Example: "  klamm group describe billing\n  klamm group describe billing --json | jq .lag",
	}
	return a.online(cmd, func(ctx context.Context, s *session, args []string) error {
		g, err := s.findGroup(ctx, args[0])
		if err != nil {
			return err
		}
		if err := s.measureLag(ctx, g); err != nil {
			return err
		}
		return a.print(g, g.tables()...)
	})
}

func (g *group) tables() []*table {
	head := newTable("Group", g.Name).add("Type", g.Type).add("State", g.State).add("Assignor", g.Assignor).add("Coordinator", g.Coordinator).add("Lag", g.Lag)
	members, hosts := newTable("MEMBER", "CLIENT", "HOST", "ASSIGNED"), map[partitionID]string{}
	for _, m := range g.Members {
		members.add(cmp.Or(m.Instance, m.ID), m.Client, m.Host, describeAssignment(m.Assigned))
		for topic, partitions := range m.Assigned {
			for _, p := range partitions {
				if id := (partitionID{topic, p}); hosts[id] == "" {
					hosts[id] = m.Client + " " + m.Host
				} else {
					hosts[id] = "several"
				}
			}
		}
	}
	partitions := newTable("TOPIC", "PARTITION", "OFFSET", "END", "LAG", "READER")
	for _, p := range g.Partitions {
		partitions.add(p.Topic, p.Partition, p.Offset, p.End, p.Lag, hosts[partitionID{p.Topic, p.Partition}])
	}
	return []*table{head, partitions.orNothing(), members.orNothing()}
}

// describeAssignment gives "orders:0,1 prices:2".
func describeAssignment(assigned map[string][]int32) string {
	var parts []string
	for topic, partitions := range assigned {
		parts = append(parts, topic+":"+cell(partitions))
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}
