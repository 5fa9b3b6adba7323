package tier

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// sweepInterval is the time between two sweeps, unless remote.delete.delay.ms is shorter. Even a cluster in which nothing has
	// changed is swept that often, since a stale leader's request may have reached the store late.
	sweepInterval = time.Hour
	// sweepWorkers is how many partitions are swept at once.
	sweepWorkers = 8
)

// maybeSweep starts to delete what the oldest kept snapshot does not need. It comes after the listing has shown no rival, and after
// the newest snapshot has been written, so that a cluster restored from that one knows which deleted topics are going.
func (k *keeper) maybeSweep(listed []image.SnapshotName) {
	bucket, newest := k.Images.Current().Bucket(), k.saved.Image
	// Until the claim is the oldest, the bucket may hold snapshots of the cluster that lost it, which need other objects.
	awaitsClaim := len(bucket.Snapshots) > 0 && bucket.Snapshots[0].Number < bucket.Claim
	if awaitsClaim || k.settled(bucket, listed) != 0 || !k.sweeping.CompareAndSwap(false, true) {
		return
	}
	oldest, since := bucket.Snapshots[0].SnapshotName, time.Since(k.sweptAt)
	partitionsAreDue := since >= sweepInterval || oldest != k.swept && since >= k.Config().Remote.DeleteDelay
	k.running.Go(func() {
		defer k.sweeping.Store(false)
		err := k.deleteOldSnapshots(bucket, listed)
		// In a shared bucket a deleted topic can stay on record for long, and must not cost a listing in each round.
		if err == nil && (partitionsAreDue || !bucket.Shared) {
			err = k.purgeExpiredTopics(bucket, newest)
		}
		if err == nil && partitionsAreDue {
			err = k.sweepPartitions(bucket)
		}
		if err != nil && k.ctx.Err() == nil {
			k.failures.Warn().Err(err).Msg("cannot delete all that the bucket no longer needs; retrying")
		}
	})
}

// deleteOldSnapshots comes first, so that every snapshot in the bucket has all its objects.
func (k *keeper) deleteOldSnapshots(bucket *image.Bucket, listed []image.SnapshotName) error {
	for _, name := range listed {
		if name.Compare(bucket.Snapshots[0].SnapshotName) >= 0 {
			break
		}
		if bucket.Shared && name.Number < bucket.Claim {
			continue
		}
		if err := k.reader.Bucket.DeleteSnapshot(k.ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// checkUnclaimed comes between the deletion of snapshots and that of objects. A cluster that claims the bucket looks for the snapshots
// after it has written its claim, so one of the two sees what the other has done.
func (k *keeper) checkUnclaimed() error {
	listed, err := k.reader.Bucket.ListSnapshots(k.ctx)
	if err == nil && hasRival(k.Images.Current().Bucket(), listed) {
		return errRival
	}
	return err
}

func (k *keeper) purgeExpiredTopics(bucket *image.Bucket, img *image.Image) error {
	checkOnce := sync.OnceValue(k.checkUnclaimed)
	for t := range img.DeletedTopics() {
		if !img.Expired(t) {
			continue
		}
		if err := checkOnce(); err != nil {
			return err
		}
		var work workGroup
		leftSome := make([]bool, len(t.Pointers))
		for i := range t.Pointers {
			work.start(func() (err error) {
				leftSome[i], err = k.reader.Bucket.Dir(t.Home, int32(i)).Purge(k.ctx, bucket)
				return err
			})
		}
		if err := work.wait(); err != nil {
			return err
		}
		if slices.Contains(leftSome, true) {
			continue
		}
		if err := k.change(controller.RemoteChange{Purged: &t.ID}); err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) sweepPartitions(bucket *image.Bucket) error {
	if err := k.checkUnclaimed(); err != nil {
		return err
	}
	oldest := bucket.Snapshots[0].SnapshotName
	snapshot, err := k.reader.Bucket.ReadSnapshot(k.ctx, oldest)
	if err != nil {
		return err
	}
	var work workGroup
	for t := range snapshot.Image.Topics() {
		for i, pointer := range t.Remote.Pointers {
			// A leader commits a pointer before its first object, and a sequence of 0 and no election since leave nothing to find.
			if pointer == nil || pointer.Sequence == 0 && pointer.End == 0 && t.Partitions[i].LeaderEpoch == 0 {
				continue
			}
			work.start(func() error {
				err := k.reader.Bucket.Dir(t.Home(), int32(i)).Sweep(k.ctx, bucket, pointer, t.Partitions[i].LeaderEpoch)
				if remotelog.IsLost(err) {
					// Without the manifest nothing can be known to be garbage, and trying again soon would not bring it back.
					k.failures.Error().Err(err).Str("topic", t.Name).Int("partition", i).Msg("cannot sweep a partition")
					return nil
				}
				return err
			})
		}
	}
	if err := work.wait(); err != nil {
		return err
	}
	k.swept, k.sweptAt = oldest, time.Now()
	return nil
}

// workGroup runs up to sweepWorkers tasks at once, and starts none after one has failed. The zero value is ready.
type workGroup struct {
	slots   chan struct{}
	running sync.WaitGroup

	mu  sync.Mutex
	err error // Guarded by mu.
}

func (g *workGroup) start(task func() error) {
	if g.slots == nil {
		g.slots = make(chan struct{}, sweepWorkers)
	}
	if g.note(nil) != nil {
		return
	}
	g.slots <- struct{}{}
	g.running.Go(func() {
		_ = g.note(task())
		<-g.slots
	})
}

// note keeps the first error, and returns it.
func (g *workGroup) note(err error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.err = cmp.Or(g.err, err)
	return g.err
}

func (g *workGroup) wait() error {
	g.running.Wait()
	return g.note(nil)
}
