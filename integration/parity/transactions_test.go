//go:build parity

package parity

import (
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func transactionScenarios() []scenario {
	return []scenario{
		over("idempotent", writingIdempotently, kmsg.Produce),
		over("init", initializing, kmsg.InitProducerID),
		over("txn", transacting, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn),
		over("txn-refused", transactionsRefused, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn),
		over("txn-produce", producingInTransactions, kmsg.Produce),
		over("txn-offsets", committingInTransactions, kmsg.TxnOffsetCommit, kmsg.OffsetFetch),
		over("txn-list", listingTransactions, kmsg.ListTransactions),
		over("markers", writingMarkers, kmsg.WriteTxnMarkers),
	}
}

func writingIdempotently(s *script) {
	t, p := s.topic("t", 2), s.producer("")
	s.do("a first sequence above 0 in an empty log", s.producer("").produce(t, 0, 5, 1))
	for sequence := int32(0); sequence < 14; sequence += 2 {
		s.do(fmt.Sprint("sequence ", sequence), p.produce(t, 0, sequence, 2))
	}
	for _, sequence := range []int32{12, 4, 2, 13, 15, -1} {
		s.do(fmt.Sprint("then sequence ", sequence), p.produce(t, 0, sequence, 2))
	}
	s.do("a repeat of another size", p.produce(t, 0, 12, 1))
	next := p.but(func(p *producer) { p.epoch++ })
	s.do("a new epoch in mid sequence", next.produce(t, 0, 14, 1))
	s.must("a new epoch", next.produce(t, 0, 0, 1))
	s.do("the old epoch", p.produce(t, 0, 14, 1))
	s.do("a repeat from the old epoch", p.produce(t, 0, 12, 2))
	other := s.producer("")
	s.do("a first sequence above 0", other.produce(t, 0, math.MaxInt32-1, 3))
	s.do("wrapped", other.produce(t, 0, 1, 1))
	s.do("negative epoch", s.producer("").but(func(p *producer) { p.epoch = -1 }).produce(t, 1, 0, 1))
	s.must("trim", deleteRecords(t, 0, -1))
	s.do("a gap after the trim", next.produce(t, 0, 7, 1))
	s.must("producers", describeProducers(t, 0, 1))
	s.do("unknown partitions", describeProducers(t, 5, -1))
	s.do("unknown topic", describeProducers(s.name("none"), 0))
	s.do("bad topic", describeProducers("a b", 0))
}

func initializing(s *script) {
	type request = kmsg.InitProducerIDRequest
	t := s.topic("t", 1)
	s.producer("").init("an idempotent producer again")
	p := s.producer("p")
	s.do("no name", with(p.initRequest(), func(r *request) { r.TransactionalID = new("") }))
	for _, ms := range []int32{0, -1, 900_001} {
		s.do(fmt.Sprint("timeout ", ms), with(p.initRequest(), func(r *request) { r.TransactionTimeoutMillis = ms }))
	}
	before := *p
	p.init("raise")
	before.init("the same request again")
	s.do("only an ID", with(p.initRequest(), func(r *request) { r.ProducerEpoch = -1 }))
	s.do("only an epoch", with(p.initRequest(), func(r *request) { r.ProducerID = -1 }))
	s.do("another ID", with(p.initRequest(), func(r *request) { r.ProducerID += 1 << 40 }))
	s.do("another epoch", with(p.initRequest(), func(r *request) { r.ProducerEpoch += 5 }))
	s.do("an unknown name with an ID", with(p.initRequest(), func(r *request) { r.TransactionalID = new(s.name("q")) }))
	p = s.producer("p")
	p.write("write", t, 0)
	p.init("in a transaction")
	s.must("after its own abort", p.describe())
	p.write("write", t, 0)
	s.producer("p")
	p.init("fenced")
	s.must("after the successor's abort", p.describe())
	s.must("result", s.fetchCommitted(t, 0, 0))
}

// pinProduce picks the version of Produce that goes with the scenario's EndTxn.
func (s *script) pinProduce() {
	if s.version(kmsg.EndTxn) < 5 {
		s.pinned[kmsg.Produce] = 11
	}
}

func transacting(s *script) {
	s.pinProduce()
	t, p, m := s.topic("t", 2), s.producer("p"), s.member(s.name("g"), "m")
	look := func(when string) {
		s.must("transaction "+when, p.describe())
		s.must("producers "+when, describeProducers(t, 0))
		s.must("end "+when, committedEnd(t, 0))
		s.must("records "+when, s.fetchCommitted(t, 0, 0))
		s.do("offsets "+when, with(s.offsets(m.group, t, 0), stable))
	}
	for i, commit := range []bool{true, false, true} {
		s.must("add partitions", p.addPartitions(t, 1, 0))
		s.must("add them again", p.addPartitions(t, 0))
		p.write("write", t, 0)
		s.must("add offsets", p.addOffsets(m.group))
		s.must("commit offsets", p.commitOffsets(m, t, int64(i), 0))
		look("while open")
		before := *p
		p.end("end", commit)
		s.do("end again", before.endRequest(commit))
		s.do("end the other way", before.endRequest(!commit))
		look("at the end")
	}
	s.must("less than all", with(s.fetchCommitted(t, 0, 0), func(r *kmsg.FetchRequest) { r.MaxBytes = int32(len(plain(2))) * 2 }))
	p.end("commit nothing", true)
	p.end("abort nothing", false)
	look("at last")
}

func transactionsRefused(s *script) {
	s.pinProduce()
	t, m := s.topic("t", 2), s.member(s.name("g"), "m")
	fenced, p := s.producer("p"), s.producer("p")
	tryAll := func(when string) {
		for i, q := range []*producer{
			fenced,
			p.but(func(p *producer) { p.epoch += 5 }),
			p.but(func(p *producer) { p.id += 1 << 40 }),
			p.but(func(p *producer) { p.txnID = new(s.name("none")) }),
			p.but(func(p *producer) { p.txnID = new("") }),
		} {
			label := fmt.Sprint("stranger ", i, when)
			s.do(label, q.addPartitions(t, 0))
			s.do(label, q.addOffsets(m.group))
			s.do(label, q.commitOffsets(m, t, 1, 0))
			s.do(label, q.endRequest(true))
			s.do(label, q.endRequest(false))
		}
	}
	tryAll(" before a transaction")
	s.do("unknown partition", p.addPartitions(t, 0, 7))
	s.do("unknown topic", p.addPartitions(s.name("none"), 0))
	s.do("no partitions", p.addPartitions(t))
	s.must("state", p.describe())
	s.must("begin", p.addPartitions(t, 0))
	s.do("verify", with(p.addPartitions(t, 0, 1), func(r *kmsg.AddPartitionsToTxnRequest) { r.Transactions[0].VerifyOnly = true }))
	s.do("no group", p.addOffsets(""))
	tryAll(" in a transaction")
	s.do("unknown", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.name("none"), ""}})
	p.end("abort", false)
}

