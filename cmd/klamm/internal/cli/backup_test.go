package cli

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/klamm-mq/klamm/broker"
)

// filledSite is three nodes, with records in "orders" and a group that has read the first.
func filledSite(t *testing.T) (*site, map[int32]string) {
	t.Parallel()
	s := newSite(t)
	s.settings["log.cleaner.backoff.ms"] = "50"
	dirs := s.emptyDirs(1, 2, 3)
	s.start(dirs)
	s.awaitHealth(1, 2, 3)
	sh := s.shell(1)
	sh.ok("topic create orders --set retention.ms=86400000")
	sh.fed("a\nb\n").ok("produce orders")
	sh.prints("consume orders -g billing -n 1", "a\n")
	return s, dirs
}

// stop is clean, but for the hand-over, which needs a quorum to the end.
func (s *site) stop(ids ...int32) {
	var stops sync.WaitGroup
	for _, id := range ids {
		stops.Go(func() {
			if err := s.running[id].Close(); err != nil {
				s.t.Errorf("stop node %d: %v", id, err)
			}
		})
	}
	stops.Wait()
}

func (s *site) checkRestored(rest string, ids ...int32) {
	s.t.Helper()
	s.awaitHealth(ids...)
	sh := s.shell(ids...)
	sh.shows("topic describe orders", "retention.ms 86400000")
	sh.fed("new\n").ok("produce orders")
	sh.prints("consume orders -g billing -e", rest+"new\n")
}

func TestRestoreOntoNewAddresses(t *testing.T) {
	old, dirs := filledSite(t)
	id := decoded[clusterStatus](old.shell(1), "cluster status").ID
	old.stop(1, 2, 3)
	copies := map[int32]string{}
	for node, dir := range dirs {
		copies[node] = copyDir(t, dir)
		old.shell().shows("log verify "+copies[node], "orders-0 0 2 2 ", "no damage")
	}
	// The original runs on beside its copy, and neither may notice the other.
	old.start(dirs)
	s := newSite(t)
	s.settings["cluster.secret"] = "another secret, for the copy"
	s.start(copies)
	s.checkRestored("b\n", 1, 2, 3)
	s.shell(1).shows("cluster status", id, s.addr("client", 1), s.addr("client", 2), s.addr("client", 3))
	old.shell(1).prints("consume orders -e", "a\nb\n")
}

func TestOneNodeReturnsFromAnOldCopy(t *testing.T) {
	s, dirs := filledSite(t)
	sh := s.shell(2)
	sh.ok("topic create prices --set cleanup.policy=compact --set delete.retention.ms=1 --set max.compaction.lag.ms=1 --set min.cleanable.dirty.ratio=0")
	sh.ok("topic create alone -p 3 -r 1")
	sh.fails("cluster status --check", "1 topic with only one copy (alone)")
	s.checkFlags = "--ignore Single-Copy"
	for _, p := range []string{"0", "1", "2"} {
		sh.fed("kept\n").ok("produce alone -p " + p)
	}
	sh.fed("kept:1\ndeleted:1\n").ok("produce prices -K :")
	s.stop(1)
	backup := copyDir(t, dirs[1])
	s.start(map[int32]string{1: dirs[1]})
	s.awaitHealth(1, 2, 3)

	sh.fed("c\n").ok("produce orders")
	sh.fed("later\n").ok("produce newer")
	sh.fed("deleted:\n").ok("produce prices -K : -Z")
	eventually(t, "the key and its tombstone are gone", func() bool {
		sh.fed("filler:1\n").ok("produce prices -K :")
		for _, dir := range dirs {
			if r := sh.run(t.Context(), "log dump", filepath.Join(dir, "prices-0")); r.status != 0 || strings.Contains(r.out, "deleted") {
				return false
			}
		}
		return true
	})
	s.running[1].Abort()

	sh.fails("cluster rejoin "+backup, "--yes")
	sh.ok("cluster rejoin -y " + backup)
	sh.ok("cluster rejoin -y " + backup)
	s.start(map[int32]string{1: backup})
	s.checkRestored("b\nc\n", 1, 2, 3)
	sh.prints("consume alone -e", "kept\nkept\nkept\n")
	s.stop(1)
	sh.shows("log verify "+backup, "newer-0 0 1 1 ", "orders-0 0 4 4 ", "no damage")
	if prices := sh.ok("log dump " + backup + "/prices-0"); strings.Contains(prices, "deleted") || !strings.Contains(prices, "kept") {
		t.Errorf("the node holds:\n%s", prices)
	}
}

