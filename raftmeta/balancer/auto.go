package balancer

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// giveUpAfter is how long an automatic plan may copy nothing before it is dropped for a new one. It is well past stuckAfter, so
// that the alert fires first.
const giveUpAfter = 3 * stuckAfter

// watcher is the state of the goroutine that watches the running plan, and makes plans by itself under auto.balance.enable.
type watcher struct {
	*Balancer
	outages   map[int32]outage
	checkedAt time.Time
	// wasUneven is set if the last check found the brokers uneven. It takes two in a row to move anything, because a log's size
	// jumps whenever a segment is deleted or compacted.
	wasUneven bool
}

// outage tells since when this controller has seen a broker down. A broker that restarts has a new epoch, and begins anew.
type outage struct {
	epoch int64
	since time.Time
}

// look is one round of the watcher, with the pause that follows it.
func (w *watcher) look() {
	img, settings := w.cfg.Images.Current(), w.currentSettings()
	down, gone := w.noteOutages(img, settings.AutoBalanceRebuildDelay)
	switch {
	case img.BalancePlan().Running():
		w.noteProgress(img)
		w.maybeCancel(img, settings, gone)
		w.setNote("a plan is running")
	case settings.AutoBalanceEnable && time.Since(w.checkedAt) >= settings.AutoBalanceInterval:
		w.checkedAt = time.Now()
		w.setNote(w.check(img, settings, down, gone))
	}
	retry.Sleep(w.ctx, nil, min(watchInterval, settings.AutoBalanceInterval))
}

func (w *watcher) setNote(note string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.automaticNote = note
}

// noteOutages returns the brokers that hold replicas and are not running. Those in gone have been so for longer than delay.
func (w *watcher) noteOutages(img *image.Image, delay time.Duration) (down, gone []int32) {
	outages := map[int32]outage{}
	for _, id := range img.Members() {
		broker := img.Broker(id)
		if broker.Active() {
			continue
		}
		now := outage{since: time.Now()}
		if broker != nil {
			now.epoch = broker.Epoch
		}
		if earlier, seen := w.outages[id]; seen && earlier.epoch == now.epoch {
			now = earlier
		}
		outages[id] = now

		switch {
		case img.Load(id).Replicas == 0:
		case time.Since(now.since) >= delay:
			gone = append(gone, id)
		default:
			down = append(down, id)
		}
	}
	w.outages = outages
	return down, gone
}

// maybeCancel ends an automatic plan that is no longer wanted. It ends an operator's only if that is stuck and in the way of a rebuild.
func (w *watcher) maybeCancel(img *image.Image, settings *config.Broker, gone []int32) {
	plan, stalled := img.BalancePlan(), w.Stalled()
	mayAct := settings.AutoBalanceEnable && controller.HasHealthyMajority(img)
	mustRebuild := mayAct && anyHasLeader(img, added(plan.Brokers, gone))
	var reason string
	switch {
	case plan.Automatic && !settings.AutoBalanceEnable:
		reason = "auto.balance.enable is off"
	case plan.Automatic && mayAct && stalled >= giveUpAfter:
		reason = "it is stuck"
	case mustRebuild && (plan.Automatic || stalled >= stuckAfter):
		reason = "the replicas of a broker that is gone come first"
	default:
		return
	}
	if _, err := w.commit(w.ctx, func(img *image.Image) []image.Record { return controller.CancelPlan(img, plan.ID) }); err == nil {
		w.cfg.Log.Warn().Str("plan", plan.ID).Msg("cancelled a balancing plan: " + reason)
	}
}

// anyHasLeader reports whether a replica on one of the brokers has a leader to be rebuilt from.
func anyHasLeader(img *image.Image, brokers []int32) bool {
	for _, id := range brokers {
		for t, index := range img.PartitionsOn(id) {
			if t.Partition(index).Leader != image.NoLeader {
				return true
			}
		}
	}
	return false
}

