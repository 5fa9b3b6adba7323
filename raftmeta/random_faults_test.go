package raftmeta

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/simnet"
)

// history is what the nodes have acknowledged.
type history struct {
	mu     sync.Mutex
	topics []string
	blocks map[int64]bool
}

func (h *history) work(ctx context.Context, c *cluster, n *testNode, topic string) {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	created := createTopic(ctx, n.Node, topic, 1)
	first, _, allocated := n.AllocateProducerIDs(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	if created == nil {
		h.topics = append(h.topics, topic)
	}
	if allocated == nil {
		if h.blocks[first] {
			c.Errorf("producer ID %d was issued twice", first)
		}
		h.blocks[first] = true
	}
}

// fault harms one node, and returns how to undo what can be undone.
func (c *cluster) fault(random *rand.Rand, id int32) (undo func()) {
	host := c.nodes[id].host
	switch random.IntN(7) {
	case 0:
		d := c.kill(id)
		return func() { c.start(id, d) }
	case 1:
		d := c.end(id, (*simnet.Host).PowerOff)
		return func() { c.net.Host(host.Name()).NewIP(); c.start(id, d) }
	case 2:
		host.Pause()
		return host.Resume
	case 3:
		c.net.Cut(host.Name(), hostName(id%3+1))
		return c.net.HealAll
	case 4:
		c.net.Reset(host.Name(), hostName(id%3+1))
		return func() {}
	case 5:
		return freezeDisk(c.nodes[id])
	default:
		// Only one disk may be lost at a time.
		c.settle()
		c.awaitVoters(1, 2, 3)
		c.kill(id)
		return func() { c.start(id, compactingDisk()) }
	}
}

func TestRandomFaultsLoseNothing(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, 3, func(c *cluster) {
				for id := range int32(3) {
					c.start(id+1, compactingDisk())
				}
				c.settle()
				random := rand.New(rand.NewPCG(seed, 0))
				h := &history{blocks: map[int64]bool{}}
				var clients sync.WaitGroup
				for step := range 15 {
					for id, n := range c.nodes {
						clients.Go(func() { h.work(c.Context(), c, n, fmt.Sprint("t", step, "-", id)) })
					}
					time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
					undo := c.fault(random, random.Int32N(3)+1)
					time.Sleep(time.Millisecond << random.IntN(13))
					undo()
				}
				clients.Wait()
				c.settle()
				c.awaitVoters(1, 2, 3)
				if len(h.topics) == 0 || len(h.blocks) == 0 {
					c.Fatal("nothing was acknowledged")
				}
				for _, topic := range h.topics {
					if c.nodes[1].image().Topic(topic) == nil {
						c.Errorf("topic %s was lost", topic)
					}
				}
			})
		})
	}
}
