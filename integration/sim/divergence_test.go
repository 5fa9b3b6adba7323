//go:build synctests

package sim

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
)

// patientLeaders keeps stalled followers in the ISR.
func patientLeaders() settings { return settings{"replica.lag.time.max.ms": "60000"} }

func TestRestartedFollowerKeepsRecordsAboveItsWatermark(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		c.withholdWatermark(a, b)
		acked := producer.write(p, "key")
		b.expectWatermark(p, 0)

		b.stop()
		b.start()
		b.awaitServing()
		c.awaitISR(p, a, b, z)
		c.expect(b.holds(acked), "%v cut its log to its own high watermark", b)
		b.expectWatermark(p, 0)
		a.kill()
		c.awaitLeader(p, b)
		producer.write(p, "key")
	})
}

func TestLogsWrittenInTurnsConvergeByEpoch(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, _ *node) {
		p := c.createPartition("t", settings{"min.insync.replicas": "1"}, a, b)
		shared := c.newProducer().write(p, "key")
		c.stallFollower(a)
		c.stallFollower(b)
		producer := c.newWeakProducer()
		onlyOnA := producer.write(p, keys(3)...)
		a.kill()
		c.awaitLeader(p, b)

		// Each leads alone, so the two logs hold alternate epochs at overlapping offsets.
		last := producer.write(p, keys(2)...)
		leader, other := b, a
		for size := range 4 {
			other.start()
			other.awaitServing()
			leader.kill()
			c.awaitState(p, "no leader", func(s state) bool { return s.Leader < 0 })
			c.elect(p, uncleanElection)
			leader, other = c.awaitLeader(p, other), leader
			last = producer.write(p, keys(1+size%3)...)
		}
		c.expect(leader == b && a.holds(onlyOnA) && !a.holds(last), "the logs have not diverged")

		c.heal()
		c.expect(sameBatches(a.mustStored(p), b.mustStored(p)), "the logs still differ")
		c.expect(a.holds(shared) && a.holds(last) && !a.holds(onlyOnA), "the log is not the last leader's")
	})
}

func TestWaitingProduceFailsOnceItsEpochIsOver(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		first, second := c.newProducer(), c.newProducer()
		stalls := []*simnet.Rule{c.stallFollower(b), c.stallFollower(z)}
		waiting := first.batch(p, "key")
		outcome := waiting.sendInBackground(a)
		a.awaitHolds(waiting)

		a.pause()
		for _, stall := range stalls {
			stall.Release()
		}
		c.awaitLeader(p, b, z)
		taken := second.batch(p, "key", "key").deliver()
		c.expect(taken == 0, "the new leader wrote at offset %d, not over the waiting batch", taken)
		a.resume()
		c.awaitISR(p, a, b, z)
		c.moveLeader(p, a, b, z)

		c.expectError("the waiting produce", <-outcome, kerr.NotLeaderForPartition)
		offset := waiting.deliver()
		c.expect(offset == 2, "the retry is at offset %d, want 2", offset)
	})
}

func TestReplyInFlightCarriesNoBatchOfALaterEpoch(t *testing.T) {
	simulateNodes(t, 4, patientLeaders(), func(c *cluster) {
		a, b, z := c.nodes[0], c.nodes[1], c.nodes[3]
		p := c.createPartition("t", nil, a, b, z)
		oldEpoch := c.awaitLeader(p, a).mustState(p).Epoch
		producer := c.newWeakProducer()
		producer.padding = simnet.BufferBytes / 4
		writeTail := func() (last *outgoing) {
			for range 12 {
				last = producer.write(p, "key")
			}
			return last
		}
		c.stallFollower(b)
		requests := c.stallFollower(z)
		oldTail := writeTail()

		// The reply is larger than the link's buffer, so most of it is still in a's file.
		reply := c.hold(func(pk packet) bool { return pk.is(kmsg.Fetch) && pk.Reply && pk.between(a, z) })
		requests.Release()
		c.awaitMatch("the reply is under way", reply)
		c.hold(func(pk packet) bool { return pk.To == z.name && (pk.channel == peer.Raft || pk.announces()) })
		z.isolated = true
		c.moveLeader(p, b, a, z)
		a.awaitHolds(writeTail())
		c.expect(!a.holds(oldTail), "%v did not truncate", a)

		c.expect(z.mustState(p).Epoch == oldEpoch, "%v has heard of the new leader", z)
		reply.Release()
		time.Sleep(time.Second)
		for _, stored := range z.mustStored(p) {
			c.expect(stored.LeaderEpoch() == oldEpoch, "%v took a batch of epoch %d in epoch %d", z, stored.LeaderEpoch(), oldEpoch)
		}
	})
}
