package balancer

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// watchInterval is the longest time between two looks at a running plan, or at which brokers are down.
const watchInterval = 5 * time.Second

// Config is what a Balancer needs from its controller.
type Config struct {
	Images   *image.Feed
	Settings *config.Broker // These are the static ones.
	Log      zerolog.Logger
	// Propose has a decision made in the controller's loop and committed. It returns the index of an image that holds it.
	Propose func(context.Context, func(*image.Image) ([]image.Record, error)) (uint64, error)
	// AskUsage returns a broker's encoded Usage of some partitions, or of all if none is named.
	AskUsage func(context.Context, *image.Broker, []image.PartitionRef) ([]byte, error)
}

// Balancer's methods are safe for concurrent use.
type Balancer struct {
	cfg        Config
	ctx        context.Context // It ends at Close.
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	// planning has one slot, whose holder may make a plan and use traffic.
	planning chan struct{}
	traffic  trafficMeter

	mu                 sync.Mutex // It guards the fields below.
	advancing, looking bool       // These say which of the two goroutines run.
	clusterConfigs     map[string]string
	settings           *config.Broker // It is cfg.Settings under clusterConfigs.
	previews           []*preview     // The oldest come first.
	stall              stall
	automaticNote      string
}

// New returns a Balancer that does nothing until Notice is called.
func New(cfg Config) *Balancer {
	b := &Balancer{cfg: cfg, planning: make(chan struct{}, 1), settings: cfg.Settings}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Close ends the goroutines, and leaves any plan to the next controller. Notice must not be called again.
func (b *Balancer) Close() {
	b.cancel()
	b.goroutines.Wait()
}

// Notice starts the goroutines that the metadata calls for. The controller's loop calls it after every commit. It does not block.
func (b *Balancer) Notice() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.runWhileLocked(&b.advancing, b.planRunsLocked, b.advance)
	if !b.looking && b.needsLookLocked() {
		w := &watcher{Balancer: b}
		b.runWhileLocked(&b.looking, b.needsLookLocked, w.look)
	}
}

func (b *Balancer) planRunsLocked() bool { return b.cfg.Images.Current().BalancePlan().Running() }

func (b *Balancer) needsLookLocked() bool {
	return b.planRunsLocked() || b.settingsLocked().AutoBalanceEnable
}

// runWhileLocked makes sure that a goroutine repeats step for as long as it is needed. The goroutine decides to end under the
// lock, so a need that arises later is seen by the next Notice.
func (b *Balancer) runWhileLocked(running *bool, neededLocked func() bool, step func()) {
	if *running || !neededLocked() {
		return
	}
	*running = true
	b.goroutines.Go(func() {
		for again := true; again; {
			step()
			b.mu.Lock()
			again = b.ctx.Err() == nil && neededLocked()
			*running = again
			b.mu.Unlock()
		}
	})
}

// settingsLocked returns the settings with the cluster's live ones applied.
func (b *Balancer) settingsLocked() *config.Broker {
	if live := b.cfg.Images.Current().ClusterConfigs(); !maps.Equal(live, b.clusterConfigs) {
		b.clusterConfigs, b.settings = live, b.cfg.Settings.WithDynamic(live, nil)
	}
	return b.settings
}

func (b *Balancer) currentSettings() *config.Broker {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.settingsLocked()
}

// commit proposes a decision that cannot be refused.
func (b *Balancer) commit(ctx context.Context, decide func(*image.Image) []image.Record) (uint64, error) {
	return b.cfg.Propose(ctx, func(img *image.Image) ([]image.Record, error) { return decide(img), nil })
}

// advance takes the running plan one step further, or waits for the metadata to change.
func (b *Balancer) advance() {
	img, changed := b.cfg.Images.Watch()
	if !img.BalancePlan().Running() {
		return
	}
	if len(controller.AdvancePlan(img)) == 0 {
		select {
		case <-changed:
		case <-b.ctx.Done():
		}
		return
	}

	if _, err := b.commit(b.ctx, controller.AdvancePlan); err != nil {
		retry.Sleep(b.ctx, nil, time.Second) // The controller is ending, and Close will follow.
		return
	}
	if plan := b.cfg.Images.Current().BalancePlan(); plan.State == image.PlanDone {
		b.cfg.Log.Info().Str("plan", plan.ID).Int32("moves", plan.Done).Int32("skipped", plan.Skipped).Msg("a balancing plan is done")
	}
}
