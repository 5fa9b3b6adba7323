package balance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	tolerance = 0.04
	mib       = 1 << 20
)

type cluster struct {
	brokers    []Broker
	partitions []Partition
}

// newCluster places partitions at random on the first used brokers. Sizes and rates are skewed by topic and by partition.
func newCluster(r *rand.Rand, brokers, used, racks, partitions, factor int) cluster {
	var c cluster
	for id := range brokers {
		c.brokers = append(c.brokers, Broker{ID: int32(id), Rack: fmt.Sprint(id % racks)})
	}
	for len(c.partitions) < partitions {
		topic, size, rate := fmt.Sprint("t", len(c.partitions)), math.Exp(r.NormFloat64())*100*mib, math.Exp(r.NormFloat64())*mib
		for index := range int32(min(1+r.IntN(24), partitions-len(c.partitions))) {
			skew := math.Exp(r.NormFloat64() / 2)
			p := Partition{Topic: topic, Index: index, Bytes: int64(size * skew), WriteRate: rate * skew, ReadRate: 2 * rate * skew}
			for len(p.Replicas) < factor {
				if id := r.Int32N(int32(used)); !slices.Contains(p.Replicas, id) {
					p.Replicas = append(p.Replicas, id)
				}
			}
			c.partitions = append(c.partitions, p)
		}
	}
	return c
}

func (c cluster) plan(t testing.TB, opts Options) (after cluster, moves []Move, copies int) {
	t.Helper()
	moves, err := Plan(c.brokers, c.partitions, opts)
	if err != nil {
		t.Fatal(err)
	}
	after = cluster{c.brokers, slices.Clone(c.partitions)}
	for _, m := range moves {
		for _, id := range m.Target {
			if !slices.Contains(c.partitions[m.Partition].Replicas, id) {
				copies++
			}
		}
		after.partitions[m.Partition].Replicas = m.Target
	}
	return after, moves, copies
}

// sums adds up an amount for each broker, over its replicas or only over the partitions that it leads.
func (c cluster) sums(onlyLeaders bool, amount func(Partition) float64) []float64 {
	sums := make([]float64, len(c.brokers))
	for _, p := range c.partitions {
		for slot, id := range p.Replicas {
			if slot == 0 || !onlyLeaders {
				sums[id] += amount(p)
			}
		}
	}
	return sums
}

func one(Partition) float64         { return 1 }
func size(p Partition) float64      { return float64(p.Bytes) }
func writeRate(p Partition) float64 { return p.WriteRate }
func readRate(p Partition) float64  { return p.ReadRate }
func ratio(sums []float64) float64  { return slices.Max(sums) / slices.Min(sums) }

func (c cluster) racksOf(replicas []int32) int {
	racks := map[string]bool{}
	for _, id := range replicas {
		racks[c.brokers[id].Rack] = true
	}
	return len(racks)
}

func TestRandomPlansKeepEveryRule(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		brokers := 3 + r.IntN(6)
		c := newCluster(r, brokers, 3+r.IntN(brokers-2), 1+r.IntN(4), 1+r.IntN(40), 1+r.IntN(3))
		for i := range c.brokers {
			c.brokers[i].Role = []Role{Open, Open, Open, Open, Closed, Untouched, Leaving}[r.IntN(7)]
			c.brokers[i].Capacity = int64(1+r.IntN(20)) << 30
		}
		for i := range c.partitions {
			c.partitions[i].Fixed = r.IntN(10) == 0
		}
		opts := Options{Tolerance: tolerance * float64(r.IntN(2)), MinReplicas: r.IntN(3), SkipUnplaceable: true}
		after, moves, _ := c.plan(t, opts)
		if _, again, _ := c.plan(t, opts); !reflect.DeepEqual(moves, again) {
			t.Fatalf("seed %d: two plans differ", seed)
		}

		for _, m := range moves {
			if problem := c.judge(c.partitions[m.Partition], m.Target, opts); problem != "" {
				t.Fatalf("seed %d: %+v goes to %v, which %s; brokers %+v", seed, c.partitions[m.Partition], m.Target, problem, c.brokers)
			}
		}
		before := c.sums(false, size)
		for id, now := range after.sums(false, size) {
			if now > before[id] && now > maxFill*float64(c.brokers[id].Capacity) {
				t.Fatalf("seed %d: broker %d is filled to %v of %v", seed, id, now, c.brokers[id].Capacity)
			}
		}
	}
}

