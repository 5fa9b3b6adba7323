//go:build synctests

package sim

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/storage/vfs"
)

func TestFollowersDeleteWhatTheLeaderHasDeleted(t *testing.T) {
	simulate(t, settings{"log.retention.check.interval.ms": "500", "replica.lag.time.max.ms": "30000"}, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", settings{"retention.ms": "3000"}, a, b, z)
		c.newProducer().write(p, keys(3)...)
		c.eventually("the follower knows that the records are committed", func() error { return b.servesIntact(p, 3) })
		c.history.Trimming(p, 3)
		stall := c.stallFollower(b)
		c.eventually("the leader and the other follower have deleted", func() error {
			return unless(len(a.mustStored(p))+len(z.mustStored(p)) == 0, "they have not")
		})
		c.throughout(2*time.Second, "the follower that has not heard of it keeps the records", func() error {
			return unless(len(b.mustStored(p)) == 1, "they are gone")
		})
		stall.Release()
		c.eventually("it follows", func() error { return unless(len(b.mustStored(p)) == 0, "it has not deleted") })
	})
}

func TestFollowerFetchesWhileItSavesItsLogStart(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		producer.write(p, keys(3)...)
		var released atomic.Bool
		b.running().onDisk(func(op vfs.Op) error {
			for op.Kind == vfs.OpSync && op.Path == dataDir+"/checkpoint" && !released.Load() && c.ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		c.expectError("a deletion that one follower has not saved", a.deleteRecords(p, 2), kerr.RequestTimedOut)
		producer.write(p, "key")
		c.expect(len(b.mustStored(p)) == 2, "the write did not reach %v", b)

		released.Store(true)
		c.must("delete once it is saved", a.deleteRecords(p, 3))
	})
}
