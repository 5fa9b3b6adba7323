package balancer

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// cluster stands in for a controller and five brokers on the virtual clock. No replica ever catches up.
type cluster struct {
	*Balancer
	t *testing.T

	mu sync.Mutex // It makes decisions take turns, and guards the field below.
	// endOffset is what a broker reports of each partition that it is asked about. It gives no answer if that is negative.
	endOffset func() int64
}

// simulate runs a test on a cluster whose topic "t" has these partitions.
func simulate(t *testing.T, settings map[string]string, partitions [][]int32, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		static, _, err := config.Load(config.FromMap(settings))
		if err != nil {
			t.Fatal(err)
		}
		c := &cluster{t: t, endOffset: func() int64 { return 7 }}
		c.Balancer = New(Config{Images: image.NewFeed(), Settings: static, Log: zerolog.Nop(), Propose: c.propose, AskUsage: c.usage})
		defer c.Close()

		features, ids := image.SupportedFeatures(), []int32{1, 2, 3, 4, 5}
		c.must(controller.Init(c.img(), controller.Setup{ClusterID: "c", Voters: ids, Settings: static, Features: features}), nil)
		for _, id := range ids {
			unique := [16]byte{byte(id)}
			r := controller.Registration{ID: id, Incarnation: unique, DirectoryID: unique, PreviousEpoch: -1, Features: features}
			records, _, err := controller.Register(c.img(), r)
			c.must(records, err)
			c.must(controller.Unfence(c.img(), c.member(id)))
		}

		topic := kmsg.CreateTopicsRequestTopic{Topic: "t", NumPartitions: -1, ReplicationFactor: -1}
		for i, replicas := range partitions {
			partition := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas}
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, partition)
		}
		create := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
		records, _, err := controller.Admin(c.img(), static, [16]byte{9}, create)
		c.must(records, err)
		test(c)
	})
}

func (c *cluster) img() *image.Image { return c.cfg.Images.Current() }

func (c *cluster) member(id int32) controller.Member {
	return controller.Member{ID: id, Epoch: c.img().Broker(id).Epoch}
}

func (c *cluster) propose(_ context.Context, decide func(*image.Image) ([]image.Record, error)) (uint64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	img := c.img()
	records, err := decide(img)
	if err != nil || len(records) == 0 {
		return img.Index(), err
	}
	img, err = img.Apply(img.Index()+1, 1, image.Command{Base: img.Index(), Term: 1, Records: records}.Encode())
	if err != nil {
		return 0, err
	}
	c.cfg.Images.Publish(img)
	return img.Index(), nil
}

func (c *cluster) usage(_ context.Context, _ *image.Broker, refs []image.PartitionRef) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	usage, end := Usage{FreeBytes: -1}, c.endOffset()
	if end < 0 {
		return nil, context.DeadlineExceeded
	}
	for _, ref := range refs {
		usage.Replicas = append(usage.Replicas, ReplicaUsage{PartitionRef: ref, EndOffset: end})
	}
	return usage.Encode(), nil
}

func (c *cluster) report(endOffset func() int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endOffset = endOffset
}

func (c *cluster) must(records []image.Record, err error) {
	c.t.Helper()
	if _, err := c.propose(c.ctx, func(*image.Image) ([]image.Record, error) { return records, err }); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) fence(ids ...int32) {
	for _, id := range ids {
		c.must(controller.Fence(c.img(), c.member(id)))
	}
}

// run lets the Balancer work for that long.
func (c *cluster) run(d time.Duration) {
	c.Notice()
	time.Sleep(d)
	synctest.Wait()
}

// startMove starts a plan that takes the first partition to other replicas, and lets the move begin.
func (c *cluster) startMove(automatic bool, to ...int32) {
	topic := c.img().Topic("t")
	move := image.PlannedMove{PartitionRef: image.PartitionRef{TopicID: topic.ID}, From: topic.Partitions[0].Replicas, To: to}
	plan := &image.BalancePlanRecord{ID: "p", Goal: image.Rebalance, Automatic: automatic, Moves: []image.PlannedMove{move}}
	c.must(controller.StartPlan(c.img(), plan, 0, 0), nil)
	c.run(time.Second)
}

func (c *cluster) wantPlan(state, stuck string) {
	c.t.Helper()
	plan := c.describePlan(c.img(), nil)
	if plan.ID != "p" || plan.State != state || !strings.Contains(plan.Stuck, stuck) || stuck == "" && plan.Stuck != "" {
		c.t.Fatalf("the plan is %+v, want it %s with the cause %q", plan, state, stuck)
	}
}

