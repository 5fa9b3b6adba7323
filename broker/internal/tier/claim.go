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

var errRival = errors.New("another cluster with this one's ID has claimed the bucket")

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

// CheckClaim fails if the bucket lacks an object that this cluster needs. A claim would then stop the cluster that holds the bucket,
// and make the newest backup one that cannot be restored.
func (m *Manager) CheckClaim(ctx context.Context) error {
	err := m.catchUp(ctx)
	if err != nil {
		return protocol.Errorf(kerr.RequestTimedOut, "nothing is claimed, as the controller does not answer: %w", err)
	}
	var work workGroup
	for t := range m.Images.Current().Topics() {
		for i, pointer := range t.Remote.Pointers {
			work.start(func() error { return m.reader.Bucket.Dir(t.Home(), int32(i)).CheckWhole(ctx, pointer) })
		}
	}
	switch err := work.wait(); {
	case remotelog.IsLost(err):
		return protocol.Errorf(kerr.PolicyViolation,
			"the bucket no longer has all of this cluster's records (%w); restore from it again, or give them up with --force", err)
	case err != nil:
		return protocol.Errorf(kerr.KafkaStorageError, "nothing is claimed, as the store fails: %w", err)
	}
	return nil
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
