//go:build parity

package parity

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func consumerScenarios() []scenario {
	return []scenario{
		over("reconcile", reconciling, kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe),
		over("heartbeat-refused", heartbeatsRefused, kmsg.ConsumerGroupHeartbeat),
		over("static-consumers", staticConsumers, kmsg.ConsumerGroupHeartbeat),
		over("consumer-commit", consumersCommitting, kmsg.OffsetCommit, kmsg.OffsetFetch),
		over("uniform", assigningUniformly),
		over("regex", subscribingByRegex),
		over("migrate", migrating, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup),
	}
}

func reconciling(s *script) {
	g, t, u := s.name("g"), s.topic("t", 4), s.name("u")
	a, b := s.consumer(g, "a"), s.consumer(g, "b")
	step := func(m *member, label string, req *beat) {
		m.send(label, req)
		s.must("after "+m.name+" "+label, describeConsumers(g))
	}
	step(a, "joins", with(a.subscribe(t, u), func(r *beat) { r.RackID = new("r1") }))
	step(a, "acks", a.ack())
	step(b, "joins", b.subscribe(t))
	step(a, "is told to give up", a.beat())
	step(b, "waits", b.ack())
	step(a, "holds on", a.beat())
	step(a, "gives up", a.ack())
	step(a, "missed the reply", with(a.ack(), func(r *beat) { r.MemberEpoch-- }))
	step(b, "takes over", b.beat())
	step(b, "repeats everything", with(b.subscribe(t), func(r *beat) { r.MemberEpoch, r.Topics = b.generation, b.ack().Topics }))
	s.topic("u", 1)
	step(a, "sees a new topic", a.ack())
	s.must("grow", grow(t, 5))
	for _, m := range []*member{b, a, b, a} {
		step(m, "follows the growth", m.ack())
	}
	step(a, "unsubscribes", with(a.ack(), func(r *beat) { r.SubscribedTopicNames = []string{} }))
	step(a, "leaves", a.beatAt(-1))
	step(b, "takes all", b.ack())
	s.must("delete", deleteTopics(t))
	step(b, "loses the topic", b.ack())
	step(b, "joins again", b.subscribe(u))
	step(b, "leaves", b.beatAt(-1))
	s.member(s.name("classic"), "c").enter()
	s.do("others", describeConsumers(s.name("none"), s.name("classic"), ""))
	s.must("without operations", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g}})
}

func heartbeatsRefused(s *script) {
	g, t := s.name("g"), s.topic("t", 2)
	a := s.consumer(g, "a")
	s.do("unknown group", a.beatAt(1))
	s.do("leaving an unknown group", a.beatAt(-1))
	for i, change := range []func(*beat){
		func(r *beat) { r.Group = "" },
		func(r *beat) { r.Group = " " },
		func(r *beat) { r.Group, r.MemberID = s.name("nameless"), "" },
		func(r *beat) { r.MemberEpoch = -3 },
		func(r *beat) { r.MemberEpoch = -2 },
		func(r *beat) { r.InstanceID = new("") },
		func(r *beat) { r.RackID = new(" ") },
		func(r *beat) { r.RebalanceTimeoutMillis = -1 },
		func(r *beat) { r.SubscribedTopicNames = nil },
		func(r *beat) { r.Topics = nil },
		func(r *beat) { r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: s.id(t)}} },
		func(r *beat) { r.ServerAssignor = new("nonsense") },
		func(r *beat) { r.ServerAssignor = new("") },
		func(r *beat) { r.Group, r.SubscribedTopicRegex = s.name("regex"), new("(") },
	} {
		s.do(fmt.Sprint("bad join ", i), with(a.subscribe(t), change))
	}
	s.do("no group was made", describeConsumers(g))
	a.send("joins", a.subscribe(t))
	stranger := s.consumer(g, "b")
	s.do("stranger", stranger.beatAt(1))
	s.do("stranger leaves", stranger.beatAt(-1))
	s.do("no member ID", with(a.beat(), func(r *beat) { r.MemberID = "" }))
	s.do("future epoch", a.beatAt(9))
	s.do("old epoch", a.beatAt(1))
	a.send("goes on", a.ack())
	s.do("classic heartbeat", a.heartbeat())
	s.do("classic sync", a.syncRequest())
	s.do("classic leave", a.leave())
	s.do("at the end", describeConsumers(g))
}

func staticConsumers(s *script) {
	g, t := s.name("g"), s.topic("t", 2)
	a, a2 := s.consumer(g, "a").static("i"), s.consumer(g, "a2").static("i")
	a.send("joins", a.subscribe(t))
	s.do("the instance is in use", a2.subscribe(t))
	s.do("fenced", a2.beatAt(a.generation))
	s.do("fenced leave", a2.beatAt(-2))
	s.do("unknown instance", with(a.beat(), func(r *beat) { r.InstanceID = new("other") }))
	a.send("leaves for a while", a.beatAt(-2))
	s.must("away", describeConsumers(g))
	s.do("commit while away", a.commit(t, 1, 0))
	a2.send("returns", a2.subscribe(t))
	s.must("back", describeConsumers(g))
	s.do("the old one", a.beatAt(a2.generation))
	s.do("removed by an operator", a2.but(func(m *member) { m.id = "" }).leave())
	s.must("at the end", describeConsumers(g))
}

