//go:build synctests

package sim

import (
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
)

// This file compares what a broker does in a cluster of ten with what it does in a larger one. Every broker and every replica is real.
// Allocations and CPU can be read only for the whole process, so the test runs while no other does, and divides by the brokers.

var fullScale = flag.Bool("full-scale", false, "compare with 100 brokers and 200,000 partitions, and judge CPU time too")

// costs is what one cluster was measured to spend.
type costs struct {
	idleWrites float64 // It is the most network writes in a second of any broker that does not vote.
	change     usage   // It is for one change to one topic, and for each broker.
	fenceCPU   time.Duration
}

type usage struct {
	allocations, bytes int64
	cpu                time.Duration
}

func TestCostsDoNotGrowWithTheCluster(t *testing.T) {
	brokers, partitionsEach := 20, 20
	if *fullScale {
		brokers, partitionsEach = 100, 2000
	}
	small, large := measureCosts(t, 10, partitionsEach), measureCosts(t, brokers, partitionsEach)

	check := func(what string, small, large, slack float64) {
		if small <= 0 || large > small*slack {
			t.Errorf("%s: %.0f with 10 brokers, and %.0f with %d", what, small, large, brokers)
		}
	}
	check("an idle broker's writes", small.idleWrites, large.idleWrites, 1.2)
	check("allocations for a change", float64(small.change.allocations), float64(large.change.allocations), 1.1)
	if *fullScale {
		// The small run is made with the race detector, under which sync.Pool drops large buffers at random.
		check("bytes for a change", float64(small.change.bytes), float64(large.change.bytes), 1.1)
		check("nanoseconds of CPU for a change", float64(small.change.cpu), float64(large.change.cpu), 1.5)
		if large.fenceCPU >= 200*time.Millisecond {
			t.Errorf("fencing a broker took %v of CPU", large.fenceCPU)
		}
	}
}

func measureCosts(t *testing.T, brokers, partitionsEach int) (measured costs) {
	overrides := settings{"max.partitions": fmt.Sprint(brokers*partitionsEach + 1)}
	if *fullScale {
		// These are the shipped values, with which the brokers scan their partitions as rarely as in production.
		overrides["replica.lag.time.max.ms"], overrides["log.cleaner.backoff.ms"] = "30000", "15000"
	}
	runCluster(t, brokers, overrides, func(c *cluster) {
		c.createPartition("changing", nil, c.nodes[:3]...)
		c.fill(brokers*partitionsEach, partitionsEach/2)
		measured = costs{idleWrites: c.idleWrites(), change: c.costOfChange(), fenceCPU: c.costOfFencing()}
		c.t.Logf("%d brokers, %d partitions: %.0f idle writes a second; a change takes %d allocations, %d bytes and %v; fencing takes %v",
			brokers, brokers*partitionsEach, measured.idleWrites,
			measured.change.allocations, measured.change.bytes, measured.change.cpu, measured.fenceCPU)
	})
	return measured
}

// fill creates partitions of three replicas, in topics of the given size. Every broker comes to follow every other, which is
// the most that it can have to do while it is idle.
func (c *cluster) fill(partitions, perTopic int) {
	const perRequest = 10_000
	size := len(c.nodes)
	// The requests go together, or every fetcher would start its session again after each.
	var results []<-chan error
	for first := 0; first < partitions; first += perRequest {
		req := kmsg.NewPtrCreateTopicsRequest()
		for start := first; start < min(first+perRequest, partitions); start += perTopic {
			var assignment [][]*node
			for i := start; i < start+perTopic; i++ {
				leader, round := i%size, i/size
				follower := func(k int) *node { return c.nodes[(leader+1+(2*round+k)%(size-1))%size] }
				assignment = append(assignment, []*node{c.nodes[leader], follower(0), follower(1)})
			}
			req.Topics = append(req.Topics, createRequest(fmt.Sprint("t", start), nil, assignment...).Topics...)
		}
		results = append(results, c.background(func() error {
			resp, err := askWithin[*kmsg.CreateTopicsResponse](c.nodes[0], patience, 7, req)
			if err != nil {
				return err
			}
			for _, topic := range resp.Topics {
				err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
			}
			return err
		}))
	}
	for _, result := range results {
		c.must("create topics", <-result)
	}
}

