package registry

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// callTimeout outlasts a failover, and is below the 30 s after which the CLI gives up.
	callTimeout   = 20 * time.Second
	commitTimeout = 5 * time.Second
	// maxWorkers leaves room for a whole fleet of one user's producers to start at once.
	maxWorkers    = 1024
	minRetryDelay = 10 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond
)

// Options configure a Service.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	// Config returns the settings in effect now.
	Config func() *config.Broker
	// Images has the newest image that this broker has acted on.
	Images *image.Feed
	// CatchUp returns once Images has every change that was committed before the call.
	CatchUp func(context.Context) error
	// CatchUpWhileLive is CatchUp, but reports true at once on a broker whose session has run out.
	CatchUpWhileLive func(context.Context) bool
	// Authorize is nil if everyone may do everything.
	Authorize auth.AuthorizeFunc
	// Audit is nil if nothing is recorded.
	Audit *audit.Log
	// Open returns the topic's partition as this broker leads it in the given epoch.
	Open       func(leaderEpoch int32) (Log, error)
	DialBroker link.Dialer
	// CreateTopic creates a topic of one partition, and returns once Images has it. One that exists is no error.
	CreateTopic func(ctx context.Context, name string, configs map[string]string) error
}

// Service is the registry on one broker. Until the cluster has the topic and this broker leads it, it runs no goroutine.
type Service struct {
	opts   Options
	shards *coord.Runtime[*machine]
	peers  peerPool
	parsed parseCache
	// cores has a slot for each call that is parsing, comparing or listing, so that schemas never take all cores from records.
	cores chan struct{}
	// workers has a slot for each call that has a core or waits for one. Each user has one place in the queue for those.
	workers *fairshare.Slots
	// uploads has a slot for each request with a large body.
	uploads chan struct{}
	replies replyCounts
}

// New returns a Service that leads nothing until Reconcile says so.
func New(opts Options) *Service {
	return &Service{
		opts: opts, peers: peerPool{dial: opts.DialBroker, slots: make(chan struct{}, maxForwarded)},
		cores: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), uploads: make(chan struct{}, maxLargeUploads),
		workers: fairshare.NewSlots(maxWorkers),
		shards: coord.New(coord.Options[*machine]{
			NodeID: opts.NodeID, Topic: config.SchemasTopic, Log: opts.Log, Clock: opts.Clock, New: newMachine, Owns: isStore,
			Open: func(_, epoch int32) (coord.Log, error) { return opts.Open(epoch) },
			Limits: func(topic *image.Topic) coord.Limits {
				return coord.Limits{MaxBatchBytes: opts.Config().Topic(topic.Configs).MaxMessageBytes, CommitTimeout: commitTimeout}
			},
		}),
	}
}

func isStore(topic *image.Topic) bool { return topic != nil && config.IsSchemaStore(topic.Configs) }

// Reconcile starts or stops the machine to match the image.
func (s *Service) Reconcile(img *image.Image) { s.shards.Reconcile(img) }

// Close stops the machine and ends the calls to other brokers.
func (s *Service) Close() {
	s.shards.Close()
	s.peers.close()
}

// InUse reports whether the cluster has a registry of its own that holds anything. Its false may be out of date.
func (s *Service) InUse() bool { return isStore(s.opts.Images.Current().Topic(config.SchemasTopic)) }

// confirmIfUnused comes before any answer that rests on there being no store. Another broker may have created or adopted one, and
// acknowledged a registration, before this one has heard of it.
func (s *Service) confirmIfUnused(ctx context.Context) error {
	if s.InUse() {
		return nil
	}
	if err := s.opts.CatchUp(ctx); err != nil {
		return protocol.Errorf(kerr.NotCoordinator, "broker %d cannot tell whether the topic %s exists: %v",
			s.opts.NodeID, config.SchemasTopic, err)
	}
	return nil
}

// Find implements schema.Finder on any broker. It checks no rights.
func (s *Service) Find(ctx context.Context, id schema.ID, subject string) (schema.Registered, error) {
	if err := s.confirmIfUnused(ctx); err != nil {
		return schema.Registered{}, err
	}
	if !s.InUse() {
		return schema.Registered{}, schema.ErrNoRegistry
	}
	return s.client(private.RegistryArgs{ByBroker: true}).FindWithSubjects(ctx, id, subject)
}

// ClientAs returns a client that calls the registry from within this broker, with a user's rights.
func (s *Service) ClientAs(user auth.Principal) *subjects.Client {
	return s.client(private.RegistryArgs{Principal: user.Name, Host: user.Host})
}

// dispatch has the leader answer a call. It tries again while there is none, or while the leader changes.
func (s *Service) dispatch(ctx context.Context, args private.RegistryArgs) private.RegistryReply {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	backoff := retry.Backoff{Min: minRetryDelay, Max: maxRetryDelay}
	for {
		img, changed := s.opts.Images.Watch()
		reply, err := s.attempt(ctx, img, args)
		if err == nil {
			return reply
		}
		// Every other call can be repeated. A second DELETE would fail, or take another version for the latest.
		unsafeToRepeat := args.Method == http.MethodDelete && !errors.Is(err, kerr.NotCoordinator)
		if unsafeToRepeat || !backoff.Wait(ctx, changed) {
			return refusal(giveUp(err))
		}
	}
}

// attempt makes one try. Its error is NOT_COORDINATOR if nothing was written, and any other if the outcome is unknown.
func (s *Service) attempt(ctx context.Context, img *image.Image, args private.RegistryArgs) (none private.RegistryReply, err error) {
	topic := img.Topic(config.SchemasTopic)
	if !isStore(topic) || topic.Partitions[0].Leader == s.opts.NodeID || needsNoStore(args.Target) {
		return s.Answer(ctx, args)
	}
	if topic.Partitions[0].Leader == image.NoLeader {
		return none, protocol.Errorf(kerr.NotCoordinator, "the topic %s has no leader", topic.Name)
	}
	return s.forward(ctx, leaderIn(img), args)
}

// giveUp turns the error of a call's last attempt into the client's.
func giveUp(err error) error {
	switch {
	case errors.Is(err, kerr.NotCoordinator):
		return subjects.Errorf(subjects.NoLeader, "the registry is unavailable: %v", err)
	case errors.Is(err, kerr.RequestTimedOut):
		return subjects.Errorf(subjects.TimedOut, "the call timed out, and a change may yet take effect: %v", err)
	}
	return subjects.Errorf(subjects.ForwardingFailed, "the registry's leader did not answer, and a change may yet take effect: %v", err)
}

// createStore creates the topic for a first write. It always returns an error, since the call has to start again.
func (s *Service) createStore(ctx context.Context) error {
	configs := config.SchemaStoreSettings()
	configs["max.message.bytes"], configs["segment.bytes"] = "8388608", "104857600"
	err := s.opts.CreateTopic(ctx, config.SchemasTopic, configs)
	switch {
	case err == nil:
		return protocol.Errorf(kerr.NotCoordinator, "the topic %s is new", config.SchemasTopic)
	case kerr.IsRetriable(err):
		return protocol.Errorf(kerr.NotCoordinator, "create the topic %s: %v", config.SchemasTopic, err)
	}
	return subjects.Errorf(subjects.StoreFailed, "cannot create the topic %s: %v", config.SchemasTopic, err)
}
