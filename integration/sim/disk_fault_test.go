//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func TestSyncedWritesSurviveAPowerCutOnEveryNode(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint("nodes=", size), func(t *testing.T) {
			simulateNodes(t, size, settings{"log.flush.interval.messages": "1"}, func(c *cluster) {
				w := c.startMixedLoad(false)
				for _, crash := range []vfs.Crash{vfs.LoseUnsynced(), vfs.PowerCut(1)} {
					for _, n := range c.nodes {
						n.cutPower(crash)
					}
					c.heal()
					w.awaitProgress()
				}
				w.finish()
			})
		})
	}
}

func flipBit(disk *vfs.Mem, name string) error {
	data, err := vfs.ReadFile(disk, name)
	if err != nil {
		return err
	}
	data[batch.HeaderSize+2] ^= 1
	return vfs.WriteFile(disk, name, data)
}

func TestDamagedReplicaIsNeverServedOrCopied(t *testing.T) {
	damages := map[string]func(disk *vfs.Mem, p partition, segments []string) error{
		"flipped bit":          func(disk *vfs.Mem, _ partition, segments []string) error { return flipBit(disk, segments[1]) },
		"first segment gone":   func(disk *vfs.Mem, _ partition, segments []string) error { return disk.RemoveAll(segments[0]) },
		"middle segment gone":  func(disk *vfs.Mem, _ partition, segments []string) error { return disk.RemoveAll(segments[1]) },
		"last segment gone":    func(disk *vfs.Mem, _ partition, segments []string) error { return disk.RemoveAll(segments[2]) },
		"whole directory gone": func(disk *vfs.Mem, p partition, _ []string) error { return disk.RemoveAll(logDir(p)) },
	}
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			simulate(t, nil, func(c *cluster, a, b, z *node) {
				p := c.createPartition("t", settings{"segment.ms": "100"}, a, b, z)
				producer := c.newProducer()
				for range 3 {
					producer.write(p, keys(5)...)
					time.Sleep(200 * time.Millisecond)
				}
				b.stop()
				segments, intact := b.segments(p), z.mustStored(p)
				c.expect(len(segments) == 3, "the log has the segments %v", segments)
				c.must("damage the log", damage(b.disk, p, segments))

				b.start()
				b.awaitServing()
				a.kill()
				c.awaitLeader(p, b, z)
				c.eventually("both survivors serve every record", func() error {
					c.expect(sameBatches(z.mustStored(p), intact), "the intact replica has changed")
					return errors.Join(b.servesIntact(p, 15), z.servesIntact(p, 15))
				})
				c.expect(sameBatches(b.mustStored(p), intact), "%v has not fetched the log again", b)
				producer.write(p, "key")
			})
		})
	}
}

// With the scrub off, only the follower's doubt can bring the damage to light.
func TestFollowerCopiesNoDamageFromItsLeader(t *testing.T) {
	flips := map[string]int{"base offset": 6, "length": 11, "leader epoch": 15, "records": batch.HeaderSize + 2}
	for name, position := range flips {
		t.Run(name, func(t *testing.T) {
			simulate(t, settings{"log.scrub.bytes.per.second": "0", "replica.lag.time.max.ms": "30000"}, func(c *cluster, a, b, z *node) {
				p := c.createPartition("t", nil, a, b, z)
				producer := c.newProducer()
				producer.write(p, "key")
				z.stop()
				for range 3 {
					producer.write(p, keys(2)...)
				}
				intact := a.mustStored(p)
				a.flipInPlace(a.segments(p)[0], len(intact[0])+len(intact[1])+position)

				z.start()
				c.eventually("every replica has the intact log", func() (err error) {
					copied := z.mustStored(p)
					c.expect(len(copied) <= len(intact) && sameBatches(copied, intact[:len(copied)]), "%v has stored damage", z)
					for _, n := range c.nodes {
						stored, _ := n.stored(p)
						err = errors.Join(err, unless(sameBatches(stored, intact), "%v has not", n))
					}
					return err
				})
			})
		})
	}
}

// flipInPlace changes one bit of a file under the running broker.
func (n *node) flipInPlace(name string, position int) {
	n.c.t.Helper()
	f, err := n.running().disk.Open(name)
	n.c.must("open a segment", err)
	defer f.Close()
	one := make([]byte, 1)
	_, err = f.ReadAt(one, int64(position))
	n.c.must("read a byte", err)
	one[0] ^= 1
	_, err = f.WriteAt(one, int64(position))
	n.c.must("write a byte", err)
}

