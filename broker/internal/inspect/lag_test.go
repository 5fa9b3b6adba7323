package inspect

import (
	"slices"
	"strconv"
	"testing"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestEachGroupIsInOneRequestOfItsKind(t *testing.T) {
	var groups []Group
	for i := range 5 * groupsPerRequest {
		groups = append(groups, Group{ID: strconv.Itoa(i), Type: []string{ShareGroup, "classic"}[i%2], Coordinator: int32(i % 7 / 6)})
	}

	asked := map[string]int{}
	for list := range perRequest(groups) {
		for _, g := range list {
			asked[g.ID]++
			if len(list) > groupsPerRequest || g.Type != list[0].Type || g.Coordinator != list[0].Coordinator {
				t.Fatalf("%+v is in a request of %d that begins with %+v", g, len(list), list[0])
			}
		}
	}
	for _, g := range groups {
		if asked[g.ID] != 1 {
			t.Fatalf("%+v is asked for %d times", g, asked[g.ID])
		}
	}
}

func TestAnAssignedPartitionWithoutACommitIsListedOnce(t *testing.T) {
	committed, fresh := protocol.TopicPartition{Topic: "t"}, protocol.TopicPartition{Topic: "t", Partition: 1}
	got := appendUncommitted([]Lag{{Group: "a", TopicPartition: committed, Committed: 5}}, []Member{
		{Group: "a", Assigned: []protocol.TopicPartition{committed, fresh}},
		{Group: "a", Assigned: []protocol.TopicPartition{fresh}},
		{Group: "b", Assigned: []protocol.TopicPartition{committed}},
	})
	want := []Lag{
		{Group: "a", TopicPartition: committed, Committed: 5},
		{Group: "a", TopicPartition: fresh, Committed: Unknown},
		{Group: "b", TopicPartition: committed, Committed: Unknown},
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestTheAgeGoesByTheOldestUnreadRecordOfABatch(t *testing.T) {
	b := batch.Build(batch.NoProducer(), []batch.Record{{Timestamp: 100}, {Timestamp: 300}, {Timestamp: 200}, {Timestamp: 400}})
	for offset, want := range []int64{100, 200, 200, 400} {
		got, found, err := oldestTimestampFrom(b, int64(offset))
		if got != want || !found || err != nil {
			t.Errorf("from offset %d: got %d, %v, %v; want %d", offset, got, found, err, want)
		}
	}
	if _, found, _ := oldestTimestampFrom(batch.BuildMarker(1, 0, 0, true, 100), 0); found {
		t.Error("a marker counts as an unread record")
	}
}
