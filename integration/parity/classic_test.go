//go:build parity

package parity

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func classicScenarios() []scenario {
	membership := []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups}
	return []scenario{
		over("rebalance", rebalancing, membership...),
		over("membership-refused", membershipRefused, membership...),
		over("static", staticMembers, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup),
		over("group-timeouts", timingOut),
		over("commit", committing, kmsg.OffsetCommit, kmsg.OffsetFetch),
		over("group-admin", administeringGroups, kmsg.ListGroups, kmsg.DeleteGroups, kmsg.DescribeGroups),
		over("offset-delete", deletingOffsets),
	}
}

func rebalancing(s *script) {
	g := s.name("g")
	a, b := s.member(g, "a"), s.member(g, "b")
	a.protocols = append(a.protocols, kmsg.JoinGroupRequestProtocol{Name: "sticky", Metadata: subscription("x")})
	b.protocols = []kmsg.JoinGroupRequestProtocol{{Name: "other"}, {Name: "sticky", Metadata: subscription("y")}}
	a.joined(a.startJoin())
	s.must("completing", describeGroups(g))
	s.must("heartbeat while completing", a.heartbeat())
	a.enter()
	s.must("sync again", a.syncRequest())
	s.must("stable", describeGroups(g))

	joining := b.startJoin()
	s.untilState(g, "PreparingRebalance")
	s.must("preparing", describeGroups(g))
	s.do("heartbeat while preparing", a.heartbeat())
	s.do("sync while preparing", a.syncRequest())
	a.joined(a.startJoin())
	b.joined(joining)
	syncing := b.start("syncs first", b.syncRequest())
	s.must("the leader syncs", a.syncRequest())
	syncing.finish()
	s.must("both", describeGroups(g))
	b.enter() // unchanged, so there is no rebalance

	s.must("the leader leaves", a.leave())
	s.do("leaves again", a.leave())
	s.do("heartbeat after the leave", b.heartbeat())
	b.joined(b.startJoin())
	s.must("assigns nothing", with(b.syncRequest(), func(r *kmsg.SyncGroupRequest) { r.GroupAssignment = nil }))
	s.must("the last leaves", b.leave())
	s.must("empty", describeGroups(g))
	s.do("heartbeat when empty", b.heartbeat())
	s.do("sync when empty", b.syncRequest())
}

func membershipRefused(s *script) {
	g := s.name("g")
	a := s.member(g, "a")
	type join = kmsg.JoinGroupRequest
	tryJoins := func(when string) {
		for _, c := range []struct {
			label  string
			change func(*join)
		}{
			{"no group", func(r *join) { r.Group = "" }},
			{"short session", func(r *join) { r.SessionTimeoutMillis = 1 }},
			{"long session", func(r *join) { r.SessionTimeoutMillis = 1 << 30 }},
			{"unknown member", func(r *join) { r.MemberID = "nobody" }},
			{"no type", func(r *join) { r.ProtocolType = "" }},
			{"no protocols", func(r *join) { r.Protocols = nil }},
		} {
			s.do(c.label+when, with(s.member(g, "b").joinRequest(), c.change))
			if c.label+when == "no type at first" { // this creates the group, and Kafka refuses it before that is stored
				s.untilState(g, "Empty")
			}
			s.do("the group after "+c.label+when, describeGroups(g))
		}
	}
	tryJoins(" at first")
	a.enter()
	tryJoins(" later")
	s.do("other type", with(a.joinRequest(), func(r *join) { r.MemberID, r.ProtocolType = "", "connect" }))
	s.do("other protocol", with(a.joinRequest(), func(r *join) {
		r.MemberID, r.Protocols = "", []kmsg.JoinGroupRequestProtocol{{Name: "x"}}
	}))
	for i, m := range []*member{
		a.but(func(m *member) { m.group = "" }),
		a.but(func(m *member) { m.group = s.name("none") }),
		a.but(func(m *member) { m.id = "" }),
		a.but(func(m *member) { m.id = "nobody" }),
		a.but(func(m *member) { m.id, m.generation = "nobody", 9 }),
	} {
		s.do(fmt.Sprint("heartbeat of stranger ", i), m.heartbeat())
		s.do(fmt.Sprint("sync of stranger ", i), m.syncRequest())
		s.do(fmt.Sprint("leave of stranger ", i), m.leave())
	}
	stale := a.but(func(m *member) { m.generation = 0 })
	s.do("stale heartbeat", stale.heartbeat())
	s.do("stale sync", stale.syncRequest())
	s.do("sync with another protocol", with(a.syncRequest(), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("x") }))
	s.do("sync with another type", with(a.syncRequest(), func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("x") }))
	s.do("sync with no protocol", with(a.syncRequest(), func(r *kmsg.SyncGroupRequest) { r.Protocol, r.ProtocolType = nil, nil }))
	s.do("nobody leaves", &kmsg.LeaveGroupRequest{Group: g})
}