// judge returns the rule that a move breaks, if any.
func (c cluster) judge(p Partition, target []int32, opts Options) string {
	leaves := func(id int32) bool { return c.brokers[id].Role == Leaving }
	switch {
	case p.Fixed || slices.Equal(p.Replicas, target):
		return "should not be in the plan"
	case len(target) < len(p.Replicas) || len(target) > max(len(p.Replicas), opts.MinReplicas):
		return "has the wrong number of replicas"
	case len(slices.Compact(slices.Sorted(slices.Values(target)))) < len(target):
		return "names a broker twice"
	case !slices.ContainsFunc(p.Replicas, leaves) && c.racksOf(target) < c.racksOf(p.Replicas):
		return "spans fewer racks"
	}
	for id, b := range c.brokers {
		had, has := slices.Contains(p.Replicas, int32(id)), slices.Contains(target, int32(id))
		if has && !had && b.Role != Open {
			return "adds to a broker that is not open"
		}
		if had && !has && b.Role != Leaving && (b.Role == Untouched || opts.Tolerance == 0) {
			return "takes from a broker that should keep it"
		}
	}
	return ""
}

func TestSkewedClustersBecomeEvenAndThenStayStill(t *testing.T) {
	for seed := range uint64(30) {
		r := rand.New(rand.NewPCG(seed, 1))
		brokers := 4 + r.IntN(5)
		c := newCluster(r, brokers, brokers-r.IntN(2), 1, 20*brokers+r.IntN(100), 1+r.IntN(3))
		after, _, _ := c.plan(t, Options{Tolerance: tolerance})

		// With one replica, the leaders are the replicas, whose number gives way to their bytes.
		leaders := after.sums(true, one)
		leadersEven := slices.Max(leaders)-slices.Min(leaders) <= 1 || len(c.partitions[0].Replicas) == 1 && ratio(leaders) < 1.2
		if ratio(after.sums(false, size)) > 1.1 || ratio(after.sums(false, writeRate)) > 1.25 || !leadersEven {
			t.Errorf("seed %d: bytes %.0f, writes %.0f, leaders %v", seed, after.sums(false, size), after.sums(false, writeRate), leaders)
		}
		if _, moves, _ := after.plan(t, Options{Tolerance: 2 * tolerance}); len(moves) > 0 {
			t.Errorf("seed %d: a second plan has %d moves", seed, len(moves))
		}
	}
}

func TestPlansOnPartitionsTooLargeToEvenOutStillComeToAnEnd(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 2))
		c := newCluster(r, 5, 4, 1+r.IntN(3), 1+r.IntN(12), 1+r.IntN(3))
		for round := 0; ; round++ {
			after, moves, _ := c.plan(t, Options{Tolerance: tolerance})
			if len(moves) == 0 {
				break
			}
			if round == 3 {
				t.Fatalf("seed %d: plan after plan has moves: %v", seed, moves)
			}
			c = after
		}
	}
}

func TestANewBrokerCostsLittleMoreThanItsShare(t *testing.T) {
	for seed := range uint64(5) {
		c, _, _ := newCluster(rand.New(rand.NewPCG(seed, 3)), 6, 6, 1, 350, 3).plan(t, Options{Tolerance: tolerance})
		c.brokers = append(c.brokers, Broker{ID: 6, Rack: "0"})
		const share = 350 * 3 / 7
		if after, _, copies := c.plan(t, Options{Tolerance: tolerance}); copies > share*12/10 || ratio(after.sums(false, size)) > 1.1 {
			t.Errorf("seed %d: %d copies for a share of %d leave the bytes %.0f", seed, copies, share, after.sums(false, size))
		}
	}
}

// uniform has count equal partitions of one topic, all on the same replicas.
func uniform(topic string, count int, bytes int64, replicas ...int32) (partitions []Partition) {
	for index := range int32(count) {
		partitions = append(partitions, Partition{Topic: topic, Index: index, Replicas: replicas, Bytes: bytes})
	}
	return partitions
}

func TestRacksComeBeforeCountsAndTopicsAreSpread(t *testing.T) {
	c := cluster{
		brokers:    []Broker{{ID: 0, Rack: "a"}, {ID: 1, Rack: "b"}, {ID: 2, Rack: "c"}, {ID: 3, Rack: "c"}},
		partitions: slices.Concat(uniform("x", 6, 0, 0, 1, 2), uniform("y", 6, 0, 0, 1, 2)),
	}
	after, _, copies := c.plan(t, Options{Tolerance: tolerance})
	got := fmt.Sprint(after.sums(false, one), after.sums(true, one), cluster{c.brokers, after.partitions[:6]}.sums(false, one), copies)
	if want := "[12 12 6 6] [3 3 3 3] [6 6 3 3] 6"; got != want {
		t.Errorf("replicas, leaders, replicas of one topic and copies are %s, want %s", got, want)
	}

	c.partitions = uniform("x", 4, 0, 2, 3)
	after, _, copies = c.plan(t, Options{Tolerance: tolerance})
	if copies != 4 || slices.ContainsFunc(after.partitions, func(p Partition) bool { return c.racksOf(p.Replicas) != 2 }) {
		t.Errorf("%d copies leave %v", copies, after.partitions)
	}
}

