package tier

import (
	"cmp"
	"crypto/sha256"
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

const (
	// recentSnapshots is how many of the newest snapshots the bucket's record always names. It names about as many older ones, evenly
	// spread over remote.delete.delay.ms. Each snapshot holds the record, so that must not grow with the delay.
	recentSnapshots = 64
	// maxClockStep is the largest step of the clock that does not put deletions off.
	maxClockStep = time.Second
)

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

	// markedLost says that this cluster has told the winner of its loss, and heededMark that it has claimed since a loser told it.
	markedLost, heededMark bool
	// clockOrigin is that of the last reading of the clock, and steppedAt when it was last found to have changed.
	clockOrigin, steppedAt time.Time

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
		if !k.hasWork(img.Bucket(), isController, doneAt) || time.Now().Before(retryAt) || !img.FormatLevel().Allows(format.TieredStorage) {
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

// hasWork reports whether a round is due. Other brokers than the controller need only one for each claim.
func (k *keeper) hasWork(bucket *image.Bucket, isController bool, doneAt time.Time) bool {
	switch bucket.State {
	case image.BucketOwned:
		if isController {
			return !k.hasChecked(bucket) || time.Since(doneAt) >= k.Config().Remote.SnapshotInterval
		}
		return !k.hasChecked(bucket) && bucket.Written > 0
	case image.BucketClaiming:
		return isController
	case image.BucketLost:
		return isController && !k.markedLost
	}
	return false
}

// round checks that the bucket is the cluster's, and looks for a rival. On the controller it then keeps the snapshots.
func (k *keeper) round(isController bool) error {
	before := k.Images.Current().Bucket()
	listed, marked, err := k.reader.Bucket.ListMetadata(k.ctx)
	if err == nil {
		err = k.catchUp(k.ctx) // Every name that this cluster had written by the time of the listing is then in the image.
	}
	bucket := *k.Images.Current().Bucket()
	if err != nil || bucket.Written != before.Written {
		return err // The listing may be older than the snapshot that it has to show.
	}
	if err := k.noteWrongBucket(checkLocation(&bucket, k.Config().Remote.Location(), listed)); err != nil {
		return err
	}
	switch {
	case bucket.State == image.BucketClaiming && isController:
		return k.claim(bucket, listed, marked)
	case bucket.State == image.BucketLost && isController:
		err := k.reader.Bucket.MarkLost(k.ctx)
		k.markedLost = err == nil
		return err
	case bucket.State != image.BucketOwned:
		return nil
	case hasRival(&bucket, listed) && isController:
		k.Log.Error().Msg(errRival.Error() + "; this one no longer uploads or deletes, until klamm cluster claim")
		bucket.State, k.markedLost = image.BucketLost, false
		return k.commit(bucket)
	case hasRival(&bucket, listed):
		return errRival
	}
	if bucket.Written > 0 {
		k.checkedClaim.Store(&bucket.Claim)
	}
	switch {
	case !isController:
		return nil
	case marked && !k.heededMark || hasLoser(&bucket, listed):
		// A copy of a cluster can win the bucket without a claim, and so without knowing that it shares it.
		return k.claim(bucket, listed, marked)
	}
	return k.keep(bucket, listed, marked)
}

// keep lets go of old snapshots, writes a new one and starts a sweep.
func (k *keeper) keep(bucket image.Bucket, listed []image.SnapshotName, marked bool) error {
	if err := k.maybeDropOld(bucket, listed); err != nil {
		return err
	}
	if err := k.maybeSave(); err != nil {
		return err
	}
	if current := *k.Images.Current().Bucket(); current.Written == 0 && current.Newest() == k.saved.name {
		current.Written = k.saved.name.Number
		return k.commit(current)
	}
	if marked {
		if err := k.reader.Bucket.DeleteLostMark(k.ctx); err != nil {
			return err
		}
	}
	k.heededMark = false
	k.maybeSweep(listed)
	return nil
}

func (k *keeper) commit(bucket image.Bucket) error {
	bucket.Revision++
	return k.change(controller.RemoteChange{Bucket: &bucket})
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
	if k.clockHasStepped() {
		return -1
	}
	for i, kept := range slices.Backward(bucket.Snapshots) {
		if isListed(listed, kept.SnapshotName) && nowMs > 0 && nowMs-kept.AtMs >= k.Config().Remote.DeleteDelay.Milliseconds() {
			return i
		}
	}
	return -1
}

func isListed(listed []image.SnapshotName, name image.SnapshotName) bool {
	_, found := slices.BinarySearchFunc(listed, name, image.SnapshotName.Compare)
	return found
}

// clockHasStepped reports whether the clock has made a step within remote.delete.delay.ms. Even one that is believed, as a lone
// broker's is, spoils the ages of the snapshots from before it.
func (k *keeper) clockHasStepped() bool {
	origin := k.Clock.Read().Origin
	if origin.Sub(k.clockOrigin).Abs() > maxClockStep {
		k.steppedAt = time.Now()
	}
	k.clockOrigin = origin
	return !k.steppedAt.IsZero() && time.Since(k.steppedAt) < k.Config().Remote.DeleteDelay
}

func (k *keeper) maybeDropOld(bucket image.Bucket, listed []image.SnapshotName) error {
	kept := thin(bucket.Snapshots[max(0, k.settled(&bucket, listed)):], listed, k.Config().Remote.DeleteDelay)
	if len(kept) == len(bucket.Snapshots) {
		return nil
	}
	bucket.Snapshots = kept
	return k.commit(bucket)
}

// thin leaves names out of a long list. Their snapshots stay in the bucket, and whole, until the oldest name has passed them.
func thin(kept []image.KeptSnapshot, listed []image.SnapshotName, delay time.Duration) []image.KeptSnapshot {
	recent := len(kept) - recentSnapshots
	if recent <= 1 || !isListed(listed, kept[len(kept)-1].SnapshotName) {
		return kept
	}
	spread := []image.KeptSnapshot{kept[0]}
	for _, next := range kept[1:recent] {
		gap := time.Duration(next.AtMs-spread[len(spread)-1].AtMs) * time.Millisecond
		if gap.Abs() >= delay/recentSnapshots && isListed(listed, next.SnapshotName) {
			spread = append(spread, next)
		}
	}
	return append(spread, kept[recent:]...)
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
	bucket.Location = cmp.Or(bucket.Location, k.Config().Remote.Location())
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
