package storage

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// machine drives a log and its model with the same random steps.
type machine struct {
	*rig
	model   model
	epoch   int32
	durable int64
}

func drawRecords(t *rapid.T) []batch.Record {
	records := make([]batch.Record, rapid.IntRange(1, 3).Draw(t, "records"))
	for i := range records {
		key := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}).Draw(t, "key")
		value := rapid.SampledFrom([]string{"", "x", "y", "zzzzzzzzzzzzzzzzzzzz"}).Draw(t, "value")
		records[i] = record(key, value)
		records[i].Timestamp = rapid.Int64Range(1, 50).Draw(t, "timestamp")
	}
	return records
}

// drawAppend returns a batch that a log in the model's state must accept.
func drawAppend(t *rapid.T, r *rig, m *model) *Append {
	pid := rapid.Int64Range(-1, modelProducers-1).Draw(t, "producer")
	if pid < 0 {
		return plain(drawRecords(t)...)
	}
	p, _ := m.producer(pid)
	epoch := max(0, p.ProducerEpoch)
	switch {
	case pid == 0:
		return sequenced(pid, epoch, p.LastSequence+1, drawRecords(t)...)
	case p.TxnFirstOffset >= 0 && rapid.Bool().Draw(t, "end"):
		return endTxn(pid, epoch+rapid.Int16Range(0, 1).Draw(t, "bump"), rapid.Bool().Draw(t, "commit"))
	}
	return r.transactional(pid, epoch, p.LastSequence+1, drawRecords(t)...)
}

func (m *machine) append(t *rapid.T) {
	if rapid.IntRange(0, 4).Draw(t, "election") == 4 {
		m.epoch += rapid.Int32Range(1, 2).Draw(t, "epochs")
		m.StartEpoch(m.epoch)
	}
	var appends []*Append
	var offsets []int64
	marked := map[int64]bool{}
	for range rapid.IntRange(1, 8).Draw(t, "appends") {
		a := drawAppend(t, m.rig, &m.model)
		if marked[a.Batch.ProducerID()] {
			continue // the marker would void this batch's guard
		}
		marked[a.Batch.ProducerID()] = a.Batch.Control()
		stamped := slices.Clone(a.Batch)
		stamped.SetBaseOffset(m.model.end())
		stamped.SetLeaderEpoch(m.epoch)
		appends, offsets = append(appends, a), append(offsets, m.model.end())
		m.model.history = append(m.model.history, stamped)
	}
	m.Append(m.epoch, appends...)
	for i, a := range appends {
		alike(t, "outcome", []any{a.Err, a.Duplicate, a.FirstOffset}, []any{nil, false, offsets[i]})
	}
}

func (m *machine) retry(t *rapid.T) {
	_, sent := m.model.producer(rapid.Int64Range(0, modelProducers-1).Draw(t, "producer"))
	for _, b := range sent[max(0, len(sent)-producer.MaxInFlight):] {
		a := &Append{Batch: slices.Clone(b)}
		m.Append(m.epoch, a)
		alike(t, "retry", []any{a.Err, a.Duplicate, a.FirstOffset, a.EndOffset}, []any{nil, true, b.BaseOffset(), b.LastOffset() + 1})
	}
}

func (m *machine) offset(t *rapid.T) int64 {
	return m.model.end() - rapid.Int64Range(0, m.model.end()-m.model.start).Draw(t, "before the end")
}

// boundary draws an offset at which a batch begins, or the end.
func (m *machine) boundary(t *rapid.T) int64 {
	if rest := m.model.from(m.offset(t)); len(rest) > 0 {
		return rest[0].BaseOffset()
	}
	return m.model.end()
}

func (m *machine) query(t *rapid.T) {
	for range 3 {
		offset := m.offset(t) + rapid.Int64Range(-1, 1).Draw(t, "stray")
		m.model.checkRead(m.rig, offset, m.offset(t), rapid.IntRange(0, 800).Draw(t, "max bytes"), rapid.Bool().Draw(t, "at least one"))
		m.model.checkAborted(m.rig, m.offset(t), m.offset(t))
		m.model.checkTimes(m.rig, rapid.Int64Range(0, 51).Draw(t, "time"), m.boundary(t))
	}
}

func (m *machine) steps() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"": func(*rapid.T) { m.model.check(m.rig) }, "append": m.append, "append more": m.append, "append again": m.append,
		"retry": m.retry, "query": m.query,
		"commit": func(t *rapid.T) {
			offset := m.boundary(t)
			equal(t, "moved", m.SetHighWatermark(offset), offset > m.model.highWatermark)
			m.model.highWatermark = max(m.model.highWatermark, offset)
		},
		"truncate": func(t *rapid.T) {
			end := m.offset(t)
			must(t, m.Truncate(end))
			m.model.truncate(end)
			m.durable = min(m.durable, m.model.end())
		},
		"truncate to the start": func(t *rapid.T) {
			start := m.boundary(t)
			m.SetHighWatermark(start)
			must(t, m.AdvanceStart(start))
			if start >= m.model.start {
				must(t, m.TruncateToStart())
				m.model.truncate(start)
				m.model.start, m.model.highWatermark, m.durable = start, start, start
			}
		},
		"advance start": func(t *rapid.T) {
			offset := m.offset(t)
			must(t, m.AdvanceStart(offset))
			m.model.start = max(m.model.start, min(offset, m.model.highWatermark))
		},
		"empty": func(t *rapid.T) {
			if start := rapid.Int64Range(-400, 100).Draw(t, "start"); start > 50 {
				must(t, m.TruncateAll(start))
				m.model, m.durable = model{start: start, highWatermark: start, floor: start}, start
			}
		},
		"sync": func(t *rapid.T) {
			must(t, m.Sync(math.MaxInt64))
			m.durable = m.model.end()
			equal(t, "synced", m.Offsets().Synced, m.durable)
		},
		"flush": func(t *rapid.T) {
			must(t, m.store.Flush())
			m.durable = m.model.end()
		},
		"restart": func(*rapid.T) { m.restart() },
		"kill": func(*rapid.T) {
			m.crash(vfs.Kill())
			m.model.recovered(m.rig, m.model.end())
			m.durable = m.model.end()
		},
		"power cut": func(t *rapid.T) {
			m.crash(vfs.PowerCut(rapid.Uint64().Draw(t, "seed")))
			m.model.recovered(m.rig, m.durable)
			m.durable = m.model.end()
		},
	}
}

func TestLogMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{rig: newRig(t)}
		t.Repeat(m.steps())
		m.stop()
	})
}
