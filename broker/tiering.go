package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/restore"
	"github.com/klamm-mq/klamm/broker/internal/tier"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// bucketParts is a broker's way to its bucket. It is zero unless tiered storage is on.
type bucketParts struct {
	store      *objectstore.Monitor
	closeStore func()
	reader     *remotelog.Reader // It is set once the broker has registered, and so knows its cluster.
}

// openObjectStore sends no request, so a broker starts while its store is down.
func (e Env) openObjectStore(settings *config.Remote) (store *objectstore.Monitor, closeStore func(), err error) {
	if e.ObjectStore != nil {
		return objectstore.NewMonitor(e.ObjectStore), func() {}, nil
	}
	s3, err := objectstore.NewS3(settings, e.Dial, func(path string) ([]byte, error) { return vfs.ReadFile(e.FS, path) })
	if err != nil {
		return nil, nil, err
	}
	return objectstore.NewMonitor(s3), s3.Close, nil
}

func (b *Broker) openBucket() (err error) {
	if b.static.Remote.Enable {
		b.bucket.store, b.bucket.closeStore, err = b.env.openObjectStore(&b.static.Remote)
	}
	return err
}

// openRemoteReader puts the cache on the plain disk, since its failures do not make the broker sick.
func (b *Broker) openRemoteReader() (err error) {
	if b.bucket.store != nil {
		bucket := remotelog.NewBucket(b.bucket.store, b.static.Remote.Prefix, b.meta.Images().Current().ClusterID())
		b.bucket.reader, err = remotelog.NewReader(bucket, b.env.FS, filepath.Join(b.static.LogDir, remotelog.CacheDir), b.settings.Load)
	}
	return err
}

// changeRemote returns once every part of the broker has acted on the change.
func (b *Broker) changeRemote(ctx context.Context, change controller.RemoteChange) error {
	index, err := b.meta.ChangeRemote(ctx, change)
	if err == nil {
		_, err = b.images.Wait(ctx, func(img *image.Image) bool { return img.Index() >= index })
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return protocol.Errorf(kerr.RequestTimedOut, "%w", err)
	}
	return err
}

func (b *Broker) startTiering(h *api.Handlers) {
	if b.bucket.store == nil {
		return
	}
	h.Tiers = tier.New(tier.Options{
		NodeID: h.NodeID, Config: h.Config, Clock: b.clock, Log: b.loggers.Logger(loggers.Storage),
		Images: b.images, Cluster: b.meta, Replicas: h.Replicas, Store: b.bucket.store, Survey: h.SurveyTiering,
	})
	h.Tiers.Start()
}

// stopTiering comes before the replicas close.
func (b *Broker) stopTiering() {
	if b.handlers.Tiers != nil {
		b.handlers.Tiers.Close()
	}
}

// close comes after the replicas have closed.
func (p *bucketParts) close() {
	if p.reader != nil {
		p.reader.Close()
	}
	if p.store != nil {
		p.closeStore()
	}
}

// bucketReport returns nil if the broker has no bucket and needs none.
func (b *Broker) bucketReport() *health.Bucket {
	if b.handlers.Tiers != nil {
		return b.handlers.Tiers.Report()
	}
	if img := b.images.Current(); img.Bucket().Revision > 0 {
		for t := range img.Topics() {
			if t.Configs[config.RemoteStorageEnable] != "" && b.static.Topic(t.Configs).Remote.Enable {
				return &health.Bucket{Failure: fmt.Sprintf("topic %s is tiered, but remote.log.storage.system.enable is false", t.Name)}
			}
		}
	}
	return nil
}

// Restore is a restore of a cluster from its bucket that has been planned. It is for klamm cluster restore, and not part of the
// supported API.
type Restore struct {
	*restore.Plan
	// Close ends the connections to the store.
	Close func()
}

// RestoreReport says what a Restore brings back.
type RestoreReport = restore.Report

// PlanRestore reads the newest snapshot of a cluster, and writes nothing. The configuration is that of the broker which is to run on
// the restored directory. Like Restore, it is not part of the supported API.
func PlanRestore(ctx context.Context, c Config, clusterID string, readOnly bool) (*Restore, error) {
	settings, _, err := c.load()
	if err == nil {
		err = settings.Remote.CheckBucket()
	}
	if err != nil {
		return nil, err
	}
	env := c.Env.withDefaults()
	store, closeStore, err := env.openObjectStore(&settings.Remote)
	if err != nil {
		return nil, err
	}
	plan, err := restore.Prepare(ctx, restore.Options{
		ClusterID: clusterID, ReadOnly: readOnly, Settings: settings, Store: store, FS: env.FS, Stores: env.RaftStores,
		Clock: clock.New(env.Now), Log: c.Logger, NewHold: delaylog.NewHold,
	})
	if err != nil {
		closeStore()
		return nil, err
	}
	return &Restore{Plan: plan, Close: closeStore}, nil
}
