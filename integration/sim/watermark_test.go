//go:build synctests

package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func TestNewLeaderNeverReportsAnEarlierEnd(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		producer.write(p, keys(90)...)
		b.awaitStable(p, 90)
		c.withholdWatermark(a, b)
		producer.write(p, keys(10)...)
		a.expectWatermark(p, 100)
		b.expectWatermark(p, 90)

		stall := c.stallFollower(z)
		a.kill()
		c.awaitLeader(p, b)
		c.throughout(time.Second, "the new leader waits for its follower", func() error {
			_, err := b.latestOffset(p)
			c.expectError("ListOffsets", err, kerr.OffsetNotAvailable)
			data, err := b.fetch(p, 100, readUncommitted)
			c.must("a fetch at the old end", err)
			return unless(len(data.RecordBatches) == 0, "it got records")
		})
		stall.Release()
		c.eventually("the end is reported", func() error {
			end, err := b.latestOffset(p)
			c.expect(err != nil || end == 100, "the end is %d, want 100", end)
			return err
		})
	})
}

// dropFromISR stalls a follower, and writes so that it lags.
func (c *cluster) dropFromISR(p partition, follower *node) (release func()) {
	c.t.Helper()
	stall := c.stallFollower(follower)
	c.newWeakProducer().write(p, "key")
	c.awaitState(p, "an ISR without "+follower.name, func(s state) bool { return !slices.Contains(s.ISR, follower.id) })
	return stall.Release
}

func TestWatermarkWaitsForAProposedISRMember(t *testing.T) {
	simulate(t, settings{"replica.lag.time.max.ms": "1000"}, func(c *cluster, _, _, _ *node) {
		a, z, b := c.controllerLast()
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		release := c.dropFromISR(p, z)

		c.hold(func(pk packet) bool { return pk.channel == peer.Raft && pk.To == a.name })
		a.isolated = true
		release()
		c.awaitISR(p, a, b, z)
		c.stallFollower(z)
		write := producer.batch(p, "key")
		_, err := write.send(a, 1500*time.Millisecond) // longer than a follower may lag

		c.expectError("a write that the new member lacks", err, kerr.RequestTimedOut)
		c.expect(b.holds(write) && !z.holds(write), "the write is not on the old ISR alone")
		c.expect(sameNodes(a.mustState(p).ISR, a, b), "%v has heard of the addition", a)
	})
}

func TestLateProposalDoesNotAdmitAnEmptiedReplica(t *testing.T) {
	simulateNodes(t, 4, nil, func(c *cluster) {
		a, b, _ := c.controllerLast()
		z := c.nodes[3]
		p := c.createPartition("t", nil, a, b, z)
		acked := c.newProducer().write(p, "key")
		release := c.dropFromISR(p, z)

		proposal := c.hold(func(pk packet) bool { return pk.proposesISR() && pk.From == a.name })
		release()
		c.awaitMatch("the leader proposes the follower", proposal)
		c.stallFollower(z)
		z.wipe()
		z.start()
		z.awaitServing()
		c.expect(!z.holds(acked), "%v is not empty", z)

		proposal.Release()
		c.throughout(2*time.Second, "the empty replica stays out", func() error {
			s := a.mustState(p)
			return unless(s.Leader == a.id && sameNodes(s.ISR, a, b), "the partition is %+v", s)
		})
	})
}

func TestIsolatedLeaderAcknowledgesNothing(t *testing.T) {
	// The lease, and an election in case the leader was the controller too.
	const failoverBound = 3*time.Second + 2500*time.Millisecond
	simulate(t, nil, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer, weak := c.newProducer(), c.newWeakProducer()
		l := c.newLoad()
		l.producer(50*time.Millisecond, p)
		l.weakProducer(50*time.Millisecond, p)
		l.consumer(false, p)
		a.awaitStable(p, 20)

		a.isolate()
		cutAt := time.Now()
		time.Sleep(pollInterval) // for packets that had arrived
		frozen, _ := a.bounds(p)
		c.expectError("acks=all", producer.batch(p, "key").try(a), kerr.RequestTimedOut)
		c.awaitLeader(p, b, z)
		c.expect(time.Since(cutAt) <= failoverBound, "the failover took %v", time.Since(cutAt))
		c.expectError("acks=1 once another node leads", weak.batch(p, "key").try(a), kerr.NotLeaderForPartition)
		a.expectWatermark(p, frozen)

		c.heal()
		l.stop()
	})
}

func TestLastReplicaStandingIsNotElectedAfterAPowerCut(t *testing.T) {
	simulate(t, settings{"replica.lag.time.max.ms": "500"}, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		c.dropFromISR(p, z)
		acked := producer.write(p, "key")
		releaseB := c.dropFromISR(p, b)
		c.awaitState(p, "b in the ELR", func(s state) bool { return sameNodes(s.ISR, a) && sameNodes(s.ELR, b) })
		c.expectError("acks=all on one replica", c.newProducer().batch(p, "key").try(a), kerr.NotEnoughReplicas)

		a.cutPower(vfs.LoseUnsynced())
		b.stop()
		c.expect(!a.holds(acked) && !z.holds(acked) && b.holds(acked), "the record is not on %v alone", b)
		a.start()
		a.awaitServing()
		c.throughout(5*time.Second, "nobody leads", func() error {
			s := a.mustState(p)
			return unless(s.Leader < 0 && sameNodes(s.ELR, b), "the partition is %+v", s)
		})

		releaseB()
		b.start()
		c.awaitLeader(p, b)
	})
}
