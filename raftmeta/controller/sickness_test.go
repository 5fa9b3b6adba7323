package controller

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (c *cluster) sicken(s image.Sickness, ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		c.commit(ReportSickness(c.img, c.member(id), s))
	}
}

func (c *cluster) expectLed(leader int32, isr ...int32) {
	c.t.Helper()
	if p := c.p(); p.Leader != leader || !slices.Equal(slices.Sorted(slices.Values(p.ISR)), isr) {
		c.t.Fatalf("the partition is %+v, want the leader %d and the ISR %v", p, leader, isr)
	}
}

func TestSickBrokerIsKeptOutUntilItIsWell(t *testing.T) {
	for _, s := range image.Sicknesses() {
		c := newCluster(t, 3).withPartition(1, 2, 3)
		c.sicken(s, 1)
		c.expectLed(2, 2, 3)
		c.setISR(1, 2, 3)
		c.expectLed(2, 2, 3)
		c.sicken(image.Well, 1)
		c.setISR(1, 2, 3)
		c.reconcile()
		c.expectLed(1, 1, 2, 3)
	}
}

func TestSickBrokerHelpsToReachMinISRIfItCan(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.fence(3)
	c.sicken(image.WrongClock, 1)
	c.expectLed(2, 1, 2)
	c.code(c.elect(preferredElection), kerr.PreferredLeaderNotAvailable)
	c.sicken(image.DiskFull, 1)
	c.expectLed(2, 2)
	c.sicken(image.WrongClock, 1)
	c.setISR(1, 2)
	c.expectLed(2, 1, 2)
	c.commit(Unfence(c.img, c.member(3)))
	c.setISR(1, 2, 3)
	c.expectLed(2, 2, 3)
}

func TestLastReplicaLeadsUntilABetterOneIsEligible(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.sicken(image.DiskFailing, 1, 2, 3)
	c.expectLed(3, 3)
	c.sicken(image.Well, 1) // it left while records were still being committed
	c.expectLed(3, 3)
	c.sicken(image.Well, 2)
	c.expectLed(2, 2)
}

func TestNewPartitionsAvoidASickBroker(t *testing.T) {
	c := newCluster(t, 3)
	c.sicken(image.DiskFull, 1)
	c.withPartition(1, 2, 3).expectLed(2, 2, 3)
	c.code(c.createTopic(sized("pairs", 6, 2)), nil)
	for _, p := range c.img.Topic("pairs").Partitions {
		if slices.Contains(p.Replicas, 1) {
			t.Fatalf("a replica was placed on the full broker: %+v", p)
		}
	}
}

func TestOldestFormatFencesOneSickBroker(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.commit([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: 1}}, nil)
	c.sicken(image.DiskFull, 1, 2, 3)
	c.expectLed(2, 2, 3)
	if b := c.img.Broker(1); !b.Fenced || b.Sickness != image.Well || !MustStayFenced(c.img, 1, image.DiskFull) {
		t.Fatalf("the first sick broker is %+v, want it kept fenced with nothing recorded", b)
	}
	c.fence(3)
	if MustStayFenced(c.img, 1, image.DiskFull) {
		t.Fatal("the sick broker is kept out although another has gone")
	}
}

func TestHungLeaderHandsOverOnlyToACompleteReplica(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.fence(3, 2)
	c.start(3, clean)   // It left while the other two went on committing.
	c.start(2, unclean) // It was eligible, but may have lost its tail.
	c.sicken(image.DiskHung, 1)
	c.want("1@0 isr[1] last[2]")

	c = newCluster(t, 3).withPartition(1, 2, 3)
	c.fence(3, 2)
	c.start(3, clean)
	c.start(2, clean)
	c.sicken(image.DiskHung, 1)
	c.want("2@1 isr[2] elr[1]")
}
