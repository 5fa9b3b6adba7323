//go:build synctests

package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/private"
)

// committedKeys returns the keys that a read_committed consumer gets from the partition's leader, each tombstone with its mark.
func (c *cluster) committedKeys(p partition) (keys []string) {
	c.t.Helper()
	var records []history.Record
	c.eventually(p.String()+" can be read", func() error {
		leader, err := c.leader(p)
		if err != nil {
			return err
		}
		end, err := c.settledEnd(p, leader.mustState(p))
		if err == nil {
			records, _, err = leader.read(p, 0, end, readCommitted)
		}
		return err
	})
	for _, r := range records {
		if r.Tombstone {
			r.Key = tombstone(r.Key)
		}
		keys = append(keys, r.Key)
	}
	return keys
}

func (c *cluster) expectKeys(p partition, want ...string) {
	c.t.Helper()
	got := c.committedKeys(p)
	c.expect(slices.Equal(got, want), "%v has %v, want %v", p, got, want)
}

func TestDeletedTopicComesBackWithinTheDelayAndIsThenPurged(t *testing.T) {
	t.Parallel()
	runCluster(t, 3, withBucket(settings{"remote.delete.delay.ms": "20000"}), func(c *cluster) {
		restore := func(topic, as string) error {
			_, err := askPrivate(c, &private.RestoreTopic{Args: private.RestoreTopicArgs{Topic: topic, As: as}})
			return err
		}
		plain := c.createTopic("plain", tiered(nil), c.spread(2)...)
		keyed := c.createTopic("keyed", tiered(settings{"cleanup.policy": "compact"}), c.spread(1)...)[0]
		producer := c.newProducer()
		for _, p := range []partition{plain[1], keyed} {
			producer.write(p, "one", "two")
			c.awaitUploaded(p)
			c.deleteTopic(p.Topic)
		}
		again := c.createTopic("plain", tiered(nil), c.spread(2)...)[1]
		c.newProducer().write(again, "new")
		time.Sleep(10 * time.Second)

		c.expectError("a restore over a topic that exists", restore("plain", ""), kerr.TopicAlreadyExists)
		c.must("restore under another name", restore("plain", "old"))
		c.must("restore", restore("keyed", ""))
		c.expectError("a second restore", restore("plain", "older"), kerr.UnknownTopicOrPartition)
		old := partition{Topic: "old", Index: 1}
		for _, p := range []partition{old, keyed} {
			c.expect(c.newProducer().batch(p, "three").deliver() == 2, "%v does not go on at its old end", p)
		}
		time.Sleep(time.Minute) // The sweeps must leave the old objects to their new owners.
		c.expectKeys(old, "one", "two", "three")
		c.expectKeys(keyed, "one", "two", "three")
		c.expectKeys(again, "new")

		c.deleteTopic("old")
		time.Sleep(30 * time.Second)
		c.auditOrphans()
		c.expectError("a restore after the delay", restore("old", ""), kerr.UnknownTopicOrPartition)
	})
}

func TestRestoredClusterAbortsWhatWasCutShortAndRewindsGroups(t *testing.T) {
	t.Parallel()
	runCluster(t, 3, withBucket(nil), func(c *cluster) {
		plain := c.createTopic("plain", tiered(nil), c.spread(1)...)[0]
		keyed := c.createTopic("keyed", tiered(settings{"cleanup.policy": "compact"}), c.spread(1)...)[0]
		delayed := c.createTopic("delayed", tiered(settings{"delivery.delay.ms": "3600000"}), c.spread(1)...)[0]
		local := c.createTopic("local", nil, c.spread(1)...)[0]
		producer, g := c.newProducer(), c.newGroup("g")
		cut, open := c.newTransactor("cut", true), c.newTransactor("open", true)
		cut.begin(plain, keyed)
		open.begin(plain, keyed)
		for _, p := range []partition{plain, keyed, delayed, local} {
			producer.write(p, "kept")
		}
		// The open transaction holds the uploads back, so the bucket gets a record of the other and not its marker.
		for _, p := range []partition{plain, keyed} {
			cut.write(p, "cut")
			open.write(p, "open")
			cut.write(p, "cut too")
		}
		cut.commit()
		g.mustCommit(plain, 4)
		g.mustCommit(keyed, 1)
		g.mustCommit(local, 1)
		c.awaitTiering(plain, "waits", func(t private.TieredPartition) bool { return t.End == 2 && t.Leader.Obstacle != "" })
		time.Sleep(4 * time.Second)
		for _, n := range c.nodes {
			n.kill()
		}

		restored, shutDown := c.restore(false)
		defer shutDown()
		g = restored.newGroup("g")
		for p, want := range map[partition]int64{plain: 2, keyed: 1, local: 0} {
			g.expectCommitted(p, want)
		}
		restored.expectKeys(local)
		restored.expectKeys(delayed)
		restored.nodes[0].expectOffset(delayed, earliest, 0)
		for _, p := range []partition{plain, keyed} {
			restored.newProducer().write(p, "after")
		}
		restored.awaitOnlyRemote(plain)

		// The other nodes join empty, and the topics regain their replicas.
		restored.nodes[0].stop()
		restored.peers = peerList(restored.nodes[0], restored.addNode(), restored.addNode())
		restored.heal()
		for _, p := range []partition{plain, keyed, local} {
			restored.awaitISR(p, restored.nodes...)
		}
		restored.expectKeys(plain, "kept", "after")
		restored.expectKeys(keyed, "kept", "after")
	})
}

