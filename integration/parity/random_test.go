//go:build parity

package parity

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const randomSteps = 120

func randomScenarios() []scenario {
	return []scenario{
		{name: "random-classic", play: randomClassic, seeds: 12},
		{name: "random-consumers", play: randomConsumers, seeds: 12},
		{name: "random-producers", play: randomProducers, seeds: 8},
		{name: "random-transactions", play: randomTransactions, seeds: 12},
	}
}

// confused returns the member as it is, or now and then wrong about its generation or identity.
func (m *member) confused() *member {
	return m.but(func(m *member) {
		switch m.s.rand.IntN(12) {
		case 0, 1:
			m.generation--
		case 2:
			m.generation++
		case 3:
			m.id = "nobody"
		}
	})
}

// classicGroup drives a classic group. No reply shows that a member is waiting in JoinGroup, so until the last
// has joined it sends only what has the same outcome before and after the waiting requests arrive.
type classicGroup struct {
	*script
	group, topic string
	members      []*member // the leader comes first
	gone         []*member
	waiting      map[*member]*pending
}

func randomClassic(s *script) {
	g := &classicGroup{script: s, group: s.name("g"), topic: s.topic("t", 1), waiting: map[*member]*pending{}}
	s.pinned[kmsg.JoinGroup] = pick[int16](s, 5, 7, 9, 9)
	for i := range randomSteps {
		state := g.describe().State
		if len(g.members) == 0 || len(g.members) < 4 && s.oneIn(8) {
			g.admit(fmt.Sprint("m", i))
		} else if m := pick(s, g.members...); g.waiting[m] == nil && s.oneIn(2) {
			g.act(m, state)
		} else {
			g.probe(pick(s, slices.Concat(g.members, g.members, g.gone)...).confused())
		}
		g.collect()
	}
	for _, m := range g.members {
		if len(g.waiting) > 0 && g.waiting[m] == nil {
			g.waiting[m] = m.startJoin()
		}
	}
	g.collect()
}

func (g *classicGroup) describe() kmsg.DescribeGroupsResponseGroup {
	return g.peek(g.conn, describeGroups(g.group)).(*kmsg.DescribeGroupsResponse).Groups[0]
}

// choose keeps one order of preference, because Kafka breaks a tied vote by a hash.
func (g *classicGroup) choose(m *member) {
	meta := subscription(pick(g.script, "x", "y"))
	m.protocols = []kmsg.JoinGroupRequestProtocol{{Name: "sticky", Metadata: meta}, {Name: "range", Metadata: meta}}[g.rand.IntN(2):]
}

func (g *classicGroup) admit(name string) {
	m := g.member(g.group, name)
	g.choose(m)
	if g.oneIn(2) {
		m.static("i" + name)
	}
	g.members = append(g.members, m)
	g.waiting[m] = m.startJoin()
	g.until("the member is in", func() bool { return len(g.describe().Members) == len(g.members) })
}

func (g *classicGroup) act(m *member, state string) {
	i, preparing := slices.Index(g.members, m), state == "PreparingRebalance"
	switch {
	case g.oneIn(8) && (i > 0 || len(g.members) <= 2): // Kafka picks the next leader by a hash
		g.must(m.name+" leaves", m.leave())
		g.members, g.gone = slices.Delete(g.members, i, i+1), append(g.gone, m)
	case preparing && g.oneIn(5), state == "Stable" && g.oneIn(2), state == "CompletingRebalance" && i == 0 && !g.oneIn(5):
		g.do(m.name+" syncs", m.syncRequest())
	case preparing:
		g.waiting[m] = m.startJoin()
	default:
		if m.instance != nil && g.oneIn(2) {
			g.gone = append(g.gone, new(*m))
			m.id = ""
		}
		if g.oneIn(3) {
			g.choose(m)
		}
		p := m.startJoin()
		g.until("the join has an effect", func() bool {
			return p.answered() || len(g.members) > 1 && g.describe().State == "PreparingRebalance"
		})
		g.waiting[m] = p
		if p.answered() {
			delete(g.waiting, m)
			m.joined(p)
		}
	}
}

func (g *classicGroup) probe(m *member) {
	switch g.rand.IntN(4) {
	case 0:
		g.do(m.name+" beats", m.heartbeat())
	case 1:
		g.do(m.name+" commits", m.commit(g.topic, g.rand.Int64N(100), 0))
	case 2:
		g.must("offsets", g.offsets(g.group, g.topic, 0))
	default:
		g.must("describe", describeGroups(g.group))
	}
}

func (g *classicGroup) collect() {
	if len(g.waiting) == len(g.members) {
		for _, m := range g.members {
			m.joined(g.waiting[m])
		}
		clear(g.waiting)
	}
}

