package raftmeta

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// joinOnly starts a node that --peers does not list.
func (c *cluster) joinOnly(id int32, d *disk) *testNode { return c.start(id, d, listenOn(":9093")) }

func (c *cluster) remove(through, id int32) {
	c.Helper()
	c.kill(id)
	c.until("it is fenced", c.fenced(id))
	must(c.T, c.unregister(through, id))
}

func TestVoterThatMissedAGrowthVotesForTheNewcomers(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.peers = seeds(5)
		for _, id := range []int32{1, 2} {
			c.start(id, c.kill(id))
			c.settle()
		}
		behind := c.kill(3)
		c.startAll(4, 5)
		c.until("there are five voters", func() bool {
			return len(c.nodes[4].quorum.Voters()) == 5 && len(c.nodes[5].quorum.Voters()) == 5
		})
		c.kill(1)
		c.kill(2)
		c.start(3, behind)
		c.create(3, "t")
	})
}

func TestVoterThatMissedANewDiskVotesForIt(t *testing.T) {
	simulate(t, 5, func(c *cluster) {
		c.startAll(1, 2, 3, 4, 5)
		behind := c.kill(5)
		for _, id := range []int32{3, 4} {
			c.kill(id)
			c.startAll(id)
			c.until("it votes again", func() bool { return slices.Contains(c.nodes[id].quorum.Voters(), c.nodes[id].self) })
		}
		c.kill(1)
		c.kill(2)
		c.start(5, behind)
		c.create(5, "t")
	})
}

func TestObserversTakeTheSeatsOfRemovedVoters(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.joinOnly(4, newDisk())
		c.joinOnly(5, newDisk())
		c.settle()
		c.remove(1, 2)
		c.awaitVoters(1, 3, 4)
		c.remove(1, 3)
		c.awaitVoters(1, 4, 5)

		// Neither has the other in --peers or in a snapshot, and nobody is left to tell them.
		c.kill(1)
		c.create(4, "before")
		for range 2 {
			four, five := c.kill(4), c.kill(5)
			c.joinOnly(4, four)
			c.joinOnly(5, five)
			c.settle()
		}
		c.create(5, "after")
	})
}

func TestSeatsStayFreeForLaterBrokers(t *testing.T) {
	simulate(t, 5, func(c *cluster) {
		c.startAll(1, 2, 3, 4, 5)
		c.remove(1, 4)
		c.remove(1, 5)
		for id := int32(6); id <= 8; id++ {
			c.joinOnly(id, newDisk())
			c.settle()
		}
		time.Sleep(5 * time.Second)
		c.awaitVoters(1, 2, 3, 6, 7)
	})
}

func TestObserverLeavesTheSeatsOfSeedsAlone(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.joinOnly(9, newDisk())
		c.kill(2)
		c.startAll(2)
		c.awaitVoters(1, 2, 3)
		c.peers = seeds(5)
		for _, id := range []int32{1, 2, 3} {
			c.start(id, c.kill(id))
			c.settle()
		}
		c.startAll(4)
		time.Sleep(5 * time.Second)
		c.startAll(5)
		c.awaitVoters(1, 2, 3, 4, 5)
	})
}

func TestSpareVotersAreCountedOrUnknown(t *testing.T) {
	simulate(t, 5, func(c *cluster) {
		c.startAll(1, 2, 3, 4, 5)
		for spare := 2; spare >= 0; spare-- {
			time.Sleep(2 * quorum.VoterSilence)
			for id, n := range c.nodes {
				q, err := n.Quorum(c.ctx())
				got, known := n.SpareVoters()
				if err != nil || !known || got != spare {
					c.Fatalf("node %d counts %d (known: %t, %v), want %d", id, got, known, err, spare)
				}
				for _, m := range q.Members {
					if alive := time.Since(m.LastContact) < quorum.VoterSilence; alive != (c.nodes[m.ID] != nil) {
						c.Fatalf("the controller says %+v", m)
					}
				}
			}
			c.end(int32(spare+1), (*simnet.Host).PowerOff)
		}
		time.Sleep(2 * quorum.VoterSilence)
		if spare, known := c.nodes[5].SpareVoters(); known {
			c.Fatalf("without a majority %d voters are spare", spare)
		}
	})
}

func TestFounderWaitsForASeedToBeEmptied(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.kill(1)
		c.kill(3)
		c.start(2, c.kill(2))
		founder := c.start(1, newDisk())
		c.start(3, newDisk())
		time.Sleep(2 * rpc.WaitingLogSpacing)
		if !strings.Contains(founder.logs.String(), "node 2 holds the metadata of a cluster") {
			c.Fatal("the founder did not name the node in its way")
		}
		c.kill(2)
		c.startAll(2)
		c.awaitVoters(1, 2, 3)
	})
}

func TestVoterThatNeverRegisteredCanBeRemoved(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		// It answers the founder, but can dial nobody.
		silent := c.start(2, newDisk(), func(cfg *Config) { cfg.Dial = c.net.Host("cut off").Dial })
		c.net.Isolate("cut off", "n1")
		c.net.Isolate("cut off", "n3")
		c.start(1, newDisk())
		c.until("the others have joined", c.start(3, newDisk()).done)
		if err := c.unregister(1, 2); !errors.Is(err, kerr.InvalidRequest) || silent.done() {
			c.Fatalf("removing a running node gave %v", err)
		}
		c.kill(2)
		c.settle()
		c.create(1, "t")
		must(c.T, c.unregister(1, 2))
		c.awaitVoters(1, 3)
		for _, p := range c.nodes[1].image().Topic("t").Partitions {
			if !slices.Equal(slices.Sorted(slices.Values(p.Replicas)), []int32{1, 3}) || len(p.ISR) != 2 {
				c.Fatalf("a partition is %+v", p)
			}
		}
	})
}

