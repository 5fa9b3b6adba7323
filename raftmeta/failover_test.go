package raftmeta

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// eachRole runs a test once against the controller and once against a follower.
func eachRole(t *testing.T, test func(c *cluster, victim int32)) {
	for _, role := range []string{"controller", "follower"} {
		t.Run(role, func(t *testing.T) {
			threeNodes(t, func(c *cluster) {
				c.create(1, "t")
				victim, others := c.roles()
				if role == "follower" {
					victim = others[0]
				}
				test(c, victim)
			})
		})
	}
}

// freezeDisk blocks a node's next write, and so Raft's main loop, until the returned function is called.
func freezeDisk(n *testNode) (thaw func()) {
	thawed := make(chan struct{})
	n.disk.stores.SetHook(func() error {
		n.disk.stores.SetHook(nil)
		<-thawed
		return nil
	})
	return sync.OnceFunc(func() { close(thawed) })
}

func (c *cluster) wantNoFencing() {
	c.Helper()
	for _, n := range c.all {
		if strings.Contains(n.logs.String(), "fencing a broker") {
			c.Fatalf("node %d fenced a broker", n.self.NodeID)
		}
	}
}

func TestKilledBrokerIsFencedWithoutATimeout(t *testing.T) {
	eachRole(t, func(c *cluster, victim int32) {
		d := c.kill(victim)
		c.within(quorum.SuccessionDelay/2, "it is fenced", c.fenced(victim))
		_, others := c.roles()
		for _, p := range c.nodes[others[0]].image().Topic("t").Partitions {
			if c.nodes[p.Leader] == nil {
				c.Fatalf("a partition is led by %d", p.Leader)
			}
		}
		// Long enough for Raft's own retries to back off to their limit.
		time.Sleep(25 * time.Second)
		c.within(quorum.ElectionTimeout/2, "it has rejoined", c.start(victim, d).done)
		c.settle()
	})
}

func TestSecondSurvivorWinsWhenTheFirstIsBehind(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, others := c.roles()
		rule := c.net.Intercept(func(p simnet.Packet) simnet.Verdict {
			if p.To == hostName(others[0]) && strings.Contains(string(p.Data), "ahead") {
				return simnet.Drop
			}
			return simnet.Pass
		})
		c.create(others[1], "ahead")
		c.kill(controller)
		rule.Release()
		c.within(quorum.ElectionTimeout/2, "it is fenced", c.fenced(controller))
		if winner, _ := c.roles(); winner != others[1] {
			c.Fatalf("node %d won without the last entry", winner)
		}
	})
}

func TestSilentBrokerIsFencedAfterItsLeaseHasLapsed(t *testing.T) {
	eachRole(t, func(c *cluster, victim int32) {
		n := c.nodes[victim]
		epoch := n.session.Broker().Epoch
		least, most := 450*time.Millisecond, 850*time.Millisecond
		if n.ControllerID() == victim {
			// It has named no witnesses to its successor.
			least, most = 2500*time.Millisecond, 3500*time.Millisecond
		}
		time.Sleep(time.Second)
		n.host.Pause()
		took := c.until("it is fenced", c.fenced(victim))
		if took < least || took > most || n.LeaseValid() {
			c.Fatalf("fenced after %v, with LeaseValid %v", took, n.LeaseValid())
		}
		n.host.Resume()
		c.settle()
		if got := n.image().Broker(victim).Epoch; got != epoch {
			c.Fatalf("its epoch went from %d to %d", epoch, got)
		}
	})
}

func TestRestartNeedNotWaitForTheOldLease(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		_, others := c.roles()
		epoch := c.nodes[others[0]].session.Broker().Epoch
		n := c.start(others[0], c.end(others[0], (*simnet.Host).PowerOff))
		c.within(quorum.ElectionTimeout/2, "it has rejoined", n.done)
		c.settle()
		if n.session.Broker().Epoch <= epoch {
			c.Fatalf("its epoch went from %d to %d", epoch, n.session.Broker().Epoch)
		}
	})
}

