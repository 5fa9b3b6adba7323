package balancer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// stuckAfter is how long a plan may copy nothing before it is called stuck.
	stuckAfter = 5 * time.Minute
	// maxListedMoves bounds the reassignments whose sizes one description asks the brokers for.
	maxListedMoves = 200
)

var stateNames = map[image.BalanceState]string{
	image.PlanRunning: private.PlanRunning, image.PlanDone: private.PlanDone, image.PlanCancelled: private.PlanCancelled,
}

// stall tells since when a plan has stood still.
type stall struct {
	plan  string
	ended int32 // It counts the moves that were over.
	// ends has the end offset that each new replica last reported. One that misses a look keeps it, or its next answer would pass
	// for progress.
	ends  map[newReplica]int64
	since time.Time
}

type newReplica struct {
	image.PartitionRef
	broker int32
}

// noteProgress looks at how far the running plan's new replicas have got.
func (b *Balancer) noteProgress(img *image.Image) {
	plan := img.BalancePlan()
	wanted := map[int32][]image.PartitionRef{}
	for _, at := range plan.UnderWay {
		move := &plan.Moves[at]
		p := img.TopicByID(move.TopicID).Partition(move.Partition)
		// A replica that is in sync grows with every write, while its move may be waiting for another that is down.
		for _, id := range added(move.From, move.To) {
			if p != nil && !slices.Contains(p.ISR, id) {
				wanted[id] = append(wanted[id], move.PartitionRef)
			}
		}
	}
	s := b.ask(b.ctx, img, wanted)

	b.mu.Lock()
	defer b.mu.Unlock()
	if ended := plan.Done + plan.Skipped; plan.ID != b.stall.plan || ended != b.stall.ended {
		b.stall = stall{plan: plan.ID, ended: ended, ends: map[newReplica]int64{}, since: time.Now()}
	}
	for id, usage := range s {
		for _, r := range usage.Replicas {
			replica := newReplica{r.PartitionRef, id}
			if r.EndOffset > b.stall.ends[replica] {
				b.stall.since = time.Now()
			}
			b.stall.ends[replica] = r.EndOffset
		}
	}
}

// Stalled returns for how long this controller has seen the running plan copy nothing. It is 0 if no plan is running.
func (b *Balancer) Stalled() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if plan := b.cfg.Images.Current().BalancePlan(); !plan.Running() || plan.ID != b.stall.plan {
		return 0
	}
	return time.Since(b.stall.since)
}

// obstacleTo says what keeps a move from ending, or returns "".
func obstacleTo(img *image.Image, move *image.PlannedMove) string {
	t := img.TopicByID(move.TopicID)
	p := t.Partition(move.Partition)
	if p == nil {
		return ""
	}
	for _, id := range added(move.From, move.To) {
		switch broker := img.Broker(id); {
		case p.Leader == image.NoLeader:
			return fmt.Sprintf("%s-%d has no leader to copy from; start one of the brokers %v, or delete the topic",
				t.Name, move.Partition, move.From)
		case !broker.Active():
			return fmt.Sprintf("%s-%d is being moved to broker %d, which is down; start it, or cancel the move", t.Name, move.Partition, id)
		case broker.Sickness != image.Well:
			return fmt.Sprintf("%s-%d is being moved to broker %d, and %v", t.Name, move.Partition, id, broker.Sickness)
		}
	}

	// The old replicas go only once the new list has enough in sync by itself.
	down := slices.DeleteFunc(slices.Clone(move.To), func(id int32) bool { return img.Broker(id).Active() })
	if len(added(move.From, move.To)) > 0 && len(move.To)-len(down) < img.MinISR(t, &image.Partition{Replicas: move.To}) {
		return fmt.Sprintf("%s-%d would have fewer replicas in sync than min.insync.replicas, since broker %d is down; "+
			"start it, or drain it too", t.Name, move.Partition, down[0])
	}
	return ""
}

