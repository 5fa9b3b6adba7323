//go:build synctests

package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDeposedLeaderCannotOverwriteAShareGroupsProgress(t *testing.T) {
	simulateNodes(t, 4, nil, func(c *cluster) {
		g := c.newGroup("q")
		c.createPartition("other", nil, c.nodes[:3]...)
		coordinator, _ := g.committed(partition{Topic: "other"})
		rest := c.others(coordinator)
		a, b, z := rest[0], rest[1], rest[2]
		p := c.createPartition("t", nil, a, b, z)
		q := c.newQueue("q", false, p)
		c.newProducer().write(p, "key")
		old := q.mustOpen(a, p)
		defer old.client.Close()
		held, err := old.fetch()
		c.expect(err == nil && len(held) == 1, "the first fetch got %d records: %v", len(held), err)

		writes := c.hold(func(pk packet) bool { return pk.is(kmsg.WriteShareGroupState) && pk.between(a, coordinator) })
		release := []shareAck{{AcknowledgeTypes: []int8{2}}}
		outcome := c.background(func() error { return old.acknowledge(release) })
		c.awaitMatch("the release is on its way to the coordinator", writes)
		c.moveLeader(p, b, a, z)
		c.expectError("the release", <-outcome, kerr.NotLeaderForPartition)
		members := c.newLoad()
		members.rawMember(q, p)
		q.drain()
		members.stop()

		writes.Release()
		time.Sleep(time.Second)
		c.moveLeader(p, z, a, b)
		next := q.mustOpen(z, p)
		defer next.client.Close()
		again, err := next.fetch()
		c.expect(err == nil && len(again) == 0, "a finished record came again: %v, %v", again, err)
	})
}

func (q *queue) mustOpen(n *node, p partition) (s *shareSession) {
	q.c.t.Helper()
	q.c.eventually(n.name+" leads", func() (err error) {
		s, err = q.open(n, p, "member")
		return err
	})
	return s
}

func TestDeliveryInDoubtIsMadeOnce(t *testing.T) {
	for name, reply := range map[string]bool{"late request": false, "lost reply": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, nil, func(c *cluster, _, b, z *node) {
				timers := c.createTimers()
				from, to := timers.schedule[1], timers.target[1]
				held := c.hold(func(p packet) bool {
					return p.is(kmsg.Produce) && p.Reply == reply && (p.between(b, z) || p.between(z, b))
				})
				client := c.newClient("producer")
				defer client.Close()
				w := c.randomWrite("producer", []partition{from})
				w.Due = time.Now().Add(time.Second)
				c.produce(client, w, func(err error) { t.Error(err) })
				c.awaitMatch("the delivery is under way", held)

				b.pause()
				c.awaitLeader(from, c.others(b)...)
				z.awaitStable(to, 1)
				held.Release()
				c.heal()
				c.throughout(2*time.Second, "there is one delivery", func() error {
					end, err := z.latestOffset(to)
					return errors.Join(err, unless(end == 1, "the target ends at %d", end))
				})
			})
		})
	}
}

func TestRepeatingTimerIsDeliveredOnceAfterItsTargetLackedReplicas(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, z *node) {
		target := c.createPartition("due", settings{"min.insync.replicas": "3"}, a, b, z)
		schedule := c.createPartition("timers", settings{"schedule.target.topic": "due"}, a, b, z)
		c.timers = &timers{schedule: []partition{schedule}, target: []partition{target}}
		client := c.newClient("producer")
		defer client.Close()
		z.stop()
		w := c.randomWrite("producer", c.timers.schedule)
		w.ScheduleID, w.Due, w.Every = "report", time.Now().Add(time.Minute).Truncate(time.Millisecond), time.Minute
		timer := c.produce(client, w, func(err error) { t.Error(err) })
		time.Sleep(3*time.Minute + 10*time.Second)

		z.start()
		c.awaitISR(target, a, b, z)
		time.Sleep(10 * time.Second)
		end, err := a.latestOffset(target)
		c.expect(err == nil && end == 1, "three missed times gave %d deliveries: %v", end, err)
		time.Sleep(time.Minute)
		end, err = a.latestOffset(target)
		c.expect(err == nil && end == 2, "with the next time there are %d deliveries: %v", end, err)

		w.Supersedes, w.Cancels = timer, true
		c.produce(client, w, func(err error) { t.Error(err) })
		c.must("cancel the timer", client.Flush(c.ctx))
	})
}
