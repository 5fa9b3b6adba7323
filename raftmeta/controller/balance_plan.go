package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// This file carries out the plans that package balancer makes. A plan and its progress are in the metadata, and each move
// begins in the same command that notes it, so the next controller goes on exactly where this one stopped.

const (
	// maxConcurrentMoves is how many partitions a plan copies at once. It bounds the disk that is used twice, and what a
	// cancellation undoes.
	maxConcurrentMoves = 50
	// maxMovesPerCommand keeps a long run of changes of leader from making one large log entry.
	maxMovesPerCommand = 1000
	// maxPinnedPartitions bounds the record that lists them. The oldest are forgotten first.
	maxPinnedPartitions = 10_000
)

// StartPlan replaces the plan. Its first underWay moves are reassignments that have begun already.
func StartPlan(img *image.Image, plan *image.BalancePlanRecord, underWay int, throttle int64) []image.Record {
	// The plan that is replaced may have begun further moves since this one was made, which would otherwise lose their throttle.
	if old := img.BalancePlan(); old.Running() {
		known := map[PartitionRef][]int32{}
		for _, move := range plan.Moves[:underWay] {
			known[move.PartitionRef] = move.To
		}
		var inherited []image.PlannedMove
		for _, at := range old.UnderWay {
			if move := old.Moves[at]; !slices.Equal(known[move.PartitionRef], move.To) {
				inherited = append(inherited, move)
			}
		}
		extended := *plan
		extended.Moves = slices.Concat(inherited, plan.Moves)
		plan, underWay = &extended, underWay+len(inherited)
	}

	progress := &image.BalanceProgressRecord{
		State: image.PlanRunning, Throttle: throttle, Next: int32(underWay), Total: int32(len(plan.Moves)),
	}
	for at, move := range plan.Moves {
		progress.TotalBytes += move.Bytes
		if at < underWay {
			progress.UnderWay = append(progress.UnderWay, int32(at))
		}
	}

	records := []image.Record{plan, progress}
	// An operator who asks for a rebalance has seen its moves, and so hands every partition back to the balancer.
	if plan.Goal == image.Rebalance && !plan.Automatic && len(img.PinnedPartitions()) > 0 {
		records = append(records, &image.PinnedPartitionsRecord{})
	}
	return records
}

// ThrottlePlan changes the rate of the running plan, if there is one.
func ThrottlePlan(img *image.Image, throttle int64) []image.Record {
	plan := img.BalancePlan()
	if !plan.Running() || plan.Throttle == throttle {
		return nil
	}
	progress := plan.BalanceProgressRecord
	progress.Throttle = throttle
	return []image.Record{&progress}
}

// CancelPlan ends the plan with this ID if it is running, and undoes its moves that are under way. A move is left to finish if a
// user began it, or if its new replicas may be the only complete ones.
func CancelPlan(img *image.Image, id string) []image.Record {
	plan := img.BalancePlan()
	if !plan.Running() || plan.ID != id {
		return nil
	}

	d, progress := newDecision(img), plan.BalanceProgressRecord
	d.noteEndedMoves(plan, &progress)
	for _, at := range progress.UnderWay {
		move := &plan.Moves[at]
		p, _ := d.partitionOf(move)
		replicas := replicasAfterCancelling(p.Partition)
		keepsOneInSync := len(intersect(replicas, p.ISR)) > 0
		if !move.Foreign && (keepsOneInSync || !cancellingMayLoseData(p.Partition)) {
			d.update(p, func(c *partitionChange) { c.endReassignment(replicas) })
		}
	}
	progress.State, progress.UnderWay = image.PlanCancelled, nil
	return append(d.records, &progress)
}

// replicasAfterCancelling returns the original replicas, except that a new one which is in sync takes the place of one that was
// to go and is not. A rebuild that is cancelled would otherwise give up a good copy for one on a broker that is gone.
func replicasAfterCancelling(p *image.Partition) []int32 {
	replicas, ready := slices.Clone(p.Original), intersect(p.Adding, p.ISR)
	for i, id := range replicas {
		if len(ready) > 0 && slices.Contains(p.Removing, id) && !slices.Contains(p.ISR, id) {
			replicas[i], ready = ready[0], ready[1:]
		}
	}
	return replicas
}

// AdvancePlan notes the moves that have ended, and begins further ones. It looks only at those, so it is cheap however large
// the cluster is.
func AdvancePlan(img *image.Image) []image.Record {
	plan := img.BalancePlan()
	if !plan.Running() {
		return nil
	}

	d, progress := newDecision(img), plan.BalanceProgressRecord
	d.noteEndedMoves(plan, &progress)
	if !plan.Automatic || HasHealthyMajority(img) {
		d.beginMoves(plan, &progress)
	}

	if len(progress.UnderWay) == 0 && int(progress.Next) >= len(plan.Moves) {
		progress.State = image.PlanDone
	} else if progress.Next == plan.Next && len(progress.UnderWay) == len(plan.UnderWay) {
		return nil
	}
	return append(d.records, &progress)
}

