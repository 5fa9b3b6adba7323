//go:build synctests

package sim

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const lagFloor = 1 << 20

// fillToTheFloor leaves the node less room than one padded batch.
func fillToTheFloor(n *node, padding int) {
	disk := n.running().disk
	disk.SetCapacity(disk.Used() + lagFloor + int64(padding/2))
}

// The follower keeps fetching, from the very offset at which it holds the watermark.
func TestStuckFollowerLeavesTheISRAndStaysOut(t *testing.T) {
	simulate(t, settings{"log.free.space.floor.bytes": "1048576"}, func(c *cluster, a, b, z *node) {
		p, producer := c.createPartition("t", nil, a, b, z), c.newProducer()
		producer.padding = 64 << 10
		producer.write(p, "key")
		fillToTheFloor(b, producer.padding)
		time.Sleep(2 * time.Second) // free space is measured once a second
		producer.write(p, "key")
		c.awaitISR(p, a, z)
		c.throughout(10*time.Second, "writes go on without it", func() error { return producer.batch(p, "key").try(a) })
		b.repairDisk()
		c.awaitISR(p, a, b, z)
	})
}

func TestRetentionFreesFollowersThatFilledUpBeforeTheirLeader(t *testing.T) {
	simulate(t, settings{"log.free.space.floor.bytes": "1048576"}, func(c *cluster, a, b, z *node) {
		p, producer := c.createPartition("t", nil, a, b, z), c.newWeakProducer()
		producer.padding = 64 << 10
		for _, n := range []*node{b, z} {
			fillToTheFloor(n, 3*producer.padding)
		}
		time.Sleep(2 * time.Second)
		// The second batch is there before the followers can hear that the first is committed.
		first, second := producer.batch(p, "key"), producer.batch(p, "key")
		c.must("the first write", first.try(a))
		c.must("the second write", second.try(a))
		b.awaitHolds(first)
		z.awaitHolds(first)
		c.throughout(10*time.Second, "the followers are full", func() error {
			return unless(!b.holds(second) && !z.holds(second), "one has the second batch")
		})
		c.history.Trimming(p, 2)
		administer(c, 1, setConfigRequest(kmsg.ConfigResourceTypeTopic, "t", settings{"retention.ms": "1"}),
			func(resp *kmsg.IncrementalAlterConfigsResponse) error {
				return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
			})
		c.within(time.Minute, "the second batch is committed", func() error {
			watermark, err := a.latestOffset(p)
			return unless(err == nil && watermark == 2, "the watermark is %d: %v", watermark, err)
		})
	})
}
