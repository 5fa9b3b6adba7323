package raftmeta

import (
	"testing"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestSickBrokerStaysFencedAtTheOldestFormat(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		for id := range int32(3) {
			c.start(id+1, newDisk(), func(cfg *Config) {
				cfg.Features = []image.FeatureRange{{Name: image.FormatVersion, Min: 1, Max: 1}}
			})
		}
		c.settle()
		controller, others := c.roles()
		for _, id := range []int32{others[0], controller} {
			c.nodes[id].SetDiskSickness(image.DiskFull)
			c.within(time.Second, "the sick broker is fenced", c.fenced(id))
			index := c.nodes[controller].image().Index()
			time.Sleep(10 * time.Second)
			if now := c.nodes[controller].image().Index(); now != index {
				c.Fatalf("the metadata went from index %d to %d while nothing changed", index, now)
			}
			c.nodes[id].SetDiskSickness(image.Well)
			c.within(time.Second, "it is back", func() bool { return c.nodes[controller].image().Broker(id).Active() })
		}
	})
}

// For a moment after it has left office, the others still name it as the controller.
func TestHungControllerReportsToItsSuccessor(t *testing.T) {
	threeNodes(t, func(c *cluster) {
		controller, others := c.roles()
		for _, id := range others {
			c.nodes[id].disk.stores.SetHook(func() error {
				time.Sleep(20 * time.Millisecond)
				return nil
			})
		}
		defer freezeDisk(c.nodes[controller])()
		c.nodes[controller].SetDiskSickness(image.DiskHung)
		c.within(750*time.Millisecond, "the sickness is on record", func() bool {
			return c.nodes[others[0]].image().Broker(controller).Sickness == image.DiskHung
		})
	})
}
