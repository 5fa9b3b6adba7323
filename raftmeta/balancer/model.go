package balancer

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// A plan aims at tolerance, and an automatic one is made only beyond triggerTolerance. The distance between the two keeps a
	// cluster that has just been balanced from being balanced again at the first small change.
	tolerance        = 0.04
	triggerTolerance = 0.08
	// maxPlanMoves keeps a plan's record in the metadata to about a megabyte.
	maxPlanMoves = 20_000
)

// model is the cluster as the planner sees it. A partition that is being reassigned counts as being on its target already.
type model struct {
	img        *image.Image
	brokers    []balance.Broker
	partitions []balance.Partition
	states     []partitionState // It has an element for each of partitions.
}

type partitionState struct {
	*image.Partition
	ref image.PartitionRef
}

func newModel(img *image.Image, s survey, traffic *trafficMeter, leaving []int32) *model {
	m := &model{img: img}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(img.Members(), leaving)))) {
		m.brokers = append(m.brokers, modelBroker(img, id, s[id], slices.Contains(leaving, id)))
	}

	firstOfTopic := map[[16]byte]int{}
	for _, t := range controller.SortedTopics(img) {
		firstOfTopic[t.ID] = len(m.partitions)
		for index, p := range t.Partitions {
			ref := image.PartitionRef{TopicID: t.ID, Partition: int32(index)}
			rates := traffic.partitions[ref]
			m.states = append(m.states, partitionState{p, ref})
			m.partitions = append(m.partitions, balance.Partition{
				Topic: t.Name, Index: ref.Partition, Replicas: controller.Target(p), WriteRate: rates.writeRate, ReadRate: rates.readRate,
			})
		}
	}

	// A new replica copies the leader's log, so that is the size. Without a word from the leader, the largest stands in.
	for id, usage := range s {
		for _, r := range usage.Replicas {
			p := img.TopicByID(r.TopicID).Partition(r.Partition)
			if p != nil && (p.Leader == id || s[p.Leader] == nil) {
				size := &m.partitions[firstOfTopic[r.TopicID]+int(r.Partition)].Bytes
				*size = max(*size, r.Bytes)
			}
		}
	}
	return m
}

// modelBroker takes a nil usage for a broker that is down or did not answer.
func modelBroker(img *image.Image, id int32, usage *Usage, leaving bool) balance.Broker {
	b, registered := balance.Broker{ID: id}, img.Broker(id)
	if registered != nil {
		b.Rack = registered.Rack
	}
	switch {
	case leaving:
		b.Role = balance.Leaving
	case usage == nil || img.Cordoned(id):
		b.Role = balance.Untouched
	case registered.Sickness == image.DiskFull:
		b.Role = balance.Closed
	case registered.Sickness != image.Well:
		b.Role = balance.Untouched
	}

	if usage != nil && usage.FreeBytes >= 0 {
		b.Capacity = max(usage.FreeBytes, 1)
		for _, r := range usage.Replicas {
			b.Capacity += r.Bytes
		}
	}
	return b
}

// preview is a plan that has not begun.
type preview struct {
	plan     image.BalancePlanRecord
	underWay int // It counts the moves at the plan's start that had begun already.
	leftOut  int
	madeAt   time.Time
	// base is the ID of the plan that was running then, or "".
	base string
}

// newPreview makes a plan of the moves. Unless it is automatic, it first takes in the reassignments under way.
func (m *model) newPreview(plan image.BalancePlanRecord, moves []balance.Move) *preview {
	p := &preview{plan: plan, madeAt: time.Now()}
	p.plan.ID = rand.Text()
	if running := m.img.BalancePlan(); running.Running() {
		p.base = running.ID
	}
	add := func(i int, from, to []int32, foreign bool) {
		if len(p.plan.Moves) == maxPlanMoves {
			p.leftOut++
			return
		}
		p.plan.Moves = append(p.plan.Moves, image.PlannedMove{
			PartitionRef: m.states[i].ref, From: from, To: to, Foreign: foreign, Bytes: m.partitions[i].Bytes * int64(len(added(from, to))),
		})
	}

	for i, state := range m.states {
		if state.Reassigning() && !plan.Automatic {
			own := m.img.BalancePlan().MoveOf(state.ref)
			add(i, state.Original, m.partitions[i].Replicas, own == nil || own.Foreign)
		}
	}
	p.underWay = len(p.plan.Moves)
	for _, move := range moves {
		add(move.Partition, m.partitions[move.Partition].Replicas, move.Target, false)
	}
	return p
}

// withElections adds a move that changes nothing but the leader, for each partition whose preferred leader could lead and does not.
func (m *model) withElections(moves []balance.Move) []balance.Move {
	moved := make([]bool, len(m.states))
	for _, move := range moves {
		moved[move.Partition] = true
	}
	for i, p := range m.states {
		preferred := p.Replicas[0]
		couldLead := slices.Contains(p.ISR, preferred) && m.img.Broker(preferred).Sickness == image.Well
		if !moved[i] && !p.Reassigning() && p.Leader != preferred && couldLead {
			moves = append(moves, balance.Move{Partition: i, Target: p.Replicas})
		}
	}
	return moves
}

// added returns the brokers that must copy a partition.
func added(from, to []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(to), func(id int32) bool { return slices.Contains(from, id) })
}

// describe returns each move of a preview, and what each broker holds and leads before and after.
func (m *model) describe(p *preview) *private.Preview {
	out := &private.Preview{ID: p.plan.ID, LeftOut: p.leftOut}
	targets := map[image.PartitionRef][]int32{}
	for at, move := range p.plan.Moves {
		targets[move.PartitionRef] = move.To
		copies := len(added(move.From, move.To))
		out.Moves = append(out.Moves, private.PreviewMove{
			Topic: m.img.TopicByID(move.TopicID).Name, Partition: move.Partition, From: move.From, To: move.To,
			Copies: copies, Bytes: move.Bytes, UnderWay: at < p.underWay,
		})
		out.Copies += copies
		out.Bytes += move.Bytes
	}

	rows := map[int32]*private.PreviewBroker{}
	row := func(id int32) *private.PreviewBroker {
		if rows[id] == nil {
			rows[id] = &private.PreviewBroker{ID: id}
		}
		return rows[id]
	}
	for i, state := range m.states {
		size := m.partitions[i].Bytes
		before, after, leaderAfter := state.Replicas, m.partitions[i].Replicas, state.Leader
		if state.Reassigning() {
			before = state.Original
		}
		if target, moves := targets[state.ref]; moves {
			after, leaderAfter = target, target[0]
		}
		for _, id := range before {
			row(id).Replicas++
			row(id).Bytes += size
		}
		for _, id := range after {
			row(id).ReplicasAfter++
			row(id).BytesAfter += size
		}
		row(state.Leader).Leaders++
		row(leaderAfter).LeadersAfter++
	}
	for _, b := range m.brokers {
		row(b.ID).Rack = b.Rack
		out.Brokers = append(out.Brokers, *row(b.ID))
	}
	return out
}
