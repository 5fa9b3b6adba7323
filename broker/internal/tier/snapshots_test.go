package tier

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestOnlyAnUnknownRecentSnapshotIsARivals(t *testing.T) {
	own := func(number int64) image.SnapshotName { return image.SnapshotName{Number: number, Random: 1} }
	bucket := &image.Bucket{Snapshots: []image.KeptSnapshot{{SnapshotName: own(5)}, {SnapshotName: own(6)}}}
	for what, trial := range map[string]struct {
		newest image.SnapshotName
		want   bool
	}{
		"the newest has yet to be written":   {own(5), false},
		"the listing is from long ago":       {own(4), false},
		"a copy of the cluster runs":         {image.SnapshotName{Number: 6, Random: 2}, true},
		"a restored cluster has claimed all": {own(6 + remotelog.ClaimLeap), true},
	} {
		if got := hasRival(bucket, []image.SnapshotName{own(3), trial.newest}); got != trial.want {
			t.Errorf("%s: got %v", what, got)
		}
	}
}