// check starts a plan if one is needed, and returns what it found.
func (w *watcher) check(img *image.Image, settings *config.Broker, down, gone []int32) (note string) {
	wasUneven := w.wasUneven
	w.wasUneven = false
	if err := img.FormatLevel().Require(format.BalanceRecords, "auto.balance.enable"); err != nil {
		return err.Error()
	}
	if !controller.HasHealthyMajority(img) {
		return "waiting for more than half of the brokers to be running and well"
	}

	err := w.withModel(w.ctx, gone, true, func(m *model, s survey) error {
		plan := image.BalancePlanRecord{Goal: image.Rebuild, Automatic: true, Brokers: gone}
		moves, err := m.planRebuild()
		if err == nil && len(moves) == 0 {
			plan.Goal = image.Rebalance
			moves, note, err = w.planRebalance(m, s, down, wasUneven)
		}
		if err != nil || len(moves) == 0 {
			return err
		}
		note = "a plan is running"
		return w.startAutomatic(m.newPreview(plan, moves), settings.AutoBalanceThrottle)
	})
	switch {
	case err != nil:
		return err.Error()
	case len(gone) > 0 && !w.cfg.Images.Current().BalancePlan().Running():
		return fmt.Sprintf("replicas on the brokers %v, which are gone, have no leader to copy from or no broker to go to; %s", gone, note)
	}
	return note
}

// planRebuild replaces the replicas on the brokers that are gone, as far as it can. A partition with no leader is left as it is,
// since the broker that is gone may have its only complete copy.
func (m *model) planRebuild() ([]balance.Move, error) {
	if !slices.ContainsFunc(m.brokers, func(b balance.Broker) bool { return b.Role == balance.Leaving }) {
		return nil, nil
	}
	for i, state := range m.states {
		m.partitions[i].Fixed = state.Leader == image.NoLeader || state.Reassigning()
	}
	return balance.Plan(m.brokers, m.partitions, balance.Options{SkipUnplaceable: true})
}

// planRebalance returns moves, or else a note on why there are none.
func (w *watcher) planRebalance(m *model, s survey, down []int32, wasUneven bool) (moves []balance.Move, note string, err error) {
	if len(down) > 0 {
		return nil, fmt.Sprintf("waiting for broker %d, which is down", down[0]), nil
	}
	for i, b := range m.brokers {
		if m.img.Broker(b.ID).Active() && s[b.ID] == nil {
			return nil, fmt.Sprintf("waiting for broker %d to say how large its logs are", b.ID), nil
		}
		if b.Role == balance.Leaving {
			m.brokers[i].Role = balance.Untouched
		}
	}
	pinned := map[image.PartitionRef]bool{}
	for _, ref := range m.img.PinnedPartitions() {
		pinned[ref] = true
	}
	for i, state := range m.states {
		if state.Reassigning() {
			return nil, "waiting for the reassignments under way", nil
		}
		// A partition that lacks a replica for the moment should not also have the burden of a move.
		m.partitions[i].Fixed = pinned[state.ref] || state.Leader == image.NoLeader || !m.allInSync(state.Partition)
	}

	moves, err = balance.Plan(m.brokers, m.partitions, balance.Options{Tolerance: triggerTolerance})
	if err != nil || len(moves) == 0 {
		return nil, "no move would make the brokers more even", err
	}
	if !wasUneven {
		w.wasUneven = true
		return nil, "the brokers are uneven, and will be balanced if they still are at the next check", nil
	}
	moves, err = balance.Plan(m.brokers, m.partitions, balance.Options{Tolerance: tolerance})
	return moves, "", err
}

// allInSync makes an exception of a broker whose disk is full. It is out of sync, and only a move can relieve it.
func (m *model) allInSync(p *image.Partition) bool {
	return !slices.ContainsFunc(p.Replicas, func(id int32) bool {
		broker := m.img.Broker(id)
		isFull := broker.Active() && broker.Sickness == image.DiskFull
		return !slices.Contains(p.ISR, id) && !isFull
	})
}

// startAutomatic gives way to a plan that an operator has started meanwhile.
func (w *watcher) startAutomatic(p *preview, throttle int64) error {
	p.plan.StartedMs = time.Now().UnixMilli()
	_, err := w.cfg.Propose(w.ctx, func(img *image.Image) ([]image.Record, error) {
		if img.BalancePlan().Running() {
			return nil, refuse("a plan is running")
		}
		return controller.StartPlan(img, &p.plan, 0, throttle), nil
	})
	if err == nil {
		w.cfg.Log.Info().Str("plan", p.plan.ID).Str("goal", goalNames[p.plan.Goal]).Ints32("gone", p.plan.Brokers).
			Int("moves", len(p.plan.Moves)).Msg("started a balancing plan")
	}
	return err
}
