package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestRegistration(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	first, r := c.member(1), c.registration(1, clean)
	c.register(r)
	c.want("2@1 isr[2 3]")
	if records, epoch, err := Register(c.img, r); records != nil || epoch != c.member(1).Epoch || epoch <= first.Epoch || err != nil {
		t.Fatalf("retry: %v, epoch %d, %v", records, epoch, err)
	}
	_, err := Unfence(c.img, first)
	c.is(err, kerr.StaleBrokerEpoch)
	_, _, err = Register(c.img, c.registration(2, wiped))
	c.is(err, kerr.DuplicateBrokerRegistration)
	r = c.registration(4, unclean)
	r.ClusterID = "other"
	_, _, err = Register(c.img, r)
	c.is(err, kerr.InconsistentClusterID)

	last := c.member(1)
	c.code(c.unregister(2), kerr.InvalidRequest)
	c.code(c.unregister(1), kerr.InvalidRequest) // it holds a replica
	c.commit([]image.Record{&image.RemoveTopicRecord{ID: c.img.Topic("t").ID}}, nil)
	c.code(c.unregister(1), nil)
	c.init(2, 3)
	c.code(c.unregister(1), kerr.BrokerIDNotRegistered)
	c.start(1, wiped)
	c.equal(c.member(1).Epoch > last.Epoch, "true")
}

func TestHandOverAndPreferredLeader(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.commit(HandOver(c.img, c.member(1)))
	c.commit(Unfence(c.img, c.member(1)))
	c.setISR(2, 3, 1)
	c.want("2@1 isr[2 3]")
	c.start(1, clean)
	c.code(c.elect(preferredElection), kerr.PreferredLeaderNotAvailable)
	c.setISR(2, 3, 1)
	c.reconcile()
	c.want("1@2 isr[2 3 1]")
	c.code(c.elect(preferredElection), kerr.ElectionNotNeeded)
	c.equal(Reconcile(c.img, c.settings), "[]")
}

func TestRefusedProposalRaisesPartitionEpoch(t *testing.T) {
	for name, spoil := range map[string]func(c *cluster, change *ISRChange, from *int32){
		"member restarted": func(c *cluster, _ *ISRChange, _ *int32) { c.start(3, unclean) },
		"member fenced":    func(c *cluster, _ *ISRChange, _ *int32) { c.fence(3) },
		"not the leader":   func(_ *cluster, _ *ISRChange, from *int32) { *from = 2 },
		"leader epoch":     func(_ *cluster, change *ISRChange, _ *int32) { change.LeaderEpoch-- },
		"without leader":   func(_ *cluster, change *ISRChange, _ *int32) { change.ISR = change.ISR[1:] },
		"not a replica":    func(c *cluster, change *ISRChange, _ *int32) { change.ISR[2] = c.member(4) },
		"member twice":     func(c *cluster, change *ISRChange, _ *int32) { change.ISR[2] = c.member(2) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 4).withPartition(1, 2, 3)
			c.setISR(1, 2)
			good, change, from := c.proposal(1, 2, 3), c.proposal(1, 2, 3), int32(1)
			spoil(c, &change, &from)
			c.commit(AlterISR(c.img, c.member(from), []ISRChange{change}))
			c.commit(AlterISR(c.img, c.member(1), []ISRChange{good}))
			c.want("1@0 isr[1 2]")
			c.equal(c.p().PartitionEpoch, "2")
		})
	}
}

func TestLastReplicaStandingLosesPower(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.fence(3, 2)
	c.want("1@0 isr[1] elr[2]")
	c.start(1, unclean)
	c.start(3, clean)
	c.want("-1@1 isr[] elr[2] last[1]")
	c.start(2, clean)
	c.want("2@2 isr[2] last[1]")
	c.setISR(2, 3)
	c.want("2@2 isr[2 3]")
}

func TestAllLosePower(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	for id := range int32(3) {
		c.start(id+1, unclean)
	}
	const waiting = "-1@3 isr[] last[2 3]"
	c.report(1, 9, 999) // an outsider
	c.report(2, 0, 100)
	c.want(waiting)
	c.start(2, unclean) // voids its report
	c.report(3, 1, 50)
	c.want(waiting)
	c.report(2, 0, 100)
	c.want("3@4 isr[3] lossy@4")
}

func TestLoneBrokerAlwaysReturns(t *testing.T) {
	c := newCluster(t, 1).withPartition(1)
	c.start(1, clean)
	c.want("1@2 isr[1]")
	c.start(1, unclean)
	c.want("1@4 isr[1] lossy@4")
	c.fence(1)
	c.start(1, wiped)
	c.want("1@6 isr[1] lossy@6")
}

func TestEmptyDiskLeadsOnlyByChoice(t *testing.T) {
	c := newCluster(t, 2).withPartition(1, 2)
	c.setISR(1)
	c.fence(1)
	c.start(1, wiped)
	c.report(1, -1, 0)
	c.reconcile()
	c.want("-1@1 isr[]")
	c.code(c.elect(uncleanElection), nil)
	c.want("2@2 isr[2] lossy@2")

	c.fence(2)
	c.code(c.set(image.BrokerConfig, "", "unclean.leader.election.enable", "true"), nil)
	c.reconcile()
	c.want("1@4 isr[1] lossy@4")
}