func TestLateRegistrationCannotDisplaceItsSuccessor(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		leader, others := c.roles()
		id := others[0]
		dead := c.nodes[id].peers.Identity()
		late := &rpc.Request{Replaces: c.nodes[id].session.Broker().Epoch, Register: &controller.Registration{
			ID: id, Incarnation: randomID(), DirectoryID: dead.DirectoryID, Features: image.SupportedFeatures(),
		}}
		dead.Incarnation = late.Register.Incarnation
		successor := c.start(id, c.kill(id))
		c.settle()
		// Out of reach, the successor cannot answer for itself when the controller looks for a rival.
		successor.host.Pause()
		c.nodes[leader].handle(c.ctx(), late, dead)
		successor.host.Resume()
		if c.nodes[leader].image().Broker(id).Incarnation != successor.incarnation {
			c.Fatal("the dead process is registered")
		}
	})
}

func TestStalledDisksFenceNobody(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, _ := c.roles()
		for _, n := range c.nodes {
			time.AfterFunc(8*time.Second, freezeDisk(n))
		}
		c.create(controller, "slow")
		time.Sleep(5 * time.Second)
		c.settle()
		c.wantNoFencing()
	})
}

// A sole voter cannot be deposed, so only its own care keeps it from fencing everyone when it wakes.
func TestStalledControllerFencesNobody(t *testing.T) {
	simulate(t, 1, func(c *cluster) {
		c.startAll(1)
		c.start(2, newDisk(), listenOn(":9093"))
		c.settle()
		n := c.nodes[1]
		n.host.Pause()
		paused, thaw := time.Now(), freezeDisk(n)
		time.AfterFunc(10*time.Second, func() {
			// Timers have gone on firing, which they do not in a process that stands still.
			n.active.Load().leases.ForgivePause(paused)
			thaw()
		})
		time.AfterFunc(10*time.Second+liveness.CheckInterval, n.host.Resume)
		c.create(1, "t")
		if !n.LeaseValid() {
			c.Fatal("a sole voter's lease lapsed")
		}
		time.Sleep(5 * time.Second)
		c.wantNoFencing()
	})
}

func TestControllerWithAHungDiskIsReplacedAndStops(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, others := c.roles()
		n := c.nodes[controller]
		defer freezeDisk(n)()
		c.create(others[0], "t")
		time.Sleep(raftstore.HungWrite - 2*raftstore.SlowWrite)
		if err := c.failure(n); !strings.Contains(err.Error(), "hung") {
			c.Fatal(err)
		}
	})
}

func TestFailedWriteStopsTheNode(t *testing.T) {
	eachRole(t, func(c *cluster, victim int32) {
		n, broken := c.nodes[victim], errors.New("input/output error")
		var writes atomic.Int32
		n.disk.stores.SetHook(func() error {
			if writes.Add(1) == 1 {
				return broken
			}
			return nil
		})
		delete(c.nodes, victim)
		c.create(victim%3+1, "after")
		if err := c.failure(n); !errors.Is(err, broken) || n.LeaseValid() {
			c.Fatalf("stopped with %v, and LeaseValid %v", err, n.LeaseValid())
		}
		c.within(quorum.ElectionTimeout, "it is fenced", c.fenced(victim))
		time.Sleep(5 * time.Second)
		if writes.Load() != 1 {
			c.Fatalf("%d writes followed the one that failed", writes.Load()-1)
		}
	})
}

// With Raft's heartbeat fast path on, the successor's heartbeat would raise the
// stalled leader's term behind its back, and its next entry would carry that term.
func TestDeposedLeaderKeepsItsTermUntilItsLoopRuns(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, others := c.roles()
		old := c.nodes[controller]
		term := old.quorum.Raft().CurrentTerm()
		thaw := freezeDisk(old)
		defer thaw()
		created := make(chan error, 1)
		go func() { created <- createTopic(c.ctx(), old.Node, "stalled", 1) }()
		c.until("there is a successor", func() bool { id := c.nodes[others[0]].ControllerID(); return id != controller && id != -1 })
		c.create(others[0], "successor")
		time.Sleep(time.Second)
		if got := old.quorum.Raft().CurrentTerm(); got != term {
			c.Fatalf("the stalled leader's term went from %d to %d", term, got)
		}
		thaw()
		if err := <-created; err != nil {
			c.Fatal(err)
		}
		c.settle()
	})
}

