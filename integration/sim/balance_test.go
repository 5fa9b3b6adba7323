//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// ballastBytes is the size of a record that is written only to take up room.
	ballastBytes = 16 << 10
	// rebuildDelay stands for the 15 minutes of auto.balance.rebuild.delay.ms.
	rebuildDelay = 8 * time.Second
)

// balanceSettings make the controller look every second, and copies take several fetches.
func balanceSettings() settings {
	return settings{
		"auto.balance.interval.ms": "1000", "auto.balance.rebuild.delay.ms": fmt.Sprint(rebuildDelay.Milliseconds()),
		"replica.fetch.max.bytes": "20000", "log.free.space.floor.bytes": "0",
	}
}

func (c *cluster) setForCluster(configs settings) {
	c.t.Helper()
	administer(c, 1, setConfigRequest(kmsg.ConfigResourceTypeBroker, "", configs), func(resp *kmsg.IncrementalAlterConfigsResponse) error {
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	})
}

// addBallast writes that many records of ballastBytes to a partition, each in a batch of its own.
func (c *cluster) addBallast(client *kgo.Client, p partition, records int) {
	c.t.Helper()
	for range records {
		w := c.history.Send(history.Write{Producer: "ballast", Partition: p, Key: "k"})
		r := &kgo.Record{
			Topic: p.Topic, Partition: p.Index, Key: []byte(w.Key), Value: []byte(w.ID + strings.Repeat(".", ballastBytes)),
			Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(w.ID)}},
		}
		c.must("write", client.ProduceSync(c.ctx, r).FirstErr())
		c.history.Ack(w, r.Offset)
	}
}

func (c *cluster) ballastClient() *kgo.Client {
	return c.newClient("ballast", kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))
}

func (n *node) describeBalance(args private.DescribeBalanceArgs) (private.Balance, error) {
	resp, err := askWithin[*private.Response[private.DescribeBalanceArgs, private.Balance]](
		n, 10*time.Second, 0, &private.DescribeBalance{Args: args})
	if err != nil {
		return private.Balance{}, err
	}
	return resp.Result, resp.Err()
}

func (n *node) alterBalance(args private.AlterBalanceArgs) error {
	resp, err := askWithin[*private.Response[private.AlterBalanceArgs, struct{}]](n, 10*time.Second, 0, &private.AlterBalance{Args: args})
	if err != nil {
		return err
	}
	return resp.Err()
}

// startPlan does what klamm cluster rebalance or drain does, and does not wait.
func (n *node) startPlan(goal private.DescribeBalanceArgs, throttle int64) error {
	described, err := n.describeBalance(goal)
	if err != nil {
		return err
	}
	return n.alterBalance(private.AlterBalanceArgs{Start: described.Preview.ID, Throttle: throttle})
}

// awaitBalance returns the first description that is ok.
func (n *node) awaitBalance(what string, ok func(private.Balance) bool) (b private.Balance) {
	n.c.t.Helper()
	n.c.eventually(what, func() (err error) {
		time.Sleep(4 * pollInterval)
		b, err = n.describeBalance(private.DescribeBalanceArgs{})
		return errors.Join(err, unless(ok(b), "it is %+v, with the plan %+v", b, b.Plan))
	})
	return b
}

func planIs(state string) func(private.Balance) bool {
	return func(b private.Balance) bool { return b.Plan != nil && b.Plan.State == state }
}

func noteSays(text string) func(private.Balance) bool {
	return func(b private.Balance) bool { return strings.Contains(b.AutomaticNote, text) }
}

// logBytes is the size of the segments on the node's disk.
func (n *node) logBytes() (sum float64) {
	resp, err := ask[*kmsg.DescribeLogDirsResponse](n, 4, &kmsg.DescribeLogDirsRequest{})
	n.c.must("describe the logs", err)
	for _, t := range resp.Dirs[0].Topics {
		for _, p := range t.Partitions {
			sum += float64(p.Size)
		}
	}
	return sum
}

// assignment returns the replicas of every partition.
func (n *node) assignment() map[partition][]int32 {
	states, err := n.states()
	n.c.must("describe", err)
	replicas := map[partition][]int32{}
	for p, s := range states {
		replicas[p] = s.Replicas
	}
	return replicas
}