// unregisterWithReplicas leaves metadata that only the first release would write.
func (c *cluster) unregisterWithReplicas(id int32) {
	d := newDecision(c.img)
	d.add(&image.RemoveBrokerRecord{ID: id})
	d.demote(id, (*partitionChange).moveToLastKnownELR)
	c.commit(d.records, nil)
}

func TestEmptyDiskUnderAnUnregisteredIDLeadsOnlyByChoice(t *testing.T) {
	c := newCluster(t, 2).withPartition(1, 2)
	c.setISR(1)
	c.fence(1)
	c.unregisterWithReplicas(1)
	c.start(1, wiped)
	c.want("-1@1 isr[]")
	c.code(c.elect(uncleanElection), nil)
	c.want("2@2 isr[2] lossy@2")
}

func TestUncleanElectionEndsTheWaitForALostBroker(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	c.fence(3, 2)
	c.start(1, unclean)
	c.code(c.unregister(2), kerr.InvalidRequest)
	c.code(c.elect(uncleanElection), nil)
	c.want("1@2 isr[1] lossy@2")
}

func TestLowerMinISREndsEligibility(t *testing.T) {
	for name, lower := range map[string]func(*cluster){
		"topic":      func(c *cluster) { c.set(image.TopicConfig, "t", image.MinISRConfig, "1") },
		"cluster":    func(c *cluster) { c.set(image.BrokerConfig, "", image.MinISRConfig, "1") },
		"controller": func(c *cluster) { c.settings = newCluster(c.t, 1, "min.insync.replicas=1").settings; c.init(1, 2, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3).withPartition(1, 2, 3)
			c.setISR(1)
			c.want("1@0 isr[1] elr[2 3]")
			lower(c)
			c.want("1@0 isr[1]")
		})
	}
}

func TestDamage(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	for _, step := range []struct {
		id   int32
		want string
	}{{1, "2@1 isr[2 3]"}, {1, "2@2 isr[2 3]"}, {3, "2@3 isr[2]"}, {2, "2@3 isr[2]"}} {
		c.commit(ReportDamage(c.img, c.member(step.id), []PartitionRef{c.ref()}))
		c.want(step.want)
	}
}

func TestReassignment(t *testing.T) {
	c := newCluster(t, 5).withPartition(1, 2, 3)
	c.code(c.reassign(), kerr.NoReassignmentInProgress)
	c.code(c.reassign(1, 9), kerr.InvalidReplicaAssignment)
	c.code(c.reassign(4, 3, 2), nil)
	c.want("1@0 isr[1 2 3] adding[4] removing[1]")
	c.code(c.reassign(), nil)
	c.want("1@1 isr[1 2 3]")
	c.equal(c.p().Replicas, "[1 2 3]")

	c.reassign(4, 3, 2)
	c.reassign(5, 3, 2)
	c.setISR(1, 5)
	c.want("1@1 isr[1 5] elr[2 3] adding[4 5] removing[1 4]") // what would remain is below the minimum
	c.setISR(1, 5, 2)
	c.want("5@2 isr[5 2]")
	c.equal(c.p().Replicas, "[5 3 2]")
}

func TestCancelKeepsTheOnlyCompleteReplica(t *testing.T) {
	c := newCluster(t, 3).withPartition(1)
	c.reassign(2, 3)
	c.setISR(1, 2)
	c.start(1, unclean)
	c.code(c.reassign(), kerr.InvalidReplicaAssignment)
	c.want("2@1 isr[2] last[1] adding[2 3] removing[1]")
}

func TestAddedReplicaDoesNotEndEligibility(t *testing.T) {
	c := newCluster(t, 5).withPartition(1, 2, 3)
	c.reassign(1, 4, 5)
	c.setISR(1, 2, 4)
	c.fence(2)
	c.code(c.reassign(), nil)
	c.want("1@1 isr[1] elr[2]")
}

func TestInternalTopicsGrow(t *testing.T) {
	c := newCluster(t, 1, "offsets.topic.num.partitions=3").withPartition(1)
	c.code(c.createTopic(sized(systopic.Offsets, -1, -1)), nil)
	c.start(2, unclean)
	c.start(3, unclean)
	c.reconcile()
	topic := c.img.Topic(systopic.Offsets)
	for i, want := range []string{"[1 2 3]", "[2 3 1]", "[3 1 2]"} {
		c.equal(topic.Partitions[i].Replicas, want)
		c.equal(topic.Partitions[i].Adding, "[2 3]")
		c.equal(c.img.MinISR(topic, topic.Partitions[i]), "1")
	}
	c.equal(c.p().Replicas, "[1]")
	c.equal(Reconcile(c.img, c.settings), "[]")
}

func TestProducerIDsAreNeverReissued(t *testing.T) {
	c := newCluster(t, 1)
	for _, want := range []string{"[0 1000]", "[1000 1000]"} {
		records, first, count, err := AllocateProducerIDs(c.img, c.member(1))
		c.commit(records, err)
		c.equal([]int64{first, count}, want)
	}
}
