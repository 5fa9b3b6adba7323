//go:build parity

package parity

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func shareScenarios() []scenario {
	return []scenario{
		over("share-members", sharingMembers),
		over("share-heartbeat-refused", shareHeartbeatsRefused),
		over("share-deliver", delivering, kmsg.ShareFetch, kmsg.ShareAcknowledge),
		over("share-acks-refused", acksRefused, kmsg.ShareFetch, kmsg.ShareAcknowledge),
		over("share-sessions", shareSessions, kmsg.ShareFetch, kmsg.ShareAcknowledge),
		over("share-limit", deliveringToTheLimit),
		over("share-renew", renewing),
		over("share-record-limit", limitingRecords),
		over("share-uncommitted", func(s *script) { sharingTransactions(s, "read_uncommitted") }),
		over("share-committed", func(s *script) { sharingTransactions(s, "read_committed") }),
		over("share-letters", func(s *script) { writingLetters(s, false) }),
		over("share-letters-copied", func(s *script) { writingLetters(s, true) }),
		over("share-letters-created", creatingDeadLetterTopic),
		over("share-offsets", managingShareOffsets, kmsg.DescribeShareGroupOffsets),
	}
}

func sharingMembers(s *script) {
	g, t := s.name("g"), s.topic("t", 1)
	s.must("start", startShares(g, t, 0, 0))
	s.must("empty", describeSharers(g))
	a, b := s.sharer(g, "a", t), s.sharer(g, "b", t)
	step := func(m *sharer, label string, req *kmsg.ShareGroupHeartbeatRequest) {
		m.send(label, req)
		s.must("after "+m.name+" "+label, describeSharers(g))
	}
	step(a, "joins", with(a.beat(t), func(r *kmsg.ShareGroupHeartbeatRequest) { r.RackID = new("r1") }))
	step(a, "beats", a.beat())
	step(b, "joins", b.beat(t))
	step(a, "follows", a.beat())
	step(a, "repeats everything", a.beat(t))
	s.must("list", &kmsg.ListGroupsRequest{TypesFilter: []string{"share"}})
	s.do("as a classic group", describeGroups(g))
	s.do("as a consumer group", describeConsumers(g))
	s.do("a consumer joins", s.consumer(g, "c").subscribe(t))
	s.do("a classic member joins", s.member(g, "c").joinRequest())
	s.do("commit", s.member(g, "c").commit(t, 1, 0))
	s.do("offsets", s.offsets(g, t, 0))
	s.do("delete offsets", deleteOffsets(g, t, 0))
	s.do("delete while in use", deleteGroups(g))
	s.do("reset while in use", startShares(g, t, 0, 0))
	s.do("delete offsets while in use", deleteShareOffsets(g, t))
	step(b, "resubscribes", b.beat(s.name("none")))
	for _, m := range []*sharer{a, b} {
		m.generation = -1
		step(m, "leaves", m.beat())
	}
	s.must("delete", deleteGroups(g))
	s.member(s.name("classic"), "c").enter()
	s.do("others", describeSharers(g, s.name("classic"), ""))
}

func shareHeartbeatsRefused(s *script) {
	type beat = kmsg.ShareGroupHeartbeatRequest
	g, t := s.name("g"), s.topic("t", 2)
	s.member(s.name("classic"), "c").enter()
	a := s.sharer(g, "a", t)
	changes := []func(*beat){
		func(r *beat) { r.MemberEpoch = 9 },
		func(r *beat) { r.MemberID, r.MemberEpoch = "b", -1 },
		func(r *beat) { r.MemberID, r.MemberEpoch = "b", 1 },
		func(r *beat) { r.MemberEpoch = -2 },
		func(r *beat) { r.GroupID = "" },
		func(r *beat) { r.GroupID, r.MemberEpoch = s.name("classic"), 0 },
		func(r *beat) { r.MemberID = "" },
		func(r *beat) { r.MemberID = strings.Repeat("x", 37) },
		func(r *beat) { r.RackID = new(" ") },
		func(r *beat) { r.MemberEpoch, r.SubscribedTopicNames = 0, nil },
		func(r *beat) { r.MemberEpoch, r.SubscribedTopicNames = 0, []string{} },
	}
	for i, change := range changes {
		s.do(fmt.Sprint("no group yet ", i), with(a.beat(t), change))
	}
	a.untilAssigned(2)
	for i, change := range changes {
		s.do(fmt.Sprint("bad beat ", i), with(a.beat(t), change))
	}
	s.must("not started", shareOffsets(g, t, 0, 1))
}

