package balancer

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// This file has what an operator asks for: a preview, and then its start.

const (
	maxPreviews     = 8
	previewLifetime = time.Hour
	// maxDrainedBrokers refuses a request whose list alone would keep the controller busy.
	maxDrainedBrokers = 1000
)

var goalNames = map[image.BalanceGoal]string{
	image.Rebalance: private.GoalRebalance, image.Drain: private.GoalDrain,
	image.Rebuild: private.GoalRebuild, image.Finish: private.GoalFinish,
}

func refuse(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

// withModel measures the cluster and has use make a plan of it, once no other is being made.
func (b *Balancer) withModel(ctx context.Context, leaving []int32, needsRates bool, use func(*model, survey) error) error {
	select {
	case b.planning <- struct{}{}:
		defer func() { <-b.planning }()
	case <-ctx.Done():
		return ctx.Err()
	}

	img, s := b.measure(ctx, needsRates)
	m := newModel(img, s, &b.traffic, leaving)
	if !b.currentSettings().AutoBalanceEnable {
		b.traffic = trafficMeter{} // Nothing would keep the rates up to date.
	}
	return use(m, s)
}

// preview makes the plan that args ask for, and keeps it for a start.
func (b *Balancer) preview(ctx context.Context, args private.DescribeBalanceArgs) (*private.Preview, error) {
	plan, err := checkGoal(b.cfg.Images.Current(), args)
	if err != nil {
		return nil, err
	}
	p, shown, err := b.makePlan(ctx, plan, args.MinReplicas)
	if err != nil {
		return nil, err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.previews = append(b.previews, p)
	b.previews = slices.Delete(b.previews, 0, max(0, len(b.previews)-maxPreviews))
	return shown, nil
}

// checkGoal returns the start of a plan for args, or why there can be none.
func checkGoal(img *image.Image, args private.DescribeBalanceArgs) (plan image.BalancePlanRecord, err error) {
	for goal, name := range goalNames {
		if name == args.Goal && goal != image.Rebuild {
			plan.Goal = goal
		}
	}
	switch {
	case plan.Goal == 0:
		return plan, refuse("%.50q is not a goal; want rebalance, drain or finish", args.Goal)
	case (plan.Goal == image.Drain) != (len(args.Brokers) > 0) || len(args.Brokers) > maxDrainedBrokers:
		return plan, refuse("a drain must name 1 to %d brokers, and other goals none", maxDrainedBrokers)
	case args.MinReplicas < 0 || args.MinReplicas > 0 && plan.Goal != image.Rebalance:
		return plan, refuse("only a rebalance takes a least number of replicas, which must be positive")
	}

	plan.Brokers = slices.Compact(slices.Sorted(slices.Values(args.Brokers)))
	for _, id := range plan.Brokers {
		if img.Broker(id) == nil && img.Load(id).Replicas == 0 {
			return plan, refuse("there is no broker %d; klamm cluster status shows those that exist", id)
		}
	}

	// A new plan replaces the running one. That must not quietly end something else that an operator has asked for.
	running := img.BalancePlan()
	isOperators := running.Running() && !running.Automatic && running.Goal != image.Finish
	if isOperators && (running.Goal != plan.Goal || len(added(plan.Brokers, running.Brokers)) > 0) {
		return plan, refuse("a %s is running; wait for it with klamm cluster plan --follow, or end it with klamm cluster plan --cancel",
			goalNames[running.Goal])
	}
	return plan, nil
}

func (b *Balancer) makePlan(
	ctx context.Context, plan image.BalancePlanRecord, minReplicas int,
) (p *preview, shown *private.Preview, err error) {
	// Moves that are under way run unthrottled until their plan starts, so that one must not wait for rates that it does not use.
	needsRates := plan.Goal != image.Finish
	err = b.withModel(ctx, plan.Brokers, needsRates, func(m *model, s survey) error {
		moves, err := m.planFor(plan.Goal, s, minReplicas)
		if err != nil {
			return err
		}
		p = m.newPreview(plan, moves)
		shown = m.describe(p)
		return checkCanEnd(m.img, p)
	})
	return p, shown, err
}

// planFor refuses to rebalance while a broker is down. The plan could give that broker nothing, and would be uneven once it is back.
func (m *model) planFor(goal image.BalanceGoal, s survey, minReplicas int) ([]balance.Move, error) {
	opts := balance.Options{MinReplicas: minReplicas}
	switch goal {
	case image.Finish:
		return nil, nil
	case image.Rebalance:
		opts.Tolerance = tolerance
		for _, b := range m.img.Brokers() {
			if !b.Active() {
				return nil, refuse("broker %d is down; start it, or give it up with "+
					"klamm cluster drain %[1]d and klamm cluster remove %[1]d",
					b.ID)
			}
		}
	default:
	}
	for _, b := range m.brokers {
		if b.Role != balance.Leaving && m.img.Broker(b.ID).Active() && s[b.ID] == nil {
			return nil, refuse("broker %d has not said how large its logs are; it is overloaded, or runs an earlier release", b.ID)
		}
	}

	moves, err := balance.Plan(m.brokers, m.partitions, opts)
	if err != nil {
		return nil, refuse("%w", err)
	}
	if goal == image.Rebalance {
		moves = m.withElections(moves)
	}
	return moves, nil
}

// checkCanEnd refuses a plan that would wait for ever.
func checkCanEnd(img *image.Image, p *preview) error {
	for i := range p.plan.Moves {
		if obstacle := obstacleTo(img, &p.plan.Moves[i]); obstacle != "" {
			return refuse("%s", obstacle)
		}
	}
	return nil
}

// Alter answers AlterBalance, and returns the index of an image that holds the change. It is safe to repeat.
func (b *Balancer) Alter(ctx context.Context, args private.AlterBalanceArgs) (uint64, error) {
	switch {
	case args.Throttle < 0 || args.Cancel != "" && args.Start != "":
		return 0, refuse("a request either starts or cancels a plan, and its throttle cannot be negative")
	case args.Start != "":
		return b.start(ctx, args.Start, args.Throttle)
	case args.Cancel != "":
		return b.commit(ctx, func(img *image.Image) []image.Record { return controller.CancelPlan(img, args.Cancel) })
	}
	return b.cfg.Propose(ctx, func(img *image.Image) ([]image.Record, error) {
		if !img.BalancePlan().Running() {
			return nil, refuse("no plan is running")
		}
		return controller.ThrottlePlan(img, args.Throttle), nil
	})
}

func (b *Balancer) start(ctx context.Context, id string, throttle int64) (uint64, error) {
	img := b.cfg.Images.Current()
	if plan := img.BalancePlan(); plan != nil && plan.ID == id {
		return img.Index(), nil // The reply to an earlier attempt was lost.
	}
	if err := img.FormatLevel().Require(format.BalanceRecords, "moving replicas by a plan"); err != nil {
		return 0, protocol.Errorf(kerr.UnsupportedVersion, "%w", err)
	}
	p := b.findPreview(id)
	if p == nil {
		return 0, refuse("the controller no longer has that plan, which is too old or was made by its predecessor; ask for a new one")
	}
	if p.plan.Goal == image.Drain {
		complete, err := b.cordon(ctx, p)
		if err != nil {
			return 0, err
		}
		p = complete
	}

	plan := p.plan
	plan.ID, plan.StartedMs = id, time.Now().UnixMilli()
	return b.cfg.Propose(ctx, func(img *image.Image) ([]image.Record, error) {
		running := img.BalancePlan()
		if running != nil && running.ID == id {
			return nil, nil
		}
		if running.Running() && running.ID != p.base {
			return nil, refuse("another plan has begun since this one was made; ask for a new one")
		}
		return controller.StartPlan(img, &plan, p.underWay, throttle), nil
	})
}

func (b *Balancer) findPreview(id string) *preview {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.previews = slices.DeleteFunc(b.previews, func(p *preview) bool { return time.Since(p.madeAt) > previewLifetime })
	if i := slices.IndexFunc(b.previews, func(p *preview) bool { return p.plan.ID == id }); i >= 0 {
		return b.previews[i]
	}
	return nil
}

// cordon closes the brokers of a drain to new replicas. It returns the plan that will empty them, which is a new one if they
// have gained a replica since the preview.
func (b *Balancer) cordon(ctx context.Context, p *preview) (*preview, error) {
	_, err := b.commit(ctx, func(img *image.Image) []image.Record { return controller.Cordon(img, p.plan.Brokers) })
	if err != nil || p.leftOut > 0 {
		return p, err
	}

	planned := map[image.PartitionRef]bool{}
	for _, move := range p.plan.Moves {
		planned[move.PartitionRef] = true
	}
	for _, id := range p.plan.Brokers {
		for t, index := range b.cfg.Images.Current().PartitionsOn(id) {
			if planned[image.PartitionRef{TopicID: t.ID, Partition: index}] {
				continue
			}
			complete, _, err := b.makePlan(ctx, image.BalancePlanRecord{Goal: image.Drain, Brokers: p.plan.Brokers}, 0)
			if err == nil {
				complete.base = p.base
			}
			return complete, err
		}
	}
	return p, nil
}
