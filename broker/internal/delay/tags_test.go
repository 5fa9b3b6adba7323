package delay_test

import (
	"reflect"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/producer"
)

func followerOf(t *testing.T, settings map[string]string) *replicatest.Node {
	return replicatest.Start(t, settings, replicatest.Following(1, 2))
}

func TestAFollowerTakesTheFloorOnlyWithWhatItRestsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := map[string]string{"schedule.target.topic": "due", "min.insync.replicas": "1"}
		leader, follower := replicatest.Start(t, settings, replicatest.Leading(1)), followerOf(t, settings)
		for range 2 {
			leader.Write(0, 700<<10, 1) // one to a fetch
		}
		delaylog.Of(leader.Partition(0).Log()).RaiseFloor(1)
		for _, want := range []int64{0, 1} {
			replicatest.Replicate(t, leader, follower)
			if got := delaylog.Of(follower.Partition(0).Log()).Floor(); got != want {
				t.Fatalf("with %+v the floor is %d, want %d", follower.Offsets(), got, want)
			}
		}
	})
}

func TestAFollowerLearnsOfDeliveriesThatAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := replicatest.Start(t, map[string]string{"min.insync.replicas": "1"}, replicatest.Leading(1)), followerOf(t, nil)
		d, p := producer.NumberedBatch{ProducerID: producer.NumberedID(1), Number: 9}, leader.Partition(0)
		delivery := &storage.Append{Batch: replicatest.OneRecord(d.Header(), 10), Origin: storage.Internal}
		if _, err := p.Append(replicatest.Ref(0), delivery, 1); err != nil {
			t.Fatal(err)
		}
		if err := p.Log().AdvanceStart(1); err != nil {
			t.Fatal(err)
		}
		replicatest.Replicate(t, leader, follower)
		if got := delaylog.Of(follower.Partition(0).Log()).ScheduleState().Trimmed; !reflect.DeepEqual(got, []producer.NumberedBatch{d}) {
			t.Fatalf("the follower knows of %+v, want %+v", got, d)
		}
	})
}

func TestANewFollowerLearnsWhatAChangeOfSettingsSpares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := replicatest.Start(t, map[string]string{"min.insync.replicas": "1"}, replicatest.Leading(1)), followerOf(t, nil)
		want := delaylog.Grace{FormerDelayMs: 1, ShortenedMs: 2, Pending: delaylog.Pending{End: 3, LastDueMs: 4}}
		delaylog.Of(leader.Partition(0).Log()).CopyGrace(want)
		replicatest.Replicate(t, leader, follower)
		if got := delaylog.Of(follower.Partition(0).Log()).Grace(); got != want {
			t.Fatalf("the follower has %+v, want %+v", got, want)
		}
	})
}