func delivering(s *script) {
	g, t := s.queue(3, 3, 3, 3)
	a, b := s.sharer(g, "a", t), s.sharer(g, "b", t)
	a.ask("takes whole batches", a.fetchRequest(4))
	b.ask("takes the next", b.fetchRequest(3))
	a.ask("accepts", a.ackRequest(ackOf(0, 2, accept)))
	s.must("progress", shareOffsets(g, t, 0))
	b.ask("accepts and fetches", b.fetchRequest(3, ackOf(6, 8, accept)))
	a.ask("decides on each", a.ackRequest(ackOf(3, 5, release, reject, gap)))
	s.must("progress past a hole", shareOffsets(g, t, 0))
	b.ask("takes what was released", b.fetchRequest(10))
	a.ask("finds nothing", with(a.fetchRequest(10), briefly))
	b.ask("accepts and releases", b.ackRequest(ackOf(3, 3, accept), ackOf(9, 11, release)))
	a.ask("takes a released batch", a.fetchRequest(10))
	a.session = -1
	a.ask("closes", a.ackRequest(ackOf(9, 9, accept)))
	b.ask("takes what the closed session held", b.fetchRequest(10))
	b.ask("accepts the rest", b.ackRequest(ackOf(10, 11, accept)))
	s.must("all done", shareOffsets(g, t, 0))
	waiting := b.start("is woken", b.fetchRequest(10))
	s.must("write", s.produce(t, 0, plain(2)))
	waiting.finish()
}

func acksRefused(s *script) {
	g, t := s.queue(3, 3, 3)
	a, b := s.sharer(g, "a", t), s.sharer(g, "b", t)
	a.ask("fetches", a.fetchRequest(6))
	b.ask("fetches", b.fetchRequest(3))
	for _, c := range []struct {
		label string
		acks  []ack
	}{
		{"another's", []ack{ackOf(6, 8, accept)}},
		{"its own and another's", []ack{ackOf(0, 2, accept), ackOf(6, 6, accept)}},
		{"beyond the end", []ack{ackOf(20, 21, accept)}},
		{"backwards", []ack{ackOf(2, 1, accept)}},
		{"out of order", []ack{ackOf(3, 5, accept), ackOf(0, 2, accept)}},
		{"no type", []ack{ackOf(0, 2)}},
		{"too few types", []ack{ackOf(0, 2, accept, accept)}},
		{"unknown type", []ack{ackOf(0, 2, 9)}},
		{"negative type", []ack{ackOf(0, 2, -1)}},
		{"renewal without the flag", []ack{ackOf(0, 2, renew)}},
	} {
		a.ask(c.label, a.ackRequest(c.acks...))
		a.ask(c.label, with(a.fetchRequest(1, c.acks...), briefly))
	}
	a.ask("no acknowledgements", a.ackRequest())
	a.ask("accepts", a.ackRequest(ackOf(3, 5, accept)))
	a.ask("accepts again", a.ackRequest(ackOf(3, 5, accept)))
	a.ask("accepts the first", a.ackRequest(ackOf(0, 2, accept)))
	a.ask("accepts below the start", a.ackRequest(ackOf(0, 2, accept)))
	a.ask("unknown partition", with(a.ackRequest(ackOf(0, 0, accept)), func(r *kmsg.ShareAcknowledgeRequest) {
		r.Topics[0].Partitions[0].Partition = 7
	}))
	a.topic = s.topic("u", 1)
	a.ask("never fetched", a.ackRequest(ackOf(0, 0, accept)))
	a.topic = s.name("none")
	a.ask("unknown topic", a.ackRequest(ackOf(0, 0, accept)))
}