func randomConsumers(s *script) {
	g, topics := s.name("g"), []string{s.topic("t", 5), s.topic("u", 2), s.name("none")}
	some := func() []string { return pick(s, topics[:1], topics[:2], topics[:2], topics[1:]) }
	members := []*member{s.consumer(g, "a"), s.consumer(g, "b"), s.consumer(g, "c").static("i"), s.consumer(g, "d").static("i")}
	partitions := int32(2)
	for range randomSteps {
		m := pick(s, members...)
		switch n := s.rand.IntN(24); {
		case m.generation <= 0 && n < 16, n == 0:
			m.send("joins", m.subscribe(some()...))
		case n < 8:
			m.send("acks", m.ack())
		case n < 10:
			m.send("beats", m.beat())
		case n < 12:
			m.send("acks an old epoch", with(m.ack(), func(r *beat) { r.MemberEpoch = max(1, r.MemberEpoch-1-s.rand.Int32N(2)) }))
		case n < 14:
			m.send("resubscribes", with(m.beat(), func(r *beat) { r.SubscribedTopicNames = some() }))
		case n < 16:
			m.send("leaves", m.beatAt(pick[int32](s, -1, -2)))
		case n < 19:
			s.do(m.name+" commits", m.confused().commit(topics[0], s.rand.Int64N(100), s.rand.Int32N(5)))
		case n < 20:
			s.do(m.name+" fetches", m.confused().offsets(topics[0], 0, 1, 2, 3, 4))
		case n == 20 && s.oneIn(4):
			partitions++
			s.must("grow", grow(topics[1], partitions))
		default:
			s.do("describe", describeConsumers(g))
		}
	}
}

func randomProducers(s *script) {
	t := s.topic("t", 2)
	producers := []*producer{s.producer(""), s.producer(""), s.producer("")}
	for range randomSteps {
		i, partition := s.rand.IntN(len(producers)), s.rand.Int32N(2)
		p, who := producers[i], fmt.Sprint("producer ", i)
		next := p.sequences[topicPartition{t, partition}]
		switch n := s.rand.IntN(20); {
		case n < 9:
			p.write(who+" writes", t, partition)
		case n < 13:
			s.do(who+" repeats", p.produce(t, partition, max(0, next-2*s.rand.Int32N(8)-2), pick(s, 2, 2, 1)))
		case n < 14:
			s.do(who+" skips", p.produce(t, partition, next+2, 2))
		case n < 15:
			p.epoch, p.sequences = p.epoch+1, map[topicPartition]int32{}
		case n < 16:
			s.do(who+" uses an old epoch", p.but(func(p *producer) { p.epoch = max(0, p.epoch-1) }).produce(t, partition, next, 2))
		case n < 17:
			s.do("trim", deleteRecords(t, partition, pick(s, -1, s.rand.Int64N(30))))
		case n < 18:
			s.must("producers", describeProducers(t, partition))
		default:
			s.do("fetch", s.fetch(t, partition, s.rand.Int64N(30)))
		}
	}
}

// randomTransactions has producers of both transaction protocols share two IDs, and go on after they were fenced.
func randomTransactions(s *script) {
	t, m := s.topic("t", 2), s.member(s.name("g"), "m")
	latest, past := []*producer{s.producer("p"), s.producer("q")}, []*producer{}
	older := []bool{s.oneIn(2), s.oneIn(2)}
	for range randomSteps {
		i, partition := s.rand.IntN(2), s.rand.Int32N(2)
		p := latest[i]
		if len(past) > 0 && s.oneIn(8) {
			p = new(*pick(s, past[max(0, len(past)-3):]...))
		}
		who := fmt.Sprint((*p.txnID)[len(s.prefix):], " at epoch ", p.epoch)
		clear(s.pinned)
		if older[(*p.txnID)[len(s.prefix)]-'p'] {
			s.pinned = map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.EndTxn: 4, kmsg.TxnOffsetCommit: 4, kmsg.AddPartitionsToTxn: 3}
		}
		explicit := len(s.pinned) > 0 && !s.oneIn(6)
		switch n := s.rand.IntN(24); {
		case n < 8:
			if explicit {
				s.do(who+" adds", p.addPartitions(t, partition))
			}
			p.write(who+" writes", t, partition)
		case n < 11:
			if explicit {
				s.do(who+" adds offsets", p.addOffsets(m.group))
			}
			s.do(who+" commits offsets", p.commitOffsets(m, t, s.rand.Int64N(100), partition))
		case n < 16:
			past = append(past, new(*p))
			commit := s.oneIn(2)
			p.end(fmt.Sprint(who, " ends with commit=", commit), commit)
		case n < 17:
			past = append(past, new(*p))
			p.init(who + " raises its epoch")
		case n < 18:
			past, older[i] = append(past, latest[i]), s.oneIn(2)
			latest[i] = s.producer("pq"[i : i+1])
		case n < 20:
			s.must("transaction", p.describe())
			s.must("producers", describeProducers(t, partition))
		case n < 22:
			s.do("fetch", s.fetchCommitted(t, partition, s.rand.Int64N(12)))
		default:
			s.do("offsets", with(s.offsets(m.group, t, 0, 1), stable))
		}
	}
}
