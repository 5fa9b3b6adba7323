//go:build synctests

package sim

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const deleteRetention = time.Second

func eagerCompaction() settings {
	return settings{"cleanup.policy": "compact", "segment.ms": "300", "delete.retention.ms": "1000", "min.cleanable.dirty.ratio": "0.01"}
}

// churnUntil writes, so that segments close and get cleaned, until check has no complaint.
func (p *producer) churnUntil(part partition, what string, check func() error) {
	p.c.t.Helper()
	p.c.eventually(what, func() error {
		p.write(part, "churn")
		time.Sleep(400 * time.Millisecond)
		return check()
	})
}

// markers counts the transaction markers in the node's files.
func (n *node) markers(p partition) int {
	n.c.t.Helper()
	return len(slices.DeleteFunc(n.mustStored(p), func(b batch.Batch) bool { return !b.Control() || b.Count() == 0 }))
}

func TestAbsentReplicaRevivesNothing(t *testing.T) {
	inBothProtocols(t, func(c *cluster, bumpsEpoch bool) {
		a, b, z := c.nodes[0], c.nodes[1], c.nodes[2]
		p := c.createPartition("t", eagerCompaction(), a, b, z)
		producer, aborter, committer := c.newProducer(), c.newTransactor("aborts", bumpsEpoch), c.newTransactor("commits", bumpsEpoch)
		value := producer.write(p, "deleted")
		aborter.begin(p)
		aborted := aborter.write(p, "aborted")
		committer.begin(p)
		committer.write(p, "committed")
		z.stop()
		c.expect(z.holds(value) && z.holds(aborted), "%v left too early", z)

		deletion := producer.write(p, tombstone("deleted"))
		aborter.abort()
		committer.commit()
		producer.churnUntil(p, "the others have cleaned", func() error {
			return unless(!a.holds(value) && !b.holds(value) && !a.holds(aborted) && !b.holds(aborted), "the old records are there")
		})
		until := time.Now().Add(5 * deleteRetention)
		producer.churnUntil(p, "the retention is long past", func() error { return unless(time.Now().After(until), "not yet") })
		c.expect(a.holds(deletion) && a.markers(p) == 2, "the leader dropped what %v has yet to see", z)

		c.heal()
		c.moveLeader(p, z, a, b)
		records, _, err := z.read(p, 0, z.awaitStable(p, 6), readCommitted)
		c.must("read", err)
		live := map[string]bool{}
		for _, r := range records {
			live[r.Key] = !r.Tombstone
		}
		c.expect(!live["deleted"] && !live["aborted"] && live["committed"], "the live keys are %v", live)
	})
}

func TestReplicaAssignedAgainWhileAwayRevivesNothing(t *testing.T) {
	absences := map[string]func(*node){"stopped": (*node).stop, "isolated": (*node).isolate}
	for name, leave := range absences {
		t.Run(name, func(t *testing.T) {
			simulate(t, nil, func(c *cluster, a, b, z *node) {
				c.snapshotOften(a, b)
				p := c.createPartition("t", eagerCompaction(), a, b, z)
				producer := c.newProducer()
				value := producer.write(p, "deleted")
				producer.write(p, "kept")
				leave(z)
				c.awaitISR(p, a, b)
				c.reassign(p, a, b)
				deletion := producer.write(p, tombstone("deleted"))
				producer.write(p, "kept")
				producer.churnUntil(p, "the tombstone is gone", func() error { return unless(!a.holds(deletion), "it is not") })
				c.reassign(p, a, b, z)
				time.Sleep(2 * time.Second) // for a snapshot that skips the removal
				c.expect(z.holds(value), "%v left too early", z)
				c.heal()
				c.expect(!z.holds(value), "%v has the deleted record, and will never get its tombstone", z)
			})
		})
	}
}

func TestTombstonesAndMarkersGoOnceEveryReplicaHasCleaned(t *testing.T) {
	// A producer's last batch, and so its marker, stays until the producer expires.
	expiry := settings{"producer.id.expiration.ms": "3000", "log.retention.check.interval.ms": "1000"}
	simulate(t, expiry, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", eagerCompaction(), a, b, z)
		producer, transactor := c.newProducer(), c.newTransactor("id", true)
		producer.write(p, "deleted", "kept")
		transactor.begin(p)
		transactor.write(p, "deleted")
		transactor.commit()
		transactor.begin(p)
		transactor.write(p, "kept")
		transactor.abort()
		a.awaitStable(p, 6)
		deletion := producer.write(p, tombstone("deleted"))
		for _, n := range c.nodes {
			c.expect(n.holds(deletion), "%v lacks the tombstone", n)
		}
		c.expect(a.markers(p) > 0, "there is no marker")

		producer.churnUntil(p, "the tombstone and the markers are gone", func() (err error) {
			for _, n := range c.nodes {
				err = errors.Join(err, unless(!n.holds(deletion), "%v has the tombstone", n),
					unless(n.markers(p) == 0, "%v has markers", n))
			}
			return err
		})
	})
}
