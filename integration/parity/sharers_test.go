//go:build parity

package parity

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const gap, accept, release, reject, renew int8 = 0, 1, 2, 3, 4

type ack = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

func ackOf(first, last int64, types ...int8) ack {
	return ack{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
}

// sharer is a member of a share group that reads partition 0 of one topic. Its session lasts as long as its connection.
type sharer struct {
	*member
	topic   string
	session int32 // the epoch of its next request
}

func (s *script) sharer(group, name, topic string) *sharer {
	return &sharer{member: s.consumer(group, name), topic: topic}
}

func (m *sharer) beat(topics ...string) *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{GroupID: m.group, MemberID: m.id, MemberEpoch: m.generation, SubscribedTopicNames: topics}
}

func (m *sharer) send(label string, req *kmsg.ShareGroupHeartbeatRequest) {
	if resp := m.start(label, req).finish().(*kmsg.ShareGroupHeartbeatResponse); resp.ErrorCode == 0 {
		m.generation = resp.MemberEpoch
	}
}

// untilAssigned sends heartbeats until the member has that many partitions, as Kafka sets them up in the background.
func (m *sharer) untilAssigned(count int) {
	m.s.until("the partitions are assigned", func() bool {
		resp := m.s.peek(m.conn, m.beat(m.topic)).(*kmsg.ShareGroupHeartbeatResponse)
		m.generation = resp.MemberEpoch
		return resp.Assignment != nil && len(resp.Assignment.TopicPartitions) == 1 &&
			len(resp.Assignment.TopicPartitions[0].Partitions) == count
	})
}

// fetchRequest waits for records, so it is for when there are some.
func (m *sharer) fetchRequest(maxRecords int32, acks ...ack) *kmsg.ShareFetchRequest {
	return &kmsg.ShareFetchRequest{
		GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.session,
		MaxWaitMillis: 10_000, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: maxRecords, BatchSize: maxRecords,
		Topics: []kmsg.ShareFetchRequestTopic{{
			TopicID: m.s.id(m.topic), Partitions: []kmsg.ShareFetchRequestTopicPartition{{AcknowledgementBatches: acks}},
		}},
	}
}

func briefly(r *kmsg.ShareFetchRequest) { r.MaxWaitMillis = 100 }

func (m *sharer) ackRequest(acks ...ack) *kmsg.ShareAcknowledgeRequest {
	var p kmsg.ShareAcknowledgeRequestTopicPartition
	for _, a := range acks {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(a))
	}
	return &kmsg.ShareAcknowledgeRequest{
		GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.session,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{
			{TopicID: m.s.id(m.topic), Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{p}},
		},
	}
}

// ask sends a request of the member's session, which moves on unless the request fails as a whole.
func (m *sharer) ask(label string, req kmsg.Request) {
	m.start(label, req).finish()
	if m.s.steps[len(m.s.steps)-1].fields["ErrorCode"] == "0" {
		m.session++
	}
}

func startShares(group, topic string, offset int64, partitions ...int32) *kmsg.AlterShareGroupOffsetsRequest {
	t := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: topic}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: p, StartOffset: offset})
	}
	return &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{t}}
}

// shareOffsets asks for all of a group's offsets if topic is "".
func shareOffsets(group, topic string, partitions ...int32) *kmsg.DescribeShareGroupOffsetsRequest {
	g := kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: group}
	if topic != "" {
		g.Topics = []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: topic, Partitions: partitions}}
	}
	return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{g}}
}

func deleteShareOffsets(group string, topics ...string) *kmsg.DeleteShareGroupOffsetsRequest {
	req := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group}
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.DeleteShareGroupOffsetsRequestTopic{Topic: t})
	}
	return req
}

func describeSharers(groups ...string) *kmsg.ShareGroupDescribeRequest {
	return &kmsg.ShareGroupDescribeRequest{GroupIDs: groups, IncludeAuthorizedOperations: true}
}

// queue makes a topic with batches of the given sizes, and a share group that starts at its beginning.
func (s *script) queue(sizes ...int) (group, topic string) {
	group, topic = s.name("g"), s.topic("t", 1)
	for _, size := range sizes {
		s.must("write", s.produce(topic, 0, plain(size)))
	}
	s.must("start", startShares(group, topic, 0, 0))
	return group, topic
}
