package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

// planner makes a plan for a cluster, whose partitions are given as they will be once the moves under way end.
type planner func(c clusterInfo, brokers []balance.Broker, partitions []balance.Partition) ([]balance.Move, error)

// plan is what a rebalance or a drain will do. Its exported fields are shown to the user, and the others drive the reassigner.
type plan struct {
	Brokers  []plannedBroker `json:"brokers"`
	Moves    []plannedMove   `json:"moves"`
	Copies   int             `json:"copies"` // It counts the replicas to be made.
	Bytes    int64           `json:"bytes"`
	Throttle int64           `json:"throttle"` // It is in bytes a second, and 0 for none.

	// underWay holds the reassignments that had begun before this run. They are waited for, and never cancelled.
	underWay []balance.Move
	// moves holds those that this run starts.
	moves []balance.Move
	// needElection holds the partitions that are not being moved, and whose preferred leader is in sync but does not lead.
	needElection kadm.TopicsSet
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

// planMoves reads the cluster and has makePlan choose the moves. It changes nothing.
func (s *session) planMoves(ctx context.Context, makePlan planner) (*plan, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	s.awaitMetadata(ctx)
	cluster, err := s.describeCluster(ctx)
	if err != nil {
		return nil, err
	}
	moving, err := s.listReassignments(ctx, cluster.topics.TopicsSet())
	if err != nil {
		return nil, err
	}
	sizes := s.replicaSizes(ctx, cluster.topics.TopicsSet())

	p := &plan{Moves: []plannedMove{}, needElection: kadm.TopicsSet{}}
	var partitions []balance.Partition
	for _, t := range byName(cluster.topics) {
		for _, detail := range t.Partitions.Sorted() {
			size := sizes[detail.Leader][partitionID{t.Topic, detail.Partition}]
			partition := balance.Partition{Topic: t.Topic, Index: detail.Partition, Replicas: detail.Replicas, Bytes: size}
			preferred := detail.Replicas[0]
			if r, ok := moving[t.Topic][detail.Partition]; ok {
				// During a reassignment the replicas are the old and the new ones together (KIP-455).
				move := balance.Move{Partition: partition, Target: without(r.Replicas, r.RemovingReplicas)}
				move.Replicas = without(r.Replicas, r.AddingReplicas)
				p.underWay = append(p.underWay, move)
				partition.Replicas = move.Target
			} else if detail.Leader != preferred && slices.Contains(detail.ISR, preferred) {
				p.needElection.Add(t.Topic, detail.Partition)
			}
			partitions = append(partitions, partition)
		}
	}
	var brokers []balance.Broker
	for _, b := range cluster.brokers {
		brokers = append(brokers, balance.Broker{ID: b.NodeID, Rack: stringOrEmpty(b.Rack), Down: b.IsFenced})
	}

	p.moves, err = makePlan(cluster, brokers, partitions)
	if err != nil {
		return nil, err
	}
	p.describe(cluster, partitions)
	return p, p.check(cluster)
}

func (p *plan) isEmpty() bool { return len(p.Moves) == 0 && len(p.needElection) == 0 }

// check refuses a plan that could never end.
func (p *plan) check(cluster clusterInfo) error {
	for _, m := range slices.Concat(p.underWay, p.moves) {
		id := partitionID{m.Topic, m.Index}
		if len(m.Added()) > 0 && cluster.topics[m.Topic].Partitions[m.Index].Leader < 0 {
			return fmt.Errorf("%s has no leader to copy from; start one of the brokers %s, or delete the topic", id, formatCell(m.Replicas))
		}
		for _, added := range m.Added() {
			if b := cluster.broker(added); b == nil || b.IsFenced {
				return fmt.Errorf(
					"%s is being moved to broker %d, which is down; start it, or cancel the move with kafka-reassign-partitions.sh",
					id, added)
			}
		}
	}
	return nil
}

// describe fills in the exported fields: each move, and what each broker holds and leads before and after.
func (p *plan) describe(cluster clusterInfo, partitions []balance.Partition) {
	after := map[partitionID][]int32{}
	for _, partition := range partitions {
		after[partitionID{partition.Topic, partition.Index}] = partition.Replicas
	}
	for i, m := range slices.Concat(p.underWay, p.moves) {
		after[partitionID{m.Topic, m.Index}] = m.Target
		copies := len(m.Added())
		bytes := m.Bytes * int64(copies)
		p.Moves = append(p.Moves, plannedMove{
			Topic: m.Topic, Partition: m.Index, From: m.Replicas, To: m.Target, Bytes: bytes, UnderWay: i < len(p.underWay),
		})
		p.Copies += copies
		p.Bytes += bytes
	}

	for _, b := range cluster.brokers {
		row := plannedBroker{ID: b.NodeID, Rack: stringOrEmpty(b.Rack), Replicas: cluster.replicasOn(b.NodeID)}
		for id, replicas := range after {
			if cluster.topics[id.topic].Partitions[id.partition].Leader == b.NodeID {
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
	if p.isEmpty() {
		return []*table{sentenceTable("Nothing has to move.")}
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
	speed := "with no throttle"
	if p.Throttle > 0 {
		speed = "at up to " + byteSize(p.Throttle) + "/s for each broker"
	}
	summary := sentenceTable("This copies %s, %s in all, %s.", plural(p.Copies, "replica"), byteSize(p.Bytes), speed)
	return []*table{moves.dropIfEmpty(), brokers, summary}
}
