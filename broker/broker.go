// Package broker runs a Klamm broker inside a Go program.
//
//	b, err := broker.Start(broker.Config{DataDir: dir, Listen: "127.0.0.1:0", HTTP: "off"})
//	if err != nil { ... }
//	defer b.Close()
//	err = b.WaitReady(ctx) // clients may connect to b.Addr()
//
// The package only wires the parts together. Its one goroutine joins the cluster
// and then hands each new metadata image to the replicas, the coordinators and
// the API handlers, in that order.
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
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fetcher"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/schedule"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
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
	env    Env
	log    zerolog.Logger
	clock  *clock.Clock
	static *config.Broker
	// settings is static with the dynamic settings of the newest image applied.
	settings atomic.Pointer[config.Broker]
	images   *image.Feed
	// authorizer is nil if there are no ACLs to heed.
	authorizer *auth.Authorizer
	// authorize is the authorizer's Authorize, or nil. Every decision about access goes through it.
	authorize auth.AuthorizeFunc
	// certificates has an entry for each port that has its own. It is complete before the HTTP port serves.
	certificates []*auth.TLS

	deletedNames deletedNames

	listeners []listener
	vicinity  vicinity
	http      *http.Server
	httpAddr  string
	httpDone  sync.WaitGroup
	store     *storage.Store
	meta      *raftmeta.Node

	// Set once the broker has registered.
	epoch     int64
	replicas  atomic.Pointer[replica.Manager]
	fetchers  *fetcher.Pool
	schedules *schedule.Manager
	handlers  *api.Handlers
	server    *server.Server

	ctx      context.Context
	cancel   context.CancelCauseFunc
	running  sync.WaitGroup
	serving  chan struct{}
	caughtUp chan struct{}
	failed   chan error
	failing  atomic.Bool
	stopping atomic.Bool
	stopped  chan struct{}
	stopErr  error
}

// Start binds the broker's ports and recovers its data. It then joins the
// cluster in the background; clients that connect meanwhile wait.
func Start(c Config) (*Broker, error) {
	c = c.withImageDefaults()
	static, notes, err := c.load()
	if err != nil {
		return nil, err
	}
	b := &Broker{
		env: c.Env.withDefaults(), log: c.Logger, static: static, images: image.NewFeed(), epoch: -1,
		serving: make(chan struct{}), caughtUp: make(chan struct{}), stopped: make(chan struct{}),
		failed: make(chan error, 1), authorizer: newAuthorizer(static), clock: clock.New(c.Env.Now),
	}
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
		if err := b.run(); b.ctx.Err() == nil {
			b.fail(err)
		}
	}()
	return b, nil
}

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
	if err := b.serveHTTP(c.HTTP); err != nil {
		return err
	}
	if err := b.openStore(); err != nil {
		return err
	}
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

func (b *Broker) fail(err error) {
	if !b.failing.CompareAndSwap(false, true) {
		return
	}
	if b.env.Fatal != nil {
		b.env.Fatal(err)
	}
	b.cancel(err)
	b.failed <- err
	go b.Abort() // the caller may be one of the goroutines that Abort joins
}

// Close hands leadership over, syncs the data and records a clean stop.
func (b *Broker) Close() error { return b.stop(true) }

// Abort stops at once. The next start treats it as a crash.
func (b *Broker) Abort() { _ = b.stop(false) }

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
		b.handOver()
	}
	clean = clean && b.ctx.Err() == nil
	b.cancel(ErrClosed)
	b.running.Wait()
	b.stopServing(clean)
	if b.meta != nil {
		b.stopErr = b.meta.Close()
	}
	if b.store != nil {
		if !clean || b.failing.Load() {
			b.epoch = -1
		}
		b.stopErr = errors.Join(b.stopErr, b.store.Close(b.epoch))
	}
	if b.http != nil {
		b.http.Close()
		b.httpDone.Wait()
	}
	return b.stopErr
}

func (b *Broker) handOver() {
	if !isClosed(b.serving) || !b.static.ControlledShutdownEnable || len(b.images.Current().Members()) == 1 {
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

func (b *Broker) stopServing(clean bool) {
	if b.server != nil {
		if clean {
			b.server.Close()
		} else {
			b.handlers.Shares.Abort()
			b.server.Abort()
		}
		b.handlers.Shares.Close()
		b.schedules.Close()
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