func consumersCommitting(s *script) {
	g, t := s.name("g"), s.topic("t", 2)
	a, b, solo := s.consumer(g, "a"), s.consumer(g, "b"), s.member(g, "solo")
	s.must("before the group", solo.commit(t, 1, 0))
	a.send("joins", a.subscribe(t))
	first := a.generation
	b.send("joins", b.subscribe(t))
	a.send("is told to give up", a.beat())
	a.send("gives up", a.ack())
	for _, epoch := range []int32{a.generation, first, first - 1, 9, -1} {
		m := a.but(func(m *member) { m.generation = epoch })
		s.do(fmt.Sprint("kept partition at epoch ", epoch), m.commit(t, 10+int64(epoch), 0))
		s.do(fmt.Sprint("both partitions at epoch ", epoch), m.commit(t, 20+int64(epoch), 0, 1))
		s.do(fmt.Sprint("fetch at epoch ", epoch), m.offsets(t, 0, 1))
	}
	s.do("stranger", s.consumer(g, "x").commit(t, 2, 0))
	s.do("stranger fetches", s.consumer(g, "x").offsets(t, 0))
	s.do("no member", solo.commit(t, 3, 0))
	s.must("no member fetches", s.offsets(g, t, 0, 1))
	a.send("leaves", a.beatAt(-1))
	b.send("leaves", b.beatAt(-1))
	s.must("no member of an empty group", solo.commit(t, 4, 0))
	s.must("delete", deleteGroups(g))
}

// assigningUniformly compares shares, since which partition goes where depends on a hash of the topic's ID.
func assigningUniformly(s *script) {
	g, t, u := s.name("g"), s.topic("t", 7), s.topic("u", 4)
	var members []*member
	for i := range 5 {
		m := s.consumer(g, fmt.Sprint("m", i))
		members = append(members, m)
		m.learn(s.peek(s.conn, with(m.subscribe(t, u), func(r *beat) { r.ServerAssignor = nil })))
		var shares []int
		for range 3 {
			shares = nil
			for _, m := range members {
				m.learn(s.peek(s.conn, m.ack()))
				shares = append(shares, m.ownedCount())
			}
		}
		group := s.peek(s.conn, describeConsumers(g)).(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
		s.note("shares", fmt.Sprint(slices.Sorted(slices.Values(shares)), group.State, group.Epoch, group.AssignorName))
	}
}

// subscribingByRegex compares where a group comes to rest, since Kafka matches topics in the background.
func subscribingByRegex(s *script) {
	g := s.name("g")
	s.topic("ta", 1)
	s.topic("tb", 2)
	s.topic("tab", 4)
	a := s.consumer(g, "a")
	a.learn(s.peek(s.conn, with(a.subscribe(), func(r *beat) {
		r.SubscribedTopicNames, r.SubscribedTopicRegex = nil, new(s.name("t[ab]"))
	})))
	rest := func(partitions int) {
		s.until(fmt.Sprint("the member has ", partitions, " partitions"), func() bool {
			a.learn(s.peek(s.conn, a.ack()))
			return a.ownedCount() == partitions
		})
		a.learn(s.peek(s.conn, a.ack()))
		s.must("at rest", describeConsumers(g))
	}
	rest(3)
	s.do("offsets of a matched topic", deleteOffsets(g, s.name("ta"), 0))
	s.do("bad regex", with(a.beat(), func(r *beat) { r.SubscribedTopicRegex = new("(?=x)") }))
	a.learn(s.peek(s.conn, with(a.beat(), func(r *beat) {
		r.SubscribedTopicNames, r.SubscribedTopicRegex = []string{s.name("tab")}, new("")
	})))
	rest(4)
}

func migrating(s *script) {
	g, t := s.name("g"), s.topic("t", 2)
	old, c := s.member(g, "old"), s.consumer(g, "~c") // which sorts after any ID of a classic member
	own := func(partitions ...int32) {
		meta := kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{t}, Generation: old.generation}
		if len(partitions) > 0 {
			meta.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: t, Partitions: partitions}}
		}
		old.protocols[0].Metadata = meta.AppendTo(nil)
	}
	own()
	old.joined(old.startJoin())
	s.must("sync", with(old.syncRequest(), func(r *kmsg.SyncGroupRequest) {
		r.GroupAssignment[0].MemberAssignment = (&kmsg.ConsumerMemberAssignment{
			Version: 3, Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t, Partitions: []int32{0, 1}}},
		}).AppendTo(nil)
	}))
	c.send("joins", c.subscribe(t))
	s.must("upgraded", describeConsumers(g))
	s.do("told to rejoin", old.heartbeat())
	s.do("commit", old.commit(t, 1, 0))
	s.do("stale commit", old.but(func(m *member) { m.generation = 0 }).commit(t, 1, 0))
	own(0, 1)
	old.enter()
	s.do("told again", old.heartbeat())
	own(0)
	old.enter()
	s.must("at rest", old.heartbeat())
	c.send("takes over", c.ack())
	s.must("mixed", describeConsumers(g))
	s.do("other protocol", with(old.joinRequest(), func(r *kmsg.JoinGroupRequest) {
		r.MemberID, r.Protocols = "", []kmsg.JoinGroupRequestProtocol{{Name: "x"}}
	}))
	s.do("stale sync", old.but(func(m *member) { m.generation = 1 }).syncRequest())
	c.send("leaves", c.beatAt(-1))
	s.do("downgraded", describeGroups(g))
	s.do("told to rejoin at the end", old.heartbeat())
	old.enter()
	s.do("a group with user data", c.subscribe(t))

	worker := s.member(s.name("connect"), "w")
	s.at(kmsg.JoinGroup, 3, func() { worker.joined(worker.startJoin(func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })) })
	s.do("not consumers", s.consumer(worker.group, "c").subscribe(t))
}
