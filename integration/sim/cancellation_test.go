//go:build synctests

package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// shop writes timers that all fall due at once, each to the partition that a test names.
type shop struct {
	c      *cluster
	client *kgo.Client
	due    time.Time
	last   map[string]*history.Write
	txn    *history.Txn
}

// newShop makes a schedule with those replicas, and a target of three partitions that survives the loss of a node.
func (c *cluster) newShop(places ...[]*node) *shop {
	c.t.Helper()
	c.timers = &timers{
		target:   c.createTopic("due", nil, c.spread(3)...),
		schedule: c.createTopic("timers", settings{"schedule.target.topic": "due", "retention.ms": "1000"}, places...),
	}
	s := &shop{c: c, due: time.Now().Add(30 * time.Second).Truncate(time.Millisecond), last: map[string]*history.Write{}}
	s.client = c.newClient("shop")
	return s
}

func (s *shop) close() { s.client.Close() }

func (s *shop) reconnect(opts ...kgo.Opt) {
	s.client.Close()
	s.client = s.c.newClient("shop", opts...)
}

func (s *shop) send(id string, index int, cancels bool) *history.Write {
	s.last[id] = s.c.produce(s.client, history.Write{
		Producer: "shop", Partition: s.c.timers.target[index], Key: id, Due: s.due,
		ScheduleID: id, Cancels: cancels, Supersedes: s.last[id], Txn: s.txn,
	}, func(err error) { s.c.t.Error(err) })
	return s.last[id]
}

func (s *shop) flush() {
	s.c.t.Helper()
	s.c.must("flush", s.client.Flush(s.c.ctx))
	s.c.expect(time.Now().Before(s.due), "the acknowledgement came after the timers' time")
}

func (s *shop) set(id string, index int) *history.Write {
	s.c.t.Helper()
	defer s.flush()
	return s.send(id, index, false)
}

func (s *shop) cancel(id string, index int) {
	s.c.t.Helper()
	s.send(id, index, true)
	s.flush()
}

// expectDelivered waits until the timers are well overdue.
func (s *shop) expectDelivered(want ...*history.Write) {
	s.c.t.Helper()
	time.Sleep(max(0, time.Until(s.due)) + 5*time.Second)
	var got, wanted []string
	for _, p := range s.c.timers.target {
		leader, err := s.c.leader(p)
		s.c.must("find the leader", err)
		records, _, err := leader.read(p, 0, leader.awaitStable(p, 0), readCommitted)
		s.c.must("read the target", err)
		for _, r := range records {
			got = append(got, fmt.Sprint(r.Key, " as ", r.ID, " in ", p))
		}
	}
	for _, w := range want {
		wanted = append(wanted, fmt.Sprint(w.Key, " as ", w.ID, " in ", w.Partition))
	}
	slices.Sort(got)
	slices.Sort(wanted)
	s.c.expect(slices.Equal(got, wanted), "delivered %q, want %q", got, wanted)
}

func TestTheLastWriteOfAnIDWinsInAnyPartitions(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, b, z *node) {
		s := c.newShop(c.spread(3)...)
		defer s.close()
		// These clocks are close enough to be trusted, and further apart than any two writes.
		b.clockOffset.Store(int64(-300 * time.Millisecond))
		z.clockOffset.Store(int64(-600 * time.Millisecond))
		var want []*history.Write
		for i := range 27 {
			first, second, third := i%3, i/3%3, i/9
			for _, kind := range []string{"cancelled", "replaced", "set again"} {
				id := fmt.Sprint(kind, i)
				s.set(id, first)
				if kind != "replaced" {
					s.cancel(id, second)
				}
				if kind != "cancelled" {
					want = append(want, s.set(id, third))
				}
			}
		}
		for _, n := range c.nodes {
			n.kill()
		}
		c.heal()
		s.expectDelivered(want...)
	})
}

func TestACancellationFindsATimerFromBeforePartitionsWereAdded(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		s := c.newShop(c.spread(1)...)
		defer s.close()
		s.set("cancelled", 0)
		s.set("replaced", 0)
		kept := s.set("kept", 0)
		req := kmsg.NewPtrCreatePartitionsRequest()
		req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: "timers", Count: 3}}
		administer(c, 3, req, func(resp *kmsg.CreatePartitionsResponse) error { return kerr.ErrorForCode(resp.Topics[0].ErrorCode) })
		s.reconnect()
		s.cancel("cancelled", 1)
		s.expectDelivered(kept, s.set("replaced", 2))
	})
}