func shareSessions(s *script) {
	type fetch = kmsg.ShareFetchRequest
	g, t := s.queue(2, 2)
	a := s.sharer(g, "a", t)
	refused := func(when string, epochs ...int32) {
		for _, epoch := range epochs {
			m := with(new(*a), func(m *sharer) { m.session = epoch })
			m.ask(fmt.Sprint("epoch ", epoch, when), m.fetchRequest(1, ackOf(0, 1, accept)))
			m.ask(fmt.Sprint("epoch ", epoch, when), m.ackRequest(ackOf(0, 1, accept)))
		}
	}
	refused(" without a session", 0, 1, -1)
	for i, change := range []func(*fetch){
		func(r *fetch) { r.GroupID = nil },
		func(r *fetch) { r.MemberID = nil },
		func(r *fetch) { r.MemberID = new("") },
		func(r *fetch) { r.MemberID = new(strings.Repeat("x", 37)) },
	} {
		req := with(a.fetchRequest(1), change)
		s.do(fmt.Sprint("bad name ", i), req)
		s.do(fmt.Sprint("bad name ", i), &kmsg.ShareAcknowledgeRequest{GroupID: req.GroupID, MemberID: req.MemberID, ShareSessionEpoch: 1})
	}
	a.ask("opens", a.fetchRequest(1))
	refused(" in a session", 5, -2)
	a.ask("names no partition", with(a.fetchRequest(1), func(r *fetch) { r.Topics = nil }))
	a.ask("names none and finds nothing", with(a.fetchRequest(1), func(r *fetch) { r.Topics, r.MaxWaitMillis = nil, 100 }))
	a.ask("forgets", with(a.fetchRequest(1), func(r *fetch) {
		r.Topics, r.MaxWaitMillis = nil, 100
		r.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: s.id(t), Partitions: []int32{0}}}
	}))
	a.ask("accepts what it forgot", a.ackRequest(ackOf(0, 1, accept)))
	a.session = -1
	a.ask("closes", with(a.fetchRequest(0, ackOf(2, 3, accept)), briefly))
	s.must("all done", shareOffsets(g, t, 0))
	b, c := s.sharer(g, "b", t), s.sharer(g, "c", s.name("none"))
	b.ask("unknown partition", with(b.fetchRequest(1), func(r *fetch) { r.Topics[0].Partitions[0].Partition, r.MaxWaitMillis = 7, 100 }))
	c.ask("unknown topic", with(c.fetchRequest(1), briefly))
	d, e := s.sharer(g, "d", s.topic("u", 1)), s.sharer(s.name("none"), "e", t)
	d.ask("a topic that the group does not read", d.fetchRequest(1))
	e.ask("unknown group", e.fetchRequest(1))
}

func deliveringToTheLimit(s *script) {
	g, t := s.queue(1, 1)
	s.must("limit", alter(groupResource, g, set("share.delivery.count.limit", "3"), set("share.record.lock.duration.ms", "50000")))
	a := s.sharer(g, "a", t)
	for range 3 {
		a.ask("fetches", a.fetchRequest(1))
		a.ask("releases", a.ackRequest(ackOf(0, 0, release)))
	}
	a.ask("gets the next record", a.fetchRequest(1))
	s.must("progress", shareOffsets(g, t, 0))
	a.conn.close()
	b := s.sharer(g, "b", t)
	b.ask("gets what a lost connection held", b.fetchRequest(1))
}

func renewing(s *script) {
	g, t := s.queue(3)
	a := s.sharer(g, "a", t)
	flagged := func(r *kmsg.ShareAcknowledgeRequest) { r.IsRenewAck = true }
	a.ask("fetches", a.fetchRequest(3))
	a.ask("renews", with(a.ackRequest(ackOf(0, 2, accept, renew, renew)), flagged))
	a.ask("renews in a fetch", with(a.fetchRequest(0, ackOf(1, 2, renew)), func(r *kmsg.ShareFetchRequest) {
		r.IsRenewAck, r.MaxWaitMillis, r.MinBytes, r.MaxBytes = true, 0, 0, 0
	}))
	s.must("forbid", alter(groupResource, g, set("share.renew.acknowledge.enable", "false")))
	a.ask("may not renew", with(a.ackRequest(ackOf(1, 2, renew)), flagged))
	a.ask("renews and asks for records",
		with(a.fetchRequest(1, ackOf(1, 2, renew)), func(r *kmsg.ShareFetchRequest) { r.IsRenewAck = true }))
}

