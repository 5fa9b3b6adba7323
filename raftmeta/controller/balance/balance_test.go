package balance

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The brokers of the property tests have the IDs 0 to 4, so that a set of them is a bit mask.
const mostBrokers = 5

type loads [mostBrokers]int

func mask(ids []int32) (m uint) {
	for _, id := range ids {
		m |= 1 << id
	}
	return m
}

func (l loads) plus(set uint) loads {
	for b := range l {
		l[b] += int(set >> b & 1)
	}
	return l
}

func (l loads) squares() (sum int) {
	for _, n := range l {
		sum += n * n
	}
	return sum
}

type score struct{ squares, moves int }

// scoreOf rates one choice for each partition, and bestScore tries them all.
func scoreOf(was, now []uint) (s score) {
	var l loads
	for i, set := range now {
		l, s.moves = l.plus(set), s.moves+bits.OnesCount(set&^was[i])
	}
	return score{l.squares(), s.moves}
}

func bestScore(was []uint, choices [][]uint) score {
	fewest := map[loads]int{{}: 0}
	for i, sets := range choices {
		next := map[loads]int{}
		for l, moves := range fewest {
			for _, set := range sets {
				total := moves + bits.OnesCount(set&^was[i])
				if old, ok := next[l.plus(set)]; !ok || total < old {
					next[l.plus(set)] = total
				}
			}
		}
		fewest = next
	}
	best := score{squares: 1 << 30}
	for l, moves := range fewest {
		if l.squares() < best.squares || l.squares() == best.squares && moves < best.moves {
			best = score{l.squares(), moves}
		}
	}
	return best
}

// widest lists the sets of that size, from kept and open, which hold all of kept and span the most racks.
func widest(brokers []Broker, size int, kept, open uint) (sets []uint) {
	most := 0
	for set := range uint(1) << len(brokers) {
		if bits.OnesCount(set) != size || set&kept != kept || set&^(kept|open) != 0 {
			continue
		}
		racks := map[string]bool{}
		for _, b := range brokers {
			if set>>b.ID&1 == 1 {
				racks[b.Rack] = true
			}
		}
		if len(racks) > most {
			most, sets = len(racks), nil
		}
		if len(racks) == most {
			sets = append(sets, set)
		}
	}
	return sets
}

func drawCluster(t *rapid.T) (brokers []Broker, partitions []Partition) {
	var ids []int32
	racks := rapid.IntRange(0, rapid.IntRange(0, 3).Draw(t, "racks"))
	for id := range rapid.Int32Range(2, mostBrokers).Draw(t, "brokers") {
		ids, brokers = append(ids, id), append(brokers, Broker{ID: id, Rack: fmt.Sprint(racks.Draw(t, "rack"))})
	}
	used := ids[:rapid.IntRange(1, len(ids)).Draw(t, "used")]
	for i := range rapid.Int32Range(0, 6).Draw(t, "partitions") {
		replicas := rapid.Permutation(used).Draw(t, "replicas")[:rapid.IntRange(1, len(used)).Draw(t, "factor")]
		bytes := rapid.Int64Range(0, 3).Draw(t, "bytes")
		partitions = append(partitions, Partition{Topic: fmt.Sprint(i % 2), Index: i, Replicas: replicas, Bytes: bytes})
	}
	return brokers, partitions
}

func applied(partitions []Partition, moves []Move) []Partition {
	after := slices.Clone(partitions)
	for _, m := range moves {
		after[m.Index].Replicas = m.Target
	}
	return after
}

// checkBest compares a plan with every other: first its replicas, and then its leaders among those.
func checkBest(t *rapid.T, before, after []Partition, choices [][]uint, mayLead func(i int) uint) {
	var was, now, led, leads []uint
	var candidates [][]uint
	for i, p := range after {
		was, now = append(was, mask(before[i].Replicas)), append(now, mask(p.Replicas))
		led, leads = append(led, mask(before[i].Replicas[:1])), append(leads, mask(p.Replicas[:1]))
		if bits.OnesCount(now[i]) != len(p.Replicas) || !slices.Contains(choices[i], now[i]) {
			t.Fatalf("partition %d went from %v to %v; want one of %b", i, before[i].Replicas, p.Replicas, choices[i])
		}
		candidates = append(candidates, nil)
		for _, id := range p.Replicas {
			if mayLead(i)>>id&1 == 1 {
				candidates[i] = append(candidates[i], 1<<id)
			}
		}
	}
	if got, want := scoreOf(was, now), bestScore(was, choices); got != want {
		t.Fatalf("the replicas of %v score %+v; the best is %+v", after, got, want)
	}
	if got, want := scoreOf(led, leads), bestScore(led, candidates); got != want {
		t.Fatalf("the leaders of %v score %+v; the best is %+v", after, got, want)
	}
}