func automatic() map[string]string { return map[string]string{"auto.balance.enable": "true"} }

func TestAPlanIsStuckOnceNothingIsCopiedForFiveMinutes(t *testing.T) {
	simulate(t, nil, [][]int32{{1, 2}}, func(c *cluster) {
		c.report(func() int64 { return time.Now().Unix() })
		c.startMove(false, 1, 3)
		c.run(2 * stuckAfter)
		c.wantPlan(private.PlanRunning, "")

		// A broker that answers only now and then has not copied anything by that.
		looks := 0
		c.report(func() int64 {
			looks++
			return []int64{-1, 7}[looks%2]
		})
		c.run(stuckAfter - time.Minute)
		c.wantPlan(private.PlanRunning, "")
		c.run(2 * time.Minute)
		c.wantPlan(private.PlanRunning, "nothing has been copied for 6 minutes")

		c.fence(3)
		c.run(2 * giveUpAfter)
		c.wantPlan(private.PlanRunning, "broker 3, which is down")
	})
}

func TestAnAutomaticPlanIsGivenUpAfterFifteenMinutes(t *testing.T) {
	simulate(t, automatic(), [][]int32{{1, 2}}, func(c *cluster) {
		c.startMove(true, 1, 3)
		c.run(giveUpAfter - time.Minute)
		c.wantPlan(private.PlanRunning, "nothing has been copied")
		c.run(2 * time.Minute)
		c.wantPlan(private.PlanCancelled, "")
		if p := c.img().Topic("t").Partitions[0]; p.Reassigning() {
			c.t.Errorf("the partition is still moving: %+v", p)
		}
	})
}

func TestNoPlanIsGivenUpWithoutAHealthyMajority(t *testing.T) {
	simulate(t, automatic(), [][]int32{{1, 2}}, func(c *cluster) {
		c.startMove(true, 1, 3)
		c.fence(3, 4, 5)
		c.run(2 * giveUpAfter)
		c.wantPlan(private.PlanRunning, "which is down")
	})
}

func TestAnOperatorsStuckPlanGivesWayOnlyToARebuildThatHasALeader(t *testing.T) {
	simulate(t, automatic(), [][]int32{{1, 2}, {5, 4}}, func(c *cluster) {
		c.startMove(false, 1, 3)
		c.fence(5, 4)
		c.run(2 * giveUpAfter)
		c.wantPlan(private.PlanRunning, "nothing has been copied")

		c.must(controller.Unfence(c.img(), c.member(4)))
		c.run(time.Minute)
		if plan := c.img().BalancePlan(); !plan.Running() || plan.Goal != image.Rebuild {
			c.t.Errorf("the plan is %+v, want a rebuild", plan)
		}
	})
}

func TestADrainThatCouldNeverEndIsRefused(t *testing.T) {
	simulate(t, nil, [][]int32{{1, 2, 3}}, func(c *cluster) {
		c.fence(2, 3)
		_, err := c.Describe(c.ctx, private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: []int32{1}})
		if err == nil || !strings.Contains(err.Error(), "broker 2 is down") {
			c.t.Errorf("draining the only replica that runs gave %v", err)
		}
		if _, err := c.Describe(c.ctx, private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: []int32{1, 2}}); err != nil {
			c.t.Errorf("draining a broker that is down with it gave %v", err)
		}
	})
}

func TestAtTheFirstFormatLevelAPlanIsShownAndNothingIsStored(t *testing.T) {
	simulate(t, automatic(), [][]int32{{1, 2}, {1, 2}, {1, 2}}, func(c *cluster) {
		c.must([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: 1}}, nil)
		before := c.img().Index()
		c.run(3 * time.Minute)

		described, err := c.Describe(c.ctx, private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: []int32{1}})
		if err != nil || len(described.Preview.Moves) != 3 || !strings.Contains(described.AutomaticNote, "klamm cluster upgrade") {
			c.t.Fatalf("got %+v, %v", described, err)
		}
		_, err = c.Alter(c.ctx, private.AlterBalanceArgs{Start: described.Preview.ID})
		if !errors.Is(err, kerr.UnsupportedVersion) || !strings.Contains(err.Error(), "klamm cluster upgrade") {
			c.t.Errorf("the start gave %v", err)
		}
		if c.img().Index() != before {
			c.t.Errorf("the metadata went from index %d to %d", before, c.img().Index())
		}
	})
}
