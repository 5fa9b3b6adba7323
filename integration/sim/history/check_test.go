package history

import (
	"slices"
	"strings"
	"testing"
)

var part = Partition{"t", 0}

// story builds a history of one partition. An ID's first letter is its key,
// and one that ends in "-" is a tombstone.
type story struct {
	*History
	log Log
}

func recordOf(id string, offset int64) Record {
	return Record{Offset: offset, ID: id, Key: id[:1], Tombstone: strings.HasSuffix(id, "-")}
}

func (s *story) send(id string, txn *Txn) *Write {
	r := recordOf(id, 0)
	return s.Send(Write{Producer: "p", Partition: part, ID: id, Key: r.Key, Tombstone: r.Tombstone, Txn: txn})
}

// acked writes the IDs at offsets from 0.
func (s *story) acked(txn *Txn, ids string) {
	for i, id := range strings.Fields(ids) {
		s.Ack(s.send(id, txn), int64(i))
	}
}

// holds adds a replica: "." is a gap, and "(id)" is hidden from read_committed.
func (s *story) holds(ids string) *Replica {
	r := Replica{Node: int32(len(s.log.Replicas))}
	for i, id := range strings.Fields(ids) {
		if id != "." {
			r.All = append(r.All, recordOf(strings.Trim(id, "()"), int64(i)))
		}
		if id != "." && id[0] != '(' {
			r.Committed = append(r.Committed, recordOf(id, int64(i)))
		}
	}
	s.log.Replicas = append(s.log.Replicas, r)
	return &s.log.Replicas[r.Node]
}

func (s *story) reads(committed bool, ids string, offsets ...int64) {
	c := s.NewConsumer("c", committed)
	for i, id := range strings.Fields(ids) {
		s.Read(c, part, recordOf(id, offsets[i]))
	}
}

func (s *story) commit(offset int64, txn *Txn) { s.AckCommit(s.SendCommit("g", part, offset, txn)) }
func (s *story) fetch(offset int64)            { s.Fetched(s.SendFetch("g", part), offset) }

type storyCase struct {
	name string
	tell func(s *story)
	want []Kind
}

func runStories(t *testing.T, compacted bool, cases []storyCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := &story{New(), Log{Partition: part, Compacted: compacted}}
			c.tell(s)
			findings := s.Check([]Log{s.log})
			var got []Kind
			for _, f := range findings {
				got = append(got, f.Kind)
			}
			slices.Sort(c.want)
			if !slices.Equal(slices.Compact(got), c.want) {
				t.Fatalf("found %v, want %v", findings, c.want)
			}
		})
	}
}

func TestWritesAndReads(t *testing.T) {
	runStories(t, false, []storyCase{
		{"clean", func(s *story) { s.acked(nil, "a b"); s.reads(true, "a b", 0, 1); s.holds("a b"); s.holds("a b") }, nil},
		{"writes in doubt go either way", func(s *story) { s.send("a", nil); s.send("b", nil); s.holds(". b") }, nil},
		{"lost", func(s *story) { s.acked(nil, "a b"); s.holds(". b") }, []Kind{Lost}},
		{"unseen", func(s *story) { s.acked(nil, "a b"); s.holds("a") }, []Kind{Unseen}},
		{"no replica", func(s *story) { s.acked(nil, "a") }, []Kind{Unseen}},
		{"shown and then gone", func(s *story) { s.send("a", nil); s.reads(false, "a", 0); s.holds("") }, []Kind{Unseen}},
		{"duplicate", func(s *story) { s.acked(nil, "a"); s.holds("a a") }, []Kind{Duplicate}},
		{"overwritten", func(s *story) { s.acked(nil, "a"); s.send("b", nil); s.holds("b") }, []Kind{Lost, OffsetConflict}},
		{
			"producer reordered",
			func(s *story) { s.Ack(s.send("a", nil), 1); s.Ack(s.send("b", nil), 0); s.holds("b a") }, []Kind{Reordered},
		},
		{
			"consumer stepped back",
			func(s *story) { s.acked(nil, "a b"); s.reads(true, "a b a", 0, 1, 0); s.holds("a b") }, []Kind{Reordered},
		},
		{"consumer skipped", func(s *story) { s.acked(nil, "a b c"); s.reads(true, "a c", 0, 2); s.holds("a b c") }, []Kind{Skipped}},
		{"phantom", func(s *story) { s.holds("a") }, []Kind{Phantom}},
		{"refused and read", func(s *story) { s.Refuse(s.send("a", nil)); s.holds("a") }, []Kind{AbortedRead}},
		{"weak writes promise nothing", func(s *story) {
			s.Ack(s.Send(Write{Partition: part, ID: "a", Key: "a", Weak: true}), 0)
			s.Ack(s.Send(Write{Partition: part, ID: "b", Key: "b", Weak: true}), 1)
			s.holds("b b")
		}, nil},
		{"deleted on request", func(s *story) { s.acked(nil, "a b"); s.Trimming(part, 1); s.holds(". b") }, nil},
		{"deleted too far", func(s *story) { s.acked(nil, "a b c"); s.Trimming(part, 1); s.holds(". . c") }, []Kind{Lost}},
		{"end went back", func(s *story) { s.ReportedEnd(part, 5, 0); s.ReportedEnd(part, 4, 1) }, []Kind{EndWentBack}},
		{"end of a deposed leader", func(s *story) { s.ReportedEnd(part, 5, 1); s.ReportedEnd(part, 4, 0) }, nil},
		{"batches differ", func(s *story) {
			s.holds("").Batches = []Batch{{LeaderEpoch: 1}}
			s.holds("").Batches = []Batch{{LeaderEpoch: 2}}
		}, []Kind{ReplicasDiffer}},
	})
}

