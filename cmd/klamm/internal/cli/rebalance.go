package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

const moveHelp = `It shows its plan, and asks. A replica goes only once its successor is in sync.
Ctrl-C cancels the moves that are under way and keeps those that are done; run it again to go on.`

type moveFlags struct {
	consent
	throttle string
}

func (f *moveFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.throttle, "throttle", "50MiB", "the `BYTES` a second that each broker may send, and receive, for the moves; or off")
	f.consent.addFlags(cmd)
}

// parseRate returns 0 for no limit.
func parseRate(typed string) (int64, error) {
	word := strings.TrimSuffix(normal(typed), "/s")
	if word == "off" {
		return 0, nil
	}
	number := strings.TrimRight(word, "kmgib")
	unit := map[string]float64{
		"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9,
		"ki": 1 << 10, "kib": 1 << 10, "mi": 1 << 20, "mib": 1 << 20, "gi": 1 << 30, "gib": 1 << 30,
	}[word[len(number):]]
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if n *= unit; err == nil && n >= 1000 && n < math.MaxInt64 {
		return int64(n), nil
	}
	return 0, fmt.Errorf("--throttle %q: want a rate of at least 1kB, such as 50MiB, or off", typed)
}

// planner makes a plan for a cluster, whose partitions are given as they will be once the moves under way end.
type planner func(c cluster, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error)

func (a *app) clusterRebalance() *cobra.Command {
	var (
		f           moveFlags
		minReplicas int
	)
	cmd := &cobra.Command{
		Use: "rebalance", Short: "Give every broker its share of replicas and leaders", Args: takes(0, 0),
		Long: "Give every broker its share of replicas and leaders in the fewest moves, and spread each partition over the racks.\n" + moveHelp,
		Example: `  klamm cluster rebalance
  klamm cluster rebalance --throttle 200MiB --yes
  klamm cluster rebalance --min-replicas 3`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPositive(cmd, "min-replicas") },
	}
	cmd.Flags().IntVar(&minReplicas, "min-replicas", 0, "also add copies to partitions that have fewer than `NUMBER`")
	f.addFlags(cmd)
	return a.lasting(cmd, func(ctx context.Context, s *session, _ []string) error {
		return s.move(ctx, f, true, func(_ cluster, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error) {
			for _, b := range brokers {
				if b.Down {
					return nil, fmt.Errorf("broker %d is down; start it, or give it up with klamm cluster drain %[1]d and klamm cluster remove %[1]d", b.ID)
				}
			}
			moves, err := balance.Rebalance(brokers, partitions, minReplicas)
			return moves, addBrokerFirst(err)
		})
	})
}

func addBrokerFirst(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; add or start a broker first", err)
}

func (a *app) clusterDrain() *cobra.Command {
	var f moveFlags
	cmd := &cobra.Command{
		Use: "drain BROKER...", Short: "Move every replica off some brokers", Args: takes(1, many), ValidArgsFunction: a.completing(brokerIDs),
		Long:    "Move every replica off some brokers, running or not, and move nothing else.\n" + moveHelp,
		Example: "  klamm cluster drain 4\n  klamm cluster drain 4 5 --dry-run",
	}
	f.addFlags(cmd)
	return a.lasting(cmd, func(ctx context.Context, s *session, args []string) error {
		ids, err := parseIDs(args...)
		if err != nil {
			return err
		}
		return s.move(ctx, f, false, func(c cluster, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error) {
			for _, id := range ids {
				if c.broker(id) == nil && c.replicasOn(id) == 0 {
					return nil, noSuchBroker(id)
				}
			}
			moves, err := balance.Drain(brokers, partitions, ids...)
			return moves, addBrokerFirst(err)
		})
	})
}

type plan struct {
	Brokers  []plannedBroker `json:"brokers"`
	Moves    []plannedMove   `json:"moves"`
	Copies   int             `json:"copies"`
	Bytes    int64           `json:"bytes"`
	Throttle int64           `json:"throttle"`

	underWay, moves []balance.Move
	misled          kadm.TopicsSet // partitions that stay, and are not led by their preferred leader
}

type plannedBroker struct {
	ID            int32  `json:"id"`
	Rack          string `json:"rack"`
	Replicas      int    `json:"replicas"`
	ReplicasAfter int    `json:"replicas_after"`
	Leaders       int    `json:"leaders"`
	LeadersAfter  int    `json:"leaders_after"`
}

type plannedMove struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	Bytes     int64   `json:"bytes"`
	UnderWay  bool    `json:"under_way"`
}

