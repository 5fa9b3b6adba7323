package controller

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// grownFrom creates the topic "t" on a lone broker, and then starts more brokers.
func grownFrom(t *testing.T, factor int16, brokers int32, settings ...string) *cluster {
	c := newCluster(t, 1, settings...)
	c.code(c.createTopic(sized("t", 1, factor)), nil)
	c.addBrokers(2, brokers)
	return c
}

func (c *cluster) addBrokers(first, last int32) {
	for id := first; id <= last; id++ {
		c.start(id, unclean)
	}
	c.reconcile()
}

func TestTopicWithTheDefaultFactorGrowsToThreeReplicas(t *testing.T) {
	c := grownFrom(t, -1, 2)
	c.equal(c.p().Adding, "[2]")
	c.setISR(1, 2)

	var snapshot bytes.Buffer
	c.is(c.img.WriteSnapshot(&snapshot), nil)
	var err error
	c.img, err = image.ReadSnapshot(&snapshot)
	c.is(err, nil)
	c.addBrokers(3, 3)
	c.equal(c.p().Adding, "[3]")
	c.setISR(1, 2, 3)

	c.settings.DefaultReplicationFactor = 4
	c.addBrokers(4, 4)
	c.equal([]any{len(c.p().Replicas), c.p().Reassigning()}, "[3 false]")
}

func TestChosenFactorStays(t *testing.T) {
	c := grownFrom(t, 1, 3)
	c.equal(c.p().Replicas, "[1]")
	c = grownFrom(t, -1, 3, "default.replication.factor=1")
	c.equal(c.p().Replicas, "[1]")

	for name, replicas := range map[string][]int32{"cancelled": nil, "reassigned": {1}} {
		c = grownFrom(t, -1, 3)
		c.code(c.reassign(replicas...), nil)
		c.reconcile()
		c.equal([]any{name, c.p().Replicas}, fmt.Sprintf("[%s [1]]", name))
	}
}

func TestGrownTopicsAreLedByEveryBroker(t *testing.T) {
	c := newCluster(t, 1)
	for i := range 30 {
		c.code(c.createTopic(sized(fmt.Sprint("t", i), 1, -1)), nil)
	}
	c.addBrokers(2, 3)
	for id := int32(1); id <= 3; id++ {
		if load := c.img.Load(id); load.Replicas != 30 || load.Preferred < 5 {
			t.Errorf("broker %d has %+v", id, load)
		}
	}
}

func TestNoTopicIsMarkedAsGrowingAtTheFirstFormatLevel(t *testing.T) {
	c := newCluster(t, 1)
	c.commit([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: 1}}, nil)
	req := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{sized("t", 1, -1)}}
	records, _, err := Admin(c.img, c.settings, c.newID(), req)
	c.is(c.img.CheckFormatLevel(records), nil)
	c.commit(records, err)
	c.equal(c.img.Topic("t").Growing, "false")
}

func TestGrownTopicsCostNoAllocations(t *testing.T) {
	c := newCluster(t, 2)
	allocations := func() float64 { return testing.AllocsPerRun(3, func() { Reconcile(c.img, c.settings) }) }
	before := allocations()
	for i := range 100 {
		c.code(c.createTopic(sized(fmt.Sprint("t", i), 1, -1)), nil)
	}
	c.equal(c.img.Topic("t0").Growing, "true")
	if after := allocations(); after > before+10 {
		t.Errorf("100 topics that need no replica raised the allocations from %v to %v", before, after)
	}
}