func (c *cluster) idleWrites() float64 {
	settling, window := 2*time.Second, 2*time.Second
	if *fullScale {
		settling, window = 12*time.Second, 10*time.Second
	}
	time.Sleep(settling)

	writes := map[string]*atomic.Int64{}
	for _, n := range c.nodes[3:] {
		writes[n.name] = new(atomic.Int64)
	}
	rule := c.net.Intercept(func(p simnet.Packet) simnet.Verdict {
		if count := writes[p.From]; count != nil {
			count.Add(1)
		}
		return simnet.Pass
	})
	time.Sleep(window)
	rule.Release()

	var most int64
	for _, count := range writes {
		most = max(most, count.Load())
	}
	return float64(most) / window.Seconds()
}

// costOfChange changes a topic's setting, which every broker has acted on by the time of the reply. It takes off what the
// brokers use in as long a time without a change. The medians leave out the first connections, and periodic work.
func (c *cluster) costOfChange() usage {
	const rounds, window = 9, 20 * time.Millisecond
	var busy, idle []usage
	for i := range rounds {
		busy = append(busy, used(func() {
			done := time.After(window)
			req := setConfigRequest(kmsg.ConfigResourceTypeTopic, "changing", settings{"retention.bytes": fmt.Sprint(1<<30 + i)})
			administer(c, 1, req, func(resp *kmsg.IncrementalAlterConfigsResponse) error {
				return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
			})
			<-done
		}))
		idle = append(idle, used(func() { time.Sleep(window) }))
	}

	perBroker := func(part func(usage) int64) int64 {
		median := func(all []usage) int64 {
			var parts []int64
			for _, u := range all {
				parts = append(parts, part(u))
			}
			slices.Sort(parts)
			return parts[len(parts)/2]
		}
		return (median(busy) - median(idle)) / int64(len(c.nodes))
	}
	return usage{
		allocations: perBroker(func(u usage) int64 { return u.allocations }),
		bytes:       perBroker(func(u usage) int64 { return u.bytes }),
		cpu:         time.Duration(perBroker(func(u usage) int64 { return int64(u.cpu) })),
	}
}

// costOfFencing kills a broker, and returns the process's CPU time until the controller tells clients of that. The entry is
// kept from the observers, so besides the controller's work it counts only that of two voters, and the others' failing fetches.
func (c *cluster) costOfFencing() time.Duration {
	controller, victim := c.controller(), c.nodes[len(c.nodes)-1]
	isVoter := func(name string) bool {
		return slices.ContainsFunc(c.nodes[:3], func(n *node) bool { return n.name == name })
	}
	c.hold(func(p packet) bool { return p.channel == peer.Raft && !p.Reply && !isVoter(p.To) })
	victim.kill()
	runtime.GC() // A collection of a hundred brokers' heaps is not the controller's work.

	return used(func() {
		for began := time.Now(); controller.listsBrokers(len(c.nodes)-1) != nil; {
			c.expect(time.Since(began) < silenceLimit/2, "the dead broker is still listed")
		}
	}).cpu
}

// used returns what the whole process has spent while f ran.
func used(f func()) usage {
	before := usedSoFar()
	f()
	after := usedSoFar()
	return usage{after.allocations - before.allocations, after.bytes - before.bytes, after.cpu - before.cpu}
}

func usedSoFar() usage {
	synctest.Wait()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var rusage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &rusage); err != nil {
		panic(err)
	}
	return usage{int64(memory.Mallocs), int64(memory.TotalAlloc), time.Duration(rusage.Utime.Nano() + rusage.Stime.Nano())}
}
