package tier

import (
	"testing"
	"time"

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

func TestRecordStaysShortWhateverTheDelay(t *testing.T) {
	const minutes = 3 * 24 * 60
	const delay = minutes * time.Minute
	var kept []image.KeptSnapshot
	var listed []image.SnapshotName
	for minute := range int64(minutes) {
		listed = append(listed, image.SnapshotName{Number: minute + 1})
		kept = thin(append(kept, image.KeptSnapshot{SnapshotName: listed[minute], AtMs: minute * 60_000}), listed, delay)
	}
	if len(kept) > 2*recentSnapshots+1 || kept[0].Number != 1 || kept[len(kept)-1].Number != minutes {
		t.Fatalf("%d names are kept, from %v to %v", len(kept), kept[0], kept[len(kept)-1])
	}
	for i, next := range kept[1:] {
		if gap := time.Duration(next.AtMs-kept[i].AtMs) * time.Millisecond; gap > delay/recentSnapshots+time.Minute {
			t.Errorf("deletions wait for %v more after %v", gap, kept[i])
		}
	}
	if hasRival(&image.Bucket{Snapshots: kept}, listed[:2]) {
		t.Error("a name that was left out is taken for a rival's")
	}
}
