package assignor

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func everyone(members int) (all []int) {
	for i := range members {
		all = append(all, i)
	}
	return all
}

// drawGroup returns topics, and a previous assignment that may be stale in any way.
func drawGroup(t *rapid.T, alike bool) (topics []Topic, previous [][]Partition) {
	members := rapid.IntRange(1, 8).Draw(t, "members")
	for i := range rapid.IntRange(0, 5).Draw(t, "topics") {
		topic := Topic{ID: [16]byte{byte(i)}, Partitions: rapid.Int32Range(1, 12).Draw(t, "partitions"), Subscribers: everyone(members)}
		if !alike {
			topic.Subscribers = rapid.SliceOfNDistinct(rapid.IntRange(0, members-1), 1, members, rapid.ID).Draw(t, "subscribers")
			slices.Sort(topic.Subscribers)
		}
		topics = append(topics, topic)
	}
	partition := rapid.Custom(func(t *rapid.T) Partition {
		return Partition{[16]byte{rapid.ByteRange(0, 5).Draw(t, "topic")}, rapid.Int32Range(-1, 12).Draw(t, "index")}
	})
	return topics, rapid.SliceOfN(rapid.SliceOfN(partition, 0, 30), members, members).Draw(t, "previous")
}

// owners checks that each partition has exactly one owner, who subscribes to it.
func owners(t *rapid.T, topics []Topic, result [][]Partition) map[Partition]int {
	owners, given := map[Partition]int{}, 0
	for member, partitions := range result {
		for _, p := range partitions {
			owners[p] = member
			given++
		}
	}
	for _, topic := range topics {
		for i := range topic.Partitions {
			if owner, ok := owners[Partition{topic.ID, i}]; !ok || !slices.Contains(topic.Subscribers, owner) {
				t.Fatalf("no subscriber has partition %d of topic %d: %v", i, topic.ID[0], result)
			}
			given--
		}
	}
	if given != 0 {
		t.Fatalf("%d partitions too many: %v", given, result)
	}
	return owners
}

func TestUniformIsBalancedAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, previous := drawGroup(t, rapid.Bool().Draw(t, "alike"))
		result := Uniform(topics, previous)
		for p, owner := range owners(t, topics, result) {
			for _, other := range topics[p.Topic[0]].Subscribers {
				if len(result[owner]) > len(result[other])+1 {
					t.Fatalf("member %d should give %v to member %d: %v", owner, p, other, result)
				}
			}
		}
		if again := Uniform(topics, result); !reflect.DeepEqual(again, result) {
			t.Fatalf("with no change, %v became %v", result, again)
		}
	})
}

func TestUniformMovesOnlyWhatItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, previous := drawGroup(t, true)
		before := Uniform(topics, previous)
		newcomer := len(before)
		grown := slices.Clone(topics)
		for i := range grown {
			grown[i].Subscribers = everyone(newcomer + 1)
		}
		after := Uniform(grown, append(slices.Clone(before), nil))
		was, is := owners(t, topics, before), owners(t, grown, after)
		if want := len(was) / (newcomer + 1); len(after[newcomer]) != want {
			t.Fatalf("the newcomer got %d partitions, want %d", len(after[newcomer]), want)
		}
		left := owners(t, topics, Uniform(topics, after[:newcomer]))
		for p, owner := range is {
			if owner != newcomer && (was[p] != owner || left[p] != owner) {
				t.Fatalf("%v went from member %d to %d to %d", p, was[p], owner, left[p])
			}
		}
	})
}

func TestRangeGivesEvenRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, previous := drawGroup(t, false)
		owners := owners(t, topics, Range(topics, previous))
		for _, topic := range topics {
			counts := make([]int, len(topic.Subscribers))
			for i := range topic.Partitions {
				owner := owners[Partition{topic.ID, i}]
				counts[slices.Index(topic.Subscribers, owner)]++
				if i > 0 && owner < owners[Partition{topic.ID, i - 1}] {
					t.Fatalf("topic %d is not cut into runs: %v", topic.ID[0], owners)
				}
			}
			if counts[0] != slices.Max(counts) || counts[0] > slices.Min(counts)+1 {
				t.Fatalf("topic %d is shared as %v", topic.ID[0], counts)
			}
		}
	})
}

func BenchmarkUniformJoin(b *testing.B) {
	var topics []Topic
	for i := range 100 {
		topics = append(topics, Topic{ID: [16]byte{byte(i)}, Partitions: 500, Subscribers: everyone(1000)})
	}
	previous := Uniform(topics, make([][]Partition, 1000))
	previous[0] = nil
	for b.Loop() {
		Uniform(topics, previous)
	}
}