func TestASmallDiskGetsLessOnlyOnceItIsFilling(t *testing.T) {
	for capacity, want := range map[int64]string{200 * mib: "[30 30 30]", 20 * mib: "[10 40 40]"} {
		c := cluster{
			brokers:    []Broker{{ID: 0, Capacity: capacity}, {ID: 1, Capacity: 1000 * mib}, {ID: 2, Capacity: 1000 * mib}},
			partitions: slices.Concat(uniform("x", 18, mib, 0), uniform("y", 36, mib, 1), uniform("z", 36, mib, 2)),
		}
		if after, _, _ := c.plan(t, Options{Tolerance: tolerance}); fmt.Sprint(after.sums(false, one)) != want {
			t.Errorf("with a first disk of %d bytes the brokers hold %v MiB, want %s", capacity, after.sums(false, one), want)
		}
	}
}

func TestTrafficIsEvenedWhereBytesAndCountsAreEvenAlready(t *testing.T) {
	c := cluster{brokers: []Broker{{ID: 0}, {ID: 1}}, partitions: slices.Concat(uniform("hot", 4, mib, 0), uniform("cold", 4, mib, 1))}
	for i := range 4 {
		c.partitions[i].WriteRate = mib
	}
	if after, _, _ := c.plan(t, Options{Tolerance: tolerance}); ratio(after.sums(false, writeRate))*ratio(after.sums(false, size)) != 1 {
		t.Errorf("writes are not shared: %+v", after.partitions)
	}

	c.partitions = slices.Concat(uniform("hot", 4, mib, 0, 1), uniform("cold", 4, mib, 1, 0))
	for i := range 4 {
		c.partitions[i].ReadRate = mib
	}
	if after, _, _ := c.plan(t, Options{Tolerance: tolerance}); ratio(after.sums(true, readRate))*ratio(after.sums(true, one)) != 1 {
		t.Errorf("reads are not shared: %+v", after.partitions)
	}
}

func TestDrainEmptiesItsBrokerOrSaysWhyNot(t *testing.T) {
	c := newCluster(rand.New(rand.NewPCG(1, 4)), 4, 4, 1, 50, 3)
	c.brokers[3].Role = Leaving
	if after, _, copies := c.plan(t, Options{}); after.sums(false, one)[3] != 0 || float64(copies) != c.sums(false, one)[3] {
		t.Errorf("%d copies turn %v into %v", copies, c.sums(false, one), after.sums(false, one))
	}
	for name, broker := range map[string]Broker{"cordoned": {Role: Untouched}, "full": {Capacity: 1}} {
		c.brokers[0] = broker
		if _, err := Plan(c.brokers, c.partitions, Options{}); err == nil || !strings.Contains(err.Error(), "needs 3 brokers") {
			t.Errorf("with a %s broker the error is %v", name, err)
		}
	}
}

// BenchmarkPlan plans for 100 brokers and 200,000 partitions of three replicas.
func BenchmarkPlan(b *testing.B) {
	for _, tc := range []struct {
		name                 string
		used, racks, leaving int
	}{{"skewed", 100, 1, 0}, {"ten new brokers", 90, 1, 0}, {"fifty new brokers", 50, 1, 0}, {"racks", 90, 3, 0},
		{"drain ten", 100, 3, 10}} {
		b.Run(tc.name, func(b *testing.B) {
			c, opts := newCluster(rand.New(rand.NewPCG(1, 5)), 100, tc.used, tc.racks, 200_000, 3), Options{Tolerance: tolerance}
			for i := range tc.leaving {
				c.brokers[i].Role, opts.Tolerance = Leaving, 0
			}
			var after cluster
			var copies int
			for b.Loop() {
				after, _, copies = c.plan(b, opts)
			}
			b.ReportMetric(float64(copies), "copies")
			b.ReportMetric(ratio(after.sums(false, size)[tc.leaving:]), "fullest/emptiest")
		})
	}
}
