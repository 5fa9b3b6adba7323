//go:build synctests

package sim

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// These scenarios are races between two clusters for one bucket.

func isSnapshot(key string) bool { return strings.Contains(key, "/metadata/0") }

// isClaim goes by a snapshot's number, which only a claim takes to 1000 in these tests.
func isClaim(key string) bool {
	return isSnapshot(key) && !strings.Contains(key, "/metadata/000000000")
}

func (c *cluster) newestSnapshot() string {
	return slices.Max(slices.DeleteFunc(c.objects(""), func(key string) bool { return !isSnapshot(key) }))
}

// holdInStore has the matching requests wait for release. Its other result waits until one does.
func (c *cluster) holdInStore(held objectstore.Operation, match func(key string) bool) (awaitHeld, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	c.store.SetRule(func(operation objectstore.Operation, key string) fakestore.Fault {
		if operation == held && match(key) {
			arrive()
			<-released
		}
		return fakestore.Fault{}
	})
	return func() {
		select {
		case <-arrived:
		case <-time.After(patience):
			c.t.Fatalf("no %v came to be held", held)
		}
	}, sync.OnceFunc(func() { close(released) })
}

// withBackedUpRecord runs test on a lone broker whose topic t has one record, which only the bucket holds.
func withBackedUpRecord(t *testing.T, overrides settings, test func(c *cluster, p partition)) {
	t.Parallel()
	runCluster(t, 1, withBucket(overrides), func(c *cluster) {
		p := c.createPartition("t", tiered(nil), c.nodes[0])
		c.newProducer().write(p, "key")
		c.awaitOnlyRemote(p)
		c.awaitBackup()
		test(c, p)
	})
}

func TestClaimIsRefusedWhileASweepIsAboutToTakeItsObjects(t *testing.T) {
	for name, giveUp := range map[string]func(*cluster, partition){
		"deleted": func(c *cluster, _ partition) { c.deleteTopic("t") },
		"trimmed": func(c *cluster, p partition) { c.must("trim", c.nodes[0].deleteRecords(p, 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			withBackedUpRecord(t, nil, func(c *cluster, p partition) {
				drill, shutDown := c.restore(true)
				defer shutDown()
				needed := slices.Concat(c.objects(".log"), c.objects(".manifest"))
				awaitHeld, release := c.holdInStore(objectstore.Delete, func(key string) bool { return slices.Contains(needed, key) })
				defer release()
				giveUp(c, p)
				awaitHeld()

				c.expectError("the claim", drill.claim(private.ClaimBucketArgs{}), kerr.PolicyViolation)
				c.expect(!isClaim(c.newestSnapshot()), "the drill has claimed the bucket")
			})
		})
	}
}

func TestDrillWhoseSnapshotIsGoneMayClaimWhatTheHolderStillKeeps(t *testing.T) {
	withBackedUpRecord(t, nil, func(c *cluster, p partition) {
		drill, shutDown := c.restore(true)
		defer shutDown()
		restoredFrom := c.newestSnapshot()
		c.createPartition("other", nil, c.nodes[0])
		c.awaitDeleted([]string{restoredFrom})
		c.must("claim", drill.claim(private.ClaimBucketArgs{}))
		drill.expectKeys(p, "key")
	})
}

func TestSweepStopsForAClaimThatCameAfterItBegan(t *testing.T) {
	withBackedUpRecord(t, nil, func(c *cluster, p partition) {
		drill, shutDown := c.restore(true)
		defer shutDown()
		restoredFrom, needed := c.newestSnapshot(), c.objects(".log")
		awaitHeld, release := c.holdInStore(objectstore.Delete, func(key string) bool { return key == restoredFrom })
		defer release()
		c.deleteTopic("t")
		awaitHeld()

		c.must("claim", drill.claim(private.ClaimBucketArgs{}))
		release()
		time.Sleep(3 * deleteDelay)
		c.expect(slices.Equal(c.present(needed), needed), "of %v, only %v are left", needed, c.present(needed))
		drill.expectKeys(p, "key")
	})
}

func TestClaimThatASweepOvertakesFails(t *testing.T) {
	overtake := func(c *cluster, claim func() error) {
		awaitHeld, release := c.holdInStore(objectstore.Put, isClaim)
		defer release()
		outcome := c.background(claim)
		awaitHeld()
		needed := c.objects(".log")
		c.deleteTopic("t")
		c.awaitDeleted(needed)
		release()
		err := <-outcome
		c.expect(err != nil && strings.Contains(err.Error(), "run klamm cluster claim against"), "the claim gives %v", err)
	}
	t.Run("a drill's", func(t *testing.T) {
		withBackedUpRecord(t, nil, func(c *cluster, _ partition) {
			drill, shutDown := c.restore(true)
			defer shutDown()
			overtake(c, func() error { return drill.claim(private.ClaimBucketArgs{}) })
		})
	})
	t.Run("a restore's", func(t *testing.T) {
		withBackedUpRecord(t, nil, func(c *cluster, _ partition) {
			other, shutDown := c.newNeighbour()
			defer shutDown()
			plan, err := other.nodes[0].planRestore(false)
			c.must("plan the restore", err)
			overtake(c, func() error { return plan.Run(c.ctx) })
			c.expectSnapshotsWhole()
		})
	})
}

func TestCopyLearnsFromAStrangersSnapshotThatItSharesTheBucket(t *testing.T) {
	const delay = 30 * time.Second
	withBackedUpRecord(t, settings{"remote.delete.delay.ms": "30000"}, func(c *cluster, p partition) {
		a := c.nodes[0]
		a.stop()
		winner, shutDown := c.newNeighbour()
		defer shutDown()
		twin := winner.nodes[0]
		twin.disk, twin.stores = a.disk.Clone(vfs.Kill()), a.stores.Clone()

		// The original's next snapshot arrives after the copy has passed it, and the original stops without having seen the copy.
		c.store.SetRule(func(operation objectstore.Operation, _ string) fakestore.Fault {
			return fakestore.Fault{Late: operation == objectstore.Put}
		})
		a.start()
		time.Sleep(3 * time.Second)
		a.stop()
		c.store.SetRule(nil)
		twin.start()
		time.Sleep(3 * time.Second)
		winner.deleteTopic("t")
		time.Sleep(3 * time.Second)
		c.store.Settle()

		time.Sleep(3 * delay)
		twin.awaitBucketReport("that it shares the bucket", func(b *health.Bucket) bool { return b.Shared })
		a.start()
		a.awaitReady()
		c.expectKeys(p, "key")
	})
}
