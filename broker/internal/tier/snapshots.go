package tier

import (
	"crypto/sha256"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

var errRival = errors.New("another cluster with this one's ID has claimed the bucket")

// keeper writes the snapshots while its broker is the controller. Nothing depends on there being only one: every change of the
// bucket's record is made to the revision that it was based on.
type keeper struct {
	*Manager
	// saved is the last snapshot that this keeper has written, or nil.
	saved *savedSnapshot
	// unwritten is a snapshot whose name is committed, or nil. It is tried again, so that failures do not add names.
	unwritten *savedSnapshot
	// digested is the image that digest was last asked about, with the answer.
	digested savedSnapshot

	// sweeping is set while a sweep runs, which then owns swept and sweptAt.
	sweeping atomic.Bool
	swept    image.SnapshotName
	sweptAt  time.Time
}

type savedSnapshot struct {
	remotelog.Snapshot
	name   image.SnapshotName
	digest [sha256.Size]byte
}

func (k *keeper) run() {
	backoff := replica.RemoteBackoff()
	var doneAt, retryAt time.Time
	for retry.Sleep(k.ctx, nil, scanInterval) {
		img, isController := k.Images.Current(), k.Cluster.ControllerID() == k.NodeID
		state := img.Bucket().State
		isDue := isController && (state == image.BucketClaiming || time.Since(doneAt) >= k.Config().Remote.SnapshotInterval)
		hasWork := (state == image.BucketOwned || state == image.BucketClaiming) && (isDue || !k.sawNoRival.Load())
		if !hasWork || time.Now().Before(retryAt) || !img.FormatLevel().Allows(format.TieredStorage) {
			continue
		}
		if err := k.round(isController); err != nil {
			retryAt = time.Now().Add(backoff.Next())
			if k.ctx.Err() == nil {
				k.failures.Warn().Err(err).Msg("cannot keep the bucket's copy of the metadata; retrying")
			}
			continue
		}
		doneAt = time.Now()
		backoff.Reset()
	}
}

// round looks for a rival. On the controller it then lets go of old snapshots, writes a new one and starts a sweep.
func (k *keeper) round(isController bool) error {
	listed, err := k.reader.Bucket.ListSnapshots(k.ctx)
	if err == nil {
		err = k.catchUp(k.ctx) // Every name that this cluster had written by the time of the listing is then in the image.
	}
	if err != nil {
		return err
	}
	bucket := *k.Images.Current().Bucket()
	switch {
	case bucket.State == image.BucketClaiming && isController:
		k.sawNoRival.Store(true)
		return k.claim(bucket, listed)
	case bucket.State != image.BucketOwned:
		return nil
	case hasRival(&bucket, listed) && isController:
		k.Log.Error().Msg(errRival.Error() + "; this one no longer uploads or deletes, until klamm cluster claim")
		bucket.State = image.BucketLost
		return k.commit(bucket)
	case hasRival(&bucket, listed):
		return errRival
	}
	k.sawNoRival.Store(true)
	if !isController {
		return nil
	}

	if err := k.maybeDropOld(bucket, listed); err != nil {
		return err
	}
	if err := k.maybeSave(); err != nil {
		return err
	}
	k.maybeSweep(listed)
	return nil
}

// hasRival reports whether the newest snapshot in the bucket is another cluster's, and has not been outranked by a claim. A name
// from before the oldest kept one proves nothing: the listing may be so old that this cluster has since let go of all that it shows.
func hasRival(bucket *image.Bucket, listed []image.SnapshotName) bool {
	if len(listed) == 0 {
		return false
	}
	newest := listed[len(listed)-1]
	isPast := len(bucket.Snapshots) > 0 && newest.Number < bucket.Snapshots[0].Number
	return !bucket.Knows(newest) && newest.Number >= bucket.Claim && !isPast
}

func (k *keeper) commit(bucket image.Bucket) error {
	bucket.Revision++
	return k.change(controller.RemoteChange{Bucket: &bucket})
}

func (k *keeper) claim(bucket image.Bucket, listed []image.SnapshotName) error {
	bucket = Claim(bucket, listed, k.Clock.NowMs())
	if err := k.name(bucket); err != nil {
		return err
	}
	k.Log.Info().Msg("claimed the bucket")
	return k.write()
}

// Claim returns the bucket's record with a new snapshot that outranks all that are listed, for the same revision.
func Claim(bucket image.Bucket, listed []image.SnapshotName, nowMs int64) image.Bucket {
	newest := slices.MaxFunc(append([]image.SnapshotName{bucket.Newest()}, listed...), image.SnapshotName.Compare)
	bucket.State, bucket.Claim = image.BucketOwned, newest.Number+remotelog.ClaimLeap
	return withSnapshot(bucket, bucket.Claim, nowMs)
}

func withSnapshot(bucket image.Bucket, number, nowMs int64) image.Bucket {
	next := image.KeptSnapshot{SnapshotName: image.SnapshotName{Number: number, Random: rand.Uint64()}, AtMs: nowMs}
	bucket.Snapshots = append(slices.Clip(bucket.Snapshots), next)
	return bucket
}

// settled returns the position of the newest snapshot that exists and is older than remote.delete.delay.ms, or -1. What it does not
// need was given up at least that long ago.
func (k *keeper) settled(bucket *image.Bucket, listed []image.SnapshotName) int {
	nowMs := k.Clock.TrustedMs()
	for i, kept := range slices.Backward(bucket.Snapshots) {
		_, exists := slices.BinarySearchFunc(listed, kept.SnapshotName, image.SnapshotName.Compare)
		if exists && nowMs > 0 && nowMs-kept.AtMs >= k.Config().Remote.DeleteDelay.Milliseconds() {
			return i
		}
	}
	return -1
}

func (k *keeper) maybeDropOld(bucket image.Bucket, listed []image.SnapshotName) error {
	first := k.settled(&bucket, listed)
	if first <= 0 {
		return nil
	}
	bucket.Snapshots = bucket.Snapshots[first:]
	return k.commit(bucket)
}

// maybeSave writes a snapshot, unless the newest already has all that the metadata has.
func (k *keeper) maybeSave() error {
	if k.unwritten != nil && k.unwritten.name == k.Images.Current().Bucket().Newest() {
		if err := k.write(); err != nil {
			return err
		}
	}
	img := k.Images.Current()
	if k.saved != nil && k.saved.name == img.Bucket().Newest() && k.saved.digest == k.digest(img) {
		return nil
	}
	if img.Bucket().State != image.BucketOwned {
		return errRival
	}
	if err := k.name(withSnapshot(*img.Bucket(), img.Bucket().Newest().Number+1, k.Clock.NowMs())); err != nil {
		return err
	}
	return k.write()
}

func (k *keeper) digest(img *image.Image) [sha256.Size]byte {
	if k.digested.Image != img {
		k.digested.Image, k.digested.digest = img, img.Digest()
	}
	return k.digested.digest
}

// name commits a record whose last snapshot is new, and makes that snapshot. The leaders are asked first, so that the image has every
// pointer that their answers rest on.
func (k *keeper) name(bucket image.Bucket) error {
	next := &savedSnapshot{name: bucket.Newest()}
	next.AtMs, next.WholeMs = k.Clock.NowMs(), map[image.PartitionRef]int64{}
	for _, p := range k.Survey(k.ctx) {
		if p.Leader != nil {
			next.WholeMs[image.PartitionRef{TopicID: p.TopicID, Partition: p.Partition}] = p.Leader.WholeMs
		}
	}
	// The time is taken again, since a topic that is deleted before the name is committed counts its delay from it.
	bucket.Snapshots[len(bucket.Snapshots)-1].AtMs = k.Clock.NowMs()
	if err := k.commit(bucket); err != nil {
		return err
	}
	next.Image = k.Images.Current()
	next.digest = k.digest(next.Image)
	k.unwritten = next
	return nil
}

func (k *keeper) write() error {
	if err := k.reader.Bucket.WriteSnapshot(k.ctx, k.unwritten.name, &k.unwritten.Snapshot); err != nil {
		return err
	}
	k.saved, k.unwritten = k.unwritten, nil
	return nil
}
