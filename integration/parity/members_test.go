//go:build parity

package parity

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// member is a member of a group, of either protocol, as its client knows it. Each has its own connection and client ID.
type member struct {
	s          *script
	conn       *conn
	name       string
	group, id  string
	instance   *string
	generation int32 // or member epoch

	protocols []kmsg.JoinGroupRequestProtocol
	protocol  *string
	led       []string // the members, if this one leads

	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func (s *script) member(group, name string) *member {
	return &member{
		s: s, conn: s.dial(s.addr, name), name: name, group: group, generation: -1,
		protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription()}},
	}
}

func (m *member) static(instance string) *member {
	m.instance = &instance
	return m
}

func subscription(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Version: 3, Topics: topics, Generation: -1}).AppendTo(nil)
}

func (m *member) joinRequest() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: m.group, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000, MemberID: m.id, InstanceID: m.instance,
		ProtocolType: "consumer", Protocols: m.protocols,
	}
}

// start sends a request that may wait, on the member's own connection.
func (m *member) start(label string, req kmsg.Request) (p *pending) {
	m.s.on(m.conn, func() { p = m.s.start(m.name+" "+label, req) })
	return p
}

// startJoin asks for a member ID if the version calls for that, and then to join.
func (m *member) startJoin(changes ...func(*kmsg.JoinGroupRequest)) *pending {
	if m.id == "" && m.instance == nil && m.s.version(kmsg.JoinGroup) >= 4 {
		m.joined(m.start("asks for an ID", m.joinRequest()))
	}
	req := m.joinRequest()
	for _, change := range changes {
		change(req)
	}
	return m.start("joins", req)
}

func (m *member) joined(p *pending) {
	resp := p.finish().(*kmsg.JoinGroupResponse)
	if resp.MemberID != "" {
		m.id = resp.MemberID
	}
	if resp.ErrorCode == 0 {
		m.generation, m.protocol, m.led = resp.Generation, resp.Protocol, nil
		for _, other := range resp.Members {
			m.led = append(m.led, other.MemberID)
		}
	}
}

func (m *member) syncRequest() *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id,
		InstanceID: m.instance, ProtocolType: new("consumer"), Protocol: m.protocol,
	}
	for _, id := range m.led {
		share := kmsg.ConsumerMemberAssignment{UserData: []byte(m.s.masks.scalar("MemberID", id))}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: id, MemberAssignment: share.AppendTo(nil),
		})
	}
	return req
}

// enter takes a member through a rebalance that waits for nobody else.
func (m *member) enter(changes ...func(*kmsg.JoinGroupRequest)) *member {
	m.joined(m.startJoin(changes...))
	m.s.must(m.name+" syncs", m.syncRequest())
	return m
}

// enterBeside takes a member into a group that the leader is alone in.
func (m *member) enterBeside(leader *member) *member {
	joining := m.startJoin()
	m.s.untilState(m.group, "PreparingRebalance")
	leader.enter()
	m.joined(joining)
	m.s.must(m.name+" syncs", m.syncRequest())
	return m
}

func (s *script) untilState(group, state string) {
	s.until(group+" is "+state, func() bool {
		return s.peek(s.conn, describeGroups(group)).(*kmsg.DescribeGroupsResponse).Groups[0].State == state
	})
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{
		Group: m.group, MemberID: m.id,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance, Reason: new("done")}},
	}
}

// but returns a copy of the member that is wrong about something.
func (m *member) but(change func(*member)) *member { return with(new(*m), change) }

func (m *member) commit(topic string, offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	t := kmsg.OffsetCommitRequestTopic{Topic: topic, TopicID: m.s.id(topic)}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
			Partition: p, Offset: offset, LeaderEpoch: 3, Metadata: new("note"),
		})
	}
	return &kmsg.OffsetCommitRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{t},
	}
}

// offsets asks for all of a group's offsets if topic is "".
func (s *script) offsets(group, topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if topic != "" {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, TopicID: s.id(topic), Partitions: partitions}}
	}
	return req
}

func (m *member) offsets(topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := m.s.offsets(m.group, topic, partitions...)
	req.Groups[0].MemberID, req.Groups[0].MemberEpoch = &m.id, m.generation
	return req
}

func deleteOffsets(group, topic string, partitions ...int32) *kmsg.OffsetDeleteRequest {
	t := kmsg.OffsetDeleteRequestTopic{Topic: topic}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
	}
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{t}}
}

func describeGroups(groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: groups, IncludeAuthorizedOperations: true}
}

func describeConsumers(groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Groups: groups, IncludeAuthorizedOperations: true}
}

func deleteGroups(groups ...string) *kmsg.DeleteGroupsRequest {
	return &kmsg.DeleteGroupsRequest{Groups: groups}
}

type beat = kmsg.ConsumerGroupHeartbeatRequest

// consumer is a member of the consumer protocol, which chooses its own ID.
func (s *script) consumer(group, name string) *member {
	return with(s.member(group, name), func(m *member) { m.id, m.generation = name, 0 })
}

// subscribe joins with the range assignor, whose result does not depend on a hash of IDs.
func (m *member) subscribe(topics ...string) *beat {
	return &beat{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, RebalanceTimeoutMillis: 300_000, ServerAssignor: new("range"),
		SubscribedTopicNames: append([]string{}, topics...), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

// beat says that nothing has changed.
func (m *member) beat() *beat {
	return &beat{Group: m.group, MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.generation, RebalanceTimeoutMillis: -1}
}

// ack says that the member owns just what it was last given.
func (m *member) ack() *beat {
	return with(m.beat(), func(r *beat) { r.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, m.owned...) })
}

func (m *member) beatAt(epoch int32) *beat {
	return with(m.beat(), func(r *beat) { r.MemberEpoch = epoch })
}

// send records a heartbeat, and takes in its reply.
func (m *member) send(label string, req *beat) {
	m.learn(m.start(label, req).finish())
}

func (m *member) learn(reply kmsg.Response) {
	resp := reply.(*kmsg.ConsumerGroupHeartbeatResponse)
	if resp.ErrorCode != 0 || resp.MemberID == nil {
		return
	}
	m.id, m.generation = *resp.MemberID, resp.MemberEpoch
	if resp.Assignment != nil {
		m.owned = nil
		for _, t := range resp.Assignment.Topics {
			m.owned = append(m.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: slices.Clone(t.Partitions)})
		}
	}
}

func (m *member) ownedCount() (n int) {
	for _, t := range m.owned {
		n += len(t.Partitions)
	}
	return n
}