func TestOriginalStopsChangingTheBucketOnceARestoreHasClaimedIt(t *testing.T) {
	t.Parallel()
	compacts := settings{"log.roll.ms": "1000", "log.cleaner.delete.retention.ms": "1000", "log.cleaner.min.cleanable.ratio": "0.01"}
	runCluster(t, 1, withBucket(compacts), func(c *cluster) {
		a := c.nodes[0]
		plain := c.createPartition("plain", tiered(nil), a)
		keyed := c.createPartition("keyed", tiered(settings{"cleanup.policy": "compact"}), a)
		producer := c.newProducer()
		producer.write(keyed, "deleted", "kept")
		c.awaitUploaded(keyed)
		// The tombstone would be compacted away long before its upload, if compaction did not wait for that.
		c.faultStore(".log", fakestore.Fault{Fail: true}, objectstore.Put)
		producer.write(keyed, tombstone("deleted"))
		producer.padding = 100_000
		for range 8 {
			time.Sleep(time.Second)
			producer.write(keyed, "bulk")
		}
		c.repairStore()
		c.awaitTiering(keyed, "is written afresh", func(t private.TieredPartition) bool { return t.End == 11 && t.RemoteBytes < 400_000 })
		load := c.newLoad()
		load.producer(200*time.Millisecond, plain)
		c.awaitTiering(plain, "has an upload", func(t private.TieredPartition) bool { return t.End > 0 })
		time.Sleep(2 * time.Second)

		restored, shutDown := c.restore(false)
		keys := restored.committedKeys(keyed)
		isDeleted := !slices.Contains(keys, "deleted") || slices.Contains(keys, tombstone("deleted"))
		c.expect(isDeleted && slices.Contains(keys, "kept") && slices.Contains(keys, "bulk"), "the restored topic has %v", keys)
		shutDown()
		a.awaitBucketReport("that it has lost the bucket", func(b *health.Bucket) bool { return b.Lost })
		time.Sleep(time.Second)
		changes := func() int { return c.store.Requests(objectstore.Put) + c.store.Requests(objectstore.Delete) }
		before := changes()
		time.Sleep(3 * deleteDelay)
		c.expect(changes() == before, "the original has made %d changes to the bucket", changes()-before)

		load.stop()
		c.must("claim the bucket", c.claim(private.ClaimBucketArgs{}))
		c.awaitOnlyRemote(plain)
		c.must("give up the other cluster", c.claim(private.ClaimBucketArgs{Alone: true}))
		c.audit()
	})
}

func TestRestoreClaimsNothingOnceTheOriginalHasDeletedItsSnapshot(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(nil), func(c *cluster) {
		plain := c.createPartition("plain", tiered(nil), c.nodes[0])
		c.newProducer().write(c.createPartition("keyed", tiered(settings{"cleanup.policy": "compact"}), c.nodes[0]), "key")
		c.awaitBackup()
		load := c.newLoad()
		load.producer(500*time.Millisecond, plain)
		expectRefusal := func(what string, afterPlanning func()) {
			other, shutDown := c.newNeighbour()
			defer shutDown()
			plan, err := other.nodes[0].planRestore(false)
			c.must("plan the restore", err)
			afterPlanning()
			err = plan.Run(c.ctx)
			c.expect(err != nil && strings.Contains(err.Error(), "has deleted the snapshot"), "%s gives %v", what, err)
			c.repairStore()
		}
		expectRefusal("a slow download", func() { c.faultStore(".log", fakestore.Fault{Delay: 2 * deleteDelay}, objectstore.Get) })
		expectRefusal("a late answer", func() {
			planned := c.objects("")
			c.eventually("the original has deleted its snapshots", func() error {
				isKept := func(key string) bool { return strings.Contains(key, "/metadata/") && slices.Contains(planned, key) }
				return unless(!slices.ContainsFunc(c.objects(""), isKept), "it has not")
			})
		})
		load.stop()
		c.awaitBackup()
	})
}

