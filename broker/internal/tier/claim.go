package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// This file decides whose bucket a broker sees: its own cluster's, a rival's, or one that a wrong setting leads to.

// operatorLeap lets an operator's claim win over one that the holder makes at the same time, in answer to a loser's mark.
const operatorLeap = 3 * remotelog.ClaimLeap

var (
	errRival   = errors.New("another cluster with this one's ID has claimed the bucket")
	errGivenUp = errors.New("the other cluster has given up objects of")
)

// hasRival reports whether the newest snapshot in the bucket is another cluster's, and has not been outranked by a claim. A name
// from before the recent ones proves nothing: the listing may be so old that this cluster has since forgotten all that it shows.
func hasRival(bucket *image.Bucket, listed []image.SnapshotName) bool {
	if len(listed) == 0 {
		return false
	}
	newest, recent := listed[len(listed)-1], bucket.Snapshots[max(0, len(bucket.Snapshots)-recentSnapshots):]
	isPast := len(recent) > 0 && newest.Number < recent[0].Number
	return !bucket.Knows(newest) && newest.Number >= bucket.Claim && !isPast
}

// hasLoser reports whether another cluster has written a snapshot since this one's claim, and has been overtaken. It may have stopped
// before it could notice that and leave its mark. Only the recent names can tell, since the record has all of those.
func hasLoser(bucket *image.Bucket, listed []image.SnapshotName) bool {
	recent := bucket.Snapshots[max(0, len(bucket.Snapshots)-recentSnapshots):]
	return len(recent) > 0 && slices.ContainsFunc(listed, func(name image.SnapshotName) bool {
		return name.Number >= max(recent[0].Number, bucket.Claim) && !bucket.Knows(name)
	})
}

// checkLocation returns an error if a broker's settings do not lead to the cluster's bucket. Another store may have a bucket of the
// same name, so the listing has to show a snapshot too.
func checkLocation(bucket *image.Bucket, location string, listed []image.SnapshotName) error {
	if bucket.Location != "" && bucket.Location != location {
		return fmt.Errorf("its remote.s3.bucket and remote.s3.prefix are %q, but the cluster's are %q", location, bucket.Location)
	}
	isProof := func(kept image.KeptSnapshot) bool {
		return kept.Number >= bucket.Written && isListed(listed, kept.SnapshotName)
	}
	// A cluster that has lost the bucket may have lost all its snapshots too.
	isAnothers := len(listed) > 0 && (bucket.State != image.BucketOwned || hasRival(bucket, listed))
	if bucket.Written > 0 && !isAnothers && !slices.ContainsFunc(bucket.Snapshots, isProof) {
		return errors.New("its bucket lacks the cluster's snapshots: remote.s3.endpoint names another store, or they were deleted")
	}
	return nil
}

// noteWrongBucket stops this broker's uploads and tells the status, unless err is nil. It returns err.
func (m *Manager) noteWrongBucket(err error) error {
	if err == nil {
		m.wrongBucket.Store(nil)
		return nil
	}
	m.checkedClaim.Store(nil)
	m.wrongBucket.Store(&err)
	return err
}

// CheckClaim fails if the bucket lacks an object that this cluster needs, or is about to. A claim would then stop the cluster that
// holds the bucket, and make the newest backup one that cannot be restored. It returns the image that it has checked.
func (m *Manager) CheckClaim(ctx context.Context) (*image.Image, error) {
	err := m.catchUp(ctx)
	if err != nil {
		return nil, protocol.Errorf(kerr.RequestTimedOut, "nothing is claimed, as the controller does not answer: %w", err)
	}
	img := m.Images.Current()
	var work workGroup
	for t := range img.Topics() {
		for i, pointer := range t.Remote.Pointers {
			work.start(func() error { return m.reader.Bucket.Dir(t.Home(), int32(i)).CheckWhole(ctx, pointer) })
		}
	}
	err = work.wait()
	if err == nil {
		err = m.checkKept(ctx, img)
	}
	switch {
	case remotelog.IsLost(err) || errors.Is(err, errGivenUp):
		return nil, protocol.Errorf(kerr.PolicyViolation,
			"the bucket no longer has all of this cluster's records (%w); restore from it again, or give them up with --force", err)
	case err != nil:
		return nil, protocol.Errorf(kerr.KafkaStorageError, "nothing is claimed, as the store fails: %w", err)
	}
	return img, nil
}