func limitingRecords(s *script) {
	g, t := s.queue(5, 5, 2, 2, 2, 2)
	a := s.sharer(g, "a", t)
	exactly := func(r *kmsg.ShareFetchRequest) { r.ShareAcquireMode = 1 }
	a.ask("takes part of a batch", with(a.fetchRequest(2), exactly))
	a.ask("takes the rest", with(a.fetchRequest(3), exactly))
	a.ask("has room for no batch", with(a.fetchRequest(50), func(r *kmsg.ShareFetchRequest) { r.MaxBytes = 1 }))
	a.ask("takes ranges of a size", with(a.fetchRequest(50), func(r *kmsg.ShareFetchRequest) { r.BatchSize = 4 }))
}

func sharingTransactions(s *script, isolation string) {
	g, t := s.queue()
	s.must("isolate", alter(groupResource, g, set("share.isolation.level", isolation)))
	p := s.producer("p")
	for _, commit := range []bool{true, false, true} {
		p.write("write", t, 0)
		p.end("end", commit)
	}
	p.write("leave open", t, 0)
	a := s.sharer(g, "a", t)
	p0 := a.start("fetches markers", a.fetchRequest(50)).finish().(*kmsg.ShareFetchResponse).Topics[0].Partitions[0]
	var delivered []int64
	for _, b := range decodeRecords(p0.Records).Batches {
		for _, r := range b.Records {
			if bytes.HasPrefix(r.Value, []byte("p")) &&
				slices.ContainsFunc(p0.AcquiredRecords, func(a kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) bool {
					return a.FirstOffset <= r.Offset && r.Offset <= a.LastOffset
				}) {
				delivered = append(delivered, r.Offset)
			}
		}
	}
	s.note("what the application gets", delivered)
}

func managingShareOffsets(s *script) {
	g, t, u, none := s.name("g"), s.topic("t", 2), s.topic("u", 1), s.name("none")
	s.must("write", s.produce(t, 0, plain(5)))
	s.do("unknown group", shareOffsets(g, t, 0))
	s.do("all of an unknown group", shareOffsets(g, ""))
	s.do("unknown group", deleteShareOffsets(g, t))
	s.must("start", startShares(g, t, 2, 0))
	s.must("start", startShares(g, u, 0, 0))
	s.must("some", shareOffsets(g, t, 0, 1))
	s.must("all", shareOffsets(g, ""))
	s.do("unknown topic", shareOffsets(g, none, 0))
	s.do("unknown partition", shareOffsets(g, t, 7))
	s.do("unknown topic", startShares(g, none, 0, 0))
	s.do("unknown partition", startShares(g, t, 3, 7, 0))
	s.must("after", shareOffsets(g, t, 0))
	s.must("no topics", &kmsg.AlterShareGroupOffsetsRequest{GroupID: g})
	s.must("no topics", deleteShareOffsets(g))
	s.do("known and unknown", deleteShareOffsets(g, u, none))
	s.do("again", deleteShareOffsets(g, u))
	s.must("what is left", shareOffsets(g, ""))
	a := s.sharer(g, "a", t)
	a.ask("starts within a batch", a.fetchRequest(10))
	s.member(s.name("classic"), "c").enter()
	for _, other := range []string{"", s.name("classic")} {
		s.do("not a share group", shareOffsets(other, t, 0))
		s.do("all of no share group", shareOffsets(other, ""))
		s.do("not a share group", startShares(other, t, 0, 0))
		s.do("not a share group", deleteShareOffsets(other, t))
	}
}
