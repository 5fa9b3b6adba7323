//go:build parity

package parity

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func topicScenarios() []scenario {
	return []scenario{
		over("create", creating, kmsg.CreateTopics),
		over("create-refused", creatingRefused, kmsg.CreateTopics),
		over("delete", deleting, kmsg.DeleteTopics),
		over("grow", growing, kmsg.CreatePartitions),
		over("metadata", readingMetadata, kmsg.Metadata),
		over("partitions", describingPartitions, kmsg.DescribeTopicPartitions),
		over("elect", electingAlone, kmsg.ElectLeaders),
		over("reassign", reassigningAlone, kmsg.AlterPartitionAssignments, kmsg.ListPartitionReassignments),
	}
}

func creating(s *script) {
	a, b, c, d := s.name("a"), s.name("b"), s.name("c"), s.name("d")
	s.must("plain", createTopics(newTopic(a, 2, 1, "retention.ms=5000", "cleanup.policy=compact, delete")))
	s.do("again", createTopics(newTopic(a, 2, 1)))
	s.do("defaults and placed", createTopics(newTopic(b, -1, -1), placed(c, []int32{1}, []int32{1})))
	s.do("good and bad", createTopics(newTopic(s.name("bad"), 0, 1), newTopic(s.name("x.y"), 1, 1), newTopic(a, 1, 1)))
	s.do("collides", createTopics(newTopic(s.name("x_y"), 1, 1)))
	if s.version(kmsg.CreateTopics) >= 1 {
		s.do("validate only", with(createTopics(newTopic(d, 3, 1, "segment.ms=1000"), newTopic(a, 1, 1)),
			func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }))
	}
	s.do("result", metadata(a, b, c, d))
	s.do("no topics", createTopics())
}

func creatingRefused(s *script) {
	a := s.name("a")
	for _, name := range []string{"", ".", "..", "a b", "a/b", "é", strings.Repeat("x", 250), "__cluster_metadata", "__consumer_offsets"} {
		s.do("name "+name[:min(len(name), 20)], createTopics(newTopic(name, 1, 1)))
	}
	s.do("twice", createTopics(newTopic(a, 1, 1), newTopic(a, 2, 1)))
	s.do("sizes", createTopics(newTopic(a+"0", 0, 1), newTopic(a+"1", -2, 1), newTopic(a+"2", 1, 0), newTopic(a+"3", 1, -2),
		newTopic(a+"4", 1, 2), newTopic(a+"5", 0, 0)))
	s.do("too many partitions", createTopics(newTopic(a, 2_000_000, 1)))
	gap, counted := placed(a+"3", []int32{1}), placed(a+"4", []int32{1})
	copied, twice := placed(a+"5", []int32{1}), placed(a+"6", []int32{1}, []int32{1})
	gap.ReplicaAssignment[0].Partition, counted.NumPartitions, copied.ReplicationFactor, twice.ReplicaAssignment[1].Partition = 1, 1, 1, 0
	s.do("placements",
		createTopics(placed(a+"0", []int32{7}), placed(a+"1", []int32{1, 1}), placed(a+"2", []int32{}), gap, counted, copied, twice))
	var topics []kmsg.CreateTopicsRequestTopic
	for _, setting := range []string{
		"nonsense=1", "retention.ms=soon", "retention.ms", "retention.ms=-2", "cleanup.policy=shred", "segment.bytes=100",
		"min.insync.replicas=0", "compression.type=GZIP", "remote.storage.enable=true", "min.cleanable.dirty.ratio=2",
	} {
		topics = append(topics, newTopic(a+strings.ReplaceAll(setting, "=", "-"), 1, 1, setting))
	}
	s.do("settings", createTopics(topics...))
	s.do("two faults",
		createTopics(newTopic(a+"0", 0, 1, "nonsense=1"), newTopic(a+" ", 0, 1, "nonsense=1"), newTopic(a+"1", 1, 5, "retention.ms")))
}

func deleting(s *script) {
	a, b, c, d := s.topic("a", 1), s.topic("b", 1), s.topic("c", 1), s.topic("d", 1)
	s.must("write", s.produce(a, 0, plain(2)))
	s.must("plain", deleteTopics(a))
	s.do("again", deleteTopics(a))
	s.do("write after", s.produce(a, 0, plain(2)))
	s.do("twice", deleteTopics(b, b))
	s.do("good and bad", deleteTopics(s.name("none"), b, "a b", ""))
	s.do("no topics", deleteTopics())
	s.topic("a", 1)
	s.must("a new topic is empty", listOffsets(a, -1, 0))
	if s.version(kmsg.DeleteTopics) < 6 {
		return
	}
	type ref = kmsg.DeleteTopicsRequestTopic
	by := func(topics ...ref) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{Topics: topics, TimeoutMillis: timeoutMs}
	}
	s.do("unknown ID", by(ref{TopicID: s.id(s.name("none"))}))
	s.do("neither name nor ID", by(ref{}))
	s.do("name with ID", by(ref{Topic: &c, TopicID: s.id(c)}))
	s.do("ID twice", by(ref{TopicID: s.id(c)}, ref{TopicID: s.id(c)}))
	s.do("by name and by ID", by(ref{Topic: &c}, ref{TopicID: s.id(c)}))
	s.must("by ID", by(ref{TopicID: s.id(d)}))
	s.do("result", metadata(c, d))
}