// The ISR needs the damaged replica to reach its minimum, and the disk fails the first attempts to replace it.
func TestDamagedReplicaIsReplacedBelowMinISR(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, _ *node) {
		p := c.createPartition("t", settings{"min.insync.replicas": "2", "segment.ms": "100"}, a, b)
		producer := c.newProducer()
		for range 3 {
			producer.write(p, "key")
			time.Sleep(200 * time.Millisecond)
		}
		b.stop()
		c.heal()
		b.kill()
		c.awaitISR(p, a)
		c.must("damage the log", b.disk.RemoveAll(b.segments(p)[1]))
		var refused atomic.Int32
		b.startWith(func(process *process) {
			process.onDisk(func(op vfs.Op) error {
				if op.Kind == vfs.OpRename && strings.Contains(op.Path, p.String()) && refused.Add(1) <= 2 {
					return errInjected
				}
				return nil
			})
		})
		c.awaitISR(p, a, b)
		c.expect(refused.Load() > 2 && sameBatches(b.mustStored(p), a.mustStored(p)), "%v has not fetched the log again", b)
	})
}

// servesIntact complains if the node refuses to serve the records, and fails
// the test if it leaves some out, or serves a damaged batch.
func (n *node) servesIntact(p partition, count int64) error {
	n.c.t.Helper()
	for offset := int64(0); offset < count; {
		data, err := n.fetch(p, offset, readUncommitted)
		if err != nil || len(data.RecordBatches) == 0 {
			return errors.Join(err, fmt.Errorf("%v serves nothing at offset %d", n, offset))
		}
		for b, rest, err := batch.Next(data.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
			n.c.expect(b.CheckCRC() == nil, "%v serves a damaged batch at offset %d", n, offset)
			n.c.expect(b.BaseOffset() == offset, "%v skips from offset %d to %d", n, offset, b.BaseOffset())
			offset = b.LastOffset() + 1
		}
	}
	return nil
}

func TestFailedSyncEndsTheBroker(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, z *node) {
		fsync := settings{"flush.messages": "1"}
		p, busy := c.createPartition("t", fsync, a, b, z), c.createPartition("busy", fsync, a, b, z)
		l := c.newLoad()
		l.producer(20*time.Millisecond, busy)
		producer := c.newProducer()
		producer.write(p, "key")

		var failed atomic.Bool
		process := a.running()
		process.mayFail.Store(true)
		process.onDisk(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync && strings.HasPrefix(op.Path, logDir(p)) && strings.HasSuffix(op.Path, ".log") && !failed.Swap(true) {
				return errInjected
			}
			return nil
		})
		unsynced := producer.batch(p, "key")
		for range 2 {
			c.expect(unsynced.try(a) != nil, "a write was acknowledged although its sync failed")
		}
		c.expectError("the exit", a.awaitExit(), errInjected)
		c.expect(a.previousBrokerEpoch() == -1, "%v recorded a clean stop", a)

		unsynced.deliver()
		b.stop()
		c.expect(b.previousBrokerEpoch() >= 0, "a clean stop looks no different")
		c.heal()
		l.stop()
	})
}

// previousBrokerEpoch is what the next start would read from the clean marker.
func (n *node) previousBrokerEpoch() int64 {
	n.c.t.Helper()
	store, err := storage.Open(storage.Options{
		FS: n.currentDisk(), Dir: dataDir, NodeID: n.id, Config: config.Defaults,
		Fatal: func(err error) { n.c.t.Error(err) }, OnDamage: func(*storage.Log) {}, OnLogStart: func(*storage.Log) {},
	})
	n.c.must("open a copy of the disk", err)
	defer store.Close(-1)
	return store.PreviousBrokerEpoch()
}

func TestFullDiskLeavesNoPartialBatch(t *testing.T) {
	simulate(t, settings{"log.free.space.floor.bytes": "0"}, func(c *cluster, a, b, z *node) {
		p, busy := c.createPartition("t", nil, a, b, z), c.createPartition("busy", nil, a, b, z)
		l := c.newLoad()
		l.producer(200*time.Millisecond, busy)
		producer := c.newProducer()
		producer.padding = 64 << 10
		producer.write(p, "key")
		fill := func(n *node) {
			disk := n.running().disk
			disk.SetCapacity(disk.Used() + int64(producer.padding/2))
		}

		fill(a)
		refused := producer.batch(p, "key")
		c.expectError("a write to a full leader", refused.try(a), kerr.KafkaStorageError)
		c.expect(len(a.mustStored(p)) == 1, "the leader kept some of the batch")
		a.repairDisk()
		offset := refused.deliver()
		c.expect(offset == 1, "the retry is at offset %d, want 1", offset)

		fill(b)
		producer.write(p, "key")
		c.awaitISR(p, a, z)
		c.eventually("the follower is between two attempts", func() error {
			stored, err := b.stored(p)
			return errors.Join(err, unless(len(stored) == 2, "it has %d batches", len(stored)))
		})
		b.repairDisk()
		c.awaitISR(p, a, b, z)
		producer.write(p, "key")
		l.stop()
	})
}