// whyStuck returns "" unless the running plan is stuck.
func (b *Balancer) whyStuck(img *image.Image) string {
	stalled, plan := b.Stalled(), img.BalancePlan()
	if stalled < stuckAfter || !plan.Running() {
		return ""
	}
	why := fmt.Sprintf("nothing has been copied for %d minutes", int(stalled.Minutes()))
	for _, at := range slices.Concat(plan.UnderWay, []int32{min(plan.Next, plan.Total-1)}) {
		if obstacle := obstacleTo(img, &plan.Moves[at]); obstacle != "" {
			return why + ": " + obstacle
		}
	}
	return why
}

// Describe answers DescribeBalance.
func (b *Balancer) Describe(ctx context.Context, args private.DescribeBalanceArgs) (result private.Balance, err error) {
	// An empty decision proves that this is still the controller, so a client that has just started a plan is never shown an older.
	if _, err := b.commit(ctx, func(*image.Image) []image.Record { return nil }); err != nil {
		return result, err
	}
	if args.Goal != "" {
		result.Preview, err = b.preview(ctx, args)
		if err != nil {
			return result, err
		}
	}

	b.mu.Lock()
	if b.settingsLocked().AutoBalanceEnable {
		result.Automatic, result.AutomaticNote = true, b.automaticNote
	}
	b.mu.Unlock()

	img := b.cfg.Images.Current()
	result.Cordoned = slices.DeleteFunc(img.Members(), func(id int32) bool { return !img.Cordoned(id) })
	result.Moves, result.Moving = b.describeMoves(ctx, img)
	result.Plan = b.describePlan(img, result.Moves)
	return result, nil
}

func (b *Balancer) describePlan(img *image.Image, moves []private.MoveProgress) *private.Plan {
	plan := img.BalancePlan()
	if plan == nil {
		return nil
	}
	out := &private.Plan{
		ID: plan.ID, Goal: goalNames[plan.Goal], Automatic: plan.Automatic, State: stateNames[plan.State], StartedMs: plan.StartedMs,
		Throttle: plan.Throttle, Moves: int(plan.Total), Done: int(plan.Done), Skipped: int(plan.Skipped),
		Bytes: plan.TotalBytes, Copied: plan.DoneBytes, Stuck: b.whyStuck(img),
	}
	if plan.Goal != image.Rebalance {
		out.Brokers = plan.Brokers
	}
	for _, move := range moves {
		if move.Planned && move.Copied != nil {
			out.Copied += *move.Copied
		}
	}
	// Partitions grow while they move, and the total is as it was planned.
	out.Copied = min(out.Copied, out.Bytes)
	return out
}

// describeMoves returns the first of the reassignments under way, and their number.
func (b *Balancer) describeMoves(ctx context.Context, img *image.Image) (moves []private.MoveProgress, count int) {
	var listed []partitionState
	wanted := map[int32][]image.PartitionRef{}
	for _, t := range controller.SortedTopics(img) {
		for index, p := range t.Partitions {
			if !p.Reassigning() {
				continue
			}
			count++
			if count > maxListedMoves {
				continue
			}
			ref := image.PartitionRef{TopicID: t.ID, Partition: int32(index)}
			listed = append(listed, partitionState{p, ref})
			for _, id := range slices.Concat(p.Adding, []int32{p.Leader}) {
				wanted[id] = append(wanted[id], ref)
			}
		}
	}

	s := b.ask(ctx, img, wanted)
	for _, p := range listed {
		move := private.MoveProgress{
			Topic: img.TopicByID(p.ref.TopicID).Name, Partition: p.ref.Partition, From: p.Original, To: controller.Target(p.Partition),
			Planned: img.BalancePlan().MoveOf(p.ref) != nil,
		}
		if size := s.sizeOn([]int32{p.Leader}, p.ref); size != nil {
			move.Bytes = new(*size * int64(len(p.Adding)))
		}
		move.Copied = s.sizeOn(p.Adding, p.ref)
		moves = append(moves, move)
	}
	return moves, count
}

// sizeOn adds up a partition's logs on the brokers. It returns nil if one of them did not answer.
func (s survey) sizeOn(brokers []int32, ref image.PartitionRef) *int64 {
	var sum int64
	for _, id := range brokers {
		if s[id] == nil {
			return nil
		}
		for _, r := range s[id].Replicas {
			if r.PartitionRef == ref {
				sum += r.Bytes
			}
		}
	}
	return &sum
}
