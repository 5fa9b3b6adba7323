package broker

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const reportRetryDelay = 250 * time.Millisecond

// run joins the cluster, then follows the metadata until the broker stops.
func (b *Broker) run() error {
	epoch, err := b.meta.Register(b.ctx)
	if err != nil {
		return fmt.Errorf("register with the controller: %w", err)
	}
	b.epoch = epoch
	if err := b.checkAuditLevel(); err != nil {
		return err
	}
	if err := b.checkAdopted(b.meta.Images().Current()); err != nil {
		return err
	}
	if err := b.openRemoteReader(); err != nil {
		return err
	}
	b.assemble()
	if err := b.reconcile(b.meta.Images().Current()); err != nil {
		return err
	}
	if l := b.meta.BrokerListener(); l != nil {
		b.server.Serve(l, server.ListenerInfo{Peer: true})
		b.server.Serve(b.meta.UserListener(), server.ListenerInfo{})
	}

	// The controller must hear of damaged logs before this broker is unfenced, or it could make one of them a leader.
	for b.handlers.Replicas.ReportDamage(b.ctx) != nil && b.ctx.Err() == nil {
		retry.Sleep(b.ctx, nil, reportRetryDelay)
	}
	if err := b.addInitialUsers(); err != nil {
		return fmt.Errorf("add the initial user: %w", err)
	}
	if err := b.meta.Unfence(b.ctx); err != nil {
		return fmt.Errorf("join the cluster: %w", err)
	}
	b.audit.Start(b.handlers.AppendAudit)
	return b.followMetadata()
}

// followMetadata acts on each new image until the broker stops. Images that come while it is busy are skipped for the newest.
func (b *Broker) followMetadata() error {
	for {
		img, replaced := b.meta.Images().Watch()
		if err := b.reconcile(img); err != nil {
			return err
		}
		b.maybeBecomeReady()
		select {
		case <-replaced:
		case <-b.ctx.Done():
			return nil
		}
	}
}

// reconcile acts on img. The coordinators come after the replicas, because they load their state from partitions that this broker
// must already lead. Requests see the image last, so that whatever Metadata names is ready to be used.
func (b *Broker) reconcile(img *image.Image) error {
	id := b.static.NodeID
	self := img.Broker(id)
	if self == nil {
		return errors.New("this broker was unregistered from the cluster")
	}
	if self.Epoch != b.epoch {
		return fmt.Errorf("another process has registered as node %d", id)
	}

	old := b.images.Current()
	if !maps.Equal(old.ClusterConfigs(), img.ClusterConfigs()) || !maps.Equal(old.BrokerConfigs(id), img.BrokerConfigs(id)) {
		b.applyLiveSettings(img.ClusterConfigs(), img.BrokerConfigs(id))
	}

	b.handlers.Replicas.Reconcile(img)
	b.handlers.Groups.Reconcile(img)
	b.handlers.Txns.Reconcile(img)
	b.handlers.Registry.Reconcile(img)
	b.reconcileAccess(old, img)
	b.schedules.Reconcile(img)
	b.handlers.Mirrors.Reconcile(img)
	b.deletedNames.update(old, img)
	b.images.Publish(img)
	return nil
}

// maybeBecomeReady opens the client ports and reports readiness, each once.
func (b *Broker) maybeBecomeReady() {
	if !isClosed(b.serving) {
		for _, l := range b.listeners {
			b.server.Serve(l, server.ListenerInfo{Name: l.endpoint.Listener, OnAccept: b.onAccept(l), Realm: l.realm})
			b.checkReach(l, b.images.Current())
			b.log.Info().Str("listener", l.endpoint.Listener).Int32("node", b.static.NodeID).Str("data", b.static.LogDir).
				Msgf("Kafka clients connect to %s", l.connectAddr())
		}
		b.serveRegistry()
		b.warnIfOpen()
		close(b.serving)
	}
	if !isClosed(b.caughtUp) && b.checkMembership() == nil {
		b.meta.FinishRejoin()
		close(b.caughtUp)
	}
}
