//go:build synctests

package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/private"
)

// These scenarios are the ways in which a second cluster, a wrong setting or a wrong clock could cost records in the bucket.

func (c *cluster) claim(args private.ClaimBucketArgs) error {
	_, err := askPrivate(c, &private.ClaimBucket{Args: args})
	return err
}

// present returns those of the keys that the bucket has.
func (c *cluster) present(keys []string) []string {
	objects := c.store.Objects()
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return objects[key] == nil })
}

func (c *cluster) awaitDeleted(keys []string) {
	c.t.Helper()
	c.expect(len(keys) > 0, "there is no object to wait for")
	c.eventually("objects are deleted", func() error { return unless(len(c.present(keys)) == 0, "%v stay", c.present(keys)) })
}

func TestRestoredClusterDeletesNothingOfTheOriginalsUntilItIsAlone(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(nil), func(c *cluster) {
		a, producer := c.nodes[0], c.newProducer()
		trimmed, deleted := c.createPartition("trimmed", tiered(nil), a), c.createPartition("deleted", tiered(nil), a)
		producer.write(trimmed, "shared")
		producer.write(deleted, "shared")
		c.awaitBackup()
		// The restore has an older snapshot, and so has never heard of the next object.
		c.store.SetRule(func(operation objectstore.Operation, key string) fakestore.Fault {
			return fakestore.Fault{Fail: operation == objectstore.Put && strings.Contains(key, "/metadata/")}
		})
		producer.write(trimmed, "newer")
		c.awaitTiering(trimmed, "has left the disk", func(t private.TieredPartition) bool { return t.End == 2 && t.Leader.LocalBytes == 0 })
		c.awaitOnlyRemote(deleted)
		a.stop()
		c.repairStore()
		originals := c.objects("")

		restored, shutDown := c.restore(false)
		defer shutDown()
		restored.nodes[0].awaitBucketReport("that it shares the bucket", func(b *health.Bucket) bool { return b.Shared })
		restored.newProducer().write(trimmed, "own")
		restored.awaitTiering(trimmed, "is uploaded", func(t private.TieredPartition) bool { return t.End == 2 })
		own := slices.DeleteFunc(c.objects(".log"), func(key string) bool { return slices.Contains(originals, key) })
		restored.must("trim", restored.nodes[0].deleteRecords(trimmed, 2))
		restored.deleteTopic("deleted")
		c.awaitDeleted(own)
		time.Sleep(3 * deleteDelay)
		c.expect(slices.Equal(c.present(originals), originals), "of %v, only %v are left", originals, c.present(originals))

		a.start()
		a.awaitBucketReport("that it has lost the bucket", func(b *health.Bucket) bool { return b.Lost })
		c.expectKeys(trimmed, "shared", "newer")
		c.expectKeys(deleted, "shared")
		c.expectError("the loser's word that it is alone", c.claim(private.ClaimBucketArgs{Alone: true}), kerr.InvalidRequest)
		a.stop()
		time.Sleep(3 * deleteDelay)
		restored.must("give up the original", restored.claim(private.ClaimBucketArgs{Alone: true}))
		c.awaitDeleted(originals)
	})
}

// A copy of a cluster can win the bucket without a claim. A loser that starts again has the same effect on a winner that was alone.
func TestWinnerLearnsFromTheLoserThatItSharesTheBucket(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(nil), func(c *cluster) {
		a := c.nodes[0]
		p := c.createPartition("t", tiered(nil), a)
		c.newProducer().write(p, "key")
		c.awaitOnlyRemote(p)
		c.awaitBackup()
		a.stop()
		winner, shutDown := c.restore(false)
		defer shutDown()
		winner.must("give up the original", winner.claim(private.ClaimBucketArgs{Alone: true}))
		winner.nodes[0].awaitBucketReport("that it is alone", func(b *health.Bucket) bool { return !b.Shared })

		a.start()
		winner.nodes[0].awaitBucketReport("that it shares the bucket", func(b *health.Bucket) bool { return b.Shared })
		winner.deleteTopic("t")
		time.Sleep(5 * deleteDelay)
		c.expectKeys(p, "key")
	})
}

func TestClaimOfAStaleDrillIsRefusedAndAForcedOneKeepsTheGoodSnapshots(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(nil), func(c *cluster) {
		a := c.nodes[0]
		p := c.createPartition("t", tiered(nil), a)
		c.newProducer().write(p, "old")
		c.awaitBackup()
		drill, shutDown := c.restore(true)
		defer shutDown()
		old := c.objects(".log")
		c.newProducer().write(p, "new")
		c.must("trim", a.deleteRecords(p, 1))
		c.awaitDeleted(old)
		c.awaitBackup()

		c.expectError("the claim", drill.claim(private.ClaimBucketArgs{}), kerr.PolicyViolation)
		time.Sleep(3 * deleteDelay)
		a.awaitBucketReport("that it holds the bucket", func(b *health.Bucket) bool { return !b.Lost })
		a.stop()
		good := c.objects("")
		c.must("force the claim", drill.claim(private.ClaimBucketArgs{Force: true}))
		drill.deleteTopic("t")
		time.Sleep(5 * deleteDelay)
		c.expect(slices.Equal(c.present(good), good), "of %v, only %v are left", good, c.present(good))
	})
}

