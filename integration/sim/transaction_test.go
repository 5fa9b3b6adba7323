//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// inBothProtocols runs a test with and without an epoch bump for each transaction.
func inBothProtocols(t *testing.T, test func(c *cluster, bumpsEpoch bool)) {
	for version, bumpsEpoch := range map[int]bool{1: false, 2: true} {
		t.Run(fmt.Sprint("transaction.version=", version), func(t *testing.T) {
			simulateNodes(t, 3, nil, func(c *cluster) { test(c, bumpsEpoch) })
		})
	}
}

func TestLateTransactionalWriteIsRefused(t *testing.T) {
	delays := map[string]func(packet) bool{
		"before its check": func(p packet) bool { return p.is(kmsg.Produce) && !p.Reply },
		"after its check":  func(p packet) bool { return p.is(kmsg.AddPartitionsToTxn) && p.Reply && p.Port == peerPort },
	}
	for name, delay := range delays {
		t.Run(name, func(t *testing.T) {
			inBothProtocols(t, func(c *cluster, bumpsEpoch bool) {
				producer := c.newTransactor("id", bumpsEpoch)
				coordinator := producer.coordinator()
				replicas := append(c.others(coordinator), coordinator)
				leader, partitions := replicas[0], c.createTopic("t", nil, replicas, replicas)
				p, other := partitions[0], partitions[1]
				producer.begin(p, other)
				producer.write(other, "key")

				held := c.hold(delay)
				late := producer.batch(p, "key")
				outcome := late.sendInBackground(leader)
				c.awaitMatch("the write is held", held)
				producer.abort()
				leader.awaitStable(other, 2)
				time.Sleep(pollInterval) // for the other marker, if there is one
				held.Release()

				c.expectError("the late write", <-outcome, kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.InvalidProducerEpoch)
				c.expect(!leader.holds(late), "the late write was appended")
				leader.awaitStable(p, 0)
			})
		})
	}
}

func TestPreparedTransactionCommitsOnceThroughCoordinatorCrashes(t *testing.T) {
	inBothProtocols(t, func(c *cluster, bumpsEpoch bool) {
		producer, g := c.newTransactor("id", bumpsEpoch), c.newGroup("g")
		g.expectCommitted(c.createPartition("input", nil, c.nodes...), -1)
		// Brokers that join now host no coordinator, so every marker crosses the network.
		x, y := c.addNode(), c.addNode()
		c.heal()
		partitions := c.createTopic("t", nil, []*node{x, y}, []*node{y, x})
		input, onX, onY := partition{Topic: "input"}, partitions[0], partitions[1]
		producer.begin(onX, onY)
		producer.write(onX, "key")
		producer.write(onY, "key")
		producer.commitOffset(g, input, 7)

		var blockX, blockY atomic.Bool
		blockX.Store(true)
		blockY.Store(true)
		markers := c.hold(func(p packet) bool {
			return p.is(kmsg.WriteTxnMarkers) && !p.Reply && (p.To == x.name && blockX.Load() || p.To == y.name && blockY.Load())
		})
		first := producer.coordinator()
		producer.commit()
		c.eventually("both markers are held", func() error { return unless(markers.Matched() >= 2, "they are not") })
		first.kill()
		blockX.Store(false)
		x.awaitStable(onX, 2)
		second := producer.coordinator()
		first.start()
		first.awaitReady()
		y.expectWatermark(onY, 1)
		second.kill()
		blockY.Store(false)
		y.awaitStable(onY, 2)
		g.expectCommitted(input, 7)

		producer.begin(onX, onY)
		firstOnX, firstOnY := producer.batch(onX, "key").deliver(), producer.batch(onY, "key").deliver()
		markers.Release()
		c.throughout(time.Second, "old markers leave the next transaction open", func() error {
			_, stableX := x.bounds(onX)
			_, stableY := y.bounds(onY)
			return unless(stableX == firstOnX && stableY == firstOnY, "the last stable offsets are %d and %d", stableX, stableY)
		})
		producer.abort()
	})
}

func TestLateCopyOfAMarkerDoesNotEndTheNextTransaction(t *testing.T) {
	inBothProtocols(t, func(c *cluster, bumpsEpoch bool) {
		producer := c.newTransactor("id", bumpsEpoch)
		coordinator := producer.coordinator()
		replicas := append(c.others(coordinator), coordinator)
		leader, p := replicas[0], c.createPartition("t", nil, replicas...)
		producer.begin(p)
		producer.write(p, "key")

		// The coordinator gives up on the first copy and sends another.
		var seen atomic.Bool
		firstCopy := c.hold(func(p packet) bool { return p.is(kmsg.WriteTxnMarkers) && !p.Reply && !seen.Swap(true) })
		producer.commit()
		leader.awaitStable(p, 2)
		c.awaitMatch("a marker is held", firstCopy)

		producer.begin(p)
		open := producer.batch(p, "key").deliver()
		firstCopy.Release()
		c.throughout(time.Second, "the next transaction stays open", func() error {
			_, lastStable := leader.bounds(p)
			return unless(lastStable == open, "the last stable offset is %d, want %d", lastStable, open)
		})
		producer.abort()
	})
}