// loseController runs a request whose entry reaches the followers, while the controller never hears that it did.
func (c *cluster) loseController(request func(*testNode) error) {
	c.Helper()
	controller, others := c.roles()
	n := c.nodes[others[0]]
	last := n.stores.LastStored()
	for _, id := range others {
		c.nodes[id].disk.stores.SetHook(func() error {
			c.net.Cut(hostName(id), hostName(controller))
			c.nodes[id].disk.stores.SetHook(nil)
			return nil
		})
	}
	if err := request(n); err != nil {
		c.Fatal(err)
	}
	if n.ControllerID() == controller || n.stores.LastStored() == last {
		c.Fatal("the controller did not change under the request")
	}
	c.net.HealAll()
	c.settle()
}

func TestRequestsInFlightSurviveTheController(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.loseController(func(n *testNode) error { return createTopic(c.ctx(), n.Node, "once", 3) })
		if got := c.nodes[1].image().PartitionCount(); got != 3 {
			c.Fatalf("there are %d partitions, want 3", got)
		}
		var first, count int64
		c.loseController(func(n *testNode) (err error) {
			first, count, err = n.AllocateProducerIDs(c.ctx())
			return err
		})
		next, _, err := c.nodes[1].AllocateProducerIDs(c.ctx())
		if err != nil || first != count || next != first+count {
			c.Fatalf("blocks of %d begin at %d and %d (%v), want the lost one skipped and none shared", count, first, next, err)
		}
	})
}

func TestWaitingRequestsShareEntries(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		const requests = 60
		before := c.nodes[1].image().Index()
		var wg sync.WaitGroup
		ctx := c.ctx()
		for i := range int32(requests) {
			wg.Go(func() {
				if err := createTopic(ctx, c.nodes[i%3+1].Node, fmt.Sprint("t", i), 3); err != nil {
					c.Error(err)
				}
			})
		}
		wg.Wait()
		c.settle()
		img := c.nodes[1].image()
		if img.PartitionCount() != 3*requests || img.Index()-before > requests/4 {
			c.Fatalf("%d partitions in %d entries", img.PartitionCount(), img.Index()-before)
		}
	})
}

func TestHandOver(t *testing.T) {
	eachRole(t, func(c *cluster, victim int32) {
		n := c.nodes[victim]
		if err := n.HandOver(c.ctx()); err != nil {
			c.Fatal(err)
		}
		for _, p := range n.image().Topic("t").Partitions {
			if p.Leader == victim || len(p.ISR) != 2 {
				c.Fatalf("after the hand-over a partition is %+v", p)
			}
		}
		other := c.nodes[victim%3+1]
		c.within(quorum.ElectionTimeout/5, "another node is the controller", func() bool {
			return other.ControllerID() != victim && other.ControllerID() != -1
		})
	})
}

func TestHandOverWithoutAQuorumIsBounded(t *testing.T) {
	for name, test := range map[string]struct {
		how   func(*simnet.Host)
		limit time.Duration
	}{
		"known dead": {(*simnet.Host).Kill, quorum.ElectionTimeout / 5},
		"silent":     {(*simnet.Host).PowerOff, lifecycle.HandOverTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			threeNodes(t, func(c *cluster) {
				controller, others := c.roles()
				c.end(others[0], test.how)
				c.end(others[1], test.how)
				began := time.Now()
				if err := c.nodes[controller].HandOver(context.Background()); err == nil || time.Since(began) > test.limit {
					c.Fatalf("HandOver returned %v after %v", err, time.Since(began))
				}
			})
		})
	}
}

func TestIdleClusterWritesNothingAndSaysLittle(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		time.Sleep(2 * reconcileInterval)
		var writes, packets atomic.Int32
		for _, n := range c.nodes {
			n.disk.stores.SetHook(func() error { writes.Add(1); return nil })
		}
		c.net.Intercept(func(simnet.Packet) simnet.Verdict { packets.Add(1); return simnet.Pass })
		time.Sleep(10 * time.Second)
		if writes.Load() != 0 || packets.Load() > 1500 {
			c.Fatalf("%d writes and %d packets in ten idle seconds", writes.Load(), packets.Load())
		}
	})
}

// A heartbeat that was under way at the failure may still be granted a lease.
func TestFailedNodeHoldsNoLease(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		n := c.nodes[1]
		n.fail(errors.New("broken"))
		if err := <-n.fatal; !strings.Contains(err.Error(), "broken") {
			c.Fatalf("the node failed with %v", err)
		}
		n.lease.Extend(time.Now(), time.Minute)
		if n.LeaseValid() {
			c.Fatal("a node that has failed counts on its lease")
		}
	})
}
