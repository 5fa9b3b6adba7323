package replica

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// This file is what tiered storage (KIP-405) means for replication. Package tier uploads, and remote_read.go serves consumers.
//
// A tiered partition has two starts. Its log's is the local one, which is all that replication deals in. Clients see the one in the
// metadata's pointer, which so survives every election. The leader moves its local start only up to the tiered end that the
// controller has committed, and followers follow that start as they always do.

const (
	// lastEpochTag comes with OFFSET_MOVED_TO_TIERED_STORAGE, and holds the leader epoch before the offset that the follower is given.
	lastEpochTag = 10_230

	// maxRefills bounds the logs that are downloaded at once, each of which holds a block in memory.
	maxRefills = 4
	// RemoteChangeTimeout bounds a change of a pointer.
	RemoteChangeTimeout = 15 * time.Second
)

// RemoteBackoff returns the delays between attempts that have failed in the bucket.
func RemoteBackoff() retry.Backoff {
	return retry.Backoff{Min: 500 * time.Millisecond, Max: 30 * time.Second}
}

// RemoteLog returns the partition's records in the bucket, as of the metadata that it has acted on. Its pointer is never nil.
func (p *Partition) RemoteLog() remotelog.Log {
	if remote := p.remote.Load(); remote != nil {
		return *remote
	}
	return remotelog.Log{Pointer: &image.RemotePointer{}}
}

// tiered returns nil unless the partition is tiered.
func (p *Partition) tiered() *remotelog.Log {
	if remote := p.remote.Load(); remote != nil && remote.Pointer.IsTiered() {
		return remote
	}
	return nil
}

// setPointer comes before applyMetadata, for the same image.
func (p *Partition) setPointer(t *image.Topic) {
	pointer := t.Pointer(p.id.Partition)
	if pointer == nil {
		return
	}
	remote := &remotelog.Log{Pointer: pointer, Wake: p.NotifyOffsetsMoved}
	if p.m.Remote != nil {
		remote.Dir = p.m.Remote.Bucket.Dir(t.Home(), p.id.Partition)
	}
	p.remote.Store(remote)
}

// applyPointer tells the log what it may remove, before it gets the settings that would make it do so.
func (p *Partition) applyPointer(cfg *config.Topic) {
	remote := p.remote.Load()
	if remote == nil {
		return
	}
	pointer, log := remote.Pointer, p.Log()
	uploading := pointer.IsOn() && p.m.Remote != nil && !cfg.Remote.CopyDisable
	log.SetUploaded(storage.Uploaded{Tiered: pointer.IsTiered(), Awaited: uploading, End: pointer.End})
	if pointer.IsTiered() {
		log.FollowStart(pointer.Start)
	}
}

// LogStart returns the first offset that clients can read, from either tier.
func (p *Partition) LogStart() int64 { return p.logStart(p.Log().Offsets()) }

func (p *Partition) logStart(local storage.Offsets) int64 {
	if remote := p.tiered(); remote != nil && remote.Pointer.HasRecords() {
		return min(local.Start, remote.Pointer.Start)
	}
	return local.Start
}

// RaiseRemoteStart commits a new start for the partition in the given mode, and returns once this broker has acted on it. The summary
// counts only if the pointer still has that sequence. Whatever deletes records of a tiered log begins with this, which needs no store.
func (l *Leader) RaiseRemoteStart(ctx context.Context, mode image.RemoteMode, start, sequence int64, summary image.RemoteSummary) error {
	log, err := l.log()
	if err != nil {
		return err
	}
	pointer := image.RemotePointer{Mode: mode, Sequence: sequence, Start: start, LastEpoch: log.EpochAt(start - 1), Summary: summary}
	return l.p.m.changeRemote(ctx, controller.RemoteChange{Start: l.p.pointerChange(l.epoch, pointer)})
}

// CommitPointer replaces the partition's pointer, and returns once this broker has acted on the new one.
func (l *Leader) CommitPointer(ctx context.Context, pointer image.RemotePointer) error {
	return l.p.m.changeRemote(ctx, controller.RemoteChange{Pointer: l.p.pointerChange(l.epoch, pointer)})
}

func (p *Partition) pointerChange(leaderEpoch int32, pointer image.RemotePointer) *controller.PointerChange {
	pointer.LeaderEpoch = leaderEpoch
	ref := image.PartitionRef{TopicID: p.id.TopicID, Partition: p.id.Partition}
	return &controller.PointerChange{PartitionRef: ref, RemotePointer: pointer}
}

func (m *Manager) changeRemote(ctx context.Context, change controller.RemoteChange) error {
	ctx, cancel := context.WithTimeout(ctx, RemoteChangeTimeout)
	defer cancel()
	return m.ChangeRemote(ctx, change)
}

// deleteRemoteRecords is the first step of DeleteRecords on a topic that is tiered, or is about to be. The caller holds the gate,
// which is given up meanwhile, since new metadata may need it.
func (p *Partition) deleteRemoteRecords(cfg *config.Topic, epoch int32, offset int64) error {
	if p.tiered() == nil && (!cfg.Remote.Enable || cfg.StaysLocal()) {
		return nil
	}
	// Such a copy must not become the log's older part. The uploader writes it afresh, from the local start, before it changes the mode.
	if remotelog.CopyIsUseless(p.log, p.RemoteLog().Pointer) {
		return nil
	}
	leader, start := Leader{p: p, epoch: epoch}, max(offset, p.LogStart())
	p.unlockGate()
	err := leader.RaiseRemoteStart(p.m.ctx, image.RemoteTiered, start, -1, image.RemoteSummary{})
	p.lockGate()
	if err != nil {
		return err
	}
	_, err = leader.log()
	return err
}

