package raftmeta

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
)

// twoObservers runs a test on three voters and the observers 4 and 5.
func twoObservers(t *testing.T, test func(*cluster)) {
	threeNodes(t, func(c *cluster) {
		c.start(4, newDisk(), listenOn(":9093"))
		c.start(5, newDisk(), listenOn(":9093"))
		c.settle()
		test(c)
	})
}

// wantAnnounced has one node acknowledge a change that Raft cannot bring to the other, which must then know that it is behind.
func (c *cluster) wantAnnounced(from, to int32, topic string) {
	c.Helper()
	controller := hostName(c.nodes[from].ControllerID())
	target := c.nodes[to]
	c.net.Cut(controller, target.host.Name())
	c.create(from, topic)
	c.nodes[from].Announce(c.ctx(), c.nodes[from].image().Index())
	c.within(time.Second, "it knows that it is behind", target.Behind)
	c.net.HealAll()
}

func TestOnlyVotersArePinged(t *testing.T) {
	twoObservers(t, func(c *cluster) {
		time.Sleep(time.Second)
		var toVoters, toObservers, betweenObservers atomic.Int32
		observes := func(host string) bool { return host == hostName(4) || host == hostName(5) }
		c.net.Intercept(func(p simnet.Packet) simnet.Verdict {
			isPing := len(p.Data) == 1 && !p.Reply
			switch {
			case observes(p.From) && observes(p.To):
				betweenObservers.Add(1)
			case isPing && observes(p.To):
				toObservers.Add(1)
			case isPing:
				toVoters.Add(1)
			}
			return simnet.Pass
		})
		time.Sleep(3 * time.Second)
		if toVoters.Load() == 0 || toObservers.Load() > 0 || betweenObservers.Load() > 0 {
			c.Fatalf("%d pings to voters, %d to observers, and %d packets between observers",
				toVoters.Load(), toObservers.Load(), betweenObservers.Load())
		}
	})
}

func TestObserverThatDiesWithTheControllerIsFencedAtOnce(t *testing.T) {
	twoObservers(t, func(c *cluster) {
		controller, _ := c.roles()
		time.Sleep(time.Second)
		c.kill(controller)
		c.kill(4)
		c.within(quorum.SuccessionDelay/2, "it is fenced", c.fenced(4))
	})
}

func TestObserverFindsAnotherThatHasMoved(t *testing.T) {
	twoObservers(t, func(c *cluster) {
		// Node 4 is left with an idle connection to the old process, and with the address that this gave.
		c.wantAnnounced(4, 5, "before")
		c.settle()
		c.reach(5, 4)
		c.nodes[5] = c.launch(5, c.end(5, (*simnet.Host).PowerOff), "elsewhere", listenOn(":7000"))
		c.settle()

		c.reach(4, 5)
		c.wantAnnounced(4, 5, "after")
	})
}

func TestObserverAnnouncesToAFencedObserver(t *testing.T) {
	twoObservers(t, func(c *cluster) {
		c.net.Isolate(hostName(5), hostName(1), hostName(2), hostName(3))
		c.within(time.Second, "it is fenced", c.fenced(5))
		if c.nodes[5].LeaseValid() {
			c.Fatal("it is fenced, and counts on its lease")
		}
		c.wantAnnounced(4, 5, "t")
	})
}

func TestLeaseOutlastsASilentController(t *testing.T) {
	twoObservers(t, func(c *cluster) {
		controller, _ := c.roles()
		c.nodes[controller].host.Pause()
		for range 400 {
			time.Sleep(10 * time.Millisecond)
			if !c.nodes[4].LeaseValid() || c.nodes[4].image().Broker(4).Fenced {
				c.Fatal("a broker that two voters hear has lost its lease")
			}
		}
	})
}

func TestDistantBrokerKeepsItsLease(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		// With Kafka's interval between heartbeats, it is the pings that keep the lease.
		rareHeartbeats := func(cfg *Config) { cfg.Settings.BrokerHeartbeatInterval = 2 * time.Second }
		distant := c.start(4, newDisk(), listenOn(":9093"), rareHeartbeats)
		c.settle()
		time.Sleep(3 * time.Second)
		for voter := int32(1); voter <= 3; voter++ {
			c.net.SetLatency(hostName(4), hostName(voter), 150*time.Millisecond)
			c.net.SetLatency(hostName(voter), hostName(4), 150*time.Millisecond)
		}
		for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(10 * time.Millisecond) {
			if !distant.LeaseValid() {
				c.Fatalf("the lease has ended after %v", time.Since(began))
			}
		}
	})
}
