package raftmeta

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

func TestNodesStartInAnyOrder(t *testing.T) {
	for _, order := range [][]int32{{1, 2, 3}, {3, 2, 1}, {2, 1, 3}} {
		t.Run(fmt.Sprint(order), func(t *testing.T) {
			simulate(t, 3, func(c *cluster) {
				for _, id := range order[:2] {
					n := c.start(id, newDisk())
					time.Sleep(3 * time.Second)
					if n.identity.ClusterID() != "" {
						c.Fatal("a cluster formed before every seed had answered")
					}
				}
				c.within(quorum.ElectionTimeout, "the last has joined", c.start(order[2], newDisk()).done)
				c.settle()
				c.awaitVoters(1, 2, 3)
				if replicas := c.create(order[0], "t").Partitions[0].Replicas; len(replicas) != 3 {
					c.Fatalf("the replicas are %v", replicas)
				}
			})
		})
	}
}

func TestSeedListsMustAgree(t *testing.T) {
	simulate(t, 2, func(c *cluster) {
		founder := c.start(1, newDisk())
		c.start(2, newDisk(), func(cfg *Config) { cfg.Peers = seeds(3) })
		time.Sleep(2 * rpc.WaitingLogSpacing)
		if founder.identity.ClusterID() != "" || !strings.Contains(founder.logs.String(), "node 2 lists nodes [1 2 3]") {
			c.Fatalf("cluster %q formed, or the founder did not say why not", founder.identity.ClusterID())
		}
	})
}

// reach checks that DialBroker leads to the other's BrokerListener.
func (c *cluster) reach(from, to int32) {
	c.Helper()
	conn, err := c.nodes[from].DialBroker(c.ctx(), to)
	if err != nil {
		c.Fatal(err)
	}
	accepted, err := c.nodes[to].BrokerListener().Accept()
	if err != nil {
		c.Fatal(err)
	}
	defer accepted.Close()
	_, err = io.WriteString(conn, "fetch")
	conn.Close()
	if got, _ := io.ReadAll(accepted); string(got) != "fetch" {
		c.Fatalf("read %q (%v)", got, err)
	}
}

func TestNodesComeBackAtNewAddresses(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.create(1, "t")
		for id := range int32(3) {
			d := c.end(id+1, (*simnet.Host).PowerOff)
			c.net.Host(hostName(id + 1)).NewIP()
			c.start(id+1, d)
			c.settle()
		}
		// The others still have node 2's old address in their flags.
		c.nodes[2] = c.launch(2, c.kill(2), "elsewhere", func(cfg *Config) {
			cfg.Peers = seeds(3)
			cfg.Peers[1].Addr = "elsewhere:7000"
		})
		c.settle()
		c.start(1, c.kill(1))
		c.settle()
		c.reach(1, 2)
		c.kill(3)
		c.create(2, "moved")
	})
}

func TestWholeClusterMoves(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		want := c.create(1, "t").ID
		disks := []*disk{c.kill(1), c.kill(2), c.kill(3)}
		c.peers = []Peer{{ID: 1, Addr: "a:1"}, {ID: 2, Addr: "b:2"}, {ID: 3, Addr: "c:3"}}
		for i, host := range []string{"a", "b", "c"} {
			c.nodes[int32(i+1)] = c.launch(int32(i+1), disks[i], host)
		}
		c.settle()
		if c.nodes[3].image().Topic("t").ID != want {
			c.Fatal("the topic changed")
		}
	})
}

func TestFurtherBrokersJoinWithoutAVote(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.start(4, newDisk(), listenOn("0.0.0.0:9093"))
		c.start(5, newDisk(), func(cfg *Config) { cfg.Peers = append(seeds(3), Peer{ID: 5, Addr: "n5:9093"}) })
		c.settle()
		c.create(4, "t")
		c.reach(5, 4)
		time.Sleep(time.Second)
		controller, _ := c.roles()
		q, err := c.nodes[4].Quorum(c.ctx())
		if err != nil || len(q.Members) != 5 || q.LeaderID != controller {
			c.Fatalf("the quorum is %+v (%v)", q, err)
		}
		for _, m := range q.Members {
			if m.Voter != (m.ID <= 3) || m.LogEnd != q.CommitIndex || m.DirectoryID != c.nodes[m.ID].disk.id || m.Addr == "" {
				c.Errorf("at commit index %d a member is %+v", q.CommitIndex, m)
			}
		}
		c.kill(controller)
		c.within(quorum.ElectionTimeout, "the non-voters have followed the new controller", c.fenced(controller))
	})
}

