package storage

import (
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

// maxGroupBytes bounds what is copied in order to share a write. Past it, the copy costs more than the system call that it saves.
const maxGroupBytes = 256 << 10

// appendGroup is the batches that share one write. It is pooled, so that an append allocates nothing.
type appendGroup struct {
	leaderEpoch  int32
	config       *config.Topic
	nowMs        int64
	requireGuard bool

	accepted []acceptedBatch
	size     int64 // It is the bytes of the accepted batches.
	end      int64 // It is the offset that the next batch gets.

	validator producer.Validator
	buffer    []byte
}

type acceptedBatch struct {
	batch  batch.Batch
	marker producer.Marker
}

func (g *appendGroup) start(leaderEpoch int32, cfg *config.Topic, nowMs int64, requireGuard bool) {
	g.leaderEpoch, g.config, g.nowMs, g.requireGuard = leaderEpoch, cfg, nowMs, requireGuard
}

// clear empties the group. It keeps its memory, but no reference to a request's.
func (g *appendGroup) clear() {
	clear(g.accepted)
	g.accepted, g.size, g.buffer = g.accepted[:0], 0, g.buffer[:0]
	g.validator.Reset()
}

// validateAndAdd adds a batch to the group unless it is refused or is a duplicate, and sets its outcome. That outcome stands
// only if the group is then written. The log's mutex is held.
func (g *appendGroup) validateAndAdd(a *Append, producers *producer.Table, verifications *producer.Verifications) {
	b, marker := a.Batch, producer.MarkerOf(a.Batch, a.Decision)
	b.SetBaseOffset(g.end)
	b.SetLeaderEpoch(g.leaderEpoch)

	hasProducer := b.ProducerID() >= 0
	if hasProducer {
		var duplicate producer.Duplicate
		duplicate, a.Err = g.validator.Validate(producers, verifications, &producer.Request{
			Batch: b, Marker: marker, FromClient: a.Origin == Client, MayBeNumbered: a.Origin == Internal,
			RequireGuard: g.requireGuard, Guard: a.Guard, BumpsEpoch: a.TxnVersion >= 2,
		})
		if duplicate.Found {
			a.Duplicate = true
			a.FirstOffset, a.EndOffset, a.LogAppendTime = duplicate.FirstOffset, duplicate.EndOffset, duplicate.Timestamp
		}
		if a.Err != nil || a.Duplicate {
			return
		}
	}

	a.PreviousEnd = g.end
	a.Err = g.maybeAddPreface(a)
	if a.Err != nil {
		return
	}

	g.add(b, marker)
	if hasProducer {
		g.validator.Accept(b, marker)
	}
	a.FirstOffset, a.EndOffset = b.BaseOffset(), g.end
	if g.config.LogAppendTime {
		a.LogAppendTime = b.MaxTimestamp()
	}
}

// maybeAddPreface adds the control batch that is to come before a's, if there is one.
func (g *appendGroup) maybeAddPreface(a *Append) error {
	if a.Preface == nil {
		return nil
	}
	preface, err := a.Preface(g.leaderEpoch, g.end)
	if err != nil || preface == nil {
		return err
	}

	preface.SetLeaderEpoch(g.leaderEpoch)
	preface.SetLogAppendTime(a.Batch.MaxTimestamp())
	g.add(preface, producer.Marker{})
	return nil
}

// add gives a batch the next offsets.
func (g *appendGroup) add(b batch.Batch, marker producer.Marker) {
	b.SetBaseOffset(g.end)
	g.accepted = append(g.accepted, acceptedBatch{b, marker})
	g.size += int64(len(b))
	g.end = b.LastOffset() + 1
}

// bytes returns what is to be written. A lone batch is not copied.
func (g *appendGroup) bytes() []byte {
	if len(g.accepted) == 1 {
		return g.accepted[0].batch
	}
	for _, accepted := range g.accepted {
		g.buffer = append(g.buffer, accepted.batch...)
	}
	return g.buffer
}
