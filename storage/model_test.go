package storage

import (
	"bytes"
	"math"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// model is a log as a plain list. It answers every question by a full scan.
type model struct {
	history              []batch.Batch // those below start too
	start, highWatermark int64
	floor                int64 // where history begins
}

func (m *model) end() int64 {
	if len(m.history) == 0 {
		return m.floor
	}
	return m.history[len(m.history)-1].LastOffset() + 1
}

func (m *model) truncate(end int64) {
	m.history = slices.DeleteFunc(slices.Clone(m.history), func(b batch.Batch) bool { return b.LastOffset() >= end })
	m.start, m.highWatermark = min(m.start, m.end()), min(m.highWatermark, m.end())
}

func (m *model) from(offset int64) []batch.Batch {
	return slices.DeleteFunc(slices.Clone(m.history), func(b batch.Batch) bool { return b.LastOffset() < offset })
}

type modelTxn struct {
	pid, first, marker int64 // marker is MaxInt64 while it is open
	aborted            bool
}

// transactions lists ended transactions in the order of their markers, then open ones.
func (m *model) transactions() (all []modelTxn) {
	open := map[int64]int64{}
	for _, b := range m.history {
		first, isOpen := open[b.ProducerID()]
		if b.Control() && isOpen {
			commit, _, _ := b.Marker()
			all = append(all, modelTxn{b.ProducerID(), first, b.BaseOffset(), !commit})
			delete(open, b.ProducerID())
		} else if !b.Control() && b.Transactional() && !isOpen {
			open[b.ProducerID()] = b.BaseOffset()
		}
	}
	for pid, first := range open {
		all = append(all, modelTxn{pid, first, math.MaxInt64, false})
	}
	return all
}

func (m *model) lastStable() int64 {
	stable := m.highWatermark
	for _, txn := range m.transactions() {
		if txn.marker >= m.highWatermark {
			stable = min(stable, txn.first)
		}
	}
	return max(stable, m.start)
}

// producer returns a producer's state, and its data batches of the current epoch.
func (m *model) producer(pid int64) (p producer.Description, sent []batch.Batch) {
	p = producer.Description{
		ProducerID: pid, ProducerEpoch: -1, LastSequence: -1, LastTimestamp: -1, CoordinatorEpoch: -1, TxnFirstOffset: -1,
	}
	for _, b := range m.history {
		if b.ProducerID() != pid {
			continue
		}
		if b.ProducerEpoch() != p.ProducerEpoch {
			p.ProducerEpoch, p.LastSequence, sent = b.ProducerEpoch(), -1, nil
		}
		p.LastTimestamp = b.MaxTimestamp()
		if b.Control() {
			p.CoordinatorEpoch, p.TxnFirstOffset = 0, -1
			continue
		}
		p.LastSequence, sent = b.LastSequence(), append(sent, b)
		if b.Transactional() && p.TxnFirstOffset < 0 {
			p.TxnFirstOffset = b.BaseOffset()
		}
	}
	return p, sent
}

const modelProducers = 3

// check compares all that can be asked without an argument.
func (m *model) check(r *rig) {
	t := r.t
	t.Helper()
	got := r.Offsets()
	equal(t, "offsets", got, Offsets{m.start, m.end(), m.highWatermark, m.lastStable(), got.Synced})
	equal(t, "damage", r.Damage(), nil)
	equal(t, "fatal errors", r.fatals.Load(), 0)
	want, stored := m.from(m.start), r.batches()
	equal(t, "batches", len(stored), len(want))
	for i, b := range want {
		equal(t, "batch is intact", bytes.Equal(stored[i], b), true)
		equal(t, "epoch", r.EpochAt(b.LastOffset()), b.LeaderEpoch())
		if i > 0 && want[i-1].LeaderEpoch() != b.LeaderEpoch() {
			epoch, end := r.EndOfEpoch(b.LeaderEpoch() - 1)
			alike(t, "end of epoch", []any{epoch, end}, []any{want[i-1].LeaderEpoch(), b.BaseOffset()})
		}
	}
	if len(want) > 0 {
		equal(t, "last batch's epoch", r.LastBatchEpoch(), want[len(want)-1].LeaderEpoch())
	}
	var producers []producer.Description
	for pid := range int64(modelProducers) {
		if p, _ := m.producer(pid); p.ProducerEpoch >= 0 {
			producers = append(producers, p)
		}
	}
	alike(t, "producers", r.Producers(), producers)
	m.checkAborted(r, m.start, m.end())
}

func (m *model) checkAborted(r *rig, from, to int64) {
	r.t.Helper()
	var want []AbortedTransaction
	for _, txn := range m.transactions() {
		if txn.aborted && txn.first < to && txn.marker >= from && from < to {
			want = append(want, AbortedTransaction{txn.pid, txn.first})
		}
	}
	got, err := r.AbortedTransactions(from, to)
	must(r.t, err)
	alike(r.t, "aborted transactions", got, want)
}

func (m *model) checkRead(r *rig, offset, limit int64, maxBytes int, atLeastOne bool) {
	t := r.t
	t.Helper()
	data, slice, err := r.bytes(offset, limit, maxBytes, atLeastOne)
	if offset < m.start || offset > m.end() {
		wantError(t, err, ErrOffsetOutOfRange)
		return
	}
	must(t, err)
	want := slices.DeleteFunc(m.from(offset), func(b batch.Batch) bool { return b.LastOffset() >= limit })
	got := split(t, data)
	equal(t, "got something", len(got) > 0, len(want) > 0 && (atLeastOne || len(want[0]) <= maxBytes))
	if len(got) == 0 {
		return
	}
	alike(t, "batches read", got, want[:min(len(got), len(want))])
	equal(t, "within maxBytes", len(data) <= maxBytes || len(got) == 1, true)
	equal(t, "end offset", slice.EndOffset(), got[len(got)-1].LastOffset()+1)
	if len(got) < len(want) {
		equal(t, "more", slice.More(), true)
		atSegmentEnd := slices.Contains(r.files(), segment.Path("", slice.EndOffset(), segment.LogSuffix))
		equal(t, "stopped for a reason", atSegmentEnd || len(data)+len(want[len(got)]) > maxBytes, true)
	}
}

func (m *model) checkTimes(r *rig, ms, limit int64) {
	r.t.Helper()
	var first, highest []TimeOffset
	for _, b := range m.history {
		must(r.t, b.Each(func(rec batch.Record) error {
			at := TimeOffset{Offset: rec.Offset, Timestamp: rec.Timestamp, LeaderEpoch: b.LeaderEpoch()}
			if rec.Offset >= m.start && rec.Offset < limit {
				if first == nil && rec.Timestamp >= ms {
					first = []TimeOffset{at}
				}
				if highest == nil || rec.Timestamp > highest[0].Timestamp {
					highest = []TimeOffset{at}
				}
			}
			return nil
		}))
	}
	list := func(at TimeOffset, ok bool, err error) []TimeOffset {
		must(r.t, err)
		if !ok {
			return nil
		}
		return []TimeOffset{at}
	}
	alike(r.t, "offset for time", list(r.OffsetForTime(ms, limit)), first)
	alike(r.t, "max timestamp", list(r.MaxTimestamp(limit)), highest)
}

// recovered checks that a crash left a prefix of the model that reaches
// durable, and makes the model follow.
func (m *model) recovered(r *rig, durable int64) {
	r.t.Helper()
	got := r.Offsets()
	if got.End < durable || got.End > m.end() || got.HighWatermark > m.highWatermark || got.Synced != got.End {
		r.t.Fatalf("recovered %+v from a log that was durable to %d, committed to %d and ended at %d",
			got, durable, m.highWatermark, m.end())
	}
	m.truncate(got.End)
	m.highWatermark = got.HighWatermark
	m.check(r)
}