func staticMembers(s *script) {
	if s.version(kmsg.JoinGroup) < 5 {
		return
	}
	g := s.name("g")
	a := s.member(g, "a").static("ia").enter()
	b := s.member(g, "b").static("ib").enterBeside(a)
	b2 := s.member(g, "b2").static("ib").enter()
	s.do("fenced heartbeat", b.heartbeat())
	s.do("fenced sync", b.syncRequest())
	s.do("fenced join", b.joinRequest())
	s.do("fenced leave", b.leave())
	s.do("fenced commit", b.commit(s.topic("t", 1), 1, 0))
	a2 := s.member(g, "a2").static("ia").enter()
	s.must("after the leader's return", describeGroups(g))
	s.do("unknown instance", a2.but(func(m *member) { m.static("none") }).heartbeat())
	s.do("join as an unknown instance", a2.but(func(m *member) { m.static("none") }).joinRequest())
	s.do("without the instance", a2.but(func(m *member) { m.instance = nil }).heartbeat())
	s.do("removed by an operator", with(b2.leave(), func(r *kmsg.LeaveGroupRequest) {
		r.Members = []kmsg.LeaveGroupRequestMember{{InstanceID: new("ib")}, {InstanceID: new("none")}, {}, {InstanceID: new("ib")}}
	}))
	a2.enter()
	s.must("at the end", describeGroups(g))
}

func timingOut(s *script) {
	g, h := s.name("g"), s.name("h")
	a := s.member(g, "a")
	a.joined(a.startJoin(func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 100 }))
	s.untilState(g, "Empty")
	s.do("after the session", a.heartbeat())
	s.member(g, "b").enter()

	c := s.member(h, "c")
	c.joined(c.startJoin(func(r *kmsg.JoinGroupRequest) { r.RebalanceTimeoutMillis = 100 }))
	s.untilState(h, "Empty")
	s.do("too late to sync", c.syncRequest())
}

func committing(s *script) {
	g, t, u, none := s.name("g"), s.topic("t", 2), s.topic("u", 1), s.name("none")
	solo := s.member(g, "solo")
	note := func(text *string) func(*kmsg.OffsetCommitRequest) {
		return func(r *kmsg.OffsetCommitRequest) { r.Topics[0].Partitions[0].Metadata = text }
	}
	s.must("unknown group", s.offsets(g, t, 0))
	s.do("a member of an unknown group", solo.but(func(m *member) { m.id, m.generation = "x", 1 }).commit(t, 1, 0))
	s.do("only an unknown topic", solo.commit(none, 1, 0))
	s.do("still unknown", describeGroups(g))
	s.must("no member", solo.commit(t, 5, 0, 1))
	s.do("unknown partitions", solo.commit(t, 6, 7, 0, -1))
	s.do("null note", with(solo.commit(u, -5, 0), note(nil)))
	s.do("long note", with(solo.commit(t, 8, 0, 1), note(new(strings.Repeat("x", 4097)))))
	s.do("twice", solo.commit(t, 9, 1, 1))
	s.do("no partitions", solo.commit(t, 9))
	s.do("some", s.offsets(g, t, 1, 0, 7, 0))
	s.do("unknown topic", s.offsets(g, none, 0))
	s.do("none of a topic", s.offsets(g, t))
	s.do("all", s.offsets(g, ""))
	s.do("all of an unknown group", s.offsets(none, ""))
	s.do("no group", s.offsets("", t, 0))
	s.do("several groups", with(s.offsets(g, t, 0), func(r *kmsg.OffsetFetchRequest) {
		r.Groups = append(r.Groups, s.offsets(none, t, 0).Groups[0], s.offsets(g, u, 0).Groups[0])
	}))

	a := s.member(g, "a")
	a.joined(a.startJoin())
	s.do("while completing", a.commit(t, 10, 0))
	s.must("sync", a.syncRequest())
	s.must("as a member", a.commit(t, 11, 0))
	s.do("no member of a live group", solo.commit(t, 12, 0))
	s.do("stale", a.but(func(m *member) { m.generation = 0 }).commit(t, 13, 0))
	s.do("stranger", a.but(func(m *member) { m.id = "x" }).commit(t, 14, 0, 7))
	s.must("fetch as a stranger", a.but(func(m *member) { m.id = "x" }).offsets(t, 0))
	s.must("delete the topic", deleteTopics(u))
	s.topic("u", 1)
	s.until("the offsets are gone", func() bool {
		return s.peek(s.conn, s.offsets(g, u, 0)).(*kmsg.OffsetFetchResponse).Groups[0].Topics[0].Partitions[0].Offset == -1
	})
	s.do("at the end", s.offsets(g, ""))
}

