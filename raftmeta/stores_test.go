package raftmeta

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/goleak"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onDisk returns the Config of a lone node with real files.
func onDisk(t *testing.T) *Config {
	cfg := &Config{
		NodeID: 1, DirectoryID: randomID(), PreviousBrokerEpoch: -1, Settings: config.Defaults(),
		Dir: filepath.Join(t.TempDir(), "raft"), Fatal: func(err error) { t.Error(err) },
	}
	cfg.SetClusterID = func(id string) error { cfg.ClusterID = id; return nil }
	return cfg
}

func runOnDisk(t *testing.T, cfg *Config, use func(*Node)) {
	t.Helper()
	n, err := Open(*cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { must(t, n.Close()) }()
	_, err = n.Register(t.Context())
	must(t, err)
	must(t, n.Unfence(t.Context()))
	use(n)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBoltReopensFromLogAndSnapshots(t *testing.T) {
	cfg := onDisk(t)
	var epoch int64
	for round := range 5 {
		runOnDisk(t, cfg, func(n *Node) {
			img := n.Images().Current()
			if img.PartitionCount() != 3*round || img.ClusterID() != cfg.ClusterID || img.Broker(1).Epoch <= epoch {
				t.Fatalf("start %d has %d partitions, cluster %q and epoch %d",
					round, img.PartitionCount(), img.ClusterID(), img.Broker(1).Epoch)
			}
			epoch = img.Broker(1).Epoch
			must(t, createTopic(t.Context(), n, fmt.Sprint("t", round), 1))
			if round == 1 || round == 2 {
				must(t, n.quorum.Raft().Snapshot().Error())
			}
			if round == 3 { // the next start must fall back on the older snapshot
				snapshots, err := n.stores.List()
				must(t, err)
				must(t, os.WriteFile(filepath.Join(cfg.Dir, "snapshots", snapshots[0].ID, "state.bin"), []byte("damaged"), 0o600))
			}
		})
	}
}

func TestUnfinishedSnapshotIsRemoved(t *testing.T) {
	cfg := onDisk(t)
	runOnDisk(t, cfg, func(n *Node) {
		_, encoder := raft.NewInmemTransport("")
		_, err := n.stores.Create(1, 2, 2, raft.Configuration{}, 0, encoder)
		must(t, err)
	})
	runOnDisk(t, cfg, func(*Node) {})
	if left, err := os.ReadDir(filepath.Join(cfg.Dir, "snapshots")); err != nil || len(left) > 0 {
		t.Fatalf("found %v (%v)", left, err)
	}
}

func TestOpenRefuses(t *testing.T) {
	for want, spoil := range map[string]func(*testing.T, *Config){
		"is missing":             func(t *testing.T, cfg *Config) { must(t, os.RemoveAll(cfg.Dir)) },
		"another data directory": func(_ *testing.T, cfg *Config) { cfg.DirectoryID = randomID() },
		"needs --peer-listen":    func(_ *testing.T, cfg *Config) { cfg.Peers = seeds(3)[1:] },
		"wrong cluster ID": func(_ *testing.T, cfg *Config) {
			cfg.Settings = new(*cfg.Settings)
			cfg.Settings.ClusterID = "other"
		},
		"is damaged": func(t *testing.T, cfg *Config) {
			stores, err := raftstore.OpenDisk(cfg.Dir, cfg.Log)
			must(t, err)
			must(t, errors.Join(stores.DeleteRange(2, 2), stores.Close()))
		},
	} {
		t.Run(want, func(t *testing.T) {
			cfg := onDisk(t)
			runOnDisk(t, cfg, func(*Node) {})
			spoil(t, cfg)
			if _, err := Open(*cfg); err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("Open returned %v", err)
			}
		})
	}
}

func TestClusterMemberRefusesToStartAlone(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		cfg := c.config(1, c.kill(1), c.net.Host("n1"))
		cfg.Peers = nil
		if _, err := Open(cfg); err == nil || !strings.Contains(err.Error(), "needs --peers") {
			c.Fatalf("Open returned %v", err)
		}
	})
}

func TestLoneStartWaitsForNoTimeoutAndSurvivesACrashAtEveryWrite(t *testing.T) {
	simulate(t, 0, func(c *cluster) {
		d := newDisk()
		var mu sync.Mutex
		var crashes []*disk
		d.stores.SetHook(func() error {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, &disk{id: d.id, stores: d.stores.Clone()})
			return nil
		})
		n := c.start(1, d)
		c.within(10*time.Millisecond, "it is serving", n.done)
		// Identity, first entry, term, vote, no-op, barrier, cluster, registration, unfencing.
		time.Sleep(time.Minute)
		if len(crashes) > 9 || n.BrokerListener() != nil || !n.LeaseValid() {
			c.Fatalf("%d writes, listener %v, LeaseValid %v", len(crashes), n.BrokerListener(), n.LeaseValid())
		}
		for _, crashed := range crashes {
			c.kill(1)
			c.within(10*time.Millisecond, "it is serving again", c.start(1, crashed).done)
			c.settle()
		}
	})
}