func TestATimerInAnOfflinePartitionCanBeCancelled(t *testing.T) {
	simulate(t, settings{"log.retention.check.interval.ms": "1000", "log.roll.ms": "1000"}, func(c *cluster, a, b, _ *node) {
		s := c.newShop([]*node{a}, []*node{b})
		defer s.close()
		s.set("cancelled", 0)
		s.set("replaced", 0)
		kept := s.set("kept", 0)
		a.kill()
		s.cancel("cancelled", 1)
		replacement := s.set("replaced", 1)
		s.expectDelivered(replacement)

		// The timers' partition returns while the one with the cancellation is away.
		b.kill()
		a.start()
		c.awaitLeader(c.timers.schedule[0], a)
		s.expectDelivered(replacement)
		c.heal()
		s.expectDelivered(replacement, kept)
	})
}

func TestACancellationOutlastsItsPartitionAndHoldsUpNoOtherTimer(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, _ *node) {
		s := c.newShop([]*node{a}, []*node{b})
		defer s.close()
		s.set("cancelled", 0)
		s.set("set again", 0)
		s.cancel("cancelled", 1)
		s.cancel("set again", 1)
		b.kill()
		again := s.set("set again", 0)
		s.expectDelivered(again)
		c.heal()
		s.expectDelivered(again)
	})
}

func TestARetriedCancellationDoesNotUndoALaterTimer(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, b, _ *node) {
		s := c.newShop(c.spread(2)...)
		defer s.close()
		s.set("order", 0)
		replies := c.hold(func(p packet) bool { return p.is(kmsg.Produce) && p.From == b.name && p.To == "shop" })
		s.send("order", 1, true)
		c.awaitMatch("the cancellation has taken effect", replies)
		retries := c.hold(func(p packet) bool { return p.is(kmsg.Produce) && p.From == "shop" })
		b.kill()
		c.awaitMatch("it is sent again, to the next leader", retries)
		canceller := s.client
		defer canceller.Close()
		s.client = c.newClient("other shop")
		again := s.set("order", 0)
		retries.Release()
		c.must("flush", canceller.Flush(c.ctx))
		c.heal()
		s.expectDelivered(again)
	})
}

func TestACommitIsAcknowledgedOnlyOnceItsCancellationsCount(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, _ *node) {
		s := c.newShop([]*node{a}, []*node{b})
		defer s.close()
		s.set("cancelled", 0)
		kept := s.set("kept", 0)
		s.reconnect(kgo.TransactionalID("shop"), kgo.TransactionTimeout(time.Minute))
		delete(s.last, "kept") // an aborted cancellation supersedes nothing
		s.txn = c.history.Begin("shop")
		c.must("begin", s.client.BeginTransaction())
		s.cancel("kept", 1)
		c.must("abort", s.client.EndTransaction(c.ctx, kgo.TryAbort))

		s.txn = c.history.Begin("shop")
		c.must("begin", s.client.BeginTransaction())
		s.cancel("cancelled", 1)
		notices := c.hold(func(p packet) bool { return p.is(kmsg.Envelope) })
		c.history.Committing(s.txn)
		committed := c.background(func() error { return s.client.EndTransaction(c.ctx, kgo.TryCommit) })
		c.awaitMatch("the notice is on its way", notices)
		time.Sleep(500 * time.Millisecond)
		c.expect(len(committed) == 0, "the commit was acknowledged before the timer's partition knew of it")
		notices.Release()
		c.must("commit", <-committed)
		b.kill()
		s.expectDelivered(kept)
	})
}

func TestALoneBrokerKeepsTheOrderOfWritesWhenItRestartsInThePast(t *testing.T) {
	simulateNodes(t, 1, nil, func(c *cluster) {
		n := c.nodes[0]
		s := c.newShop(c.spread(2)...)
		defer s.close()
		s.set("cancelled", 0)
		n.kill()
		n.clockOffset.Store(int64(-time.Hour))
		n.start()
		s.cancel("cancelled", 1)
		n.clockOffset.Store(0)
		s.expectDelivered()
	})
}

func TestAScheduleDoesNotWaitOnConnectionsToABrokersOldAddress(t *testing.T) {
	simulate(t, settings{"log.flush.interval.messages": "1"}, func(c *cluster, a, b, z *node) {
		s := c.newShop([]*node{b}, []*node{a})
		defer s.close()
		s.due = time.Now().Add(time.Second)
		first := s.set("first", 0)
		s.expectDelivered(first)

		a.cutPower(vfs.LoseUnsynced())
		a.moving = true
		c.heal()
		c.moveLeader(c.timers.target[0], a, b, z)
		s.reconnect()
		s.due = time.Now().Add(time.Second)
		s.expectDelivered(first, s.set("second", 0))
	})
}