func TestLoneBrokerGrowsToThreeVoters(t *testing.T) {
	for _, first := range []int32{1, 2} {
		t.Run(fmt.Sprint("from node ", first), func(t *testing.T) {
			simulate(t, 0, func(c *cluster) {
				c.startAll(first)
				want := c.create(first, "t").ID
				d := c.kill(first)
				c.peers = seeds(3)
				c.start(3-first, newDisk())
				c.start(3, newDisk())
				time.Sleep(3 * time.Second)
				c.start(first, d)
				c.settle()
				c.awaitVoters(1, 2, 3)
				c.kill(first)
				c.until("it is fenced", c.fenced(first))
				c.create(3, "after")
				if c.nodes[3].image().Topic("t").ID != want || c.nodes[3].disk.clusterID != d.clusterID {
					c.Fatal("the lone broker's metadata is gone")
				}
			})
		})
	}
}

func TestWipedNodeRegainsItsVote(t *testing.T) {
	eachRole(t, func(c *cluster, victim int32) {
		c.kill(victim)
		c.start(victim, newDisk())
		c.settle()
		c.awaitVoters(1, 2, 3)
		c.kill(victim%3 + 1)
		c.create(victim, "needs-its-vote")
	})
}

func TestWipedNodeCannotOutvoteACommittedEntry(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		a, others := c.roles()
		b, lagging := others[0], others[1]
		behind := c.kill(lagging)
		want := c.create(a, "committed").ID
		d := c.kill(a)
		c.kill(b)
		wiped := c.start(b, newDisk())
		c.start(lagging, behind)
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if wiped.ControllerID() != -1 || c.nodes[lagging].ControllerID() != -1 {
				c.Fatal("a controller was elected without the entry")
			}
		}
		if wiped.stores.VoteTerm() != 0 {
			c.Fatal("the wiped node voted")
		}
		c.start(a, d)
		c.settle()
		c.awaitVoters(1, 2, 3)
		if wiped.image().Topic("committed").ID != want {
			c.Fatal("the entry was lost")
		}
	})
}

func (c *cluster) unregister(through, id int32) error {
	req := kmsg.NewPtrUnregisterBrokerRequest()
	req.BrokerID = id
	resp, _, err := c.nodes[through].Admin(c.ctx(), req)
	if err != nil {
		c.Fatal(err)
	}
	return kerr.ErrorForCode(resp.(*kmsg.UnregisterBrokerResponse).ErrorCode)
}

func TestUnregisterBrokerRemovesItFromRaft(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, others := c.roles()
		gone := c.nodes[others[1]]
		if err := c.unregister(others[0], others[1]); !errors.Is(err, kerr.InvalidRequest) || len(gone.quorum.Members()) != 3 {
			c.Fatalf("unregistering a running broker gave %v", err)
		}
		gone.host.Pause()
		delete(c.nodes, others[1])
		c.until("it is fenced", c.fenced(others[1]))
		time.Sleep(2 * liveness.PingTimeout)
		if err := c.unregister(others[0], others[1]); err != nil {
			c.Fatal(err)
		}
		c.awaitVoters(slices.Sorted(slices.Values([]int32{controller, others[0]}))...)
		gone.host.Resume()
		if err := c.failure(gone); !strings.Contains(err.Error(), "unregistered") {
			c.Fatal(err)
		}
	})
}

func TestWrongSecretStopsTheOddNodeOut(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		n := c.launch(3, c.kill(3), "n3", func(cfg *Config) { cfg.Secret = "another" })
		if err := c.failure(n); !errors.Is(err, peer.ErrSecret) {
			c.Fatal(err)
		}
		c.wantLogged("wrong cluster.secret")
	})
}

func TestWrongClusterStopsTheOddNodeOut(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		c.kill(3)
		c.start(3, newDisk(), func(cfg *Config) { cfg.Peers = nil })
		c.until("it is a cluster of its own", c.nodes[3].done)
		n := c.launch(3, c.kill(3), "n3")
		if err := c.failure(n); !errors.Is(err, peer.ErrCluster) {
			c.Fatal(err)
		}
		c.wantLogged("wrong cluster ID")
	})
}