func TestDrillWritesNothingAndARestoreSaysWhatIsWhole(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(nil), func(c *cluster) {
		a := c.nodes[0]
		idle, late := c.createPartition("idle", tiered(nil), a), c.createPartition("late", tiered(nil), a)
		c.createPartition("local", nil, a)
		producer := c.newProducer()
		producer.write(idle, "key")
		producer.write(late, "key")
		c.awaitBackup()
		c.faultStore(".log", fakestore.Fault{Fail: true}, objectstore.Put)
		lostMs := time.Now().UnixMilli()
		producer.write(late, "lost")
		time.Sleep(5 * time.Second)
		c.must("change a setting", c.setConfigs(kmsg.ConfigResourceTypeTopic, "local", settings{"retention.ms": "1234567"}))
		time.Sleep(3 * time.Second)
		a.kill()

		other, shutDown := c.newNeighbour()
		plan, err := other.nodes[0].planRestore(true)
		c.must("plan the restore", err)
		var said []string
		for _, topic := range plan.Report().Topics {
			said = append(said, fmt.Sprint(topic.Topic, " ", topic.Holds, " ", topic.Offsets, " ", topic.WholeMs > lostMs))
		}
		shutDown()
		want := "idle records 1 true, late records 1 false, local nothing 0 false"
		c.expect(strings.Join(said, ", ") == want, "the plan says %q, want %q", said, want)

		c.repairStore()
		changes := c.store.Requests(objectstore.Put) + c.store.Requests(objectstore.Delete)
		drill, shutDown := c.restore(true)
		defer shutDown()
		drill.newProducer().write(late, "drill")
		time.Sleep(3 * deleteDelay)
		drill.expectKeys(late, "key", "drill")
		c.expect(c.store.Requests(objectstore.Put)+c.store.Requests(objectstore.Delete) == changes, "the drill has changed the bucket")
	})
}

func TestTieredMirrorFollowsItsSourcesStartAndGoesOnAfterARestore(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(nil), func(source *cluster) {
		s, stop := source.newStandby("s", 1)
		defer stop()
		w := source.newProducer()
		plain := source.createPartition("plain", tiered(nil), source.nodes[0])
		keyed := source.createPartition("keyed", settings{"cleanup.policy": "compact"}, source.nodes[0])
		w.writeApart(plain, keys(4)...)
		source.awaitOnlyRemote(plain)
		s.follow()
		s.awaitCopied(plain, keyed)
		s.must("tier the copy", s.setConfigs(kmsg.ConfigResourceTypeTopic, "plain", tiered(nil)))
		s.must("back the copy up", s.setConfigs(kmsg.ConfigResourceTypeTopic, "keyed", settings{"remote.storage.enable": "true"}))
		s.awaitOnlyRemote(plain)

		// The open transaction holds the uploads back, so the bucket gets a record of the other and not its marker.
		cut, open := source.newTransactor("cut", true), source.newTransactor("open", true)
		cut.begin(plain, keyed)
		open.begin(plain, keyed)
		for _, p := range []partition{plain, keyed} {
			cut.write(p, "first")
			open.write(p, "open")
			cut.write(p, "second")
		}
		cut.commit()
		s.awaitTiering(keyed, "waits", func(t private.TieredPartition) bool { return t.End == 1 && t.Leader.Obstacle != "" })
		time.Sleep(4 * time.Second)
		n := s.nodes[0]
		n.wipe()
		plan, err := n.planRestore(false)
		s.must("plan a restore", err)
		s.must("restore", plan.Run(s.ctx))
		n.start()
		open.abort()
		s.awaitCopied(plain, keyed)
		s.expectKeys(plain, append(keys(4), "first", "second")...)
		s.expectKeys(keyed, "first", "second")

		s.awaitOnlyRemote(plain)
		source.trim(plain, 2)
		s.awaitCopied(plain)
	})
}
