package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// planMove starts a plan, "p", that takes the partition of withPartition to other replicas, and advances it once.
func (c *cluster) planMove(automatic bool, to ...int32) {
	move := image.PlannedMove{PartitionRef: c.ref(), From: c.p().Replicas, To: to}
	plan := &image.BalancePlanRecord{ID: "p", Goal: image.Rebalance, Automatic: automatic, Moves: []image.PlannedMove{move}}
	c.commit(StartPlan(c.img, plan, 0, 0), nil)
	c.advance()
}

func (c *cluster) advance() { c.commit(AdvancePlan(c.img), nil) }

// wantPlan compares whether the plan runs, its moves done and skipped, and the partition's replicas.
func (c *cluster) wantPlan(want string) {
	c.t.Helper()
	plan := c.img.BalancePlan()
	c.equal([]any{plan.Running(), plan.Done, plan.Skipped, c.p().Replicas}, want)
}

func TestAPlanWaitsForItsBrokerAndThenElectsTheNewLeader(t *testing.T) {
	c := newCluster(t, 4).withPartition(1, 2)
	c.fence(3)
	c.planMove(false, 3, 1)
	c.wantPlan("[true 0 0 [1 2]]")
	c.start(3, clean)
	c.advance()
	c.wantPlan("[true 0 0 [3 1 2]]")
	c.setISR(1, 2, 3)
	c.advance()
	c.wantPlan("[false 1 0 [3 1]]")
	c.equal(c.p().Leader, "3")
}

func TestAPlanGivesWayToAUsersReassignment(t *testing.T) {
	c := newCluster(t, 4, "auto.balance.enable=true").withPartition(1, 2)
	c.planMove(true, 1, 3)
	c.code(c.reassign(1, 4), nil)
	c.commit(CancelPlan(c.img, "p"), nil)
	c.wantPlan("[false 0 1 [1 4 3 2]]")

	c.setISR(1, 2, 4)
	c.planMove(true, 1, 3)
	c.wantPlan("[false 0 1 [1 4]]")
	c.planMove(false, 1, 3)
	c.wantPlan("[true 0 0 [1 3 4]]")
	c.equal(len(c.img.PinnedPartitions()), "0")
}

func TestCancellingAPlanKeepsANewReplicaThatMayBeTheLastComplete(t *testing.T) {
	c := newCluster(t, 4).withPartition(1)
	c.planMove(false, 2, 3)
	c.commit(CancelPlan(c.img, "p"), nil)
	c.wantPlan("[false 0 0 [1]]")

	c.planMove(false, 2, 3)
	c.setISR(1, 2)
	c.fence(1)
	c.start(1, wiped)
	c.fence(2)
	c.commit(CancelPlan(c.img, "p"), nil)
	c.wantPlan("[false 0 0 [2 3 1]]")
}

func TestCancellingARebuildKeepsTheCopyThatIsInSync(t *testing.T) {
	c := newCluster(t, 5).withPartition(1, 2, 3)
	c.fence(2, 3)
	c.planMove(true, 1, 4, 5)
	c.setISR(1, 4)
	c.commit(CancelPlan(c.img, "p"), nil)
	c.wantPlan("[false 0 0 [1 4 3]]")
	c.equal(c.p().ISR, "[1 4]")
}

func TestAnAutomaticPlanDoesNotWaitForABrokerThatIsDown(t *testing.T) {
	c := newCluster(t, 4).withPartition(1, 2)
	c.fence(3)
	c.planMove(true, 1, 3)
	c.wantPlan("[false 0 1 [1 2]]")
}

func TestAnAutomaticPlanNeedsAHealthyMajorityAndALeader(t *testing.T) {
	c := newCluster(t, 4).withPartition(1)
	c.fence(3, 4)
	c.planMove(true, 2)
	c.wantPlan("[true 0 0 [1]]")

	c.fence(1)
	c.start(3, clean)
	c.start(4, clean)
	c.advance()
	c.wantPlan("[false 0 1 [1]]")
}

func TestAPlanThatReplacesAnotherKeepsItsMovesThrottled(t *testing.T) {
	c := newCluster(t, 4).withPartition(1)
	c.planMove(false, 2)
	c.commit(StartPlan(c.img, &image.BalancePlanRecord{ID: "q", Goal: image.Rebalance}, 0, 1000), nil)
	c.equal(c.img.BalancePlan().MoveOf(c.ref()) != nil, "true")
}

func TestAPlanTakesOverALaterMoveOfAPartitionThatItSawMoving(t *testing.T) {
	c := newCluster(t, 4).withPartition(2)
	c.planMove(false, 3)
	ended := image.PlannedMove{PartitionRef: c.ref(), From: []int32{1}, To: []int32{2}}
	c.commit(StartPlan(c.img, &image.BalancePlanRecord{ID: "q", Goal: image.Rebalance, Moves: []image.PlannedMove{ended}}, 1, 1000), nil)
	c.advance()
	c.equal(c.img.BalancePlan().MoveOf(c.ref()) != nil, "true")
}

func TestACordonLastsUntilItIsOverriddenOrItsBrokerRemoved(t *testing.T) {
	c := newCluster(t, 4)
	c.fence(3)
	started := c.registration(3, clean)
	started.Cordoned = true
	c.register(started)
	c.commit(Cordon(c.img, []int32{4}), nil)

	c.code(c.createTopic(sized("wide", 1, 3)), kerr.InvalidReplicationFactor)
	c.code(c.createTopic(sized("t", 8, -1)), nil)
	c.reconcile()
	c.equal([]int{c.img.Load(3).Replicas, c.img.Load(4).Replicas}, "[0 0]")

	c.code(c.set(image.BrokerConfig, "3", image.CordonConfig, ""), nil)
	c.fence(4)
	c.code(c.unregister(4), nil)
	c.equal([]bool{c.img.Cordoned(3), c.img.Cordoned(4)}, "[false false]")
}