func producingInTransactions(s *script) {
	if s.version(kmsg.Produce) < 12 {
		s.pinned[kmsg.EndTxn] = 4
	}
	t, fenced, p := s.topic("t", 3), s.producer("p"), s.producer("p")
	p.write("not added", t, 0)
	s.must("add", p.addPartitions(t, 0))
	p.write("added", t, 0)
	p.write("another, not added", t, 1)
	for partition := range int32(3) {
		on := fmt.Sprint(" on ", partition)
		fenced.write("fenced"+on, t, partition)
		s.do("unknown name"+on, with(p.produce(t, partition, 9, 1), func(r *kmsg.ProduceRequest) { r.TransactionID = new(s.name("none")) }))
		s.do("no name"+on, with(p.produce(t, partition, 9, 1), func(r *kmsg.ProduceRequest) { r.TransactionID = nil }))
	}
	s.do("not transactional in a transaction",
		p.but(func(p *producer) { p.txnID = nil }).produce(t, 0, p.sequences[topicPartition{t, 0}], 1))
	s.do("a plain batch with a name", with(s.produce(t, 0, plain(1)), func(r *kmsg.ProduceRequest) { r.TransactionID = p.txnID }))
	s.do("beside an unknown partition", both(p.produce(t, 7, 0, 1), p.produce(t, 0, 0, 2)))
	s.do("two producers", both(p.produce(t, 0, 0, 2), s.producer("q").produce(t, 2, 0, 1)))
	late := *p
	p.end("commit", true)
	late.write("late", t, 0)
	s.do("a late repeat", late.produce(t, 0, 0, 2))
	s.must("state", p.describe())
	s.must("result", s.fetchCommitted(t, 0, 0))
}

