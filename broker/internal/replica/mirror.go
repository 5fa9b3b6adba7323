package replica

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// A mirrored partition's leader copies its batches from another cluster, as a follower would from a leader. They keep the
// source's offsets and leader epochs, which the controller keeps below the partition's own. Followers find where they differ from
// their leader by those epochs, as ever: any two copies that have the same epoch at an offset agree up to there, because the source
// had one leader in it.

// mirrorRole is what the metadata says of a partition's mirror.
type mirrorRole struct {
	state image.MirrorState
	// copiedBelow is the offset below which the log may hold the record of a promotion, be it this cluster's or the source's.
	copiedBelow int64
}

func mirrorRoleOf(t *image.Topic, index int32) mirrorRole {
	state, partition := t.MirrorOf(index)
	if state.ReadOnly() {
		return mirrorRole{state, math.MaxInt64}
	}
	return mirrorRole{state, partition.WritableFrom}
}

// MirrorRefusal returns why nothing but a mirror may write to the partition, or nil.
func (p *Partition) MirrorRefusal() error {
	if p.copiedBelow.Load() != math.MaxInt64 {
		return nil // This spares the writers of all other partitions the lock.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mirrorRefusalLocked()
}

func (p *Partition) mirrorRefusalLocked() error {
	switch {
	case !p.mirror.state.ReadOnly():
		return nil
	case p.mirror.state == image.Promoting:
		// Clients retry this one, and it is over in a moment.
		return protocol.Errorf(kerr.LeaderNotAvailable, "the topic %s is being promoted", p.id.Topic)
	}
	return protocol.Errorf(kerr.PolicyViolation, "the topic %s is a mirror's copy, and is read-only until it is promoted", p.id.Topic)
}

// LeadsCopy reports whether the log holds nothing but a source's batches, and this broker is sure to lead it in the given epoch. A
// deposed leader may not have heard of a promotion.
func (p *Partition) LeadsCopy(epoch int32) bool {
	if p.copiedBelow.Load() != math.MaxInt64 {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mirror.state.IsCopy() && p.leadsLocked(epoch) && !p.mayBeDeposedLocked()
}

// endOfEpochLocked is Log.EndOfEpoch for a leader. A mirror's log has no entry for the partition's own epoch, so a reader may
// well know a later epoch than the log does: a follower that got further under the last leader, or a consumer whose offset was
// committed on the source. All of the log comes before that epoch.
func (p *Partition) endOfEpochLocked(epoch int32) (found int32, end int64) {
	found, end = p.log.EndOfEpoch(epoch)
	if end >= 0 || epoch < 0 || !p.mirror.state.IsCopy() {
		return found, end
	}
	if last := p.log.LastBatchEpoch(); last >= 0 {
		epoch = last
	}
	return epoch, p.log.Offsets().End
}

// LastBatchEpoch returns the leader epoch of the log's last batch, or -1.
func (l *Leader) LastBatchEpoch() int32 { return l.p.Log().LastBatchEpoch() }

// Offsets returns the log's bounds.
func (l *Leader) Offsets() storage.Offsets { return l.p.Log().Offsets() }

// checkMirrors fails unless the epoch lasts, the partition is in the given state, and what is appended can be committed. The
// caller holds the gate.
func (l *Leader) checkMirrors(state image.MirrorState) error {
	p := l.p
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.leadsLocked(l.epoch) || p.mirror.state != state:
		return kerr.NotLeaderForPartition
	case p.underMinISRLocked():
		return kerr.NotEnoughReplicas
	}
	return nil
}

// AppendMirrored appends the batches that the source has sent for a fetch from the offset asked. It does nothing if the log no longer
// ends there, and stops at a batch whose epoch is not below the partition's own.
func (l *Leader) AppendMirrored(asked int64, records []byte) (Write, error) {
	p := l.p
	p.lockGate()
	defer p.unlockGate()
	if err := l.checkMirrors(image.Mirroring); err != nil || p.log.Offsets().End != asked {
		return Write{}, err
	}

	err := p.log.AppendReplica(records, l.epoch-1)
	offsets := p.log.Offsets()
	var size, count int64
	for b, rest, bad := batch.Next(records); bad == nil && b.LastOffset() < offsets.End; b, rest, bad = batch.Next(rest) {
		size += int64(len(b))
		if !b.Control() {
			count += int64(b.Count())
		}
	}
	p.flow.bytesIn.Add(size)
	p.flow.recordsIn.Add(count)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.syncDueLocked(offsets) {
		p.startSyncLocked()
	}
	p.startLagClocksLocked(asked)
	p.maybeAdvanceHighWatermarkLocked(offsets)
	p.notifyLocked(appended)
	return Write{partition: p, epoch: l.epoch, end: offsets.End, needsCommit: true}, err
}

// FollowSourceStart raises the log's start to the source's. It reports false if it has to be called again, because the high
// watermark is not yet there.
func (l *Leader) FollowSourceStart(start int64) (done bool) {
	p := l.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.leadsLocked(l.epoch) || p.mirror.state != image.Mirroring {
		return true
	}
	if p.tiered() != nil {
		p.sourceStart = sourceStart{l.epoch, min(start, p.log.Offsets().HighWatermark)}
		return p.sourceStart.offset == start
	}
	if p.log.FollowStart(start) {
		p.notifyLocked(offsetsMoved)
	}
	return p.log.Offsets().Start >= start
}

// sourceStart is the start that a tiered mirror's leader in an epoch is to follow.
type sourceStart struct {
	epoch  int32
	offset int64
}

// SourceStart returns the offset below which the source of a tiered mirror has deleted its records, or 0. Such a log's start is in the
// metadata, so raising it is left to whoever applies its retention.
func (l *Leader) SourceStart() int64 {
	p := l.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sourceStart.epoch != l.epoch {
		return 0
	}
	return p.sourceStart.offset
}

// RestartAtSourceStart empties a log that ends below the source's start. Its followers then start again too, as they do whenever
// their leader's start has passed them.
func (l *Leader) RestartAtSourceStart(start int64) error {
	p := l.p
	p.lockGate()
	defer p.unlockGate()
	if err := l.checkMirrors(image.Mirroring); err != nil || p.log.Offsets().End >= start {
		return err
	}
	err := p.log.TruncateAll(start)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.notifyLocked(anyEvent)
	return err
}

// EndMirror aborts the transactions that the source has left open, since no coordinator here knows of them, and then appends the
// record that makes the log forget the source's producers. It is safe to repeat. Clients may write from the returned offset on, once
// the high watermark has reached it.
func (l *Leader) EndMirror() (writableFrom int64, err error) {
	p := l.p
	p.lockGate()
	defer p.unlockGate()
	if err := l.checkMirrors(image.Promoting); err != nil {
		return 0, err
	}

	nowMs := p.m.Clock.NowMs()
	var appends []*storage.Append
	for _, producer := range p.log.Producers() {
		if producer.TxnFirstOffset >= 0 {
			marker := batch.BuildMarker(producer.ProducerID, producer.ProducerEpoch, max(producer.CoordinatorEpoch, 0), false, nowMs)
			appends = append(appends, &storage.Append{Batch: marker, Origin: storage.Coordinator, Decision: -1})
		}
	}
	appends = append(appends, &storage.Append{Batch: batch.BuildProducerReset(nowMs), Origin: storage.Internal})

	// Each goes by itself, so that the reset never follows a marker that was refused.
	for _, a := range appends {
		p.log.Append(l.epoch, a)
		if _, err := p.finishAppend(l.epoch, a, AcksAll); err != nil {
			return 0, err
		}
	}
	return p.log.Offsets().End, nil
}