func TestBrokerWithAnotherBucketUploadsNothingAndSaysSo(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", tiered(nil), a, b, z)
		producer := c.newProducer()
		producer.write(p, "key")
		c.awaitBackup()
		right, other := c.store, new(fakestore.Store)
		for _, wrong := range []struct {
			store          *fakestore.Store
			prefix, saying string
		}{{right, "typo", "remote.s3.prefix"}, {other, "", "remote.s3.endpoint"}} {
			end := c.awaitUploaded(p).End
			a.stop()
			c.store, c.settings["remote.s3.prefix"] = wrong.store, wrong.prefix
			a.start()
			c.store = right
			delete(c.settings, "remote.s3.prefix")
			c.awaitISR(p, a, b, z)
			c.moveLeader(p, a, b, z)
			producer.write(p, "key")
			a.awaitBucketReport("its setting", func(b *health.Bucket) bool { return strings.Contains(b.Failure, wrong.saying) })
			time.Sleep(2 * deleteDelay)
			c.awaitTiering(p, "waits", func(t private.TieredPartition) bool { return t.End == end && t.Leader.Obstacle != "" })
			isAstray := func(key string) bool { return strings.HasPrefix(key, "typo") }
			c.expect(len(other.Objects()) == 0 && !slices.ContainsFunc(c.objects(""), isAstray), "the broker has written elsewhere")
			a.stop()
			c.heal()
		}
	})
}

func TestDeleteRecordsDoesNotMakeAStaleCopyPartOfTheLog(t *testing.T) {
	t.Parallel()
	compacts := settings{"log.roll.ms": "1000", "log.cleaner.delete.retention.ms": "1000", "log.cleaner.min.cleanable.ratio": "0.01"}
	runCluster(t, 1, withBucket(compacts), func(c *cluster) {
		a, producer := c.nodes[0], c.newProducer()
		p := c.createPartition("t", tiered(settings{"cleanup.policy": "compact"}), a)
		set := func(configs settings) {
			c.must("change settings", c.setConfigs(kmsg.ConfigResourceTypeTopic, "t", configs))
		}
		producer.write(p, "kept", "deleted")
		c.awaitUploaded(p)
		set(settings{"remote.log.copy.disable": "true"})
		producer.write(p, tombstone("deleted"))
		c.eventually("the key and its tombstone are compacted away", func() error {
			time.Sleep(time.Second)
			producer.write(p, "filler")
			keys := c.committedKeys(p)
			return unless(!slices.Contains(keys, "deleted") && !slices.Contains(keys, tombstone("deleted")), "there are %v", keys)
		})

		set(settings{"cleanup.policy": "delete"})
		c.must("delete no records", a.deleteRecords(p, 0))
		set(settings{"remote.log.copy.disable": "false", "local.retention.ms": "1000"})
		c.awaitOnlyRemote(p)
		keys := c.committedKeys(p)
		c.expect(slices.Contains(keys, "kept") && !slices.Contains(keys, "deleted"), "the topic has %v", keys)
	})
}

func TestBrokerStopsAndStartsWhileItsStoreIsDead(t *testing.T) {
	simulateNodes(t, 1, withBucket(nil), func(c *cluster) {
		a := c.nodes[0]
		p := c.createPartition("t", tiered(nil), a)
		for _, fault := range []fakestore.Fault{{Fail: true}, {Delay: time.Hour}} {
			c.faultStore("", fault)
			c.newProducer().write(p, "before")
			time.Sleep(3 * time.Second) // An upload is under way by then.
			began := time.Now()
			a.stop()
			a.start()
			a.awaitReady()
			c.expect(time.Since(began) < objectstore.StallTimeout/2, "the restart has waited for the store: %v", time.Since(began))
			c.newProducer().write(p, "after")
			a.awaitBucketReport("the failure", func(b *health.Bucket) bool { return b.Failure != "" })
		}
		c.expectKeys(p, "before", "after", "before", "after")
		c.repairStore()
		c.awaitOnlyRemote(p)
	})
}

// A lone broker believes its clock, so this is the case in which nothing else guards the snapshots.
func TestSteppedClockDoesNotShortenTheDeleteDelay(t *testing.T) {
	t.Parallel()
	runCluster(t, 1, withBucket(settings{"remote.delete.delay.ms": "30000"}), func(c *cluster) {
		a := c.nodes[0]
		p := c.createPartition("t", tiered(nil), a)
		c.newProducer().write(p, "key")
		c.awaitBackup()
		c.deleteTopic("t")
		time.Sleep(3 * time.Second)
		before := c.objects("")
		a.clockOffset.Store(int64(time.Hour))
		time.Sleep(20 * time.Second)
		c.expect(slices.Equal(c.present(before), before), "of %v, only %v are left", before, c.present(before))
		c.awaitDeleted(c.objects(".log"))
	})
}
