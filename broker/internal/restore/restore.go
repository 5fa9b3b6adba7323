// Package restore makes a data directory from the newest snapshot in a bucket, for a cluster that has lost every disk. The result is
// a lone broker with all the metadata. It holds the logs that have to be on a disk, and reads the others from the bucket.
//
// # Invariants
//
//   - Nothing is written, here or to the bucket, before Plan.Run.
//   - A directory whose restore has not ended names its cluster and has no metadata, so a broker refuses to start on it.
//   - No group's offset lies beyond the restored end of its partition, or the group would skip what is written next.
//   - The bucket is claimed only for a snapshot that is still there, and so still has all its objects.
//
// The package takes no locks.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/tier"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Options says what is to be restored, and where.
type Options struct {
	ClusterID string
	// ReadOnly makes a cluster that never writes to the bucket, and so leaves the original in peace.
	ReadOnly bool
	// Settings has the data directory, the node's ID and the bucket's prefix.
	Settings *config.Broker

	Store objectstore.Store
	FS    vfs.FS
	// Stores, unless it is nil, takes the place of Raft's files.
	Stores raftstore.Stores
	Clock  *clock.Clock
	Log    zerolog.Logger
	// NewHold is that of the broker's own store.
	NewHold func(*storage.Log, *clock.Clock, *zerolog.Logger) storage.Hold
}

// Plan is a restore that has found its snapshot.
type Plan struct {
	opts     Options
	bucket   remotelog.Bucket
	name     image.SnapshotName
	snapshot *remotelog.Snapshot
	// passedOver says why each newer snapshot could not be used.
	passedOver []string
}

// Prepare checks that the data directory is empty, and reads the newest snapshot that is whole.
func Prepare(ctx context.Context, opts Options) (*Plan, error) {
	if err := checkEmpty(opts.FS, opts.Settings.LogDir); err != nil {
		return nil, err
	}
	if configured := opts.Settings.ClusterID; configured != "" && configured != opts.ClusterID {
		return nil, fmt.Errorf("the settings have cluster.id %q, with which cluster %q would not start", configured, opts.ClusterID)
	}
	p := &Plan{opts: opts, bucket: remotelog.NewBucket(opts.Store, opts.Settings.Remote.Prefix, opts.ClusterID)}
	var names []image.SnapshotName
	var err error
	if opts.ClusterID != "" {
		names, err = p.bucket.ListSnapshots(ctx)
	}
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, p.noSuchCluster(ctx)
	}
	for _, name := range slices.Backward(names) {
		p.name = name
		p.snapshot, err = p.bucket.ReadSnapshot(ctx, name)
		if !remotelog.IsLost(err) {
			break
		}
		p.passedOver = append(p.passedOver, err.Error())
	}
	if err != nil {
		return nil, err
	}
	if id := p.snapshot.Image.ClusterID(); id != opts.ClusterID {
		return nil, fmt.Errorf("the bucket's directory for cluster %q holds cluster %q", opts.ClusterID, id)
	}
	return p, nil
}

// checkEmpty accepts the directory that a new file system has.
func checkEmpty(disk vfs.FS, dir string) error {
	listing, err := disk.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range listing {
		if entry.Name != "lost+found" {
			return fmt.Errorf("%s is not empty: it holds %q; restore into an empty directory", dir, entry.Name)
		}
	}
	return err
}

func (p *Plan) noSuchCluster(ctx context.Context) error {
	const maxNamed = 20
	var clusters []string
	err := p.opts.Store.List(ctx, remotelog.Root(p.opts.Settings.Remote.Prefix), func(name string) {
		if id, isDir := strings.CutSuffix(name, "/"); isDir && len(clusters) < maxNamed {
			clusters = append(clusters, id)
		}
	})
	problem := fmt.Sprintf("the bucket has no snapshot of cluster %q", p.opts.ClusterID)
	if p.opts.ClusterID == "" {
		problem = "--cluster-id is required"
	}
	switch {
	case err != nil:
		return err
	case len(clusters) == 0:
		return fmt.Errorf("%s, and the bucket has nothing under remote.s3.prefix %q", problem, p.opts.Settings.Remote.Prefix)
	}
	return fmt.Errorf("%s; the bucket has directories for %q", problem, clusters)
}

// Run fills the data directory and, unless the restore is read-only, claims the bucket.
func (p *Plan) Run(ctx context.Context) (err error) {
	settings := p.opts.Settings
	if err := checkEmpty(p.opts.FS, settings.LogDir); err != nil {
		return err
	}
	if _, err := p.listIfStillKept(ctx); err != nil {
		return err
	}
	img, err := lifecycle.Leap(p.snapshot.Image, controller.RestoreCluster(p.snapshot.Image, settings.NodeID))
	if err != nil {
		return err
	}
	store, err := storage.Open(storage.Options{
		FS: p.opts.FS, Dir: settings.LogDir, NodeID: settings.NodeID, Config: func() *config.Broker { return settings },
		Log: p.opts.Log, Clock: p.opts.Clock, NewHold: p.opts.NewHold,
		ConfirmSettings: func() bool { return false }, // Nothing is deleted or compacted until a broker runs.
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(-1)) }()
	if err := cmp.Or(store.SetClusterID(img.ClusterID()), store.RaiseFormatLevel(img.FormatLevel())); err != nil {
		return err
	}
	if err := p.fillLogs(ctx, store, img); err != nil {
		return err
	}
	if err := store.Flush(); err != nil {
		return err
	}
	// The claim comes late, so that a restore which cannot succeed leaves a cluster that is still running in peace.
	img, err = p.settleOwnership(ctx, img)
	if err != nil {
		return err
	}
	return p.writeMetadata(rpc.Server{NodeID: settings.NodeID, DirectoryID: store.Identity().DirectoryID}, img)
}

