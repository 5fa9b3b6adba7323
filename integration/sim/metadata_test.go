//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

func (c *cluster) mustVoters() (voters map[int32][16]byte) {
	c.t.Helper()
	c.eventually("the quorum is described", func() (err error) {
		voters, err = c.voters()
		return err
	})
	return voters
}

// awaitNewVoter waits until n votes under another directory ID than before.
func (c *cluster) awaitNewVoter(n *node, before map[int32][16]byte) {
	c.t.Helper()
	c.eventually(n.name+" votes as a new server", func() error {
		now, err := c.voters()
		return errors.Join(err, unless(len(now) == 3 && now[n.id] != before[n.id], "the voters are %x", now))
	})
}

func TestWipedVoterCannotOutvoteACommittedEntry(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		b, z, a := c.controllerLast()
		before := c.mustVoters()
		z.isolate()
		p := c.createPartition("t", settings{"min.insync.replicas": "2"}, a, b)
		c.newProducer().write(p, "key")
		_, err := z.state(p)
		c.expect(err != nil, "%v knows the topic", z)

		a.kill()
		b.wipe()
		b.start()
		c.net.HealAll()
		c.throughout(10*time.Second, "there is no controller", func() error {
			q, err := z.quorum()
			return unless((err != nil || q.LeaderID < 0 || q.LeaderID == a.id) && !b.answers(), "node %d leads", q.LeaderID)
		})

		c.heal()
		z.mustState(p)
		c.awaitNewVoter(b, before)
	})
}

func TestWipedNodeRegainsItsReplicasAndItsVote(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, _, _ *node) {
		p := c.createTopic("t", nil, c.spread(3)...)[0]
		producer, g := c.newProducer(), c.newGroup("g")
		// In turn, so that in the end no original disk is left.
		for i, n := range c.nodes {
			producer.write(p, "key")
			g.mustCommit(p, int64(i))
			before := c.mustVoters()
			n.wipe()
			c.heal()
			c.awaitNewVoter(n, before)
			g.expectCommitted(p, int64(i))
		}
		a.kill()
		c.createPartition("without-a", nil, c.others(a)...)
	})
}

// deposeAfterReplicating runs f while the controller's entries reach the other
// voters but their answers do not reach it, so that it cannot know the outcome.
func (c *cluster) deposeAfterReplicating(controller *node, f func() error) error {
	c.t.Helper()
	var sent atomic.Bool
	answers := c.hold(func(p packet) bool {
		sent.CompareAndSwap(false, p.From == controller.name && p.carriesEntry())
		return sent.Load() && p.channel == peer.Raft && p.To == controller.name
	})
	outcome := c.background(f)
	c.awaitMatch("an entry has been replicated", answers)
	controller.isolated = true
	c.expect(c.controller() != controller, "the controller has not changed")
	err := <-outcome
	answers.Release()
	controller.isolated = false
	return err
}

func (n *node) topicID(name string) ([16]byte, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	resp, err := ask[*kmsg.MetadataResponse](n, 12, req)
	if err != nil {
		return [16]byte{}, err
	}
	return resp.Topics[0].TopicID, kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

func TestTopicCreationInDoubtMakesOneTopic(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, b, controller := c.controllerLast()
		var created [16]byte
		c.must("the creation", c.deposeAfterReplicating(controller, func() error {
			resp, err := askWithin[*kmsg.CreateTopicsResponse](a, patience, 7, createRequest("t", nil, []*node{a, b, controller}))
			if err != nil {
				return err
			}
			created = resp.Topics[0].TopicID
			return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
		}))
		c.heal()
		for _, n := range c.nodes {
			id, err := n.topicID("t")
			c.expect(err == nil && id == created, "%v knows the topic as %x, not %x: %v", n, id, created, err)
		}
		c.newProducer().write(partition{Topic: "t"}, "key")
	})
}

func TestProducerIDBlockInDoubtIsNotIssuedTwice(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		issued := map[int64]*node{}
		take := func(n *node) error {
			p := c.newWeakProducer()
			if err := p.init(n); err != nil {
				return err
			}
			if other := issued[p.id]; other != nil {
				t.Errorf("%v and %v both issued the producer ID %d", other, n, p.id)
			}
			issued[p.id] = n
			return nil
		}
		for range 2 {
			a, _, controller := c.controllerLast()
			a.kill() // so that it has no block in hand
			c.heal()
			_ = c.deposeAfterReplicating(controller, func() error { return take(a) }) // the client would retry
			c.heal()
			for _, n := range slices.Concat(c.nodes, c.nodes) {
				c.eventually("a producer gets an ID", func() error { return take(n) })
			}
		}
		c.expect(len(issued) >= 12, "the IDs issued are %v", slices.Sorted(maps.Keys(issued)))
	})
}

// snapshotOften restarts the nodes so that they keep next to nothing of Raft's log.
func (c *cluster) snapshotOften(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		n.stop()
		n.stores.SetCompaction(raftstore.Compaction{Interval: 500 * time.Millisecond, Entries: 1, Trailing: 1})
	}
	c.heal()
}

// awaitRaftLogPast waits until n can bring the stopped node up to date only by a snapshot.
func (n *node) awaitRaftLogPast(stopped *node) {
	n.c.t.Helper()
	n.c.eventually(n.name+" has trimmed its Raft log", func() error {
		first, err := n.running().stores.FirstIndex()
		last, lastErr := stopped.stores.LastIndex()
		return errors.Join(err, lastErr, unless(first > last+1, "it starts at %d, and %v has up to %d", first, stopped, last))
	})
}

func TestNodeThatMissedARecreationServesOnlyTheNewTopic(t *testing.T) {
	for _, bySnapshot := range []bool{false, true} {
		t.Run(fmt.Sprint("snapshot=", bySnapshot), func(t *testing.T) {
			simulate(t, nil, func(c *cluster, a, b, z *node) {
				if bySnapshot {
					c.snapshotOften(a, b)
				}
				p, kept := c.createPartition("t", nil, a, b, z), c.createPartition("kept", nil, z)
				producer := c.newProducer()
				old := producer.write(p, keys(10)...)
				// Should the old records ever be served, they are now phantoms.
				c.history = history.New()
				only := producer.write(kept, "key")
				z.stop()

				c.deleteTopic("t")
				c.createPartition("t", nil, a, b, z)
				fresh := c.newProducer().write(p, keys(3)...).writes[0].ID
				if bySnapshot {
					a.awaitRaftLogPast(z)
					b.awaitRaftLogPast(z)
				}
				c.expect(z.holds(old), "%v does not have the old records", z)
				z.start()
				c.eventually("the node serves the new topic", func() error {
					records, _, err := z.read(p, 0, 3, readUncommitted)
					c.expect(err != nil || records[0].ID == fresh, "%v serves %v", z, records)
					return err
				})
				c.heal()
				snapshots, err := z.running().stores.List()
				c.expect(err == nil && len(snapshots) > 0 == bySnapshot, "%v has %d snapshots: %v", z, len(snapshots), err)
				c.expect(!z.holds(old) && z.holds(only), "%v kept the deleted topic, or lost the other", z)
				c.moveLeader(p, z, a, b)
				z.expectWatermark(p, 3)
			})
		})
	}
}