func growing(s *script) {
	a := s.topic("a", 1)
	s.must("plain", grow(a, 2))
	s.must("placed", grow(a, 3, []int32{1}))
	s.must("validate only", with(grow(a, 9), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
	s.do("same", grow(a, 3))
	s.do("fewer", grow(a, 2))
	s.do("negative", grow(a, -1))
	s.do("unknown", grow(s.name("none"), 2))
	s.do("bad name", grow("a b", 2))
	s.do("too few placements", grow(a, 5, []int32{1}))
	s.do("unknown broker", grow(a, 4, []int32{7}))
	s.do("broker twice", grow(a, 4, []int32{1, 1}))
	s.do("no brokers", grow(a, 4, []int32{}))
	s.do("empty placements", with(grow(a, 4), func(r *kmsg.CreatePartitionsRequest) {
		r.Topics[0].Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{}
	}))
	s.do("twice", with(grow(a, 4), func(r *kmsg.CreatePartitionsRequest) { r.Topics = append(r.Topics, r.Topics[0]) }))
	s.must("result", metadata(a))
	s.must("write", s.produce(a, 2, plain(1)))
}

func readingMetadata(s *script) {
	a, b := s.topic("a", 2), s.topic("b", 1)
	s.must("two", metadata(b, a))
	s.must("twice", metadata(a, a))
	s.must("internal", metadata("__consumer_offsets", "__transaction_state"))
	s.must("operations", with(metadata(a), func(r *kmsg.MetadataRequest) {
		r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
	}))
	s.masks.listsAll = true
	s.do("empty list", metadata())
	s.do("null list", &kmsg.MetadataRequest{})
	s.masks.listsAll = false
	s.do("unknown", with(metadata(s.name("none"), a), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true }))
	s.do("bad names", metadata("a b", "", ".."))
	creating := func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }
	s.do("create bad names", with(metadata("a b", ""), creating))
	s.do("create", with(metadata(s.name("new")), creating))
	s.until("the topic exists", func() bool { return len(s.errorsIn(s.peek(s.conn, metadata(s.name("new"))))) == 0 })
	s.must("created", metadata(s.name("new")))
	if s.version(kmsg.Metadata) < 10 {
		return
	}
	type ref = kmsg.MetadataRequestTopic
	s.do("by ID", &kmsg.MetadataRequest{Topics: []ref{{TopicID: s.id(a)}}})
	s.do("unknown ID", &kmsg.MetadataRequest{Topics: []ref{{TopicID: s.id(s.name("other"))}}, AllowAutoTopicCreation: true})
	s.do("one by ID, one by name", &kmsg.MetadataRequest{Topics: []ref{{TopicID: s.id(a)}, {Topic: &b}}})
	s.do("a name with another's ID", &kmsg.MetadataRequest{Topics: []ref{{TopicID: s.id(a), Topic: &b}}})
	s.do("neither name nor ID", &kmsg.MetadataRequest{Topics: []ref{{}}})
}

func describingPartitions(s *script) {
	a, b, c := s.topic("a", 3), s.topic("b", 2), s.topic("c", 1)
	from := func(topic string, partition, limit int32, topics ...string) kmsg.Request {
		req := describePartitions(limit, topics...)
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: topic, Partition: partition}
		return req
	}
	s.must("all", describePartitions(100, c, a, b, a))
	s.do("unknown", describePartitions(100, s.name("a0"), a, "a b"))
	s.do("no name", describePartitions(100, ""))
	s.do("unknown past the limit", describePartitions(1, a, s.name("z")))
	s.do("limit 0", describePartitions(0, a))
	s.do("negative limit", describePartitions(-1, a))
	s.must("within a topic", describePartitions(2, a, b))
	s.must("at a topic's end", describePartitions(3, a, b))
	s.must("at the very end", describePartitions(5, a, b))
	s.must("cursor", from(a, 2, 2, a, b, c))
	s.must("cursor at the second", from(b, 1, 10, a, b, c))
	s.do("cursor past the end", from(a, 7, 10, a, b))
	s.do("negative cursor", from(a, -1, 10, a, b))
	s.do("cursor outside the list", from(c, 0, 10, a, b))
	s.must("cursor with no list", with(describePartitions(2), func(r *kmsg.DescribeTopicPartitionsRequest) {
		r.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: a, Partition: 2}
	}))
	s.must("internal", describePartitions(1, "__consumer_offsets"))
}

func electingAlone(s *script) {
	a := s.topic("a", 2)
	s.do("preferred", elect(0, a, 0, 1))
	s.do("unclean", elect(1, a, 0))
	s.do("unknown type", elect(5, a, 0))
	s.do("unknown partition", elect(0, a, 9, -1))
	s.do("unknown topic", elect(0, s.name("none"), 0))
	s.do("no partitions", elect(0, a))
	s.do("partition twice", elect(0, a, 0, 0))
	s.must("all", &kmsg.ElectLeadersRequest{TimeoutMillis: timeoutMs})
}

func reassigningAlone(s *script) {
	a := s.topic("a", 1)
	s.must("same", reassign(a, 0, 1))
	s.do("cancel nothing", reassign(a, 0))
	s.do("unknown broker", reassign(a, 0, 7))
	s.do("negative broker", reassign(a, 0, -1))
	s.do("broker twice", reassign(a, 0, 1, 1))
	s.do("no brokers", reassign(a, 0, []int32{}...))
	s.do("unknown partition", reassign(a, 3, 1))
	s.do("unknown topic", reassign(s.name("none"), 0, 1))
	s.must("list all", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMs})
	s.do("list some",
		&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{
			{Topic: a, Partitions: []int32{0, 5}}, {Topic: s.name("none"), Partitions: []int32{0}},
		}})
	s.must("result", describePartitions(10, a))
}
