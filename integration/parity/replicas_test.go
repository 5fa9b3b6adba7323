//go:build parity

package parity

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// replicaScenarios need three brokers. The last leaves two.
func replicaScenarios() []scenario {
	return []scenario{
		over("wrong-broker", askingWrongBroker),
		over("wrong-coordinator", askingWrongCoordinator),
		over("leaders", movingLeaders),
		alone(over("cordon", cordoning)),
		alone(over("broker-loss", losingBroker)),
	}
}

// each sends a request at every version.
func (s *script) each(label string, req kmsg.Request) {
	key := kmsg.Key(req.Key())
	for v := s.side.first(key); v <= s.side.advertised[key].MaxVersion; v++ {
		s.at(key, v, func() { s.do(label, req) })
	}
}

// untilPartition waits until all brokers say the same of partition 0.
func (s *script) untilPartition(topic string, leader int32, isr ...int32) {
	for _, c := range s.admins {
		s.until(fmt.Sprint("the leader is ", leader, " and the ISR ", isr), func() bool {
			p := s.peek(c, metadata(topic)).(*kmsg.MetadataResponse).Topics[0].Partitions[0]
			return p.Leader == leader && slices.Equal(slices.Sorted(slices.Values(p.ISR)), isr)
		})
	}
	s.settleMetadata()
}

// untilWatermark waits until a follower has learnt what is committed.
func (s *script) untilWatermark(follower int32, topic string, offset int64) {
	s.until("the follower knows the watermark", func() bool {
		return s.peek(s.admins[follower-1], s.fetch(topic, 0, 0)).(*kmsg.FetchResponse).Topics[0].Partitions[0].HighWatermark == offset
	})
}

func askingWrongBroker(s *script) {
	t := s.create(placed(s.name("t"), []int32{1, 2}))
	s.must("write", s.produce(t, 0, plain(2)))
	s.untilWatermark(2, t, 2)
	for id := int32(2); id <= 3; id++ {
		s.conn = s.node(id)
		at := fmt.Sprint("at broker ", id)
		s.each(at, s.produce(t, 0, plain(1)))
		s.each(at, s.fetch(t, 0, 0))
		s.do("past the end "+at, s.fetch(t, 0, 9))
		s.each(at, listOffsets(t, -1, 0))
		s.do("debugging "+at, with(listOffsets(t, -1, 0), func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = -2 }))
		s.each(at, epochEnd(t, 0, -1, 0))
		s.each(at, deleteRecords(t, 0, 1))
		s.each(at, describeProducers(t, 0))
		s.each(at, (&producer{id: 5}).marker(false, t, 0))
		s.do(at, describeLogDirs(t, 0))
		s.each(at, alterLogDirs(s.logDir(s.conn), t, 0))
		sharer := s.sharer(s.name("g"), "s", t)
		sharer.ask(at, sharer.fetchRequest(1))
		sharer.ask(at, sharer.ackRequest(ackOf(0, 0, accept)))
		s.do(at, describeConfigs(brokerResource, "1"))
		s.do(at, with(alter(brokerResource, "1", set("message.max.bytes", "100")), validating))
	}
	s.each("cluster", metadata(t))
	s.each("cluster", &kmsg.DescribeClusterRequest{EndpointType: 1})
	s.do("uneven", createTopics(placed(s.name("u"), []int32{1, 2}, []int32{3})))
	s.do("uneven", grow(t, 2, []int32{3}))
	s.do("too many replicas", createTopics(newTopic(s.name("u"), 1, 4)))
}

// elsewhere returns a connection to a broker that is not the coordinator.
func (s *script) elsewhere(coordinatorType int8, key string) *conn {
	return s.node(s.coordinator(coordinatorType, key)%3 + 1)
}

func (s *script) coordinator(coordinatorType int8, key string) int32 {
	return s.peek(s.admins[0], findCoordinator(coordinatorType, key)).(*kmsg.FindCoordinatorResponse).Coordinators[0].NodeID
}

func askingWrongCoordinator(s *script) {
	g, t := s.name("g"), s.create(placed(s.name("t"), []int32{1, 2, 3}))
	s.conn = s.node(s.coordinator(1, s.name("p")))
	p := s.producer("p")
	s.conn = s.elsewhere(0, g)
	m := s.member(g, "m")
	for _, req := range []kmsg.Request{
		m.joinRequest(), m.syncRequest(), m.heartbeat(), m.leave(),
		m.commit(t, 1, 0), s.offsets(g, t, 0), describeGroups(g), deleteGroups(g),
		deleteOffsets(g, t, 0), s.consumer(g, "c").subscribe(t), describeConsumers(g), p.commitOffsets(m, t, 1, 0),
		s.sharer(g, "s", t).beat(t), describeSharers(g), shareOffsets(g, ""), startShares(g, t, 0, 0), deleteShareOffsets(g, t),
	} {
		s.each("not the group's", req)
	}
	s.conn = s.elsewhere(1, *p.txnID)
	for _, req := range []kmsg.Request{p.initRequest(), p.addPartitions(t, 0), p.addOffsets(g), p.endRequest(true), p.describe()} {
		s.each("not the transaction's", req)
	}
}