func TestRecoverAfterTwoVotersAreLost(t *testing.T) {
	s, dirs := filledSite(t)
	sh := s.shell(2)
	observer := s.emptyDirs(4)
	s.start(observer)
	s.awaitHealth(1, 2, 3, 4)
	sh.fails("cluster recover --lost 1,3 "+dirs[2], "stop its broker first")
	// Node 2 misses some metadata, which node 4 has.
	s.stop(2)
	s.shell(1).fed("x\n").ok("produce unseen")
	for _, id := range []int32{1, 3, 4} {
		s.running[id].Abort()
	}

	sh.fails("cluster recover -y --lost 1 "+dirs[2], "a majority is left")
	sh.fails("cluster recover -y --lost 1,2 "+dirs[2], "node 2 is this one")
	sh.fails("cluster recover -y --lost 1,9 "+dirs[2], "no node 9")
	before, err := os.ReadFile(filepath.Join(dirs[2], "raft", "raft.db"))
	must(t, err)
	contains(t, sh.fails("cluster recover --lost 1,3 "+dirs[2], "--yes").out, "Voters 1,2,3 -> 2", "Survivors 2,4", "may lack its newest records")
	if after, _ := os.ReadFile(filepath.Join(dirs[2], "raft", "raft.db")); string(after) != string(before) {
		t.Error("a recovery that was not confirmed changed the metadata")
	}
	sh.ok("cluster recover -y --lost 1,3 " + dirs[2])
	sh.shows("log verify "+dirs[2], "no damage")

	s.start(map[int32]string{2: dirs[2], 4: observer[4]})
	s.start(s.emptyDirs(1, 3))
	s.checkRestored("b\n", 1, 2, 3, 4)
	s.shell(4).fails("topic describe unseen", "there is no topic")

	// The quorum is whole again: it does without the survivor.
	s.stop(2)
	s.shell(1).fed("x\n").ok("produce later")
	s.shell(1).prints("consume orders -e", "a\nb\nnew\n")
}

func TestLostVotersThatTurnUpCannotDeposeTheSurvivor(t *testing.T) {
	s, dirs := filledSite(t)
	sh := s.shell(3)
	s.running[1].Abort()
	s.running[2].Abort()
	sh.fails("cluster status --check --timeout 12s", "no controller answers", "broker 1 ", "broker 2 ")
	s.running[3].Abort()
	sh.ok("cluster recover -y --lost 1,2 " + dirs[3])
	s.start(map[int32]string{3: dirs[3]})
	sh.ok("topic create since -r 1")
	// The two are a majority of the old quorum, and so carry on as a cluster of their own, once they have fenced node 3.
	delete(s.settings, "broker.session.timeout.ms")
	s.start(map[int32]string{1: dirs[1], 2: dirs[2]})
	sh.fed("x\n").ok("produce since")
	sh.ok("topic create after -r 1")
	sh.shows("cluster status", "broker 1 is down; broker 2 is down", "up controller")
}

func TestLoneBrokerRecoversFromOldMetadata(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := broker.Config{DataDir: dir, Listen: "127.0.0.1:0", HTTP: "off"}
	run := func(use func(sh shell)) {
		b, err := broker.Start(config)
		must(t, err)
		defer func() { must(t, b.Close()) }()
		must(t, b.WaitReady(t.Context()))
		use(newShell(t, b.Addr()))
	}
	run(func(sh shell) { sh.ok("topic create orders") })
	old := copyDir(t, filepath.Join(dir, "raft"))
	run(func(sh shell) { sh.fed("first\n").ok("produce orders") })
	offline := newShell(t)
	offline.fails("cluster recover -y "+dir, "--lost is required")

	must(t, os.RemoveAll(filepath.Join(dir, "raft")))
	must(t, os.Rename(old, filepath.Join(dir, "raft")))
	if _, err := broker.Start(config); err == nil || !strings.Contains(err.Error(), "klamm cluster recover") {
		t.Fatalf("a start on old metadata gave %v", err)
	}
	contains(t, offline.fails("log verify "+dir, "is damaged").out, "has gone back")
	offline.shows("cluster recover -y "+dir, "has gone back")
	run(func(sh shell) {
		sh.fed("second\n").ok("produce orders")
		sh.prints("consume orders -e", "first\nsecond\n")
	})
}
