//go:build synctests

package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
)

func TestResentBatchesKeepTheirOffsets(t *testing.T) {
	everyNode := func(end func(*node)) func(*cluster, *node) {
		return func(c *cluster, _ *node) {
			for _, n := range c.nodes {
				end(n)
			}
			c.heal()
		}
	}
	faults := map[string]func(c *cluster, leader *node){
		"failover":      func(_ *cluster, leader *node) { leader.kill() },
		"clean restart": everyNode((*node).stop),
		"crash":         everyNode((*node).kill),
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			simulate(t, nil, func(c *cluster, a, b, z *node) {
				p := c.createPartition("t", settings{"segment.ms": "250"}, a, b, z)
				producer := c.newProducer()
				replies := c.intercept(simnet.Drop, func(pk packet) bool { return pk.is(kmsg.Produce) && pk.Reply })
				conn, err := c.tester.Dial(c.ctx, a.addr())
				c.must("dial", err)
				defer conn.Close()
				var inFlight []*outgoing
				for i := range int32(5) {
					o := producer.batch(p, "key", "key")
					_, err := conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, o.request(patience), i))
					c.must("send", err)
					inFlight = append(inFlight, o)
					time.Sleep(100 * time.Millisecond)
				}
				a.awaitStable(p, 10)
				c.expect(replies.Matched() > 0 && len(a.segments(p)) > 1 && len(b.segments(p)) > 1,
					"no reply was lost, or no segment rolled")
				replies.Release()

				fault(c, a)
				for i, o := range inFlight {
					offset := o.deliver()
					if offset != int64(2*i) {
						t.Errorf("batch %d is now at offset %d, want %d", i, offset, 2*i)
					}
				}
			})
		})
	}
}

func TestDuplicateWaitsForTheWatermark(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		write := c.newProducer().batch(p, "key")
		stall := c.stallFollower(z)
		c.expectError("the first copy", write.try(a), kerr.RequestTimedOut)
		c.expectError("the duplicate", write.try(a), kerr.RequestTimedOut)
		c.expect(len(a.mustStored(p)) == 1, "the duplicate was appended")
		stall.Release()
		offset := write.deliver()
		c.expect(offset == 0, "the batch is at offset %d", offset)
	})
}

func TestRetriesAfterAReplicaMissedWhatRetentionRemoved(t *testing.T) {
	// The old leader's uncommitted tail ends below, at or above the new leader's log start.
	for tail := 1; tail <= 3; tail++ {
		t.Run(fmt.Sprint("tail=", tail), func(t *testing.T) {
			simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
				p := c.createPartition("t", nil, a, b, z)
				first, second := c.newProducer(), c.newProducer()
				first.write(p, "key")
				stalls := []*simnet.Rule{c.stallFollower(b), c.stallFollower(z)}
				dropped := first.batch(p, keys(tail)...)
				c.expectError("the write that only the old leader has", dropped.try(a), kerr.RequestTimedOut)
				a.kill()
				for _, stall := range stalls {
					stall.Release()
				}
				leader := c.awaitLeader(p, b, z)
				missed := second.write(p, "key", "key")
				c.must("delete the records", leader.deleteRecords(p, 3))

				c.heal()
				c.moveLeader(p, a, b, z)
				offset := missed.deliver()
				c.expect(offset == 1, "the batch that the leader never saw is now at offset %d, want 1", offset)
				offset = dropped.deliver()
				c.expect(offset == 3, "the batch that was never committed is at offset %d, want 3", offset)
			})
		})
	}
}

func TestRetryAfterAReplicaIsCutToItsOwnStart(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		committed := c.newProducer().write(p, "key")
		stalls := []*simnet.Rule{c.stallFollower(b), c.stallFollower(z)}
		c.expectError("the deletion that only the old leader has", a.deleteRecords(p, 1), kerr.RequestTimedOut)
		c.expectError("the write that only the old leader has", c.newProducer().batch(p, "key").try(a), kerr.RequestTimedOut)
		a.kill()
		for _, stall := range stalls {
			stall.Release()
		}
		c.awaitLeader(p, b, z)

		c.heal()
		c.moveLeader(p, a, b, z)
		offset := committed.deliver()
		c.expect(offset == 0, "the batch below the log's start is now at offset %d, want 0", offset)
	})
}
