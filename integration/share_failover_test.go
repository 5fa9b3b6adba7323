package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func (u *user) coordinator() int32 {
	u.Helper()
	return u.awaitISR("__consumer_offsets", 3)[0].Leader
}

func (q *queue) awaitLeaderOtherThan(id int32) int32 {
	q.Helper()
	return q.awaitPartitions("a new leader", q.name, func(p partition) bool { return p.Leader >= 0 && p.Leader != id })[0].Leader
}

func TestShareStateSurvivesFailover(t *testing.T) {
	t.Parallel()
	c := startQueues(t, brokertest.Nodes(3))
	u := connect(t, c)
	q := u.newQueue("a")
	m := q.join("m")
	for i := 0; m.broker == u.coordinator(); i++ { // until the state has to cross the network
		q = u.newQueue(fmt.Sprint("b", i))
		m = q.join("m")
	}
	u.awaitISR(q.name, 3)
	q.add(8)
	m.gets("0-7:1")
	u.must(m.ack(ack(0, 3, accept, release, reject, accept)))

	coordinator := u.coordinator()
	c.Node(coordinator).Kill()
	u.awaitPartitions("a new leader", "__consumer_offsets", func(p partition) bool { return p.Leader >= 0 && p.Leader != coordinator })
	u.must(m.ack(ack(5, 5, accept))) // the locks have held
	u.equal("start and lag", q.progress(), [2]int64{1, 4})
	c.Node(coordinator).Start()
	u.awaitISR(q.name, 3)
	u.coordinator()

	c.Node(m.broker).Kill()
	m.broker, m.epoch = q.awaitLeaderOtherThan(m.broker), 0
	m.awaitRecords("1-1:2 4-4:1 6-7:1")
	u.must(m.ack(ack(1, 1, accept), ack(6, 6, release)))

	for id := range int32(3) {
		c.Node(id + 1).Kill()
	}
	c.Start()
	m.broker, m.epoch = u.awaitISR(q.name, 3)[0].Leader, 0
	m.awaitRecords("4-4:1 6-6:2 7-7:1")
	described, err := connect(t, c).admin.DescribeShareGroups(u.ctx, q.name)
	u.must(errors.Join(err, described.Error()))
	u.equal("members", len(described[q.name].Members), 1)
}

// awaitRecords is gets on a broker that may not know yet that it leads.
func (m *member) awaitRecords(want string) {
	m.Helper()
	var got string
	m.await("records", func() (err error) {
		got, err = m.try()
		return err
	})
	m.equal("acquired", got, want)
}

func TestAnAcknowledgementThatCannotBeStoredFails(t *testing.T) {
	t.Parallel()
	c := startQueues(t, brokertest.Nodes(3), brokertest.Set("share.coordinator.write.timeout.ms", "200"))
	u := connect(t, c)
	q := u.newQueue("q")
	q.add(1)
	m := q.join("m")
	u.coordinator()
	m.gets("0-0:1")
	for id := int32(1); id <= 3; id++ {
		if id != m.broker {
			c.Node(id).Kill()
		}
	}
	u.fails("an acknowledgement", m.ack(ack(0, 0, accept)), kerr.CoordinatorNotAvailable)
}

// tally counts the deliveries of each record to stock consumers that accept all they get.
type tally struct {
	mu         sync.Mutex
	deliveries map[string]int
}

func (l *tally) consume(ctx context.Context, consumer *kgo.Client) {
	for ctx.Err() == nil {
		records := consumer.PollFetches(ctx).Records()
		l.mu.Lock()
		for _, value := range values(records) {
			l.deliveries[value]++
		}
		l.mu.Unlock()
	}
}

// count returns how many records with the prefix have come, and in how many deliveries.
func (l *tally) count(prefix string) (records, deliveries int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for value, n := range l.deliveries {
		if strings.HasPrefix(value, prefix) {
			records, deliveries = records+1, deliveries+n
		}
	}
	return records, deliveries
}

func TestShareConsumersDrainAQueueThroughFailovers(t *testing.T) {
	t.Parallel()
	const each = 600
	c := startQueues(t, brokertest.Nodes(3))
	u := connect(t, c)
	q := u.newQueue("q")
	l := &tally{deliveries: map[string]int{}}
	ctx, stop := context.WithCancel(u.ctx)
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer stop()
	for range 4 {
		consumer := u.newClient(kgo.ShareGroup(q.name), kgo.ConsumeTopics(q.name), kgo.ShareMaxRecords(10), kgo.ShareMaxRecordsStrict())
		consumers.Go(func() { l.consume(ctx, consumer) })
	}
	settled := map[string]int{}
	for round, prefix := range []string{"calm", "kill", "stop"} {
		var records []*kgo.Record
		for i := range each {
			records = append(records, &kgo.Record{Topic: q.name, Value: fmt.Append(nil, prefix, i)})
		}
		leader := c.Node(u.awaitISR(q.name, 3)[0].Leader)
		u.produce(records...)
		u.await("the first records", func() error { n, _ := l.count(prefix); return holds(n > 0) })
		switch prefix {
		case "kill":
			leader.Kill()
		case "stop":
			leader.Stop()
		}
		u.await("the queue to be empty", func() error { p := q.progress(); return holds(p == [2]int64{int64(round+1) * each, 0}, p) })
		got, deliveries := l.count(prefix)
		u.equal("records delivered", got, each)
		settled[prefix] = deliveries
		c.Start()
		u.coordinator()
	}
	u.equal("deliveries without a fault", settled["calm"], each)
	for _, prefix := range []string{"calm", "kill"} {
		_, deliveries := l.count(prefix)
		u.equal("deliveries of finished records after later faults", deliveries, settled[prefix])
	}
}