// listIfStillKept returns the snapshots' names. An original that still runs may have deleted the plan's while the operator was being
// asked, or during the downloads. A claim would then stop that cluster, and make the newest backup one whose objects are gone.
func (p *Plan) listIfStillKept(ctx context.Context) ([]image.SnapshotName, error) {
	listed, err := p.bucket.ListSnapshots(ctx)
	if err == nil && !slices.Contains(listed, p.name) {
		err = errors.New("the old cluster still runs, and has deleted the snapshot that was to be restored; " +
			"stop it or raise its remote.delete.delay.ms, and restore again into an empty directory")
	}
	return listed, err
}

func (p *Plan) fillLogs(ctx context.Context, store *storage.Store, img *image.Image) error {
	settings := p.opts.Settings.WithDynamic(img.ClusterConfigs(), nil)
	cache := filepath.Join(settings.LogDir, remotelog.CacheDir)
	// What is downloaded is read once, so the cache needs only the blocks that are on their way.
	small := *settings
	small.Remote.CacheBytes = min(small.Remote.CacheBytes, remotelog.MaxObjectBytes)
	reader, err := remotelog.NewReader(p.bucket, p.opts.FS, cache, func() *config.Broker { return &small })
	if err != nil {
		return err
	}
	defer reader.Close()

	for t := range img.Topics() {
		cfg := settings.Topic(t.Configs)
		for i, pointer := range t.Remote.Pointers {
			if !pointer.IsOn() || pointer.End == 0 {
				continue
			}
			log := store.Log(storage.ID{Topic: t.Name, Partition: int32(i), TopicID: t.ID}, cfg)
			mirror, _ := t.MirrorOf(int32(i))
			refill := remotelog.Refill{
				Log: remotelog.Log{Dir: p.bucket.Dir(t.Home(), int32(i)), Pointer: pointer}, Config: cfg,
				LeaderEpoch: t.Partitions[i].LeaderEpoch, NowMs: p.opts.Clock.NowMs(), Mirrored: mirror.IsCopy(),
				Change: func(change func(*storage.Log) error) error { return change(log) },
			}
			if err := fillLog(ctx, reader, refill, log, img); err != nil {
				return fmt.Errorf("restore %s: %w", log.ID(), err)
			}
		}
	}
	return nil
}

func fillLog(ctx context.Context, reader *remotelog.Reader, refill remotelog.Refill, log *storage.Log, img *image.Image) error {
	if log.ID().Topic != systopic.Offsets {
		return reader.Refill(ctx, refill)
	}
	rewinder := group.NewRewinder(img, func(t *image.Topic, partition int32) (end int64, lastEpoch int32) {
		if pointer := t.Pointer(partition); pointer.IsOn() {
			return pointer.End, pointer.LastEpoch
		}
		return 0, -1
	})
	refill.Visit = rewinder.Apply
	if err := reader.Refill(ctx, refill); err != nil {
		return err
	}
	for _, corrections := range rewinder.Batches(refill.NowMs) {
		appended := &storage.Append{Batch: corrections, Origin: storage.Internal}
		log.Append(refill.LeaderEpoch, appended)
		if appended.Err != nil {
			return appended.Err
		}
	}
	return nil
}

// settleOwnership returns the image with the bucket's record as the restored cluster starts with it.
func (p *Plan) settleOwnership(ctx context.Context, img *image.Image) (*image.Image, error) {
	listed, err := p.listIfStillKept(ctx)
	if err != nil {
		return nil, err
	}
	bucket := *img.Bucket()
	bucket.Revision++
	bucket.Location = p.opts.Settings.Remote.Location()
	if p.opts.ReadOnly {
		bucket.State = image.BucketReadOnly
		return img.With(&bucket)
	}
	bucket = tier.Claim(bucket, listed, p.opts.Clock.NowMs())
	bucket.Written = bucket.Claim // No broker runs on this record unless the write below succeeds.
	img, err = img.With(&bucket)
	if err != nil {
		return nil, err
	}
	claim := &remotelog.Snapshot{Image: img, AtMs: p.snapshot.AtMs, WholeMs: p.snapshot.WholeMs}
	if err := p.bucket.WriteSnapshot(ctx, bucket.Newest(), claim); err != nil {
		return nil, err
	}

	// The old cluster looks for a claim after it deletes a snapshot and before it deletes that one's objects. So they are safe if the
	// snapshot is still there now. Otherwise the claim is taken back, since it would be the newest backup.
	if _, err := p.listIfStillKept(ctx); err != nil {
		err = fmt.Errorf("%w; if the old cluster reports bucket_lost and is to go on, run klamm cluster claim against it", err)
		return nil, errors.Join(err, p.bucket.DeleteSnapshot(ctx, bucket.Newest()))
	}
	return img, nil
}

func (p *Plan) writeMetadata(self rpc.Server, img *image.Image) error {
	if p.opts.Stores != nil {
		return lifecycle.Restore(p.opts.Stores, self, img)
	}
	disk, err := raftstore.OpenDisk(filepath.Join(p.opts.Settings.LogDir, raftstore.DirName), p.opts.Log)
	if err != nil {
		return err
	}
	return errors.Join(lifecycle.Restore(disk, self, img), disk.Close())
}
