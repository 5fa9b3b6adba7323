//go:build synctests

package sim

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// sickSettings leave it to the hand-over to move a follower out of the ISR, and have retention look all the time.
func sickSettings() settings {
	return settings{
		"replica.lag.time.max.ms": "30000", "log.retention.check.interval.ms": "100", "log.free.space.floor.bytes": fmt.Sprint(spaceFloor),
	}
}

// count returns how often the node has logged text.
func (j *journal) count(n *node, text string) (count int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for line := range bytes.Lines(j.lines.Bytes()) {
		if bytes.Contains(line, []byte(" "+n.name+" {")) && bytes.Contains(line, []byte(text)) {
			count++
		}
	}
	return count
}

func TestSickBrokerHandsOverAndReturns(t *testing.T) {
	for _, a := range ailments() {
		for _, role := range []string{"broker", "controller"} {
			t.Run(a.name+" on a "+role, func(t *testing.T) {
				simulate(t, sickSettings(), func(c *cluster, _, _, _ *node) {
					n, _, controller := c.controllerLast()
					if role == "controller" {
						n = controller
					}
					partitions, g := c.createTopic("t", nil, c.spread(3)...), c.newGroup("g")
					g.mustCommit(partitions[0], 1)
					c.heal()
					c.expectHandOver(n, a, partitions, func() {
						c.expect(g.mustCommit(partitions[0], 2) != n, "%v is still a coordinator", n)
						c.throughout(10*time.Second, "the sick broker stays out", func() error { return c.others(n)[0].seesRelieved(n) })
					})
					said := c.journal.count(n, a.logged)
					c.expect(said == 1, "%v said %d times that %s", n, said, a.logged)
				})
			})
		}
	}
}

func TestSickBrokerKeepsWhatNoOtherHas(t *testing.T) {
	simulate(t, sickSettings(), func(c *cluster, a, b, z *node) {
		shared := c.createPartition("shared", nil, a, b, z)
		broken, only := c.createPartition("broken", nil, a), c.createPartition("only", nil, a)
		producer := c.newProducer()
		producer.write(broken, "key")
		failOps(syscall.EIO, oneLog, vfs.OpWrite)(a.running(), broken)
		refused := producer.batch(broken, "key")
		c.expectError("a write to the failing log", refused.try(a), kerr.KafkaStorageError)
		c.awaitISR(shared, b, z)

		c.must("write to the sound log", producer.batch(only, "key").try(a))
		c.must("read the failing log", a.servesIntact(broken, 1))
		late := c.createTopic("late", nil, []*node{b, a, z})[0]
		c.expect(sameNodes(b.mustState(late).ISR, b, z), "a new partition counts on the sick broker")
		a.repair()
		refused.deliver()
	})
}

func TestFullClusterCommitsOffsetsAndDeletes(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint("nodes=", size), func(t *testing.T) {
			simulateNodes(t, size, sickSettings(), func(c *cluster) {
				p, g := c.createTopic("t", nil, c.spread(1)...)[0], c.newGroup("g")
				producer := c.newProducer()
				producer.write(p, keys(5)...)
				g.mustCommit(p, 1)
				c.heal()
				for _, n := range c.nodes {
					n.fillBelowFloor()
					c.eventually(n.name+" knows that it is full", func() error {
						return unless(c.journal.has(n, "its disk is full"), "it does not")
					})
					time.Sleep(time.Second)
				}
				leader := c.awaitLeader(p, c.nodes...)
				c.must("read", leader.servesIntact(p, 5))
				g.mustCommit(p, 5)

				c.history.Trimming(p, 5)
				c.must("delete the records", leader.deleteRecords(p, 5))
				for _, n := range c.nodes {
					c.eventually(n.name+" has freed the space", func() error {
						stored, err := n.stored(p)
						return errors.Join(err, unless(len(stored) == 0, "it has %d batches", len(stored)))
					})
				}
				c.heal()
				producer.write(p, "key")
			})
		})
	}
}

// The step falls between two heartbeats, and for a while none gets through.
func TestSteppedClockDeletesAndDeliversNothing(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			// The only replica is cut off for a second, which with the default session would get it fenced.
			overrides := sickSettings()
			overrides["broker.session.timeout.ms"] = "6000"
			simulate(t, overrides, func(c *cluster, _, _, _ *node) {
				n, _, _ := c.controllerLast()
				kept := c.createPartition("kept", nil, n)
				delayed := c.createPartition("delayed", settings{"delivery.delay.ms": "20000"}, n)
				producer := c.newProducer()
				producer.write(kept, keys(3)...)
				producer.write(delayed, "key")
				untouched := func() error {
					shown, _ := n.bounds(delayed)
					return errors.Join(n.servesIntact(kept, 3), unless(shown == 0, "%d delayed records are shown", shown))
				}
				if restart {
					n.stop()
					n.clockOffset.Store(int64(beyondRetention))
					n.start()
					n.awaitReady()
				} else {
					n.isolate()
					n.clockOffset.Store(int64(beyondRetention))
					c.throughout(time.Second, "before the others have heard", untouched)
					c.net.HealAll()
				}
				c.throughout(5*time.Second, "after they have", untouched)
				c.expect(c.journal.has(n, "clock disagrees"), "%v has not said so", n)
				producer.write(delayed, "key")

				n.repair()
				c.within(21*time.Second, "both records are due, as neither has the wrong time", func() error {
					shown, _ := n.bounds(delayed)
					return unless(shown == 2, "%d are shown", shown)
				})
			})
		})
	}
}