func TestFencedProducerLeavesNothingVisible(t *testing.T) {
	inBothProtocols(t, func(c *cluster, bumpsEpoch bool) {
		leader, p := c.nodes[0], c.createPartition("t", settings{"segment.ms": "100"}, c.nodes...)
		zombie := c.newTransactor("id", bumpsEpoch)
		zombie.begin(p)
		for range 3 {
			zombie.write(p, "key", "key")
			time.Sleep(200 * time.Millisecond)
		}

		successor := c.newTransactor("id", bumpsEpoch)
		c.expectError("the zombie's write", zombie.batch(p, "key").try(leader), kerr.InvalidProducerEpoch)
		c.expectError("the zombie's commit", zombie.endOn(zombie.coordinator(), true), kerr.ProducerFenced)
		c.history.Aborted(zombie.txn)
		successor.begin(p)
		want := successor.write(p, "key").writes[0].ID
		successor.commit()

		for _, n := range c.nodes {
			end := n.awaitStable(p, 9)
			for from := range int64(6) {
				records, _, err := n.read(p, from, end, readCommitted)
				c.expect(err == nil && len(records) == 1 && records[0].ID == want, "from offset %d %v serves %v: %v", from, n, records, err)
			}
		}
	})
}

func TestNewGroupCoordinatorNeverAnswersFromPartOfItsLog(t *testing.T) {
	inBothProtocols(t, func(c *cluster, bumpsEpoch bool) {
		p := c.createPartition("t", nil, c.nodes...)
		evicted, member := c.newGroup("g"), c.newGroup("g")
		evicted.join(5 * time.Minute)
		evicted.mustCommit(p, 50)
		member.join(5 * time.Minute) // the first does not rejoin in time
		old := member.mustCommit(p, 100)
		producer := c.newTransactor("id", bumpsEpoch)
		producer.begin()
		producer.commitOffset(member, p, 200)

		var slow atomic.Bool
		slow.Store(true)
		for _, n := range c.others(old) {
			n.running().onDisk(func(op vfs.Op) error {
				for op.Kind == vfs.OpRead && strings.Contains(op.Path, systopic.Offsets) && slow.Load() && sleep(c.ctx, pollInterval) {
				}
				return nil
			})
		}
		old.kill()
		loading := c.onCoordinator(groupKey, "g", func(n *node) error {
			offset, err := member.fetch(n, p, false)
			c.expect(err != nil, "%v answered %d without reading its log", n, offset)
			return unless(isAny(err, kerr.CoordinatorLoadInProgress), "%v", err)
		})
		c.expect(evicted.commit(loading, p, 60) != nil, "an evicted member committed during the load")
		slow.Store(false)

		coordinator := c.onCoordinator(groupKey, "g", func(n *node) error {
			offset, err := member.fetch(n, p, false)
			c.expect(err != nil || offset == 100, "the committed offset is %d, want 100", offset)
			return err
		})
		_, err := member.fetch(coordinator, p, true)
		c.expectError("a stable fetch", err, kerr.UnstableOffsetCommit)
		c.expectError("the evicted member's commit", evicted.commit(coordinator, p, 70), kerr.UnknownMemberID)
		producer.commit()
		member.expectCommitted(p, 200)
	})
}

func TestChainGivesOneOutputForEachInput(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		input := c.createTopic("input", nil, c.spread(2)...)
		middle := c.createTopic("middle", nil, c.spread(3)...)
		output := c.createTopic("output", nil, c.spread(2)...)
		writers, workers := c.newLoad(), c.newLoad()
		writers.producer(150*time.Millisecond, input...)
		stages := []*stage{workers.stage(input, middle, false), workers.stage(middle, output, true)}

		for i, n := range slices.Concat(c.nodes, c.nodes[:1]) {
			s := stages[i%2]
			c.eventually("a worker dies in a transaction", func() error {
				for _, w := range s.workers {
					if w.busy.Load() {
						w.kill()
						return nil
					}
				}
				return errors.New("none is in one")
			})
			n.kill()
			time.Sleep(time.Second)
			c.heal()
		}
		writers.stop()
		for _, s := range stages {
			s.drain()
		}
		workers.stop()
	})
}