// expectStill fails if any replica moves within d.
func (n *node) expectStill(d time.Duration) {
	n.c.t.Helper()
	before := n.assignment()
	for deadline := time.Now().Add(d); time.Now().Before(deadline); time.Sleep(time.Second) {
		now := n.assignment()
		n.c.expect(reflect.DeepEqual(before, now), "the replicas went from %v to %v", before, now)
	}
}

func TestSkewedTopicsConvergeThroughAFailoverAndThenStayStill(t *testing.T) {
	simulateNodes(t, 4, balanceSettings(), func(c *cluster) {
		a, b, z, fresh := c.nodes[0], c.nodes[1], c.nodes[2], c.nodes[3]
		large := c.createTopic("large", nil, slices.Repeat([][]*node{{a, b}}, 6)...)
		small := c.createTopic("small", nil, slices.Repeat([][]*node{{a, z}, {z, b}}, 6)...)
		client := c.ballastClient()
		defer client.Close()
		for i, p := range large {
			c.addBallast(client, p, 8+4*i)
		}
		for i, p := range small {
			c.addBallast(client, p, 1+i%4)
		}
		l := c.newLoad()
		l.producer(200*time.Millisecond, slices.Concat(large, small)...)
		l.consumer(true, large...)

		c.setForCluster(settings{"auto.balance.enable": "true", "auto.balance.throttle.bytes.per.second": "200000"})
		first := fresh.awaitBalance("copying has begun", func(b private.Balance) bool { return b.Moving > 0 && b.Plan.Copied > 0 }).Plan
		controller := c.controller()
		controller.kill()
		c.others(controller)[0].awaitBalance("the next controller has the plan", func(b private.Balance) bool {
			return b.Plan.ID == first.ID && b.Plan.State == private.PlanRunning
		})
		controller.start()
		controller.awaitServing()

		last := fresh.awaitBalance("the cluster is even", noteSays("no move")).Plan
		c.expect(last.ID == first.ID && last.Done == first.Moves, "the plan %+v was followed by %+v", first, last)
		sizes := []float64{a.logBytes(), b.logBytes(), z.logBytes(), fresh.logBytes()}
		c.expect(slices.Max(sizes) <= 1.1*slices.Min(sizes), "the disks hold %v", sizes)
		fresh.expectStill(6 * time.Second)
		l.stop()
	})
}

func TestAFillingDiskIsRelievedAndAUsersPlacementIsKept(t *testing.T) {
	simulate(t, balanceSettings(), func(c *cluster, a, b, z *node) {
		partitions := c.createTopic("t", nil, slices.Repeat([][]*node{{a}, {b}, {z}}, 5)...)
		client := c.ballastClient()
		defer client.Close()
		for _, p := range partitions {
			c.addBallast(client, p, 4)
		}
		c.setForCluster(settings{"auto.balance.enable": "true"})
		described := b.awaitBalance("the cluster is even", noteSays("no move"))
		c.expect(described.Plan == nil, "an even cluster got the plan %+v", described.Plan)

		// The user names the broker that a partition is on, which pins it there.
		c.reassign(partitions[0], a)
		disk, before := a.running().disk, a.logBytes()
		disk.SetCapacity(disk.Used() + int64(before/10))
		b.awaitBalance("the disk is relieved", planIs(private.PlanDone))
		c.eventually("the logs are gone", func() error {
			return unless(a.logBytes() < 0.7*before, "%v of %v are left", a.logBytes(), before)
		})
		c.expect(sameNodes(b.assignment()[partitions[0]], a), "the pinned partition has moved")
		b.awaitBalance("the cluster is even", noteSays("no move"))
		b.expectStill(3 * time.Second)
	})
}

func TestReplicasOfAGoneBrokerAreRebuiltUnlessOneMayBeTheLast(t *testing.T) {
	simulateNodes(t, 4, balanceSettings(), func(c *cluster) {
		a, b, z, gone := c.nodes[0], c.nodes[1], c.nodes[2], c.nodes[3]
		shared, last := c.createPartition("shared", nil, gone, a, b), c.createPartition("last", nil, gone, z)
		producer := c.newProducer()
		producer.write(shared, "key")
		// The other replica of this one is running, and lacks a record that was acknowledged.
		stall := c.hold(func(p packet) bool { return p.is(kmsg.Fetch) && !p.Reply && p.between(z, gone) })
		sleep(c.ctx, fetchWait+pollInterval)
		producer.write(last, "key")
		c.awaitISR(last, gone)

		gone.kill()
		stall.Release()
		c.setForCluster(settings{"auto.balance.enable": "true"})
		a.expectStill(rebuildDelay - 2*time.Second)
		plan := a.awaitBalance("the replicas are rebuilt", planIs(private.PlanDone)).Plan
		c.expect(plan.Goal == private.GoalRebuild, "the plan was %+v", plan)
		c.awaitISR(shared, a, b, z)
		a.awaitBalance("the rest is explained", noteSays("no leader to copy from"))
		c.expect(sameNodes(a.assignment()[last], z, gone), "the last copy was given up")
		c.setForCluster(settings{"auto.balance.enable": "false"})
	})
}

