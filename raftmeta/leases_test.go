package raftmeta

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
)

func TestSlowControllerStillFencesASilentBroker(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		id, others := c.roles()
		controller := c.nodes[id]
		controller.disk.stores.SetHook(func() error {
			time.Sleep(4 * liveness.CheckInterval)
			return nil
		})
		ctx, cancel := context.WithCancel(c.Context())
		var requests sync.WaitGroup
		defer requests.Wait()
		defer cancel()
		for client := range 3 {
			requests.Go(func() {
				time.Sleep(time.Duration(client) * liveness.CheckInterval)
				for i := 0; ctx.Err() == nil; i++ {
					_ = createTopic(ctx, controller.Node, fmt.Sprint("t", client, "-", i), 1) // it only keeps the loop busy
				}
			})
		}
		time.Sleep(time.Second)
		c.end(others[0], (*simnet.Host).PowerOff)
		c.within(4*time.Second, "the silent broker is fenced", func() bool { return controller.image().Broker(others[0]).Fenced })
	})
}

func TestLeasesBeginOnlyWhenTheControllerHasTakenOffice(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		id, others := c.roles()
		n := c.nodes[id]
		running := n.active.Load()
		starting := newActiveController(running.leadership, running.controllerParts)
		ctx, cancel := context.WithTimeout(c.Context(), 2*n.cfg.Settings.BrokerSessionTimeout)
		defer cancel()
		starting.watchForSilence(ctx)
		if reason := starting.leases.Revoke(n.image().Broker(others[0]), liveness.Link{}); reason != "" {
			c.Fatalf("after a slow start of the controller, %s", reason)
		}
	})
}

func TestControllerWithAStalledWriteMakesWay(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		id, others := c.roles()
		defer freezeDisk(c.nodes[id])()
		began := time.Now()
		c.create(others[0], "t")
		if took := time.Since(began); took > 3*time.Second {
			c.Fatalf("a change took %v, want at most 3s", took)
		}
	})
}