// move plans, asks and moves. With allLeaders it also hands the partitions that stay to their preferred leaders.
func (s *session) move(ctx context.Context, f moveFlags, allLeaders bool, makePlan planner) error {
	rate, err := parseRate(f.throttle)
	if err != nil {
		return err
	}
	p, err := s.plan(ctx, makePlan)
	if err != nil {
		return err
	}
	if p.Throttle = rate; !allLeaders {
		p.misled = nil
	}
	if err := s.print(p, p.tables()...); err != nil || f.dryRun {
		return err
	}
	if len(p.Moves)+len(p.misled) == 0 {
		if s.throttleInEffect(ctx) == "" {
			return nil
		}
		s.remark("An earlier run has left its throttle behind, which this one lifts.")
	}
	if proceed, err := s.confirm(f.consent); !proceed {
		return err
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	return (&mover{session: s, plan: p, progress: s.newProgress()}).run(ctx)
}

func (s *session) plan(ctx context.Context, makePlan planner) (*plan, error) {
	ctx, cancel := s.step(ctx)
	defer cancel()
	s.settle(ctx)
	c, err := s.cluster(ctx)
	if err != nil {
		return nil, err
	}
	moving, err := s.reassignments(ctx, c.topics.TopicsSet())
	if err != nil {
		return nil, err
	}
	p, sizes := &plan{Moves: []plannedMove{}, misled: kadm.TopicsSet{}}, s.replicaSizes(ctx, c.topics.TopicsSet())
	var partitions []balance.Partition
	for _, t := range byName(c.topics) {
		for _, d := range t.Partitions.Sorted() {
			partition := balance.Partition{Topic: t.Topic, Index: d.Partition, Replicas: d.Replicas, Bytes: sizes[d.Leader][partitionID{t.Topic, d.Partition}]}
			if r, ok := moving[t.Topic][d.Partition]; ok {
				m := balance.Move{Partition: partition, Target: without(r.Replicas, r.RemovingReplicas)}
				m.Replicas, partition.Replicas = without(r.Replicas, r.AddingReplicas), m.Target
				p.underWay = append(p.underWay, m)
			} else if d.Leader != d.Replicas[0] && slices.Contains(d.ISR, d.Replicas[0]) {
				p.misled.Add(t.Topic, d.Partition)
			}
			partitions = append(partitions, partition)
		}
	}
	var brokers []balance.Broker
	for _, b := range c.brokers {
		brokers = append(brokers, balance.Broker{ID: b.NodeID, Rack: text(b.Rack), Down: b.IsFenced})
	}
	if p.moves, err = makePlan(c, brokers, partitions); err != nil {
		return nil, err
	}
	p.describe(c, partitions)
	return p, p.check(c)
}

func without(ids, drop []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(drop, id) })
}

// check refuses a plan that could never end.
func (p *plan) check(c cluster) error {
	for _, m := range slices.Concat(p.underWay, p.moves) {
		id := partitionID{m.Topic, m.Index}
		if len(m.Added()) > 0 && c.topics[m.Topic].Partitions[m.Index].Leader < 0 {
			return fmt.Errorf("%s has no leader to copy from; start one of the brokers %s, or delete the topic", id, cell(m.Replicas))
		}
		for _, added := range m.Added() {
			if b := c.broker(added); b == nil || b.IsFenced {
				return fmt.Errorf("%s is being moved to broker %d, which is down; start it, or cancel the move with kafka-reassign-partitions.sh", id, added)
			}
		}
	}
	return nil
}

func (p *plan) describe(c cluster, partitions []balance.Partition) {
	after := map[partitionID][]int32{}
	for _, partition := range partitions {
		after[partitionID{partition.Topic, partition.Index}] = partition.Replicas
	}
	for i, m := range slices.Concat(p.underWay, p.moves) {
		after[partitionID{m.Topic, m.Index}] = m.Target
		copies := len(m.Added())
		p.Moves = append(p.Moves, plannedMove{m.Topic, m.Index, m.Replicas, m.Target, m.Bytes * int64(copies), i < len(p.underWay)})
		p.Copies, p.Bytes = p.Copies+copies, p.Bytes+m.Bytes*int64(copies)
	}
	for _, b := range c.brokers {
		row := plannedBroker{ID: b.NodeID, Rack: text(b.Rack), Replicas: c.replicasOn(b.NodeID)}
		for id, replicas := range after {
			if c.topics[id.topic].Partitions[id.partition].Leader == b.NodeID {
				row.Leaders++
			}
			if slices.Contains(replicas, b.NodeID) {
				row.ReplicasAfter++
			}
			if replicas[0] == b.NodeID {
				row.LeadersAfter++
			}
		}
		p.Brokers = append(p.Brokers, row)
	}
}

func (p *plan) tables() []*table {
	if len(p.Moves)+len(p.misled) == 0 {
		return []*table{line("Nothing has to move.")}
	}
	moves := newTable("PARTITION", "FROM", "TO", "COPY")
	for _, m := range p.Moves {
		size := byteSize(m.Bytes)
		if m.UnderWay {
			size += ", under way"
		} else if len(without(m.To, m.From)) == 0 {
			size = "nothing, a new leader"
		}
		moves.add(partitionID{m.Topic, m.Partition}, m.From, m.To, size)
	}
	brokers := newTable("BROKER", "RACK", "REPLICAS", "LEADERS")
	for _, b := range p.Brokers {
		brokers.add(b.ID, b.Rack, fmt.Sprint(b.Replicas, " -> ", b.ReplicasAfter), fmt.Sprint(b.Leaders, " -> ", b.LeadersAfter))
	}
	pace := "with no throttle"
	if p.Throttle > 0 {
		pace = "at up to " + byteSize(p.Throttle) + "/s for each broker"
	}
	return []*table{moves.orNothing(), brokers, line("This copies %s, %s in all, %s.", count(p.Copies, "replica"), byteSize(p.Bytes), pace)}
}
