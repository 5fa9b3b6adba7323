//go:build synctests

package sim

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	schedules    = flag.Int("schedules", 4, "how many random fault schedules to run")
	firstSeed    = flag.Uint64("first-seed", 1, "the seed of the first schedule")
	traceClients = flag.Bool("trace-clients", false, "put franz-go's debug log in the logs that a failure keeps")
)

const (
	roundsPerSchedule = 3
	maxFaultsPerRound = 5
	faultWindow       = 4 * time.Second // in which a round's faults begin
)

// schedule is what a seed decides.
type schedule struct {
	nodes            int
	fsync            bool // flush.messages=1 everywhere
	consumerProtocol bool
	rebalance        bool // preferred leaders return by themselves
	snapshots        bool // nodes that fall behind in Raft catch up by snapshot
	flood            bool // a producer with no limit on requests in flight comes first, and again in each round
	floodAcks        int16
	balances         bool // replicas are moved by plans during the faults
	fetchers         int  // num.replica.fetchers
	rounds           [][]fault
	illness          illness // comes first
}

func TestRandomFaultsLoseNothing(t *testing.T) {
	for i := range uint64(*schedules) {
		seed := *firstSeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			// Package testing keeps this function until all seeds have run. It draws the schedule again, because the faults
			// of one that has run refer to its whole cluster, and a thousand of those do not fit in memory.
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("repeat with -run RandomFaults -schedules 1 -first-seed %d -count 20\n%v", seed, newSchedule(seed))
				}
			})
			s := newSchedule(seed)
			simulateNodes(t, s.nodes, s.settings(), s.run)
		})
	}
}

func newSchedule(seed uint64) schedule {
	r := rand.New(rand.NewPCG(seed, 0))
	s := schedule{nodes: 3, fsync: r.IntN(3) == 0, consumerProtocol: r.IntN(2) == 0, rebalance: r.IntN(2) == 0, snapshots: r.IntN(3) == 0}
	if r.IntN(5) == 0 {
		s.nodes = 4
	}
	s.illness = planner{Rand: r, nodes: s.nodes}.illness()
	wipeRound := r.IntN(3 * roundsPerSchedule)
	for round := range roundsPerSchedule {
		// Without fsync the promise covers the loss of one replica's data, so
		// one node a round may lose some, and the ISRs refill before the next.
		p := planner{Rand: r, nodes: s.nodes, loser: r.IntN(s.nodes), anyMayLosePower: s.fsync}
		var faults []fault
		for range 1 + r.IntN(maxFaultsPerRound) {
			faults = append(faults, p.plan()...)
		}
		if round == wipeRound {
			faults = append(faults, p.wipe())
		}
		slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(a.at, b.at) })
		s.rounds = append(s.rounds, faults)
	}
	s.rounds = slices.Insert(s.rounds, 0, planner{Rand: r, nodes: s.nodes}.slowMetadataAlone())
	s.flood, s.floodAcks = r.IntN(3) == 0, int16(r.IntN(3)-1)
	s.fetchers = 1 + r.IntN(3)
	// Balancing comes on top of a round's faults. With three nodes it could only move leaders, so it is rarer there.
	if s.nodes > 3 || r.IntN(4) == 0 {
		s.balances = true
		for i := 1; i < len(s.rounds); i++ {
			s.rounds[i] = append(s.rounds[i], planner{Rand: r, nodes: s.nodes}.balancing())
		}
	}
	return s
}

func (s schedule) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d nodes, fsync %t, consumer protocol %t, leader rebalance %t, snapshots %t, %d fetchers\n",
		s.nodes, s.fsync, s.consumerProtocol, s.rebalance, s.snapshots, s.fetchers)
	if s.flood {
		fmt.Fprintf(&b, "a flood with acks=%d\n", s.floodAcks)
	}
	fmt.Fprintf(&b, "alone at first: n%d: %s\n", s.illness.node+1, s.illness.name)
	for i, faults := range s.rounds {
		for _, f := range faults {
			fmt.Fprintf(&b, "round %d at %v for %v: %s\n", i+1, f.at, f.lasts, f.name)
		}
	}
	return b.String()
}

func (s schedule) settings() settings {
	set := settings{
		// Segments roll and are cleaned all the time, those of the internal topics too.
		"log.roll.ms": "2000", "log.cleaner.delete.retention.ms": "1000", "log.cleaner.min.cleanable.ratio": "0.1",
		"log.retention.check.interval.ms": "1000", "log.index.interval.bytes": "256",
		"log.free.space.floor.bytes": "0", "replica.lag.time.max.ms": "2000",
		"auto.leader.rebalance.enable": fmt.Sprint(s.rebalance), "num.replica.fetchers": fmt.Sprint(s.fetchers),
	}
	maps.Copy(set, withRegistry())
	if s.flood {
		set["replica.fetch.max.bytes"] = floodFetchBytes
	}
	if s.fsync {
		set["log.flush.interval.messages"] = "1"
	}
	return set
}

func (s schedule) run(c *cluster) {
	if s.snapshots {
		c.snapshotOften(c.nodes...)
	}
	var flooded partition
	if s.flood {
		flooded = c.floodAtStart(s.floodAcks)
	}
	w := c.startMixedLoad(s.consumerProtocol)
	s.illness.run(w)
	for i, faults := range s.rounds {
		c.logf("round %d", i+1)
		if s.flood {
			c.floodDuringFaults(flooded)
		}
		runFaults(w, faults)
		c.heal()
		if s.balances {
			c.awaitNoPlan()
			c.heal()
		}
	}
	w.finish()
}

// runFaults begins and ends each fault at its time.
func runFaults(w *mixedLoad, faults []fault) {
	type event struct {
		at time.Duration
		do func(*mixedLoad)
	}
	var events []event
	for _, f := range faults {
		events = append(events, event{f.at, f.begin}, event{f.at + f.lasts, f.end})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	start := time.Now()
	for _, e := range events {
		time.Sleep(time.Until(start.Add(e.at)))
		if e.do != nil {
			e.do(w)
		}
	}
}