// HighestLocalStart returns the offset from which every replica that has fetched in this epoch holds the log on its disk. It is not
// known until each member of the ISR has.
func (l *Leader) HighestLocalStart() (start int64, known bool) {
	p := l.p
	p.mu.Lock()
	defer p.mu.Unlock()
	start, known = p.log.Offsets().Start, p.leadsLocked(l.epoch)
	for _, f := range p.followers {
		start, known = max(start, f.start), known && (f.start >= 0 || !p.inISRLocked(f.id))
	}
	return start, known
}

// startsAtTieredEndLocked reports whether an empty follower is to skip what the bucket has, although this log has it too (KIP-1023).
func (p *Partition) startsAtTieredEndLocked(reader *Reader, want Position) bool {
	if want.Offset > 0 || p.tiered() == nil || p.inISRLocked(reader.ReplicaID) {
		return false
	}
	start, _, _ := p.handoverLocked()
	return start > 0
}

func (p *Partition) handoverLocked() (start int64, lastEpoch int32, producers []byte) {
	// While tiering is being turned off, the bucket's records are about to go.
	if p.m.Config().Remote.FollowFromTieredEnd && p.cfg.Remote.Enable {
		start = p.tiered().Pointer.End
	}
	return p.log.HandoverAt(start)
}

// moveFollowerLocked turns an OFFSET_OUT_OF_RANGE into all that a follower needs to start again, without a request to the store.
func (p *Partition) moveFollowerLocked(r *ReadResult) {
	start, lastEpoch, producers := p.handoverLocked()
	r.Err, r.logStart = kerr.OffsetMovedToTieredStorage, start
	r.tags.Set(producersTag, producers)
	r.tags.Set(lastEpochTag, binary.BigEndian.AppendUint32(nil, uint32(lastEpoch)))
}

// restartAfterBucket acts on OFFSET_MOVED_TO_TIERED_STORAGE. The caller holds the gate.
func (p *Partition) restartAfterBucket(reply *kmsg.FetchResponseTopicPartition, lossyEpoch int32) error {
	lastEpoch, _ := FindTag(&reply.UnknownTags, lastEpochTag)
	if len(lastEpoch) != 4 || reply.LogStartOffset < 0 {
		return errors.New("the leader has not said where the bucket ends")
	}
	if err := p.checkCanTruncate(reply.LogStartOffset, lossyEpoch); err != nil {
		return err
	}
	p.Annotate(p.m.Log.Info()).Int64("offset", reply.LogStartOffset).Msg("starting after the records that the bucket has")
	producers, _ := FindTag(&reply.UnknownTags, producersTag)
	return p.log.RestartAfter(reply.LogStartOffset, int32(binary.BigEndian.Uint32(lastEpoch)), producers)
}

// maybeYieldToBucketLocked reports whether a replica that was elected must first make its log agree with the bucket, and starts that.
// The bucket has only committed records, which consumers may have read, so it wins over a log that has lost them.
func (p *Partition) maybeYieldToBucketLocked() bool {
	remote := p.remote.Load()
	if remote == nil || !remote.Pointer.IsOn() {
		return false
	}
	if !remotelog.Disagrees(p.log, remote.Pointer) {
		p.log.SetHighWatermark(remote.Pointer.End)
		return false
	}
	// A broker without tiered storage leads with the copy that it has, and what has been written since is newer than the bucket.
	if !remote.Pointer.IsTiered() && (p.m.Remote == nil || p.log.LastBatchEpoch() > remote.Pointer.LeaderEpoch) {
		return false
	}
	p.Annotate(p.m.Log.Info()).Int64("log_end", p.log.Offsets().End).Int64("bucket_end", remote.Pointer.End).
		Msg("this log lacks records that the bucket has; starting again from the bucket")
	refill := remotelog.Refill{Log: *remote, Config: p.cfg, LeaderEpoch: p.state.LeaderEpoch, Mirrored: p.mirror.state.IsCopy()}
	p.m.background.Go(func() { p.refill(refill) })
	return true
}

// refill runs while the replica is elected in epoch and does not lead. It ends by asking for a new epoch, so that the partition and
// all that depends on it start as after any election.
func (p *Partition) refill(refill remotelog.Refill) {
	epoch, backoff, refilled := refill.LeaderEpoch, RemoteBackoff(), false
	for p.awaitsRefill(epoch) {
		var err error
		if !refilled {
			err = p.refillOnce(refill)
			refilled = err == nil
		}
		if refilled {
			err = p.m.changeRemote(p.m.ctx, controller.RemoteChange{Downloaded: p.pointerChange(epoch, image.RemotePointer{})})
		}
		if err == nil || !p.awaitsRefill(epoch) {
			return
		}
		p.Annotate(p.m.ioErrors.Error()).Err(err).Msg("cannot start again from the bucket; the partition is offline until that works")
		backoff.Wait(p.m.ctx, nil)
	}
}

func (p *Partition) awaitsRefill(epoch int32) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.m.ctx.Err() == nil && p.role == idle && p.state.LeaderEpoch == epoch
}

func (p *Partition) refillOnce(refill remotelog.Refill) error {
	if remotelog.NeedsDownload(refill.Log.Pointer, refill.Config) {
		if p.m.Remote == nil {
			return errNoBucket
		}
		p.m.refills <- struct{}{}
		defer func() { <-p.m.refills }()
	}
	refill.NowMs = p.m.Clock.NowMs()
	refill.Change = func(change func(*storage.Log) error) error {
		p.lockGate()
		defer p.unlockGate()
		if !p.awaitsRefill(refill.LeaderEpoch) {
			return protocol.Errorf(kerr.NotLeaderForPartition, "the epoch is over")
		}
		return change(p.log)
	}
	return p.m.Remote.Refill(p.m.ctx, refill)
}
