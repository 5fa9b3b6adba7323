//go:build synctests

package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

// These scenarios are about the fencing of a broker that no voter hears, which comes well before its session has run out.

const (
	sessionTimeout = 3 * time.Second
	silenceLimit   = sessionTimeout / 4

	// twoLeaders is the finding that a broker takes writes for a partition which another leads.
	twoLeaders history.Kind = "two leaders"
)

func TestCutOffLeaderRefusesBeforeItIsReplaced(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, b, z := c.controllerLast()
		p := c.createPartition("t", nil, a, b, z)
		weak := c.newWeakProducer()
		c.newProducer().write(p, "key")

		a.isolate()
		cutAt := time.Now()
		for z.mustState(p).Leader == a.id {
			c.expect(time.Since(cutAt) < silenceLimit+100*time.Millisecond, "%v still leads", a)
		}
		err := weak.batch(p, "key").try(a)
		c.expect(isAny(err, kerr.NotLeaderForPartition), "finding: %s: acks=1 gets %v once another node leads", twoLeaders, err)
	})
}

// The witness has told the controller that it hears nothing, and then answers the broker's pings again.
func TestWitnessCannotRestoreTheLeaseOfAFencedLeader(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, b, z := c.controllerLast()
		p := c.createPartition("t", nil, a, z, b)
		weak := c.newWeakProducer()
		c.newProducer().write(p, "key")

		a.isolate()
		c.awaitLeader(p, z)
		c.net.Heal(a.name, b.name)
		c.net.Heal(b.name, a.name)
		c.throughout(time.Second, "the old leader refuses acks=1", func() error {
			err := weak.batch(p, "key").try(a)
			return unless(isAny(err, kerr.NotLeaderForPartition), "it answers %v", err)
		})
	})
}

func TestBrokerThatAWitnessHearsKeepsItsSession(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, b, z := c.controllerLast()
		p := c.createPartition("t", nil, a, b, z)
		weak := c.newWeakProducer()
		c.newProducer().write(p, "key")

		a.isolated = true
		c.net.Isolate(a.name, z.name)
		c.throughout(sessionTimeout-500*time.Millisecond, "it leads", func() error {
			if s := z.mustState(p); s.Leader != a.id {
				return fmt.Errorf("the partition is %+v", s)
			}
			return weak.batch(p, "key").try(a)
		})
		c.awaitLeader(p, b, z)
	})
}

func TestHungLeaderIsReplacedWithinTheSilenceLimit(t *testing.T) {
	simulateNodes(t, 4, nil, func(c *cluster) {
		a, b, z := c.controllerLast()
		observer := c.nodes[3]
		for _, hung := range []*node{a, observer} {
			p := c.createPartition(hung.name, nil, hung, b, z)
			producer := c.newProducer()
			producer.write(p, "key")

			hung.pause()
			pausedAt := time.Now()
			// A client is sent to the new leader, and no longer to the hung broker for anything.
			c.within(silenceLimit+100*time.Millisecond, "it is fenced", func() error { return b.listsBrokers(3) })
			c.must("a write to the new leader", producer.batch(p, "key").try(b))
			took := time.Since(pausedAt)
			c.expect(took >= silenceLimit-250*time.Millisecond, "%v was given up after only %v", hung, took)
			c.heal()
		}
	})
}

func TestShortStallsFenceNobody(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, b, z := c.controllerLast()
		p := c.createPartition("t", nil, a, b, z)
		before := z.mustState(p)
		// The stalls begin at ever different points between two pings.
		for range 8 {
			a.pause()
			time.Sleep(450 * time.Millisecond)
			a.resume()
			time.Sleep(330 * time.Millisecond)
		}
		c.expect(z.mustState(p).Epoch == before.Epoch, "the partition went from %+v to %+v", before, z.mustState(p))
	})
}
