package assignor

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSimpleMovesPartitionsOnlyToANewcomer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := rapid.IntRange(1, 8).Draw(t, "members")
		partitions := rapid.IntRange(members+1, 30).Draw(t, "partitions")
		topics := []Topic{{Partitions: int32(partitions), Subscribers: everyone(members)}}
		before := Simple(topics, make([][]Partition, members))
		topics[0].Subscribers = everyone(members + 1)
		after := Simple(topics, append(slices.Clone(before), nil))
		was := owners(t, []Topic{{Partitions: int32(partitions), Subscribers: everyone(members)}}, before)
		for p, owner := range owners(t, topics, after) {
			if owner != members && owner != was[p] {
				t.Fatalf("%v became %v", before, after)
			}
		}
		if want := partitions / (members + 1); len(after[members]) != want {
			t.Fatalf("the newcomer got %v, want %d partitions", after[members], want)
		}
	})
}

func TestSimpleIsBalancedAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, previous := drawGroup(t, true)
		result := Simple(topics, previous)
		byLength := func(a, b []Partition) int { return len(a) - len(b) }
		least, most := len(slices.MinFunc(result, byLength)), len(slices.MaxFunc(result, byLength))
		if most > least+1 || len(topics) > 0 && least == 0 {
			t.Fatalf("the partitions are shared as %v", result)
		}
		if again := Simple(topics, result); !reflect.DeepEqual(again, result) {
			t.Fatalf("with no change, %v became %v", result, again)
		}
	})
}