func administeringGroups(s *script) {
	t := s.topic("t", 1)
	stable, empty, simple, modern, none := s.name("stable"), s.name("empty"), s.name("simple"), s.name("modern"), s.name("none")
	s.member(stable, "a").enter()
	s.must("leave", s.member(empty, "a").enter().leave())
	s.must("commit", s.member(simple, "a").commit(t, 1, 0))
	c := s.consumer(modern, "c")
	c.send("joins", c.subscribe(t))
	for _, states := range [][]string{nil, {"Stable"}, {" empty ", "nonsense"}, {""}} {
		for _, types := range [][]string{nil, {"CONSUMER"}, {"classic", "share"}, {"nonsense"}} {
			s.must(fmt.Sprintf("states %q, types %q", states, types), &kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types})
		}
	}
	s.must("known", describeGroups(stable, empty, simple))
	s.must("without operations", &kmsg.DescribeGroupsRequest{Groups: []string{stable, stable}})
	s.do("unknown", describeGroups(none, modern, ""))
	s.do("nothing", describeGroups())
	s.do("refused", deleteGroups(stable, modern, none))
	s.must("delete", deleteGroups(empty, simple, simple))
	s.do("again", deleteGroups(simple))
	s.must("offsets are gone", s.offsets(simple, t, 0))
	s.must("at the end", &kmsg.ListGroupsRequest{})
}

func deletingOffsets(s *script) {
	g, t, u := s.name("g"), s.topic("t", 2), s.topic("u", 1)
	s.do("unknown group", deleteOffsets(g, t, 0))
	s.do("no group", deleteOffsets("", t, 0))
	a := s.member(g, "a")
	s.must("commit", a.commit(t, 1, 0, 1))
	s.must("commit", a.commit(u, 1, 0))
	s.must("from an empty group", deleteOffsets(g, t, 0))
	s.do("unknown partitions", deleteOffsets(g, t, 0, 7, -1))
	s.do("unknown topic", deleteOffsets(g, s.name("none"), 0))
	a.protocols[0].Metadata = subscription(t)
	a.enter()
	s.do("subscribed", deleteOffsets(g, t, 1, 7))
	s.must("not subscribed", deleteOffsets(g, u, 0))
	s.must("result", s.offsets(g, ""))
	a.protocols[0].Metadata = []byte{1}
	a.enter()
	s.do("unreadable subscription", deleteOffsets(g, u, 0))
	worker := s.member(s.name("connect"), "w").static("w")
	worker.joined(worker.startJoin(func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }))
	s.do("not consumers", deleteOffsets(worker.group, t, 0))
	c := s.consumer(s.name("modern"), "c")
	c.send("joins", c.subscribe(t))
	s.do("subscribed consumer", deleteOffsets(c.group, t, 0))
	s.must("other topic of a consumer", deleteOffsets(c.group, u, 0))
}
