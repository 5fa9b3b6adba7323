package broker

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fetcher"
	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/schedule"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/watchdog"
	"github.com/klamm-mq/klamm/broker/internal/websession"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kerberos"
	"github.com/klamm-mq/klamm/raftmeta"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// ErrClosed is WaitReady's error once the broker has been stopped.
var ErrClosed = errors.New("the broker is closed")

// handOverTimeout bounds a stop when no controller can be reached.
const handOverTimeout = 8 * time.Second

// Broker is a running broker.
type Broker struct {
	env   Env
	log   zerolog.Logger
	clock *clock.Clock
	// loggers has the levels that log, and the loggers of the parts, follow.
	loggers *loggers.Levels
	// static is the settings that the broker was started with.
	static *config.Broker
	// settings is static with the dynamic settings of the newest image applied.
	settings atomic.Pointer[config.Broker]
	// images has the newest image that every part has acted on. It trails the feed of meta.
	images *image.Feed
	// authorizer is nil if there are no ACLs to heed.
	authorizer *auth.Authorizer
	// authorize is the authorizer's Authorize, or nil. Every decision about access goes through it.
	authorize auth.AuthorizeFunc
	// certificates has an entry for each port that has its own. It is complete before the HTTP port serves.
	certificates []*auth.TLS
	// replays has the Kerberos tickets that have been used on any listener.
	replays kerberos.ReplayCache
	// peerTLS is that of the peer port, or nil.
	peerTLS *auth.TLS

	// audit is nil unless audit.enable is set.
	audit *audit.Log

	deletedNames deletedNames

	listeners []listener
	network   localNetwork
	http      *http.Server
	httpAddr  string
	httpDone  sync.WaitGroup
	registry  *registryPort // It is nil if the port is off.
	store     *storage.Store
	syncTimes *watchdog.SyncTimes
	meta      *raftmeta.Node
	bucket    bucketParts

	// The fields of this group are set once the broker has registered. Other goroutines wait for serving before they read
	// them, except for replicas, which the store may ask for at any time.
	epoch     int64
	replicas  atomic.Pointer[replica.Manager]
	fetchers  *fetcher.Pool
	schedules *schedule.Manager
	handlers  *api.Handlers
	server    *server.Server
	// sessionKeys signs and verifies the console's cookies.
	sessionKeys *websession.Keyring
	// verified serves the HTTP port and the registry's.
	verified verifiedLogins

	// ctx ends when the broker fails or stops, with the reason as its cause.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	// serving is closed when the client ports open, and caughtUp when the replicas are first all in sync.
	serving  chan struct{}
	caughtUp chan struct{}

	// failed has room for the one error that is ever sent, by whoever sets failing.
	failed  chan error
	failing atomic.Bool
	// Whoever sets stopRequestedAt waits for a safe moment to stop, and then closes stopWaitOver.
	stopRequestedAt atomic.Pointer[time.Time]
	stopWaitOver    chan struct{}
	// Whoever sets stopping carries out the stop, writes stopErr and closes stopped.
	stopping atomic.Bool
	stopped  chan struct{}
	stopErr  error
}

// Start binds the broker's ports and recovers its data. It then joins the
// cluster in the background; clients that connect meanwhile wait.
func Start(c Config) (*Broker, error) {
	c = c.withImageDefaults()
	static, notes, err := c.load()
	if err == nil {
		err = static.CheckCordonedDirs(static.CordonedLogDirs)
	}
	if err == nil {
		static.LogDir, err = storage.ResolveDir(c.Env.withDefaults().FS, static.LogDir)
	}
	if err != nil {
		return nil, err
	}
	b := &Broker{
		env: c.Env.withDefaults(), loggers: loggers.New(c.Logger), static: static, images: image.NewFeed(), epoch: -1,
		serving: make(chan struct{}), caughtUp: make(chan struct{}), stopWaitOver: make(chan struct{}), stopped: make(chan struct{}),
		failed: make(chan error, 1), authorizer: newAuthorizer(static), clock: clock.New(c.Env.Now),
	}
	b.log = b.loggers.Logger(loggers.Root)
	b.audit = b.newAuditLog()
	if b.authorizer != nil {
		b.authorize = b.authorizer.Authorize
	}
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.settings.Store(static)
	for _, note := range notes {
		b.log.Warn().Msg(note)
	}

	// Close waits for this, also if a part fails while the others are opening.
	b.running.Add(1)
	if err := b.open(c); err != nil {
		b.running.Done()
		return nil, errors.Join(err, b.Close())
	}
	go func() {
		defer b.running.Done()
		err := b.run()
		if b.ctx.Err() == nil {
			b.fail(err)
		}
	}()
	return b, nil
}