// ConfirmClaim comes after the claim's snapshot has been written, and takes the image of CheckClaim. If it passes, the cluster that has
// lost the bucket deletes nothing of that image's: a sweep deletes snapshots, looks for a claim, and only then deletes objects.
func (m *Manager) ConfirmClaim(ctx context.Context, checked *image.Image) error {
	switch err := m.checkKept(ctx, checked); {
	case errors.Is(err, errGivenUp):
		return protocol.Errorf(kerr.PolicyViolation, "the bucket is claimed, but just before that %w; the other cluster has lost nothing, "+
			"so stop this one and run klamm cluster claim against that", err)
	case err != nil:
		return protocol.Errorf(kerr.KafkaStorageError, "the bucket is claimed, but could not be checked again: %w", err)
	}
	return nil
}

// checkKept fails if a sweep of the bucket's holder may be deleting an object that img needs. A sweep spares all that the holder's
// oldest snapshot leads to, and has deleted the older snapshots before it begins.
func (m *Manager) checkKept(ctx context.Context, img *image.Image) error {
	listed, err := m.reader.Bucket.ListSnapshots(ctx)
	if err != nil {
		return err
	}
	// A snapshot from before the claim proves nothing, since those stay in a shared bucket.
	bucket := img.Bucket()
	isOwn := func(name image.SnapshotName) bool { return name.Number >= bucket.Claim && bucket.Knows(name) }
	next, _ := slices.BinarySearchFunc(listed, bucket.Newest(), image.SnapshotName.Compare)
	if slices.ContainsFunc(listed, isOwn) || next == len(listed) {
		return nil
	}

	oldest, err := m.reader.Bucket.ReadSnapshot(ctx, listed[next])
	if err != nil {
		return err
	}
	byHome := map[[16]byte]*image.Topic{}
	for t := range oldest.Image.Topics() {
		byHome[t.Home()] = t
	}
	for t := range img.Topics() {
		for i, needed := range t.Remote.Pointers {
			if needed.HasRecords() && !leadsToAllOf(byHome[t.Home()], int32(i), needed) {
				return fmt.Errorf("%w partition %d of %s", errGivenUp, i, t.Name)
			}
		}
	}
	return nil
}

// leadsToAllOf takes a topic that may be nil. With another manifest, at least the needed one is garbage.
func leadsToAllOf(t *image.Topic, partition int32, needed *image.RemotePointer) bool {
	if t == nil {
		return false
	}
	kept := t.Pointer(partition)
	return kept.HasRecords() && kept.Manifest == needed.Manifest && kept.Start <= needed.Start
}

// claim commits and writes the snapshot that outranks the others. Marked says that the listing has shown a loser's mark.
func (k *keeper) claim(bucket image.Bucket, listed []image.SnapshotName, marked bool) error {
	leap := int64(operatorLeap)
	if bucket.State == image.BucketOwned {
		leap = remotelog.ClaimLeap
	}
	if err := k.name(withClaim(bucket, listed, leap, k.Clock.NowMs())); err != nil {
		return err
	}
	k.heededMark = marked
	k.Log.Info().Msg("claimed the bucket")
	return k.write()
}

// Claim returns the bucket's record with a new snapshot that outranks all that are listed, for the same revision. Nothing shows
// whether the cluster that loses will run again, so the bucket counts as shared until an operator says otherwise.
func Claim(bucket image.Bucket, listed []image.SnapshotName, nowMs int64) image.Bucket {
	return withClaim(bucket, listed, operatorLeap, nowMs)
}

func withClaim(bucket image.Bucket, listed []image.SnapshotName, leap, nowMs int64) image.Bucket {
	newest := slices.MaxFunc(append([]image.SnapshotName{bucket.Newest()}, listed...), image.SnapshotName.Compare)
	bucket.State, bucket.Claim = image.BucketOwned, newest.Number+leap
	bucket.Shared, bucket.Written = true, 0
	return withSnapshot(bucket, bucket.Claim, nowMs)
}