func compactingDisk() *disk {
	d := newDisk()
	d.stores.SetCompaction(raftstore.Compaction{Interval: 200 * time.Millisecond, Entries: 4, Trailing: 2})
	return d
}

func TestFollowersCatchUpBySnapshot(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		for id := range int32(3) {
			c.start(id+1, compactingDisk())
		}
		controller, others := c.roles()
		d := c.kill(others[0])
		behind, _ := d.stores.LastIndex()
		for i := range 12 {
			c.create(controller, fmt.Sprint("t", i))
		}
		c.until("the log is compacted", func() bool { first, _ := c.nodes[controller].stores.FirstIndex(); return first > behind+1 })
		time.Sleep(25 * time.Second)
		c.within(quorum.ElectionTimeout, "it has caught up", c.start(others[0], d).done)
		c.settle()

		// A controller that starts from a snapshot can still change the members.
		time.Sleep(time.Second)
		disks := []*disk{c.kill(1), c.kill(2), c.kill(3)}
		disks[2] = compactingDisk()
		for i, d := range disks {
			c.start(int32(i+1), d)
		}
		c.settle()
		c.awaitVoters(1, 2, 3)
		if c.nodes[3].image().PartitionCount() != 36 {
			c.Fatalf("there are %d partitions, want 36", c.nodes[3].image().PartitionCount())
		}
	})
}

// The deposed controller's log is one uncommitted entry after its snapshot, and its successor has no snapshot.
func TestEntryAfterASnapshotIsOverwritten(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, others := c.roles()
		c.create(controller, "before")
		c.settle()
		old := c.nodes[controller]
		conf := old.quorum.Raft().ReloadableConfig()
		conf.TrailingLogs = 0
		must(c.T, old.quorum.Raft().ReloadConfig(conf))
		for _, id := range others {
			c.net.Isolate(hostName(controller), hostName(id))
		}
		if old.quorum.Raft().Barrier(0).Error() == nil {
			c.Fatal("an isolated controller committed an entry")
		}
		must(c.T, old.quorum.Raft().Snapshot().Error())
		if first, _ := old.stores.FirstIndex(); first != old.quorum.Raft().AppliedIndex()+1 {
			c.Fatalf("the log starts at %d, and %d is applied", first, old.quorum.Raft().AppliedIndex())
		}
		c.create(others[0], "after")
		c.net.HealAll()
		c.settle()
	})
}

func TestDamagedCommandHaltsTheNode(t *testing.T) {
	simulate(t, 0, func(c *cluster) {
		c.startAll(1)
		c.create(1, "before")
		index := c.nodes[1].image().Index() + 1
		c.create(1, "damaged")
		c.create(1, "after")
		d := c.kill(1)
		var entry raft.Log
		must(c.T, d.stores.GetLog(index, &entry))
		entry.Data = []byte(strings.Replace(string(entry.Data), "damaged", "dameged", 1))
		must(c.T, d.stores.StoreLog(&entry))
		n := c.launch(1, d, "n1")
		if err := c.failure(n); !errors.Is(err, image.ErrCorrupt) || n.image().PartitionCount() != 3 {
			c.Fatalf("it stopped with %v and %d partitions", err, n.image().PartitionCount())
		}
	})
}

func TestCommandOfAnotherTermIsRefused(t *testing.T) {
	simulate(t, 0, func(c *cluster) {
		c.startAll(1)
		n := c.nodes[1]
		var writes atomic.Int32
		n.disk.stores.SetHook(func() error { writes.Add(1); return nil })
		stale := image.Command{
			Base: n.image().Index(), Term: n.quorum.Raft().CurrentTerm() - 1, Records: []image.Record{&image.RemoveBrokerRecord{ID: 1}},
		}
		future := n.quorum.Raft().Apply(stale.Encode(), 0)
		must(c.T, future.Error())
		if err, _ := future.Response().(error); !errors.Is(err, image.ErrStale) || writes.Load() != 1 {
			c.Fatalf("the command gave %v after %d writes", err, writes.Load())
		}
		c.create(1, "carries-on")
	})
}
