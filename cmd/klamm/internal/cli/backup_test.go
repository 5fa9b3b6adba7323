package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// filledCluster is three nodes, with records in "orders" and a group that has read the first.
func filledCluster(t *testing.T) *testCluster {
	t.Parallel()
	c := newTestCluster(t, brokertest.Set("log.cleaner.backoff.ms", "50"))
	c.StartNodes(1, 2, 3)
	c.awaitHealth(1, 2, 3)
	sh := c.shell(1)
	sh.ok("topic create orders --set retention.ms=86400000")
	sh.fed("a\nb\n").ok("produce orders")
	sh.prints("consume orders -g billing -n 1", "a\n")
	return c
}

func (c *testCluster) checkRestored(rest string, ids ...int32) {
	c.t.Helper()
	c.awaitHealth(ids...)
	sh := c.shell(ids...)
	sh.shows("topic describe orders", "retention.ms 86400000")
	sh.fed("new\n").ok("produce orders")
	sh.prints("consume orders -g billing -e", rest+"new\n")
}

func TestRestoreOntoNewAddresses(t *testing.T) {
	old := filledCluster(t)
	id := decoded[clusterStatus](old.shell(1), "cluster status").ID
	old.Stop()
	c := newTestCluster(t, brokertest.Set("cluster.secret", "another secret, for the copy"))
	for node := int32(1); node <= 3; node++ {
		backup := copyDir(t, old.Node(node).DataDir())
		old.shell().shows("log verify "+backup, "orders-0 0 2 2 ", "no damage")
		c.Node(node).Config().DataDir = backup
	}
	// The original runs on beside its copy, and neither may notice the other.
	old.StartNodes(1, 2, 3)
	c.StartNodes(1, 2, 3)
	c.checkRestored("b\n", 1, 2, 3)
	c.shell(1).shows("cluster status", id, c.Node(1).Addr(), c.Node(2).Addr(), c.Node(3).Addr())
	old.shell(1).prints("consume orders -e", "a\nb\n")
}

func TestOneNodeReturnsFromAnOldCopy(t *testing.T) {
	c := filledCluster(t)
	sh := c.shell(2)
	sh.ok("topic create prices --set cleanup.policy=compact --set delete.retention.ms=1 --set max.compaction.lag.ms=1 --set " +
		"min.cleanable.dirty.ratio=0")
	sh.ok("topic create alone -p 3 -r 1")
	sh.fails("cluster status --check", "1 topic with only one copy (alone)")
	c.checkFlags = "--ignore Single-Copy"
	for _, p := range []string{"0", "1", "2"} {
		sh.fed("kept\n").ok("produce alone -p " + p)
	}
	sh.fed("kept:1\ndeleted:1\n").ok("produce prices -K :")
	c.Node(1).Stop()
	backup := copyDir(t, c.Node(1).DataDir())
	c.Node(1).Start()
	c.awaitHealth(1, 2, 3)

	sh.fed("c\n").ok("produce orders")
	sh.fed("later\n").ok("produce newer")
	sh.fed("deleted:\n").ok("produce prices -K : -Z")
	eventually(t, "the key and its tombstone are gone", func() bool {
		sh.fed("filler:1\n").ok("produce prices -K :")
		for node := int32(1); node <= 3; node++ {
			dir := c.Node(node).DataDir()
			if r := sh.run(t.Context(), "log dump", filepath.Join(dir, "prices-0")); r.status != 0 || strings.Contains(r.out, "deleted") {
				return false
			}
		}
		return true
	})
	c.Node(1).Kill()

	sh.fails("cluster rejoin "+backup, "--yes")
	sh.ok("cluster rejoin -y " + backup)
	sh.ok("cluster rejoin -y " + backup)
	c.Node(1).Config().DataDir = backup
	c.Node(1).Start()
	c.checkRestored("b\nc\n", 1, 2, 3)
	sh.prints("consume alone -e", "kept\nkept\nkept\n")
	c.Node(1).Stop()
	sh.shows("log verify "+backup, "newer-0 0 1 1 ", "orders-0 0 4 4 ", "no damage")
	if prices := sh.ok("log dump " + backup + "/prices-0"); strings.Contains(prices, "deleted") || !strings.Contains(prices, "kept") {
		t.Errorf("the node holds:\n%s", prices)
	}
}