func TestClocksSteppedTogetherAreBelieved(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint("nodes=", size), func(t *testing.T) {
			simulateNodes(t, size, sickSettings(), func(c *cluster) {
				p := c.createTopic("t", nil, c.spread(1)...)[0]
				c.newProducer().write(p, "key")
				before := c.nodes[0].mustState(p)
				c.history.Trimming(p, 1)
				for _, n := range c.nodes {
					n.clockOffset.Store(int64(beyondRetention))
				}
				c.within(handOverLimit, "retention has gone by the new time", func() error {
					_, err := c.nodes[0].fetch(p, 0, readUncommitted)
					return unless(errors.Is(err, kerr.OffsetOutOfRange), "a fetch gives %v", err)
				})
				time.Sleep(handOverLimit)
				after := c.nodes[0].mustState(p)
				c.expect(after.Epoch == before.Epoch && len(after.ISR) == size, "the partition went from %+v to %+v", before, after)
			})
		})
	}
}

// A broker that comes back at once each time would have its partitions moved with every fault.
func TestDiskThatFailsNowAndThenStaysOut(t *testing.T) {
	simulate(t, sickSettings(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		for range 8 {
			failOps(syscall.EIO, anyLog, vfs.OpWrite)(a.running(), p)
			producer.write(p, "key")
			time.Sleep(200 * time.Millisecond)
			a.repairDisk()
			time.Sleep(6 * time.Second)
		}
		returns := c.journal.count(a, "well again")
		c.expect(returns == 2, "%v came back %d times, want 2", a, returns)
	})
}

// Unlike a disk that has lost its cable, a bad sector never works again.
func TestLogWithABadSectorIsFetchedAgain(t *testing.T) {
	simulate(t, sickSettings(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		c.newProducer().write(p, keys(5)...)
		time.Sleep(2 * time.Second) // Until then, readers get the copy in memory that the followers' fetch has left.
		segment := a.segments(p)[0]
		var replaced atomic.Bool
		a.running().onDisk(func(op vfs.Op) error {
			if op.Kind == vfs.OpCreate && op.Path == segment {
				replaced.Store(true)
			}
			if op.Kind == vfs.OpRead && op.Path == segment && !replaced.Load() {
				return syscall.EIO
			}
			return nil
		})
		c.expect(a.servesIntact(p, 5) != nil, "%v has read the bad sector", a)
		c.awaitISR(p, b, z)
		c.throughout(30*time.Second, "the log is kept at first", func() error { return unless(!replaced.Load(), "it was replaced") })
		c.awaitISR(p, a, b, z)
		c.must("read the new copy", a.servesIntact(p, 5))
	})
}

func TestClientsAreNotSentToABrokerThatMayNotAnswer(t *testing.T) {
	simulate(t, sickSettings(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		listed := func() error {
			resp, err := ask[*kmsg.MetadataResponse](b, 12, kmsg.NewPtrMetadataRequest())
			c.must("ask for metadata", err)
			return unless(len(resp.Brokers) == 3, "it lists %+v", resp.Brokers)
		}
		failOps(syscall.EMFILE, anyFile, vfs.OpOpen, vfs.OpCreate)(a.running(), p)
		c.within(handOverLimit, "the idle broker has handed over", func() error { return b.seesRelieved(a) })
		c.expect(listed() != nil, "clients are still told of %v", a)
		resp, err := ask[*kmsg.DescribeClusterResponse](b, 2, health.ReportRequest())
		c.must("ask for a report", err)
		report, err := health.ReportIn(resp)
		c.must("read the report", err)
		c.expect(report.SickBrokers[a.id] == "it cannot open any more files", "%v reports %+v", b, report)
		a.repair()
		c.within(returnLimit, "clients are told of it again", listed)
	})
}

// The follower has heard nothing since the record fell due, and its clock is in doubt when it takes over.
func TestLeaderWithAClockInDoubtReportsNoEarlierEnd(t *testing.T) {
	simulate(t, sickSettings(), func(c *cluster, _, _, _ *node) {
		a, b, _ := c.controllerLast()
		p := c.createPartition("t", settings{"delivery.delay.ms": "3000", "min.insync.replicas": "2"}, a, b)
		c.newProducer().write(p, "key")
		b.clockOffset.Store(int64(-time.Hour))
		time.Sleep(2 * time.Second)
		stall := c.stallFollower(b)
		a.awaitStable(p, 1)
		a.kill()
		stall.Release()
		c.awaitLeader(p, b)
		_, err := b.latestOffset(p)
		c.expect(isAny(err, kerr.OffsetNotAvailable, kerr.LeaderNotAvailable), "the end is asked for: %v", err)
		b.repair()
		c.within(time.Second, "the end is known again", func() error {
			end, err := b.latestOffset(p)
			return errors.Join(err, unless(end == 1, "it is %d", end))
		})
	})
}