func TestTransactions(t *testing.T) {
	open := func(s *story) *Txn {
		txn := s.Begin("p")
		s.acked(txn, "a b")
		return txn
	}
	runStories(t, false, []storyCase{
		{"aborted and hidden", func(s *story) { open(s); s.reads(false, "a", 0); s.holds("(a) (b)") }, nil},
		{"in doubt and hidden", func(s *story) { s.Committing(open(s)); s.holds("(a) (b)") }, nil},
		{"in doubt and shown", func(s *story) { s.Committing(open(s)); s.holds("a b") }, nil},
		{"aborted and shown", func(s *story) { open(s); s.holds("a b") }, []Kind{AbortedRead}},
		{"commit refused and shown", func(s *story) { x := open(s); s.Committing(x); s.Aborted(x); s.holds("a b") }, []Kind{AbortedRead}},
		{"shown too early", func(s *story) { x := open(s); s.reads(true, "a", 0); s.Committing(x); s.holds("a b") }, []Kind{AbortedRead}},
		{"committed and hidden", func(s *story) { x := open(s); s.Committing(x); s.Committed(x); s.holds("(a) (b)") }, []Kind{Lost}},
		{"half shown", func(s *story) { s.Committing(open(s)); s.holds("a (b)") }, []Kind{Lost, Torn}},
		{"offset without records", func(s *story) {
			x := open(s)
			s.commit(5, x)
			s.Committing(x)
			s.fetch(5)
			s.holds("(a) (b)")
		}, []Kind{Lost, Torn}},
	})
}

func TestExactlyOnce(t *testing.T) {
	for outputs, want := range []int{1, 0, 1} {
		s := &story{New(), Log{Partition: part}}
		s.ExpectProcessed(part.Topic)
		s.acked(nil, "a")
		s.holds("a")
		out, records := Partition{"out", 0}, []Record{}
		for i := range outputs {
			records = append(records, Record{Offset: int64(i), ID: s.Send(Write{Partition: out, Source: "a"}).ID})
		}
		findings := s.Check([]Log{s.log, {Partition: out, Replicas: []Replica{{All: records, Committed: records}}}})
		if len(findings) != want || want == 1 && findings[0].Kind != NotExactlyOnce {
			t.Errorf("with %d outputs found %v", outputs, findings)
		}
	}
}

func TestCompaction(t *testing.T) {
	runStories(t, true, []storyCase{
		{
			"replicas clean in their own time",
			func(s *story) { s.acked(nil, "a1 b1 a2 b-"); s.holds("a1 b1 a2 b-"); s.holds(". . a2") }, nil,
		},
		{"last value gone", func(s *story) { s.acked(nil, "a1 a2 b1"); s.holds("a1 . b1") }, []Kind{Lost}},
		{"key gone", func(s *story) { s.acked(nil, "a1 b1"); s.holds(". b1") }, []Kind{Lost}},
		{"key gone by a tombstone in doubt", func(s *story) { s.acked(nil, "a1 b1"); s.send("a-", nil); s.holds(". b1") }, nil},
		{
			"key gone by an aborted tombstone",
			func(s *story) { s.acked(nil, "a1 b1"); s.send("a-", s.Begin("p")); s.holds(". b1") }, []Kind{Lost},
		},
		{"revived", func(s *story) { s.acked(nil, "a1 a- b1"); s.holds(". . b1"); s.holds("a1 . b1") }, []Kind{Revived, ReplicasDiffer}},
	})
}

func TestCommittedOffsets(t *testing.T) {
	runStories(t, false, []storyCase{
		{"in order", func(s *story) { s.fetch(NoOffset); s.commit(1, nil); s.fetch(1); s.commit(2, nil); s.fetch(2) }, nil},
		{"went back", func(s *story) { s.commit(1, nil); s.commit(2, nil); s.fetch(1) }, []Kind{OffsetWentBack}},
		{"vanished", func(s *story) { s.commit(1, nil); s.fetch(NoOffset) }, []Kind{OffsetWentBack}},
		{"a commit in doubt lands late", func(s *story) { s.SendCommit("g", part, 1, nil); s.commit(2, nil); s.fetch(1) }, nil},
		{
			"seen and then gone", func(s *story) { s.commit(1, nil); s.SendCommit("g", part, 2, nil); s.fetch(2); s.fetch(1) },
			[]Kind{OffsetWentBack},
		},
		{"never committed", func(s *story) { s.fetch(7) }, []Kind{Phantom}},
		{"refused", func(s *story) { s.RefuseCommit(s.SendCommit("g", part, 1, nil)); s.fetch(1) }, []Kind{AbortedRead}},
		{"aborted", func(s *story) { s.commit(1, s.Begin("p")); s.fetch(1) }, []Kind{AbortedRead}},
	})
}