// HasHealthyMajority reports whether more than half of the brokers are running and well. If not, the fault is more likely
// a passing one than theirs, and the rest could hardly bear their replicas.
func HasHealthyMajority(img *image.Image) bool {
	members := img.Members()
	return 2*len(filter(members, newDecision(img).healthy)) > len(members)
}

func (d *decision) healthy(id int32) bool { return d.active(id) && !d.sick(id) }

func (d *decision) partitionOf(move *image.PlannedMove) (p topicPartition, found bool) {
	return d.partition(d.img.TopicByID(move.TopicID), move.Partition)
}

// Target returns the replicas that a partition will have once any reassignment has ended.
func Target(p *image.Partition) []int32 {
	if len(p.Removing) == 0 {
		return p.Replicas
	}
	return without(p.Replicas, p.Removing...)
}

func sameSet(a, b []int32) bool { return len(a) == len(b) && len(without(a, b...)) == 0 }

// noteEndedMoves takes the moves that are over out of progress.UnderWay. One that a user has cancelled or redirected is given up.
func (d *decision) noteEndedMoves(plan *image.BalancePlan, progress *image.BalanceProgressRecord) {
	progress.UnderWay = filter(progress.UnderWay, func(at int32) bool {
		move := &plan.Moves[at]
		p, found := d.partitionOf(move)
		switch {
		case !found || !slices.Equal(Target(p.Partition), move.To):
			progress.Skipped++
		case p.Reassigning():
			return true
		default:
			d.finishMove(move, progress)
		}
		return false
	})
}

// finishMove hands the partition to its new preferred leader. If that is out of sync, Reconcile does so later.
func (d *decision) finishMove(move *image.PlannedMove, progress *image.BalanceProgressRecord) {
	p, _ := d.partitionOf(move)
	d.tryPreferredElection(p)
	progress.Done++
	progress.DoneBytes += move.Bytes
}

// beginMoves takes the moves in their order, and stops at one that has to wait.
func (d *decision) beginMoves(plan *image.BalancePlan, progress *image.BalanceProgressRecord) {
	end := min(int(progress.Next)+maxMovesPerCommand, len(plan.Moves))
	for ; int(progress.Next) < end && len(progress.UnderWay) < maxConcurrentMoves; progress.Next++ {
		move := &plan.Moves[progress.Next]
		p, found := d.partitionOf(move)
		added := without(move.To, move.From...)
		if found && len(added) > 0 && slices.Equal(Target(p.Partition), move.To) {
			progress.Done++ // The plan before this one has made the move, or has handed it on.
			continue
		}
		unwanted := func(id int32) bool { return d.img.Broker(id) == nil || d.img.Cordoned(id) }
		if !found || !sameSet(Target(p.Partition), move.From) || slices.ContainsFunc(added, unwanted) {
			progress.Skipped++
			continue
		}

		// Without a leader there is no complete replica to copy from, and the one that would be removed may be the last.
		mustWait := p.Reassigning() || p.Leader == image.NoLeader && len(added) > 0 || len(filter(added, d.healthy)) < len(added)
		// An automatic plan is followed by another, so it holds up no later move for one that cannot begin.
		if plan.Automatic && (mustWait || plan.Goal == image.Rebalance && slices.Contains(d.img.PinnedPartitions(), move.PartitionRef)) {
			progress.Skipped++
			continue
		}
		if mustWait {
			return
		}

		d.update(p, func(c *partitionChange) { c.beginReassignment(move.To) })
		if len(added) == 0 {
			d.finishMove(move, progress)
		} else {
			progress.UnderWay = append(progress.UnderWay, progress.Next)
		}
	}
}

// pin keeps automatic balancing from undoing what a user has done to the partitions.
func (a admin) pin(refs []PartitionRef) {
	if len(refs) == 0 || !a.settings.AutoBalanceEnable || !a.img.FormatLevel().Allows(format.BalanceRecords) {
		return
	}
	newestFirst := slices.Concat(a.img.PinnedPartitions(), refs)
	slices.Reverse(newestFirst)
	pinned := firstOfEachKey(newestFirst, func(ref PartitionRef) PartitionRef { return ref })
	pinned = pinned[:min(len(pinned), maxPinnedPartitions)]
	slices.Reverse(pinned)
	a.add(&image.PinnedPartitionsRecord{Partitions: pinned})
}