func (d *disk) copy() *disk { return &disk{id: d.id, clusterID: d.clusterID, stores: d.stores.Clone()} }

// wantRejoin checks that the process ends, and that its disk stays refused with no peer to say so.
func (c *cluster) wantRejoin(n *testNode, cause error) {
	c.Helper()
	c.until("the node gives up", func() bool { return len(n.fatal) > 0 })
	if err := <-n.fatal; !errors.Is(err, cause) || !strings.Contains(err.Error(), "klamm cluster rejoin") {
		c.Fatalf("it stopped with %v, want %v", err, cause)
	}
	id := n.self.NodeID
	cfg := c.config(id, c.kill(id), c.net.Host("alone"))
	cfg.PeerListen = ":9093"
	_, err := Open(cfg)
	if err == nil || !strings.Contains(err.Error(), cause.Error()) {
		c.Fatalf("the next start gave %v", err)
	}
}

func TestOldCopyCannotUndoACommittedEntry(t *testing.T) {
	for _, restarted := range []bool{true, false} {
		t.Run(fmt.Sprint("restarted=", restarted), func(t *testing.T) {
			threeNodes(t, func(c *cluster) {
				old := c.nodes[3].disk.copy()
				if restarted {
					c.start(3, c.kill(3))
				} else {
					c.create(1, "seen")
				}
				c.settle()
				time.Sleep(10 * time.Millisecond)
				behind := c.kill(2)
				want := c.create(1, "committed").ID
				whole := c.kill(1)
				c.kill(3)

				c.start(2, behind)
				c.wantRejoin(c.start(3, old), peer.ErrOldCopy)
				c.start(1, whole)
				c.settle()
				if topic := c.nodes[2].image().Topic("committed"); topic == nil || topic.ID != want {
					c.Fatalf("the topic is %+v", topic)
				}
			})
		})
	}
}

func TestOldCopyOfAnObserverIsRefused(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.joinOnly(4, newDisk())
		c.settle()
		old := c.nodes[4].disk.copy()
		c.create(4, "t")
		time.Sleep(2 * lifecycle.ObserverReportSpacing)
		c.kill(4)
		c.wantRejoin(c.joinOnly(4, old), peer.ErrOldCopy)
	})
}

// Nodes 2 and 3 are just as a crash could have left them, so only node 1 can tell that an entry is gone.
func TestCommittedEntryIsNeverOverwrittenInSilence(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		two, three := c.nodes[2].disk.copy(), c.nodes[3].disk.copy()
		c.create(1, "committed")
		whole := c.kill(1)
		c.kill(2)
		c.kill(3)
		c.start(2, two)
		c.start(3, three)
		c.settle()
		c.wantRejoin(c.start(1, whole), quorum.ErrDiverged)
	})
}

// grown runs a test on a cluster that began as node 1, which is down. The test gets a copy from when that was alone.
func grown(t *testing.T, test func(c *cluster, old *disk)) {
	simulate(t, 0, func(c *cluster) {
		c.startAll(1)
		d := c.kill(1)
		old := d.copy()
		c.peers = seeds(3)
		c.start(1, d)
		c.startAll(2, 3)
		c.awaitVoters(1, 2, 3)
		c.kill(1)
		c.create(2, "grown")
		test(c, old)
	})
}

func TestCopyOfALoneBrokerDoesNotForkItsGrownCluster(t *testing.T) {
	// By running alone first, the copy gets a longer log and a higher term than its peers remember.
	outrun := func(c *cluster, d *disk) *disk {
		for range 10 {
			c.until("the copy serves", c.start(1, d, func(cfg *Config) { cfg.Peers = nil }).done)
			d = c.kill(1)
		}
		return d
	}
	wantRefusedAtOnce := func(c *cluster, d *disk) {
		before, _ := d.stores.LastIndex()
		c.wantRejoin(c.start(1, d), peer.ErrOldCopy)
		if after, _ := d.stores.LastIndex(); after != before {
			c.Fatalf("the copy's log went from %d to %d", before, after)
		}
	}
	t.Run("as it was", func(t *testing.T) { grown(t, wantRefusedAtOnce) })
	t.Run("after running alone", func(t *testing.T) {
		grown(t, func(c *cluster, old *disk) {
			old = outrun(c, old)
			wantRefusedAtOnce(c, old)
		})
	})
	t.Run("while no other leads", func(t *testing.T) {
		grown(t, func(c *cluster, old *disk) {
			c.kill(3)
			old = outrun(c, old)
			time.Sleep(3 * time.Second)
			wantRefusedAtOnce(c, old)
		})
	})
	t.Run("after being cut off", func(t *testing.T) {
		grown(t, func(c *cluster, old *disk) {
			old = outrun(c, old)
			c.net.Isolate("n1", "n2")
			c.net.Isolate("n1", "n3")
			n := c.start(1, old)
			c.until("the copy serves", n.done)
			c.net.HealAll()
			c.wantRejoin(n, peer.ErrOldCopy)
			c.create(2, "carries-on")
		})
	})
}

func TestRestoredDiskCountsAsNewUntilItHasCaughtUp(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.kill(3)
		d := newDisk()
		must(c.T, d.stores.Set([]byte(raftstore.KeyRejoining), []byte{2})) // As klamm cluster rejoin leaves it.
		for start, wantNew := range []bool{true, true, false} {
			n := c.start(3, d)
			c.settle()
			if b := n.image().Broker(3); (b.EmptiedEpoch == b.Epoch) != wantNew {
				c.Fatalf("at start %d the broker is %+v", start, b)
			}
			if start == 1 {
				n.FinishRejoin()
			}
			d = c.kill(3)
		}
	})
}