// open binds the ports first, so that a port in use is reported before a long recovery.
func (b *Broker) open(c Config) error {
	peerListen, err := b.peerListen(c)
	if err != nil {
		return err
	}
	if err := b.bindClients(c); err != nil {
		return err
	}
	peerNetwork, err := b.peerNetwork(peerListen)
	if err != nil {
		return err
	}
	if err := b.bindRegistry(); err != nil {
		return err
	}
	b.warnOfUnfinishedChanges()
	if err := b.serveHTTP(c.HTTP); err != nil {
		return err
	}

	if err := b.openBucket(); err != nil {
		return err
	}
	if err := b.openStore(); err != nil {
		return err
	}
	b.followIssuers()
	b.epoch = b.store.PreviousBrokerEpoch()
	return b.openRaft(peerListen, peerNetwork)
}

// Addr returns the host:port that clients connect to. With several listeners it
// is the first one's.
func (b *Broker) Addr() string { return b.listeners[0].connectAddr() }

// HTTPAddr returns the HTTP listener's host:port, or "" if it is off.
func (b *Broker) HTTPAddr() string { return b.httpAddr }

// Failed yields the error that ended the broker, such as a failed fsync. The
// broker has then begun to Abort.
func (b *Broker) Failed() <-chan error { return b.failed }

// fail ends the broker for an error that it cannot go on after. Only the first call counts.
func (b *Broker) fail(err error) {
	if !b.failing.CompareAndSwap(false, true) {
		return
	}
	if b.env.Fatal != nil {
		b.env.Fatal(err)
	}
	b.cancel(err)
	b.failed <- err
	// The caller may be one of the goroutines that Abort waits for.
	go b.Abort()
}

// Close hands leadership over, syncs the data and records a clean stop. With
// controlled.shutdown.wait.ms it first waits as AwaitSafeStop does.
func (b *Broker) Close() error {
	b.AwaitSafeStop(b.ctx)
	return b.stop(true)
}

// Abort stops at once. The next start treats it as a crash.
func (b *Broker) Abort() { _ = b.stop(false) }

// stop closes the parts in the reverse order of their opening. A second caller waits for the first, and an Abort cuts a Close short.
func (b *Broker) stop(clean bool) error {
	if !clean {
		b.cancel(ErrClosed)
	}
	if !b.stopping.CompareAndSwap(false, true) {
		<-b.stopped
		return b.stopErr
	}
	defer close(b.stopped)

	if clean {
		b.maybeHandOver()
	}
	clean = clean && b.ctx.Err() == nil
	b.cancel(ErrClosed)
	b.running.Wait()
	b.stopServing(clean)
	b.bucket.close()

	if b.meta != nil {
		b.stopErr = b.meta.Close()
	}
	if b.store != nil {
		if !clean || b.failing.Load() {
			// Without an epoch the store records no clean stop, and the next start does not trust the logs' ends.
			b.epoch = -1
		}
		b.stopErr = errors.Join(b.stopErr, b.store.Close(b.epoch))
	}
	if b.http != nil {
		b.http.Close()
	}
	b.httpDone.Wait()
	return b.stopErr
}

// handsOver reports whether a clean stop begins with a controlled shutdown.
func (b *Broker) handsOver() bool {
	alone := len(b.images.Current().Members()) == 1
	return isClosed(b.serving) && b.static.ControlledShutdownEnable && !alone
}

// maybeHandOver has the controller move this broker's leaderships away, which is Kafka's controlled shutdown.
func (b *Broker) maybeHandOver() {
	if !b.handsOver() {
		return
	}

	ctx, cancel := context.WithTimeout(b.ctx, handOverTimeout)
	defer cancel()
	err := b.meta.HandOver(ctx)
	if err == nil {
		// Waiting requests are then answered with the new leaders.
		index := b.meta.Images().Current().Index()
		_, err = b.images.Wait(ctx, func(img *image.Image) bool { return img.Index() >= index })
	}
	if err != nil {
		b.log.Warn().Err(err).Msg("stopping without handing leadership over")
	}
}

// stopServing closes the server first, so that no request reaches a part that is closed. Each part closes before those it calls.
func (b *Broker) stopServing(clean bool) {
	b.registry.close()
	if b.server != nil {
		if clean {
			b.server.Close()
		} else {
			b.handlers.Shares.Abort()
			b.server.Abort()
		}
		b.audit.Close(clean)
		b.handlers.Shares.Close()
		b.stopTiering()
		b.schedules.Close()
		b.handlers.Registry.Close()
		b.handlers.Mirrors.Close()
		b.handlers.Txns.Close()
		b.handlers.Groups.Close()
		b.handlers.Produce.Close()
		b.handlers.Fetches.Close()
		b.fetchers.Close()
		b.handlers.Replicas.Close()
	}
	for _, l := range b.listeners {
		l.Close()
	}
}
