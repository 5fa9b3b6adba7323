package replica

import (
	"reflect"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/storage"
)

func followerOf(t *testing.T, settings map[string]string) *node {
	following := replicated(1, 2)
	following.Leader = 2
	return startNode(t, settings, following)
}

func TestAFollowerTakesTheFloorOnlyWithWhatItRestsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := map[string]string{"schedule.target.topic": "due", "min.insync.replicas": "1"}
		leader, follower := startNode(t, settings, replicated(1)), followerOf(t, settings)
		for range 2 {
			leader.write(0, 700<<10, 1) // one to a fetch
		}
		leader.hosted(ref(0)).Log().RaiseFloor(1)
		for _, want := range []int64{0, 1} {
			replicate(t, leader, follower)
			if got := follower.hosted(ref(0)).Log().Floor(); got != want {
				t.Fatalf("with %+v the floor is %d, want %d", follower.offsets(), got, want)
			}
		}
	})
}

func TestAFollowerLearnsOfDeliveriesThatAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := startNode(t, map[string]string{"min.insync.replicas": "1"}, replicated(1)), followerOf(t, nil)
		d, p := storage.Delivery{ProducerID: storage.ScheduleProducerID(1), Number: 9}, leader.hosted(ref(0))
		if _, err := p.Append(ref(0), &storage.Append{Batch: oneRecord(d.Header(), 10), Origin: storage.Schedule}, 1); err != nil {
			t.Fatal(err)
		}
		if err := p.Log().AdvanceStart(1); err != nil {
			t.Fatal(err)
		}
		replicate(t, leader, follower)
		if got := follower.hosted(ref(0)).Log().ScheduleState().Trimmed; !reflect.DeepEqual(got, []storage.Delivery{d}) {
			t.Fatalf("the follower knows of %+v, want %+v", got, d)
		}
	})
}

func TestANewFollowerLearnsWhatAChangeOfSettingsSpares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := startNode(t, map[string]string{"min.insync.replicas": "1"}, replicated(1)), followerOf(t, nil)
		want := storage.Grace{FormerDelayMs: 1, ShortenedMs: 2, Pending: storage.Pending{End: 3, LastDueMs: 4}}
		leader.hosted(ref(0)).Log().CopyGrace(want)
		replicate(t, leader, follower)
		if got := follower.hosted(ref(0)).Log().Grace(); got != want {
			t.Fatalf("the follower has %+v, want %+v", got, want)
		}
	})
}
