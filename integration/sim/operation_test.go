//go:build synctests

package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/systopic"
)

func TestRollingRestartFailsNoRequest(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		partitions := c.createTopic("t", nil, c.spread(3)...)
		l := c.newLoad()
		l.producer(20*time.Millisecond, partitions...)
		l.consumer(true, partitions...)
		l.spawn("admin", func(name string) {
			client := c.newClient(name)
			defer client.Close()
			for offset := int64(0); l.pace(100 * time.Millisecond); offset++ {
				if err := commitAndList(c.ctx, kadm.NewClient(client), partitions[0], offset); err != nil {
					l.failf("a retrying client failed: %v", err)
				}
			}
		})
		l.spawn("transactor", func(name string) {
			client := c.newClient(name, kgo.TransactionalID(name))
			defer client.Close()
			for l.pace(100 * time.Millisecond) {
				if err := l.transact(client, name, partitions); err != nil {
					l.failf("a transaction failed: %v", err)
					return
				}
			}
		})

		for _, n := range c.nodes {
			before := c.history.Stats().Committed
			c.eventually("the clients work", func() error { return unless(c.history.Stats().Committed > before, "no commit") })
			n.stop()
			states, err := c.others(n)[0].states()
			c.must("describe", err)
			for p, s := range states {
				c.expect(s.Leader >= 0 && s.Leader != n.id, "%v left while %v was %+v", n, p, s)
			}
			n.start()
			n.awaitReady()
		}
		l.stop()
	})
}

func commitAndList(ctx context.Context, admin *kadm.Client, p partition, offset int64) error {
	var offsets kadm.Offsets
	offsets.AddOffset(p.Topic, p.Index, offset, -1)
	if err := admin.CommitAllOffsets(ctx, "g", offsets); err != nil {
		return err
	}
	fetched, err := admin.FetchOffsets(ctx, "g")
	got, _ := fetched.Lookup(p.Topic, p.Index)
	return errors.Join(err, got.Err, unless(got.At == offset, "fetched the offset %d after committing %d", got.At, offset))
}

func TestNewAddressesAndThenKillsPausesAndCuts(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		w := c.startMixedLoad(true)
		for _, n := range c.nodes {
			before := n.running().host.IP()
			n.stop()
			n.moving = true
			n.start()
			n.awaitReady()
			c.expect(n.running().host.IP() != before, "%v kept its address", n)
			w.awaitProgress()
		}
		p := planner{Rand: rand.New(rand.NewPCG(1, 1)), nodes: len(c.nodes)}
		for range 2 {
			runFaults(w, []fault{p.kill(), p.pause(), p.oneWayCut(), p.kill(), p.oneWayCut()})
			c.heal()
		}
		w.finish()
	})
}

func TestLoneBrokerGrowsToThreeAndOutlivesItsFirstDisk(t *testing.T) {
	simulateNodes(t, 1, nil, func(c *cluster) {
		a := c.nodes[0]
		c.createTopic("t", nil) // with the default number of replicas
		p := partition{Topic: "t"}
		producer, transactor, g := c.newProducer(), c.newTransactor("id", true), c.newGroup("g")
		producer.write(p, keys(10)...)
		transactor.begin(p)
		transactor.write(p, "key")
		transactor.commitOffset(g, p, 5)
		transactor.commit()
		g.expectCommitted(p, 5)

		a.stop()
		b, z := c.addNode(), c.addNode()
		c.peers = peerList(a, b, z)
		c.heal()
		c.eventually("there are three voters", func() error {
			voters, err := c.voters()
			return errors.Join(err, unless(len(voters) == 3, "there are %d", len(voters)))
		})
		c.awaitISR(p, a, b, z)
		for _, topic := range []string{systopic.Offsets, systopic.Transactions} {
			c.awaitISR(partition{Topic: topic, Index: 0}, a, b, z)
			c.awaitISR(partition{Topic: topic, Index: 1}, a, b, z)
		}

		a.wipe()
		c.awaitLeader(p, b, z).awaitStable(p, 12)
		g.expectCommitted(p, 5)
		producer.write(p, "key")
		transactor.begin(p)
		transactor.write(p, "key")
		transactor.commit()
	})
}