func TestClusterIDSetting(t *testing.T) {
	named := func(id string) func(*Config) {
		return func(cfg *Config) {
			cfg.Settings = new(*config.Defaults())
			cfg.Settings.ClusterID = id
		}
	}
	simulate(t, 1, func(c *cluster) {
		founder := c.start(1, newDisk(), named("chosen"))
		c.settle()
		if founder.image().ClusterID() != "chosen" {
			c.Fatalf("the cluster is %q", founder.image().ClusterID())
		}
		if err := c.failure(c.launch(2, newDisk(), "n2", named("other"), listenOn(":9093"))); !errors.Is(err, peer.ErrCluster) {
			c.Fatal(err)
		}
	})
}

// wantLogged checks that the cluster carries on, and that one of its nodes has said why it refused another.
func (c *cluster) wantLogged(text string) {
	c.Helper()
	controller, others := c.roles()
	c.create(controller, "carries-on")
	if !slices.ContainsFunc(append(others, controller), func(id int32) bool { return strings.Contains(c.nodes[id].logs.String(), text) }) {
		c.Fatalf("no node logged %q", text)
	}
}

func TestDuplicateNodeIDIsRefused(t *testing.T) {
	eachRole(t, func(c *cluster, id int32) {
		original := c.nodes[id]
		copied := &disk{id: original.disk.id, clusterID: original.disk.clusterID, stores: original.disk.stores.Clone()}
		for i, d := range []*disk{newDisk(), copied} {
			n := c.launch(id, d, fmt.Sprint("twin", i), func(cfg *Config) {
				cfg.Peers = seeds(3)
				cfg.Peers[id-1].Addr = fmt.Sprint("twin", i, ":9093")
			})
			if err := c.failure(n); !strings.Contains(err.Error(), "duplicate node ID") {
				c.Fatal(err)
			}
			n.host.Kill()
		}
		c.wantLogged("duplicate node ID")
		c.wantNoFencing()
		c.awaitVoters(1, 2, 3)
	})
}

func TestReplacedNodeStopsWhenItWakes(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		_, others := c.roles()
		id := others[0]
		old := c.nodes[id]
		old.host.Pause()
		c.nodes[id] = c.launch(id, newDisk(), "spare", func(cfg *Config) {
			cfg.Peers = seeds(3)
			cfg.Peers[id-1].Addr = "spare:9093"
		})
		c.until("the spare has joined", c.nodes[id].done)
		if old.LeaseValid() {
			c.Fatal("two processes hold one node's lease")
		}
		old.host.Resume()
		if err := c.failure(old); !strings.Contains(err.Error(), "duplicate node ID") {
			c.Fatal(err)
		}
		c.awaitVoters(1, 2, 3)
	})
}

func TestNodeThatLacksAFinalizedFormatIsRefused(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		n := c.launch(4, newDisk(), "n4", listenOn(":9093"), func(cfg *Config) { cfg.Features = []image.FeatureRange{} })
		if err := c.failure(n); !errors.Is(err, kerr.UnsupportedVersion) || len(c.nodes[1].quorum.Members()) != 3 {
			c.Fatalf("it stopped with %v, and there are %d members", err, len(c.nodes[1].quorum.Members()))
		}
	})
}

// Raft grants a vote to the server that it takes for its leader, and cannot tell a copy of that server from the original.
func TestCopyOfARunningControllerIsNotElected(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		id, others := c.roles()
		original := c.nodes[id]
		term := original.Term()
		c.net.Isolate("twin", hostName(id)) // The copy cannot learn from the original that it is a duplicate.
		twin := c.launch(id, original.disk.copy(), "twin", func(cfg *Config) {
			cfg.Peers = seeds(3)
			cfg.Peers[id-1].Addr = "twin:9093"
		})
		time.Sleep(5 * time.Second)
		if got := c.nodes[others[0]].Term(); got != term || twin.ControllerID() != -1 {
			c.Fatalf("the term went from %d to %d, and the copy names controller %d", term, got, twin.ControllerID())
		}

		c.net.HealAll()
		if err := c.failure(twin); !errors.Is(err, peer.ErrDuplicate) {
			c.Fatal(err)
		}
		c.wantNoFencing()
	})
}
