package mirror

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Controller is what mirrors need of the cluster's metadata.
type Controller interface {
	// Admin has the controller decide a request, and returns the index from which images hold the result.
	Admin(context.Context, kmsg.Request) (kmsg.Response, uint64, error)
	// Announce returns once the other brokers have acted on the index, or hold their clients' requests until they have.
	Announce(ctx context.Context, index uint64)
	// ControllerID is negative while no controller is known.
	ControllerID() int32
}

// Options configures a Manager.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	Config func() *config.Broker
	// Images has the newest image that all parts of the broker have acted on.
	Images *image.Feed

	Controller Controller
	Replicas   *replica.Manager
	Groups     *group.Coordinator
	DialBroker link.Dialer
	// EnforcesACLs is set if the broker has an authorizer.
	EnforcesACLs bool

	// Dial connects to a source, and ReadFile reads the files that say how.
	Dial     func(ctx context.Context, addr string) (net.Conn, error)
	ReadFile func(path string) ([]byte, error)
}

// Manager runs this broker's part of every mirror.
type Manager struct {
	Options
	throttle throttle
	running  sync.WaitGroup

	// image is the metadata that Reconcile acted on last.
	image atomic.Pointer[image.Image]

	mu      sync.Mutex
	runners map[string]*runner // It is guarded by mu, and only Reconcile and Close change it.
}

// New returns a Manager that does nothing until Reconcile shows it a mirror.
func New(opts Options) *Manager {
	m := &Manager{Options: opts}
	m.image.Store(image.Empty())
	return m
}

// Reconcile starts and stops runners, and tells them which partitions this broker leads. The replicas must have acted on img. It
// waits for nothing, and calls must not overlap.
func (m *Manager) Reconcile(img *image.Image) {
	old := m.image.Swap(img)
	mirrors := img.Mirrors()
	if len(mirrors) == 0 && len(old.Mirrors()) == 0 {
		return
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for name, r := range m.runners {
		if !hasWork(img, img.Mirror(name)) {
			r.cancel()
			delete(m.runners, name)
		}
	}
	for _, mirror := range mirrors {
		if r := m.runners[mirror.Name]; r != nil {
			r.reconcile(old, img)
		} else if hasWork(img, mirror) {
			m.startRunnerLocked(mirror.Name).reconcile(image.Empty(), img)
		}
	}
}

func hasWork(img *image.Image, mirror *image.Mirror) bool {
	return mirror != nil && (!mirror.Ended || slices.ContainsFunc(img.MirroredTopics(mirror.Name), (*image.Topic).Mirrored))
}

func (m *Manager) startRunnerLocked(name string) *runner {
	r := newRunner(m, name)
	if m.runners == nil {
		m.runners = map[string]*runner{}
	}
	m.runners[name] = r
	m.running.Go(r.run)
	return r
}

// runner returns nil unless the mirror has work left.
func (m *Manager) runner(name string) *runner {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.runners[name]
}

// Close stops all mirrors on this broker. Reconcile must not be called after it.
func (m *Manager) Close() {
	m.mu.Lock()
	for _, r := range m.runners {
		r.cancel()
	}
	m.runners = nil
	m.mu.Unlock()
	m.running.Wait()
}

// decide has the controller decide a change, and returns once this broker has acted on it.
func (m *Manager) decide(ctx context.Context, args private.AlterMirrorArgs) (none private.MirrorOutcome, err error) {
	reply, index, err := m.Controller.Admin(ctx, &private.AlterMirror{Args: args})
	if err != nil {
		return none, err
	}
	if _, err := m.Images.Wait(ctx, func(img *image.Image) bool { return img.Index() >= index }); err != nil {
		return none, protocol.Errorf(kerr.RequestTimedOut, "this broker's metadata has not caught up with the change: %v", err)
	}

	resp := reply.(*private.Response[private.AlterMirrorArgs, private.MirrorOutcome])
	if resp.ErrorCode != 0 {
		return none, protocol.Errorf(kerr.TypedErrorForCode(resp.ErrorCode), "%v", resp.Err())
	}
	return resp.Result, nil
}

// askBrokers sends a request to every other running broker at once, and calls own for this one. It returns the answers by broker.
func askBrokers[A private.Args, R any](
	ctx context.Context, m *Manager, args A, own func() (R, error),
) (answers map[int32]R, missing []private.MissingBroker) {
	clients := link.NewClients(m.DialBroker, "klamm-mirror")
	defer clients.HangUp()

	brokers := m.Images.Current().Brokers()
	results, errs := make([]R, len(brokers)), make([]error, len(brokers))
	var asking sync.WaitGroup
	for i, broker := range brokers {
		if broker.ID == m.NodeID {
			asking.Go(func() { results[i], errs[i] = own() })
		} else if !broker.Fenced {
			asking.Go(func() {
				resp, err := link.Request[*private.Response[A, R]](ctx, clients, broker.ID, &private.Request[A, R]{Args: args})
				if err == nil {
					results[i], err = resp.Result, resp.Err()
				}
				errs[i] = err
			})
		}
	}
	asking.Wait()

	answers = map[int32]R{}
	for i, broker := range brokers {
		switch {
		case broker.Fenced && broker.ID != m.NodeID:
			missing = append(missing, private.MissingBroker{Broker: broker.ID, Down: true, Reason: "it is down"})
		case errs[i] != nil:
			missing = append(missing, private.MissingBroker{Broker: broker.ID, Reason: *protocol.Message(errs[i])})
		default:
			answers[broker.ID] = results[i]
		}
	}
	return answers, missing
}

// signal wakes the reader of a one-slot channel without blocking.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
