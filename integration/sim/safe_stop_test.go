//go:build synctests

package sim

import (
	"bytes"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/peer"
)

const stopWait = time.Minute

func waitingToStop() settings { return settings{"controlled.shutdown.wait.ms": "60000"} }

func stillRunning(nodes ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n.running() == nil })
}

func (c *cluster) expectRunning(d time.Duration, nodes ...*node) {
	c.t.Helper()
	c.throughout(d, "the needed brokers serve on", func() error {
		return unless(len(stillRunning(nodes...)) == len(nodes), "of %v, only %v run", nodes, stillRunning(nodes...))
	})
}

func (c *cluster) awaitRunning(limit time.Duration, count int, among ...*node) []*node {
	c.t.Helper()
	c.within(limit, "brokers have left", func() error {
		return unless(len(stillRunning(among...)) <= count, "%v run", stillRunning(among...))
	})
	c.expect(len(stillRunning(among...)) == count, "of %v, only %v run", among, stillRunning(among...))
	return stillRunning(among...)
}

func TestOfTwoBrokersStoppedAtOnceOneWaitsForTheOther(t *testing.T) {
	for name, size := range map[string]int{"for the quorum": 3, "for a partition": 5} {
		t.Run(name, func(t *testing.T) {
			simulateNodes(t, size, waitingToStop(), func(c *cluster) {
				controller := c.controller()
				pair := c.others(controller)[size-3:]
				replicas := []*node{controller}
				if size == 5 {
					replicas = append(replicas, pair...)
				}
				p := c.createPartition("t", nil, replicas...)

				// Each has found it safe by its own metadata before the controller hears from either.
				rule := c.hold(func(p packet) bool { return p.channel == peer.Control && bytes.Contains(p.Data, []byte(`"HandOver"`)) })
				pair[0].signalStop()
				pair[1].signalStop()
				c.eventually("both have asked", func() error { return unless(rule.Matched() == 2, "%d have", rule.Matched()) })
				rule.Release()

				second := c.awaitRunning(3*time.Second, 1, pair...)[0]
				c.expectRunning(20*time.Second, second)
				c.newProducer().write(p, "key")
				c.createPartition("quorum", nil, controller)

				pair[1-slices.Index(pair, second)].start()
				c.awaitRunning(10*time.Second, 0, second)
				c.newProducer().write(p, "key")
			})
		})
	}
}

func TestStoppingBrokerWaitsForAFollowerOfTheOffsetsTopic(t *testing.T) {
	simulate(t, waitingToStop(), func(c *cluster, a, b, z *node) {
		a.stop()
		a.http = "0.0.0.0:8092"
		c.heal()
		p := c.createPartition("t", nil, b)
		g := c.newGroup("g")
		g.mustCommit(p, 1)
		for index := range int32(2) {
			c.moveLeader(partition{Topic: systopic.Offsets, Index: index}, a, b, z)
		}
		a.expectPage("/metrics", http.StatusOK, "\nklamm_controlled_shutdown_wait_seconds 0\n")

		// The quorum is whole again, but z has yet to catch up.
		z.stop()
		rule := c.stallFollower(z)
		z.start()
		z.awaitServing()
		a.signalStop()
		time.Sleep(20 * time.Second)
		c.expect(a.running() != nil, "%v has left", a)
		a.expectPage("/metrics", http.StatusOK, "\nklamm_controlled_shutdown_wait_seconds 20")
		a.expectPage("/readyz", http.StatusServiceUnavailable, "stopping: serving on until that is safe")
		a.expectPage("/healthz", http.StatusOK, "ok")
		c.must("commit on the broker that waits", g.commit(a, p, 2))
		c.expect(c.journal.has(a, "min.insync.replicas: 2, such as __consumer_offsets-"), "the log does not say what it waits for")

		rule.Release()
		c.awaitRunning(10*time.Second, 0, a)
		g.mustCommit(p, 3)
	})
}

func TestWholeClusterStopsWhenTheWaitIsOver(t *testing.T) {
	simulate(t, waitingToStop(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		c.newProducer().write(p, "key")
		deadline := time.Now().Add(stopWait)
		for _, n := range c.nodes {
			n.signalStop()
		}
		rest := c.awaitRunning(5*time.Second, 2, a, b, z)
		c.expectRunning(time.Until(deadline)-time.Second, rest...)
		c.awaitRunning(7*time.Second, 0, rest...)
		c.expect(c.journal.has(rest[0], "the wait is over"), "%v gave no warning", rest[0])
	})
}

func TestSecondCloseWaitsWithTheFirst(t *testing.T) {
	simulate(t, waitingToStop(), func(c *cluster, a, _, z *node) {
		z.stop()
		a.signalStop()
		c.expectRunning(time.Second, a)
		closed := c.background(a.running().broker.Load().Close)
		c.expectRunning(20*time.Second, a)

		z.start()
		c.awaitRunning(10*time.Second, 0, a)
		c.must("the second Close", <-closed)
	})
}

func TestNobodyWaitsForWhatCanNeverBeSafe(t *testing.T) {
	for name, size := range map[string]int{"a lone broker": 1, "a cluster": 3} {
		t.Run(name, func(t *testing.T) {
			simulateNodes(t, size, waitingToStop(), func(c *cluster) {
				n := c.nodes[0]
				c.createPartition("single", nil, n)
				c.createPartition("strict", settings{"min.insync.replicas": "3"}, c.nodes...)
				n.signalStop()
				c.awaitRunning(3*time.Second, 0, n)
			})
		})
	}
}