func TestRebalanceIsTheBestOfAllPlans(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers, before := drawCluster(t)
		minReplicas, all := rapid.IntRange(0, len(brokers)).Draw(t, "minReplicas"), uint(1)<<len(brokers)-1
		moves, err := Rebalance(brokers, before, minReplicas)
		if err != nil {
			t.Fatal(err)
		}
		var choices [][]uint
		for _, p := range before {
			choices = append(choices, widest(brokers, max(len(p.Replicas), minReplicas), 0, all))
		}
		after := applied(before, moves)
		checkBest(t, before, after, choices, func(int) uint { return all })
		if again, err := Rebalance(brokers, after, minReplicas); len(again) > 0 || err != nil {
			t.Fatalf("a second plan has %v, %v", again, err)
		}
	})
}

func TestDrainIsTheBestOfAllPlansThatMoveNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers, before := drawCluster(t)
		leaving := rapid.SliceOfN(rapid.Int32Range(0, int32(len(brokers)-1)), 1, 2).Draw(t, "leaving")
		open := (uint(1)<<len(brokers) - 1) &^ mask(leaving)
		var choices [][]uint
		for _, p := range before {
			choices = append(choices, widest(brokers, len(p.Replicas), mask(p.Replicas)&open, open))
		}
		moves, err := Drain(brokers, before, leaving...)
		if impossible := slices.ContainsFunc(choices, func(sets []uint) bool { return sets == nil }); impossible != (err != nil) {
			t.Fatalf("impossible: %v, but the error is %v", impossible, err)
		} else if impossible {
			return
		}
		checkBest(t, before, applied(before, moves), choices, func(i int) uint {
			if leader := mask(before[i].Replicas[:1]); leader&open != 0 {
				return leader
			}
			return open
		})
	})
}

func TestABrokerThatIsDownIsGivenNothing(t *testing.T) {
	brokers := []Broker{{ID: 1}, {ID: 2, Down: true}, {ID: 3, Down: true}, {ID: 4}}
	moves, err := Drain(brokers, []Partition{{Replicas: []int32{1, 2, 9}}}, 1)
	if err != nil || !slices.Equal(moves[0].Target, []int32{4, 2, 9}) {
		t.Errorf("planned %v, %v", moves, err)
	}
}

// The broker's own topics have many small partitions, which must not make up a new broker's whole share.
func TestANewBrokerGetsItsShareOfEachTopic(t *testing.T) {
	sizes := map[string]int{"offsets": 400, "orders": 24, "audit": 8}
	var before []Partition
	for _, topic := range []string{"offsets", "orders", "audit"} {
		for i := range int32(sizes[topic]) {
			replicas := []int32{i % 3, (i + 1) % 3, (i + 2) % 3}
			before = append(before, Partition{topic, int32(len(before)), replicas, int64(1000 / sizes[topic])})
		}
	}
	moves, err := Rebalance([]Broker{{ID: 0}, {ID: 1}, {ID: 2}, {ID: 3}}, before, 0)
	if err != nil {
		t.Fatal(err)
	}
	replicas, leaders := map[string]int{}, map[string]int{}
	for _, m := range moves {
		replicas[m.Topic] += len(m.Added())
		if m.Target[0] == 3 {
			leaders[m.Topic]++
		}
	}
	for topic, n := range sizes {
		if max(replicas[topic]-n*3/4, n*3/4-replicas[topic], leaders[topic]-n/4, n/4-leaders[topic]) > 2 {
			t.Errorf("of %d partitions of %s, it holds %d and leads %d", n, topic, replicas[topic], leaders[topic])
		}
	}
}

func BenchmarkRebalance(b *testing.B) {
	for _, size := range []struct{ brokers, partitions int32 }{{3, 10_000}, {3, 100_000}, {99, 100_000}} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var brokers []Broker
			var partitions []Partition
			for id := range size.brokers + 1 {
				brokers = append(brokers, Broker{ID: id, Rack: fmt.Sprint(id % 3)})
			}
			for i := range size.partitions {
				replicas := []int32{i % size.brokers, (i + 1) % size.brokers, (i + 2) % size.brokers}
				partitions = append(partitions, Partition{fmt.Sprint(i / 50), i, replicas, 0})
			}
			for b.Loop() {
				if _, err := Rebalance(brokers, partitions, 0); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