func committingInTransactions(s *script) {
	if s.version(kmsg.TxnOffsetCommit) < 5 {
		s.pinned[kmsg.EndTxn] = 4
	}
	g, t, p := s.name("g"), s.topic("t", 2), s.producer("p")
	solo := s.member(g, "solo")
	s.do("not added", p.commitOffsets(solo, t, 1, 0))
	s.must("add", p.addOffsets(g))
	s.must("no member", p.commitOffsets(solo, t, 2, 0))
	s.do("unknown partitions", p.commitOffsets(solo, t, 3, 7, 0))
	s.do("unknown topic", p.commitOffsets(solo, s.name("none"), 3, 0))
	s.do("long note", with(p.commitOffsets(solo, t, 3, 1), func(r *kmsg.TxnOffsetCommitRequest) {
		r.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
	}))
	s.do("pending", with(s.offsets(g, t, 0, 1), stable))
	s.do("all, pending", with(s.offsets(g, ""), stable))
	s.must("pending, unstable allowed", s.offsets(g, t, 0, 1))
	a := s.member(g, "a").static("i").enter()
	c := s.consumer(s.name("modern"), "c")
	c.send("joins", c.subscribe(t))
	s.must("add", p.addOffsets(c.group))
	s.must("add", p.addOffsets(s.name("none")))
	for _, m := range []*member{a, c} {
		s.must("member", p.commitOffsets(m, t, 4, 1))
		for i, change := range []func(*member){
			func(m *member) { m.generation-- },
			func(m *member) { m.generation++ },
			func(m *member) { m.id = "x" },
			func(m *member) { m.id, m.instance = "x", nil },
			func(m *member) { m.id, m.instance, m.generation = "", nil, -1 },
			func(m *member) { m.group = s.name("none") },
		} {
			s.do(fmt.Sprint("stranger ", i, " beside ", m.name), p.commitOffsets(m.but(change), t, int64(10+i), 1))
		}
	}
	s.must("overtaken", a.commit(t, 50, 0))
	p.end("commit", true)
	s.must("result", with(s.offsets(g, t, 0, 1), stable))
	s.must("the consumer's result", with(s.offsets(c.group, t, 0, 1), stable))
}

func listingTransactions(s *script) {
	t := s.topic("t", 1)
	s.producer("idle")
	open, done := s.producer("open"), s.producer("done")
	open.write("write", t, 0)
	done.write("write", t, 0)
	done.end("commit", true)
	type request = kmsg.ListTransactionsRequest
	for i, change := range []func(*request){
		func(*request) {},
		func(r *request) { r.StateFilters = []string{"Ongoing", "Empty"} },
		func(r *request) { r.StateFilters = []string{"ongoing", "Dead", ""} },
		func(r *request) { r.ProducerIDFilters = []int64{done.id, -5} },
		func(r *request) { r.DurationFilterMillis = 3_600_000 },
		func(r *request) { r.TransactionalIDPattern = new(".*o[pn]e") },
		func(r *request) { r.TransactionalIDPattern = new("") },
		func(r *request) { r.TransactionalIDPattern = new("(") },
	} {
		s.do(fmt.Sprint("filter ", i), with(kmsg.NewPtrListTransactionsRequest(), change))
	}
	open.end("abort", false)
}

// writingMarkers aborts a transaction as kafka-transactions does.
func writingMarkers(s *script) {
	t := s.topic("t", 2)
	s.producer("p")
	p := s.producer("p")
	p.write("write", t, 0)
	s.do("old epoch", p.but(func(p *producer) { p.epoch-- }).marker(false, t, 0))
	s.do("unknown partition", p.marker(false, t, 7))
	s.do("unknown topic", p.marker(false, s.name("none"), 0))
	s.do("no markers", &kmsg.WriteTxnMarkersRequest{})
	s.do("a new marker at the same epoch", with(p.marker(false, t, 0), func(r *kmsg.WriteTxnMarkersRequest) {
		r.Markers[0].TransactionVersion = 2
	}))
	s.must("abort", p.marker(false, t, 0, 1))
	s.do("old coordinator", with(p.marker(false, t, 0), func(r *kmsg.WriteTxnMarkersRequest) { r.Markers[0].CoordinatorEpoch = -1 }))
	s.must("producers", describeProducers(t, 0, 1))
	s.must("result", s.fetchCommitted(t, 0, 0))
	p.end("abort", false)
}
