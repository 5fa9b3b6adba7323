package image

import (
	"errors"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/codec"
)

// CordonConfig is the setting by which a broker takes no new replicas (KIP-1066).
const CordonConfig = "cordoned.log.dirs"

// Cordoned reports whether a broker takes no new replicas. It has one directory, so any value of CordonConfig covers it all. A live
// value, even an empty one, overrides the one that the broker was started with.
func (m *Image) Cordoned(id int32) bool {
	if value, set := m.BrokerConfigs(id)[CordonConfig]; set {
		return strings.TrimSpace(value) != ""
	}
	broker := m.Broker(id)
	return broker != nil && broker.StartedCordoned
}

// PartitionRef names a partition by its topic's ID, so that it cannot be confused with a later topic of the same name.
type PartitionRef struct {
	TopicID   [16]byte
	Partition int32
}

// BalanceGoal is what a plan is for. The values are stored.
type BalanceGoal int8

// The goals of plans.
const (
	Rebalance BalanceGoal = 1 // It evens out the brokers.
	Drain     BalanceGoal = 2 // It empties the brokers that an operator has named.
	Rebuild   BalanceGoal = 3 // It replaces the replicas of brokers that have been down for too long.
	Finish    BalanceGoal = 4 // It only throttles and awaits the reassignments that were under way.
)

// BalanceState says whether a plan has ended, and how. The values are stored.
type BalanceState int8

// The states of a plan.
const (
	PlanRunning   BalanceState = 1
	PlanDone      BalanceState = 2
	PlanCancelled BalanceState = 3
)

// PlannedMove is one reassignment of a plan.
type PlannedMove struct {
	PartitionRef
	From, To []int32
	Bytes    int64 // It is the size of all the copies to be made.
	// Foreign is set if a user had begun the move. The plan throttles it and waits for it, and never cancels it.
	Foreign bool
}

// BalancePlanRecord replaces the plan. A BalanceProgressRecord follows in the same command.
type BalancePlanRecord struct {
	ID        string
	Goal      BalanceGoal
	Automatic bool
	Brokers   []int32 // These are to be emptied, or were known to be gone when an automatic plan was made.
	StartedMs int64
	Moves     []PlannedMove // The image drops them when the plan ends.
}

// BalanceProgressRecord says how far the plan has got.
type BalanceProgressRecord struct {
	State    BalanceState
	Throttle int64   // It is in bytes a second for each broker, and 0 for none.
	Next     int32   // It is the first of the moves that has not begun.
	UnderWay []int32 // These are positions in the plan's moves.

	// A move is skipped if something else has changed its partition or its brokers.
	Total, Done, Skipped  int32
	TotalBytes, DoneBytes int64
}

// BalancePlan is the controller's latest plan for moving replicas.
type BalancePlan struct {
	BalancePlanRecord
	BalanceProgressRecord
	moving map[PartitionRef]int32 // It has the position of each move that is under way.
}

// BalancePlan returns nil if the cluster has never had a plan.
func (m *Image) BalancePlan() *BalancePlan { return m.plan }

// Running reports whether the plan has yet to end. A nil plan is not running.
func (p *BalancePlan) Running() bool { return p != nil && p.State == PlanRunning }

// MoveOf returns the plan's move of a partition if that is under way, and otherwise nil. A nil plan has no moves.
func (p *BalancePlan) MoveOf(ref PartitionRef) *PlannedMove {
	if p == nil {
		return nil
	}
	if at, ok := p.moving[ref]; ok {
		return &p.Moves[at]
	}
	return nil
}

// PinnedPartitionsRecord lists the partitions that a user has placed, which automatic balancing leaves alone. The oldest come first.
type PinnedPartitionsRecord struct{ Partitions []PartitionRef }

// PinnedPartitions returns those of the last PinnedPartitionsRecord. Some may have been deleted since.
func (m *Image) PinnedPartitions() []PartitionRef { return m.pinned }

func (*BalancePlanRecord) kind() recordKind      { return balancePlanKind }
func (*BalanceProgressRecord) kind() recordKind  { return balanceProgressKind }
func (*PinnedPartitionsRecord) kind() recordKind { return pinnedPartitionsKind }

func codePartitionRef(c *codec.Codec, ref *PartitionRef) {
	c.ID(&ref.TopicID)
	codec.Number(c, &ref.Partition)
}

func (r *BalancePlanRecord) fields(c *codec.Codec) {
	codec.Text(c, &r.ID)
	codec.Number(c, &r.Goal)
	c.Flag(&r.Automatic)
	codec.List(c, &r.Brokers, codec.Number)
	codec.Number(c, &r.StartedMs)
	codec.List(c, &r.Moves, func(c *codec.Codec, m *PlannedMove) {
		codePartitionRef(c, &m.PartitionRef)
		codec.List(c, &m.From, codec.Number)
		codec.List(c, &m.To, codec.Number)
		codec.Number(c, &m.Bytes)
		c.Flag(&m.Foreign)
	})
}

func (r *BalanceProgressRecord) fields(c *codec.Codec) {
	codec.Number(c, &r.State)
	codec.Number(c, &r.Throttle)
	codec.List(c, &r.UnderWay, codec.Number)
	for _, n := range []*int32{&r.Next, &r.Total, &r.Done, &r.Skipped} {
		codec.Number(c, n)
	}
	c.Int64s(&r.TotalBytes, &r.DoneBytes)
}

func (r *PinnedPartitionsRecord) fields(c *codec.Codec) {
	codec.List(c, &r.Partitions, codePartitionRef)
}

func (r *BalancePlanRecord) apply(b *builder) error {
	b.plan = &BalancePlan{BalancePlanRecord: *r}
	return nil
}

func (r *BalanceProgressRecord) apply(b *builder) error {
	if b.plan == nil {
		return errors.New("progress without a plan")
	}
	plan := &BalancePlan{BalancePlanRecord: b.plan.BalancePlanRecord, BalanceProgressRecord: *r, moving: map[PartitionRef]int32{}}
	if !plan.Running() {
		plan.Moves = nil
	}
	if r.Next < 0 || slices.ContainsFunc(r.UnderWay, func(at int32) bool { return at < 0 || int(at) >= len(plan.Moves) }) {
		return errors.New("progress names a move that the plan lacks")
	}
	for _, at := range r.UnderWay {
		plan.moving[plan.Moves[at].PartitionRef] = at
	}
	b.plan = plan
	return nil
}

func (r *PinnedPartitionsRecord) apply(b *builder) error {
	b.pinned = r.Partitions
	return nil
}

// balanceRecords returns this file's part of a snapshot.
func (m *Image) balanceRecords() (records []Record) {
	if m.plan != nil {
		records = append(records, &m.plan.BalancePlanRecord, &m.plan.BalanceProgressRecord)
	}
	if len(m.pinned) > 0 {
		records = append(records, &PinnedPartitionsRecord{m.pinned})
	}
	return records
}
