package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestCheckSafeToStop(t *testing.T) {
	const (
		safe   = "<nil>"
		needed = "partitions that need this broker for min.insync.replicas: 1, such as t-0, whose ISR is "
		quorum = "the quorum needs this broker: of the voters "
	)
	requireAll := func(c *cluster) { c.set(image.TopicConfig, "t", image.MinISRConfig, "3") }
	for name, test := range map[string]struct {
		brokers int32
		prepare func(*cluster)
		want    string // for broker 1
	}{
		"a lone broker":         {1, func(c *cluster) { c.withPartition(1) }, safe},
		"two brokers":           {2, func(c *cluster) { c.withPartition(1, 2) }, safe},
		"all in sync":           {3, func(c *cluster) { c.withPartition(1, 2, 3) }, safe},
		"at the minimum":        {3, func(c *cluster) { c.withPartition(1, 2, 3).setISR(1, 2) }, needed + "[1 2] and minimum 2"},
		"below the minimum":     {3, func(c *cluster) { c.withPartition(1, 2, 3).setISR(1) }, needed + "[1] and minimum 2"},
		"outside the ISR":       {3, func(c *cluster) { c.withPartition(2, 1, 3).setISR(2) }, safe},
		"the last of two":       {3, func(c *cluster) { c.withPartition(1, 2).setISR(1) }, needed + "[1] and minimum 1"},
		"one replica":           {3, func(c *cluster) { c.withPartition(1) }, safe},
		"one replica, growing":  {3, func(c *cluster) { c.withPartition(1).reassign(1, 2, 3) }, needed + "[1] and minimum 1"},
		"one replica, moving":   {3, func(c *cluster) { c.withPartition(1).reassign(2) }, needed + "[1] and minimum 1"},
		"all replicas required": {3, func(c *cluster) { requireAll(c.withPartition(1, 2, 3)) }, safe},
		"a voter down":          {3, func(c *cluster) { c.fence(3) }, quorum + "[1 2 3], only [2] would be left"},
		"one of five down":      {5, func(c *cluster) { c.fence(5) }, safe},
		"two of five down":      {5, func(c *cluster) { c.fence(4, 5) }, quorum + "[1 2 3 4 5], only [2 3] would be left"},
		"no voter":              {4, func(c *cluster) { c.init(2, 3, 4); c.fence(4) }, safe},
		"a vote to be regained": {3, func(c *cluster) { c.init(1, 2) }, quorum + "[1 2], only [2] would be left"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, test.brokers)
			test.prepare(c)
			c.equal(CheckSafeToStop(c.img, 1), test.want)
		})
	}
}

func TestOnlyTheFirstOfTwoBrokersIsLetGo(t *testing.T) {
	c := newCluster(t, 5).withPartition(1, 2, 3)
	c.commit(HandOverIfSafe(c.img, c.member(1)))
	_, err := HandOverIfSafe(c.img, c.member(2))
	c.is(err, kerr.NotEnoughReplicas)
	c.want("2@1 isr[2 3]")

	// A repeated request succeeds, whatever has happened since.
	c.fence(4, 5)
	c.commit(HandOverIfSafe(c.img, c.member(1)))
}