func movingLeaders(s *script) {
	t := s.create(placed(s.name("t"), []int32{1, 2}))
	s.must("write", s.produce(t, 0, plain(2)))
	s.must("reorder", reassign(t, 0, 2, 1))
	s.must("reordered", describePartitions(1, t))
	s.must("elect", elect(0, t, 0))
	s.untilPartition(t, 2, 1, 2)
	s.must("elected", describePartitions(1, t))
	old := inPartition(s.fetch(t, 0, 0), func(p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = 0 })
	s.each("old epoch at the old leader", old)
	s.conn = s.node(2)
	s.must("write", s.produce(t, 0, plain(2)))
	s.each("old epoch", old)
	s.each("old epoch", with(listOffsets(t, -1, 0), func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 0 }))
	s.each("old epoch", epochEnd(t, 0, 0, 0))
	s.must("the first epoch", epochEnd(t, 0, 1, 0))
	s.do("diverged", inPartition(s.fetch(t, 0, 3), func(p *kmsg.FetchRequestTopicPartition) { p.LastFetchedEpoch = 0 }))
	s.must("trim", deleteRecords(t, 0, 3))
	s.must("the first epoch, trimmed", epochEnd(t, 0, 1, 0))
	s.must("start", listOffsets(t, -2, 0))
	s.do("a fixed replication factor", with(reassign(t, 0, 1, 2, 3), func(r *kmsg.AlterPartitionAssignmentsRequest) {
		r.AllowReplicationFactorChange = false
	}))
	s.must("move", reassign(t, 0, 3, 1))
	s.untilPartition(t, 3, 1, 3)
	s.must("moved", describePartitions(1, t))
	s.must("shrink", reassign(t, 0, 3))
	s.untilPartition(t, 3, 3)
	s.must("shrunk", describePartitions(1, t))
	s.conn = s.node(3)
	s.must("result", s.fetch(t, 0, 3))
}

func losingBroker(s *script) {
	strict := placed(s.name("strict"), []int32{3, 1})
	strict.Configs = newTopic("", 0, 0, "min.insync.replicas=2").Configs
	t, lost, moving := s.create(strict), s.create(placed(s.name("lost"), []int32{3})), s.create(placed(s.name("moving"), []int32{1}))
	s.on(s.node(3), func() { s.must("write", s.produce(t, 0, plain(2))) })
	s.untilWatermark(1, t, 2)
	s.stop(3)
	s.untilPartition(t, 1, 1)
	s.untilPartition(lost, -1)
	s.each("lost", metadata(t, lost))
	s.each("lost", describePartitions(9, t, lost))
	s.each("lost", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true})
	s.each("too few replicas", s.produce(t, 0, plain(1)))
	s.must("acks 1", with(s.produce(t, 0, plain(1)), acks(1)))
	s.must("not committed", s.fetch(t, 0, 0))
	s.do("not committed", deleteRecords(t, 0, 3))
	s.do("no leader", s.produce(lost, 0, plain(1)))
	s.do("no leader", s.fetch(lost, 0, 0))
	s.do("no leader", listOffsets(lost, -1, 0))
	s.each("preferred is down", elect(0, t, 0))
	s.each("all are down", elect(1, lost, 0))
	s.do("only on the lost broker", createTopics(placed(s.name("a"), []int32{3})))
	s.do("partly on the lost broker", createTopics(placed(s.name("b"), []int32{3, 2})))
	s.do("three replicas on two brokers",
		with(createTopics(newTopic(s.name("c"), 1, 3)), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }))
	s.must("move to the lost broker", reassign(moving, 0, 3))
	s.must("moving", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMs})
	s.must("moving", describePartitions(9, moving, s.name("b")))
	s.must("cancel", reassign(moving, 0))
	s.must("cancelled", describePartitions(9, moving))
	s.do("with replicas", &kmsg.UnregisterBrokerRequest{BrokerID: 3})
}

// stop shuts down the last broker, and waits until the others have fenced it.
func (s *script) stop(id int32) {
	n := s.side.cluster.Node(id)
	if err := n.Signal(syscall.SIGTERM); err != nil {
		panic(err)
	}
	s.admins = s.admins[:id-1]
	s.until("the broker has ended", func() bool { return !n.Running() })
	for _, c := range s.admins {
		s.until("the broker is fenced", func() bool { return len(s.peek(c, metadata()).(*kmsg.MetadataResponse).Brokers) == len(s.admins) })
	}
}