func TestRecoverAfterTwoVotersAreLost(t *testing.T) {
	c := filledCluster(t)
	sh := c.shell(2)
	survivorDir := c.Node(2).DataDir()
	c.Node(4).Start()
	c.awaitHealth(1, 2, 3, 4)
	sh.fails("cluster recover --lost 1,3 "+survivorDir, "stop its broker first")
	// Node 2 misses some metadata, which node 4 has.
	c.Node(2).Stop()
	c.shell(1).fed("x\n").ok("produce unseen")
	for _, id := range []int32{1, 3, 4} {
		c.Node(id).Kill()
	}

	sh.fails("cluster recover -y --lost 1 "+survivorDir, "a majority is left")
	sh.fails("cluster recover -y --lost 1,2 "+survivorDir, "node 2 is this one")
	sh.fails("cluster recover -y --lost 1,9 "+survivorDir, "no node 9")
	before, err := os.ReadFile(filepath.Join(survivorDir, "raft", "raft.db"))
	must(t, err)
	contains(t, sh.fails("cluster recover --lost 1,3 "+survivorDir, "--yes").out,
		"Voters 1,2,3 -> 2", "Survivors 2,4", "may lack its newest records")
	if after, _ := os.ReadFile(filepath.Join(survivorDir, "raft", "raft.db")); string(after) != string(before) {
		t.Error("a recovery that was not confirmed changed the metadata")
	}
	sh.ok("cluster recover -y --lost 1,3 " + survivorDir)
	sh.shows("log verify "+survivorDir, "no damage")

	c.StartNodes(2, 4)
	c.Node(1).Config().DataDir = t.TempDir()
	c.Node(3).Config().DataDir = t.TempDir()
	c.StartNodes(1, 3)
	c.checkRestored("b\n", 1, 2, 3, 4)
	c.shell(4).fails("topic describe unseen", "there is no topic")

	// The quorum is whole again: it does without the survivor.
	c.Node(2).Stop()
	c.shell(1).fed("x\n").ok("produce later")
	c.shell(1).prints("consume orders -e", "a\nb\nnew\n")
}

func TestLostVotersThatTurnUpCannotDeposeTheSurvivor(t *testing.T) {
	c := filledCluster(t)
	sh := c.shell(3)
	c.Node(1).Kill()
	c.Node(2).Kill()
	sh.fails("cluster status --check --timeout 12s", "no controller answers", "broker 1 ", "broker 2 ")
	c.Node(3).Kill()
	sh.ok("cluster recover -y --lost 1,2 " + c.Node(3).DataDir())
	c.Node(3).Start()
	sh.ok("topic create since -r 1")
	// The two are a majority of the old quorum, and so carry on as a cluster of their own, once they have fenced node 3.
	delete(c.Node(1).Config().Settings, "broker.session.timeout.ms")
	delete(c.Node(2).Config().Settings, "broker.session.timeout.ms")
	c.StartNodes(1, 2)
	sh.fed("x\n").ok("produce since")
	sh.ok("topic create after -r 1")
	sh.shows("cluster status", "broker 1 is down; broker 2 is down", "up controller")
}

func TestLoneBrokerRecoversFromOldMetadata(t *testing.T) {
	t.Parallel()
	node := brokertest.New(t).Node(1)
	dir := node.DataDir()
	run := func(use func(sh shell)) {
		node.Start()
		defer node.Stop()
		use(newShell(t, node.Addr()))
	}
	run(func(sh shell) { sh.ok("topic create orders") })
	old := copyDir(t, filepath.Join(dir, "raft"))
	run(func(sh shell) { sh.fed("first\n").ok("produce orders") })
	offline := newShell(t)
	offline.fails("cluster recover -y "+dir, "--lost is required")

	must(t, os.RemoveAll(filepath.Join(dir, "raft")))
	must(t, os.Rename(old, filepath.Join(dir, "raft")))
	if err := node.TryStart(); err == nil || !strings.Contains(err.Error(), "klamm cluster recover") {
		t.Fatalf("a start on old metadata gave %v", err)
	}
	contains(t, offline.fails("log verify "+dir, "is damaged").out, "has gone back")
	offline.shows("cluster recover -y "+dir, "has gone back")
	run(func(sh shell) {
		sh.fed("second\n").ok("produce orders")
		sh.prints("consume orders -e", "first\nsecond\n")
		sh.ok("topic create unreadable")
	})

	// Going on without an entry could drop topics, so a damaged one is the end.
	path := filepath.Join(dir, "raft", "raft.db")
	stored, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(stored), "unreadable", "UNREADABLE")), 0o600))
	offline.fails("cluster recover -y "+dir, "wrong checksum", "restore a backup")
}
