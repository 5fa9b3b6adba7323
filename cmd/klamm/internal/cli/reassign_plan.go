package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

// planner makes a plan for a cluster, whose partitions are given as they will be once the moves under way end.
type planner func(c cluster, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error)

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
