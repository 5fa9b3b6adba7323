package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// HandOverTimeout bounds a controlled shutdown.
const HandOverTimeout = 5 * time.Second

var errNoQuorum = errors.New("too few voters are running to hand over to")

// SessionConfig is what a Session needs from its node.
type SessionConfig struct {
	Identity  *Identity
	Quorum    *quorum.Quorum
	Peers     *rpc.Peers
	Forwarder *rpc.Forwarder
	Images    *image.Feed
	Changed   *notify.Signal // It fires when Raft's state, its members or a link has changed.

	Lease  *liveness.BrokerLease
	Health *liveness.Health
	Clock  *liveness.ClockCheck

	// Registration is what the broker says of itself. The session adds who the node is.
	Registration controller.Registration
	Settings     *config.Broker
	// RecordClusterID stores the cluster's ID in the data directory, if that has none yet.
	RecordClusterID func(string) error
	// Resign passes Raft's leadership on, if this node is the controller.
	Resign func(context.Context) error

	// WriteStalled reports whether a write to the metadata log has taken so long that a controller should make way.
	WriteStalled func() bool

	Fail func(error) // It stops the node.
	Log  zerolog.Logger
}

// Session is one broker's standing with the controller, as in KIP-631. The broker registers and gets a new epoch, opens its
// replicas, is unfenced, and then holds its lease by heartbeats until it hands over and stops.
type Session struct {
	ctx context.Context // It ends when the node stops.
	cfg SessionConfig

	epoch    atomic.Int64 // It is 0 until the broker is registered.
	serving  atomic.Bool  // The broker has been unfenced once, and asks for that again after any fencing.
	stopping atomic.Bool

	mu              sync.Mutex // It guards the two flags, so that the heartbeats never start after Wait has begun.
	started, closed bool
	heartbeats      sync.WaitGroup
}

// NewSession returns the session of a broker that has yet to register. It ends with ctx.
func NewSession(ctx context.Context, cfg SessionConfig) *Session { return &Session{ctx: ctx, cfg: cfg} }

// Broker returns this broker's ID and epoch, by which the controller tells its requests from an earlier process's.
func (s *Session) Broker() controller.Member {
	return controller.Member{ID: s.cfg.Peers.Self().NodeID, Epoch: s.epoch.Load()}
}

// Serving reports whether the broker has finished its start.
func (s *Session) Serving() bool { return s.serving.Load() }

// Register returns the broker's epoch once this start's registration is in the local image, and starts the heartbeats.
func (s *Session) Register(ctx context.Context) (brokerEpoch int64, err error) {
	self := s.cfg.Peers.Identity()
	registration := s.cfg.Registration
	registration.ID = self.NodeID
	registration.ClusterID = self.ClusterID
	registration.Incarnation = self.Incarnation
	registration.DirectoryID = self.DirectoryID
	registration.Restored = s.cfg.Identity.restored.Load()
	registration.Adoption = s.cfg.Identity.adoption
	resp, err := s.callAndAwait(ctx, &rpc.Request{Register: &registration})
	if err != nil {
		return -1, fmt.Errorf("register node %d: %w", self.NodeID, err)
	}

	if s.cfg.Identity.cfg.RecordedClusterID == "" {
		if err := s.cfg.RecordClusterID(s.cfg.Identity.ClusterID()); err != nil {
			return -1, fmt.Errorf("record the cluster ID: %w", err)
		}
	}
	if err := s.cfg.Identity.forgetAdoptedRecords(); err != nil {
		return -1, fmt.Errorf("drop the copy of the adopted metadata: %w", err)
	}
	s.epoch.Store(resp.Epoch)
	if s.cfg.Quorum.SoleVoter() {
		s.cfg.Lease.MakeEndless()
	}
	s.startHeartbeats()
	return resp.Epoch, nil
}

func (s *Session) startHeartbeats() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started || s.closed {
		return
	}
	s.started = true
	s.cfg.Clock.SetAlone(s.cfg.Quorum.Alone()) // A lone broker's clock is trusted by the time that Register returns.
	s.heartbeats.Go(s.runHeartbeats)
}

// Wait returns when the heartbeats have stopped. The session's context must have ended.
func (s *Session) Wait() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.heartbeats.Wait()
}

// Unfence returns once the local image shows the broker unfenced. From then on the session undoes any fencing by itself.
func (s *Session) Unfence(ctx context.Context) error {
	s.cfg.Clock.AwaitFirstVerdict(ctx)
	_, err := s.callAndAwait(ctx, &rpc.Request{Broker: s.Broker(), Unfence: true})
	s.serving.Store(err == nil)
	return err
}

// HandOver is a controlled shutdown: the broker gives up its partitions and ISRs, and then the node gives up Raft's leadership.
func (s *Session) HandOver(ctx context.Context) error {
	s.stopping.Store(true)
	s.cfg.Quorum.PrepareToStop()
	if s.cfg.Quorum.Alone() || s.epoch.Load() == 0 {
		return nil
	}

	// When a whole cluster is stopped at once, the last nodes have nobody to hand over to, and should not wait for the timeout.
	ctx, cancel := context.WithTimeout(ctx, HandOverTimeout)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer giveUp(nil)
	watcher.Go(func() {
		s.awaitLossOfMajority(ctx)
		giveUp(errNoQuorum)
	})

	var err error
	if s.cfg.Settings.ControlledShutdownEnable {
		_, err = s.callAndAwait(ctx, &rpc.Request{Broker: s.Broker(), HandOver: true})
	}
	if err == nil {
		err = s.cfg.Resign(ctx)
	}
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errNoQuorum) {
		return cause
	}
	return err
}

// awaitLossOfMajority returns when too many voters are known to be dead, or ctx ends.
func (s *Session) awaitLossOfMajority(ctx context.Context) {
	for {
		changed := s.cfg.Changed.Next()
		if !s.cfg.Quorum.MajorityMayRun() || !retry.Sleep(ctx, changed, HandOverTimeout) {
			return
		}
	}
}

// call has the controller decide a request, and takes any lease that comes with the response.
func (s *Session) call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	resp, err := s.cfg.Forwarder.Call(ctx, req)
	if resp != nil {
		s.cfg.Lease.Extend(resp.SentAt, resp.Lease)
	}
	return resp, err
}

// callAndAwait is call, but returns only once the local image holds the result.
func (s *Session) callAndAwait(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	resp, err := s.call(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp, s.cfg.Forwarder.AwaitIndex(ctx, s.cfg.Images, resp.Index)
}
