//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	handOverLimit = 3 * time.Second
	// returnLimit covers the longest that a broker waits after its last fault, and catching up.
	returnLimit = 15 * time.Second

	beyondRetention = 8 * 24 * time.Hour
	spaceFloor      = 1 << 30
)

// ailment is a fault that a node lives through. Those that hit one log hit that of p. repair ends any of them.
type ailment struct {
	name    string
	logged  string // by the node, once
	afflict func(process *process, p partition)
}

func ailments() []ailment {
	const failing, wrongClock = "take: its disk gives errors", "this broker's clock disagrees"
	return []ailment{
		{"EIO on writes to one log", failing, failOps(syscall.EIO, oneLog, vfs.OpWrite)},
		{"EIO on writes to all logs", failing, failOps(syscall.EIO, anyLog, vfs.OpWrite)},
		{"EIO on reads of one log", failing, failOps(syscall.EIO, oneLog, vfs.OpRead)},
		{"EIO on all reads", failing, failOps(syscall.EIO, anyFile, vfs.OpRead)},
		{"EMFILE", "take: it cannot open any more files", failOps(syscall.EMFILE, anyFile, vfs.OpOpen, vfs.OpCreate)},
		{"ENFILE", "take: it cannot open any more files", failOps(syscall.ENFILE, anyFile, vfs.OpOpen, vfs.OpCreate)},
		{"a disk below the floor", "take: its disk is full", func(process *process, _ partition) { process.n.fillBelowFloor() }},
		{"a disk that hangs", "take: its disk does not answer", hangDisk},
		{"a clock 8 days ahead", wrongClock, stepClock(beyondRetention)},
		{"a clock 30 s ahead", wrongClock, stepClock(30 * time.Second)},
		{"a clock an hour behind", wrongClock, stepClock(-time.Hour)},
	}
}

func anyFile(string, partition) bool       { return true }
func anyLog(path string, _ partition) bool { return strings.HasSuffix(path, ".log") }
func oneLog(path string, p partition) bool {
	return strings.HasPrefix(path, logDir(p)+"/") && anyLog(path, p)
}

func failOps(errno syscall.Errno, hits func(string, partition) bool, kinds ...vfs.OpKind) func(*process, partition) {
	return func(process *process, p partition) {
		process.onDisk(func(op vfs.Op) error {
			if slices.Contains(kinds, op.Kind) && hits(op.Path, p) {
				return errno
			}
			return nil
		})
	}
}

// hangDisk stops every operation, those of Raft too, until the fault is removed or replaced.
func hangDisk(process *process, _ partition) {
	var hang func(vfs.Op) error
	hang = func(vfs.Op) error {
		for process.diskFault.Load() == &hang && process.n.running() == process {
			time.Sleep(pollInterval)
		}
		return nil
	}
	process.diskFault.Store(&hang)
}

func stepClock(by time.Duration) func(*process, partition) {
	return func(process *process, _ partition) { process.n.clockOffset.Store(int64(by)) }
}

func (n *node) now() time.Time { return time.Now().Add(time.Duration(n.clockOffset.Load())) }

// fillBelowFloor makes a node full if the floor is spaceFloor. Its metadata and internal topics still find room.
func (n *node) fillBelowFloor() {
	disk := n.process.Load().disk
	disk.SetCapacity(disk.Used() + spaceFloor/2)
}

func (c *cluster) setFloor(bytes int64) {
	c.t.Helper()
	req := setConfigRequest(kmsg.ConfigResourceTypeBroker, "", settings{"log.free.space.floor.bytes": fmt.Sprint(bytes)})
	administer(c, 1, req, func(resp *kmsg.IncrementalAlterConfigsResponse) error {
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	})
}

// sickness overlaps with other faults, so it promises safety only. It hits one node a round, since a majority of wrong
// clocks is right.
func (p planner) sickness() fault {
	all := ailments()
	a := all[p.IntN(len(all))]
	return p.timed(fmt.Sprintf("n%d: %s", p.loser+1, a.name), func(w *mixedLoad) {
		w.nodes[p.loser].do(a.name+" on", func(process *process) {
			process.mayFail.Store(true) // it may be starting or stopping
			a.afflict(process, w.plain[p.loser])
		})
	}, func(w *mixedLoad) {
		n := w.nodes[p.loser]
		w.logf("cure %v", n)
		n.clockOffset.Store(0)
		n.repairDisk()
		n.start()
	})
}

// illness is a round of a schedule with one ailment and no other fault, so progress can be demanded while it lasts.
type illness struct {
	ailment
	node int
}

func (p planner) illness() illness {
	all := ailments()
	return illness{all[p.IntN(len(all))], p.IntN(p.nodes)}
}

func (i illness) run(w *mixedLoad) {
	n := w.nodes[i.node]
	partitions := w.createTopic("vital", nil, w.spread(len(w.nodes))...)
	w.setFloor(spaceFloor)
	w.expectHandOver(n, i.ailment, partitions, w.awaitProgress)
	w.setFloor(0)
	w.heal()
}

// expectHandOver afflicts n, which leads the partition at its own index. It demands that the others take over, runs
// meanwhile, and demands that the same process is back soon after the cure.
func (c *cluster) expectHandOver(n *node, a ailment, partitions []partition, meanwhile func()) {
	c.t.Helper()
	process, producer, witness := n.running(), c.newProducer(), c.others(n)[0]
	for _, p := range partitions {
		producer.write(p, "key")
	}
	time.Sleep(fetchWait) // so that no follower is part of the way through a reply
	c.logf("%s on %v", a.name, n)
	a.afflict(process, partitions[n.id-1])
	limit := time.Now().Add(handOverLimit)
	var first sync.WaitGroup
	var batches []*outgoing
	for _, p := range partitions {
		o, leader := producer.batch(p, "key"), c.node(witness.mustState(p).Leader)
		batches = append(batches, o)
		first.Go(func() { _ = o.try(leader) }) // this is what meets the fault
	}
	c.demand(time.Until(limit), fmt.Sprintf("%v, with %s, has handed over", n, a.name), func() error { return witness.seesRelieved(n) })
	first.Wait()
	for _, o := range batches {
		c.demand(time.Second, fmt.Sprintf("%v takes a write while %v has %s", o.to, n, a.name), func() error {
			return o.try(c.node(witness.mustState(o.to).Leader))
		})
	}
	n.isolated = true // a node whose disk hangs has stale metadata
	meanwhile()

	c.logf("cure %v", n)
	n.repair()
	c.demand(returnLimit, fmt.Sprintf("%v is back after %s", n, a.name), func() error {
		c.expect(n.running() == process, "%v has exited", n)
		return c.whole()
	})
}

// demand is within, with a failure that is a finding.
func (c *cluster) demand(limit time.Duration, what string, check func() error) {
	c.t.Helper()
	c.within(limit, what, func() error {
		if err := check(); err != nil {
			return fmt.Errorf("finding: %s: %w", history.Stalled, err)
		}
		return nil
	})
}

// seesRelieved complains if any partition counts on the sick node, or has no leader.
func (n *node) seesRelieved(sick *node) error {
	states, err := n.states()
	for p, s := range states {
		if s.Leader < 0 || slices.Contains(s.ISR, sick.id) {
			return errors.Join(err, fmt.Errorf("%v sees %v as %+v", n, p, s))
		}
	}
	return err
}