func TestNothingIsRebuiltWithoutAMajorityOfHealthyBrokers(t *testing.T) {
	simulateNodes(t, 4, balanceSettings(), func(c *cluster) {
		a, b, z, fourth := c.nodes[0], c.nodes[1], c.nodes[2], c.nodes[3]
		p := c.createPartition("t", nil, a, fourth)
		z.kill()
		fourth.kill()
		c.setForCluster(settings{"auto.balance.enable": "true"})
		b.awaitBalance("the controller waits", noteSays("more than half"))
		a.expectStill(rebuildDelay + 3*time.Second)

		z.start()
		c.awaitState(p, "the replica is rebuilt", func(s state) bool { return len(s.ISR) == 2 && !slices.Contains(s.Replicas, fourth.id) })
		c.setForCluster(settings{"auto.balance.enable": "false"})
	})
}

func TestADrainEndsThoughWritesOutrunItsThrottle(t *testing.T) {
	simulate(t, balanceSettings(), func(c *cluster, a, b, z *node) {
		const backlog, throttle = 20, 4 * ballastBytes
		p := c.createPartition("t", nil, a, z)
		client := c.ballastClient()
		defer client.Close()
		c.addBallast(client, p, backlog)

		c.must("drain", a.startPlan(private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: ids(z)}, throttle))
		began, expected := time.Now(), backlog*ballastBytes*time.Second/throttle
		for slices.Contains(a.mustState(p).Replicas, z.id) {
			c.expect(time.Since(began) < 2*expected, "the move has not ended after %v", time.Since(began))
			c.addBallast(client, p, 1) // This is over twice the throttle.
			time.Sleep(100 * time.Millisecond)
		}
		c.expect(time.Since(began) > expected*7/10, "the move took %v, where the throttle allows %v", time.Since(began), expected)

		c.createTopic("later", nil)
		replicas := slices.Concat(slices.Collect(maps.Values(a.assignment()))...)
		c.expect(!slices.Contains(replicas, z.id) && slices.Contains(replicas, b.id), "the replicas are on %v", replicas)
	})
}

// balancing has an operator ask for a rebalance, or turns automatic balancing on for a while. Either may well be refused.
func (p planner) balancing() fault {
	i, automatic := p.IntN(p.nodes), p.IntN(2) == 0
	if !automatic {
		return p.onNetwork("rebalance", func(w *mixedLoad) {
			w.background(func() error {
				return w.nodes[i].startPlan(private.DescribeBalanceArgs{Goal: private.GoalRebalance}, 100_000)
			})
		}, func(*mixedLoad) {})
	}
	set := func(on bool) func(*mixedLoad) {
		return func(w *mixedLoad) {
			req := setConfigRequest(kmsg.ConfigResourceTypeBroker, "", settings{
				"auto.balance.enable": fmt.Sprint(on), "auto.balance.interval.ms": "1000", "auto.balance.rebuild.delay.ms": "1000",
			})
			w.background(func() error {
				_, err := ask[kmsg.Response](w.nodes[i], 1, req)
				return err
			})
		}
	}
	f := p.onNetwork("automatic balancing", set(true), set(false))
	f.at, f.lasts = 0, faultWindow+f.lasts
	return f
}

// awaitNoPlan turns automatic balancing off, in case a fault lost the request for that, and waits until nothing moves.
func (c *cluster) awaitNoPlan() {
	c.t.Helper()
	c.setForCluster(settings{"auto.balance.enable": "false"})
	c.nodes[0].awaitBalance("no plan runs", func(b private.Balance) bool { return !planIs(private.PlanRunning)(b) && b.Moving == 0 })
}
