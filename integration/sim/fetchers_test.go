//go:build synctests

package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// fetchConnections counts the connections over which a follower fetches from a leader in the next while.
func (c *cluster) fetchConnections(follower, leader *node) int {
	var mu sync.Mutex
	conns := map[int]bool{}
	defer c.hold(func(p packet) bool {
		mu.Lock()
		defer mu.Unlock()
		if p.is(kmsg.Fetch) && !p.Reply && p.between(follower, leader) {
			conns[p.Conn] = true
		}
		return false
	}).Release()
	time.Sleep(2 * fetchWait)

	mu.Lock()
	defer mu.Unlock()
	return len(conns)
}

func TestTheNumberOfFetchersChangesDuringAFlood(t *testing.T) {
	set := floodSettings()
	set["num.replica.fetchers"] = "2"
	simulate(t, set, func(c *cluster, a, b, z *node) {
		partitions := c.createTopic("t", nil, slices.Repeat([][]*node{{a, b, z}}, 8)...)
		c.heal()
		awaitFetchers := func(want int) {
			c.eventually(fmt.Sprint(want, " fetchers run"), func() error {
				got := c.fetchConnections(b, a)
				return unless(got == want, "%d do", got)
			})
		}
		awaitFetchers(2)

		for _, count := range []int{4, 1} {
			changed := c.background(func() error {
				time.Sleep(3 * floodLatency)
				req := setConfigRequest(kmsg.ConfigResourceTypeBroker, "", settings{"num.replica.fetchers": fmt.Sprint(count)})
				resp, err := askWithin[*kmsg.IncrementalAlterConfigsResponse](z, 10*time.Second, 1, req)
				if err != nil {
					return err
				}
				return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
			})
			c.floodHealthy(a, partitions, c.newFlood(-1, 3*floodBatches, partitions...))
			c.must("the change", <-changed)
			awaitFetchers(count)
		}
	})
}

func TestASlowPartitionStallsNoOther(t *testing.T) {
	const slowOp = 1500 * time.Millisecond // This is too short to make the broker sick.
	for name, kind := range map[string]vfs.OpKind{"write": vfs.OpWrite, "fsync": vfs.OpSync} {
		t.Run(name, func(t *testing.T) {
			simulate(t, settings{"replica.lag.time.max.ms": "30000"}, func(c *cluster, a, b, z *node) {
				slow := c.createPartition("slow", settings{"flush.messages": "1"}, a, b, z)
				quick := c.createPartition("quick", nil, a, b, z)
				c.heal()
				b.running().onDisk(func(op vfs.Op) error {
					if op.Kind == kind && strings.Contains(op.Path, "slow") && strings.HasSuffix(op.Path, ".log") {
						time.Sleep(slowOp)
					}
					return nil
				})
				defer b.running().onDisk(nil)

				// These batches are large enough to fill a send window.
				heavy := c.newProducer()
				heavy.padding = 900 << 10
				light := c.newProducer()
				light.write(quick, "key")
				began := time.Now()
				first, second := heavy.batch(slow, "key").sendInBackground(a), c.newFlood(-1, floodBatches, slow)
				flooded := c.background(func() error { return second.send(c.ctx, a) })
				for time.Since(began) < 2*slowOp {
					sent := time.Now()
					c.must("a write to the quick partition", light.batch(quick, "key").try(a))
					c.expect(time.Since(sent) < slowOp/3, "it took %v", time.Since(sent))
					time.Sleep(pollInterval)
				}
				c.must("the slow write", <-first)
				c.must("the slow flood", <-flooded)
				c.expect(c.journal.has(b, "a fetcher of its own"), "the partition was not slow")
			})
		})
	}
}

func TestASlowReadOnTheLeaderStallsNoOther(t *testing.T) {
	const slowOp = 1500 * time.Millisecond // This is too short to make the broker sick.
	simulate(t, settings{"replica.lag.time.max.ms": "30000"}, func(c *cluster, a, b, z *node) {
		slow := c.createPartition("slow", settings{"min.insync.replicas": "1"}, a, b)
		quick := c.createPartition("quick", nil, a, b, z)
		c.heal()

		// The follower misses more than one fetch can hold, and the records are no longer new when it is back.
		b.stop()
		c.awaitISR(slow, a)
		heavy := c.newProducer()
		heavy.padding = 600 << 10
		for range 4 {
			heavy.write(slow, "key")
		}
		time.Sleep(2 * time.Second)

		var slowReads atomic.Int32
		a.running().onDisk(func(op vfs.Op) error {
			if op.Kind == vfs.OpRead && strings.Contains(op.Path, "slow") && strings.HasSuffix(op.Path, ".log") {
				slowReads.Add(1)
				time.Sleep(slowOp)
			}
			return nil
		})
		defer a.running().onDisk(nil)
		b.start()
		c.awaitISR(quick, a, b, z)

		light, before := c.newProducer(), slowReads.Load()
		for began := time.Now(); len(a.mustState(slow).ISR) == 1; time.Sleep(100 * time.Millisecond) {
			sent := time.Now()
			c.must("a write to the quick partition", light.batch(quick, "key").try(a))
			c.expect(time.Since(sent) < slowOp/10, "it took %v", time.Since(sent))
			c.expect(time.Since(began) < 40*slowOp, "the slow partition does not catch up")
		}
		c.expect(slowReads.Load() >= before+2, "only %d slow reads ran beside the writes", slowReads.Load()-before)
	})
}
