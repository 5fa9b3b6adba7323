package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file is the follower's side of replication. Package fetcher asks a partition for its position, sends that to the leader,
// and hands the reply to ApplyFetch.

// ErrWouldLoseCommitted is ApplyFetch's error if following the leader would delete committed records. The protocol rules that
// out, so it shows a bug or a tampered disk, and this replica may hold the only copy.
var ErrWouldLoseCommitted = errors.New("the leader lacks committed records, and no election was recorded as lossy")

// Follows reports whether p follows the given leader, and in which leader epoch.
func (p *Partition) Follows(leader int32) (epoch int32, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.LeaderEpoch, p.role == following && p.source == leader
}

func (p *Partition) followsLocked(epoch int32) bool {
	return p.role == following && p.state.LeaderEpoch == epoch
}

// FetchPosition returns where a follower's log ends, and leaves MaxBytes for the caller to set. The leader takes the position as a
// promise that everything before it is safe here, so ok is false while an fsync is due. It is also false once epoch is over.
//
// startUnsaved is set if the log's start has moved in memory only, so that at.LogStart will soon rise without any fetch.
func (p *Partition) FetchPosition(epoch int32) (at Position, startUnsaved, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()

	offsets := p.log.Offsets()
	at = Position{Offset: offsets.End, LeaderEpoch: epoch, LastEpoch: p.log.LastBatchEpoch(), LogStart: p.log.SavedStart()}
	if p.cfg.Compact {
		at.Cleaned = p.log.CleanedOffset()
	}
	return at, at.LogStart < offsets.Start, p.followsLocked(epoch) && !p.syncDueLocked(offsets)
}

// ApplyFetch acts on the leader's reply to a fetch from the position asked. It drops a reply to an earlier epoch or offset.
// throttleWait is how long a replication throttle keeps the partition from being fetched again.
func (p *Partition) ApplyFetch(asked Position, reply *kmsg.FetchResponseTopicPartition) (throttleWait time.Duration, err error) {
	p.lockGate()
	defer p.unlockGate()

	p.mu.Lock()
	current := p.followsLocked(asked.LeaderEpoch) && p.log.Offsets().End == asked.Offset
	lossyEpoch := p.state.LossyEpoch
	quota := p.followerQuotaLocked()
	p.mu.Unlock()
	if !current {
		return 0, nil
	}

	logsAgree := false
	switch {
	case reply.ErrorCode == kerr.OffsetOutOfRange.Code && reply.LogStartOffset >= 0:
		err = p.restartAtLeaderStart(reply, lossyEpoch)
	case reply.ErrorCode == kerr.OffsetMovedToTieredStorage.Code:
		err = p.restartAfterBucket(reply, lossyEpoch)
	case reply.ErrorCode != 0:
		err = kerr.ErrorForCode(reply.ErrorCode)
	case reply.DivergingEpoch.EndOffset >= 0:
		err = p.truncateToEpoch(reply.DivergingEpoch.Epoch, reply.DivergingEpoch.EndOffset, lossyEpoch)
	default:
		logsAgree = true
		err = p.appendAsFollower(asked.LeaderEpoch, reply)
	}

	if quota.throttle == nil {
		p.catchUp = catchUp{}
	} else if logsAgree && len(reply.RecordBatches) > 0 {
		throttleWait = p.catchUp.charge(quota, asked.Offset, p.log.Offsets().End, reply.HighWatermark, len(reply.RecordBatches))
	}

	// The next fetch may make this replica electable, so it has to have the leader's other state before that.
	if reply.UnknownTags.Len() > 0 {
		hasCommitted := logsAgree && p.log.Offsets().HighWatermark >= reply.HighWatermark
		p.extension.AfterReply(p.log, &reply.UnknownTags, hasCommitted)
	}
	return throttleWait, err
}

// appendAsFollower stores the records as they are, and takes over the leader's offsets. The caller holds the gate.
func (p *Partition) appendAsFollower(epoch int32, reply *kmsg.FetchResponseTopicPartition) error {
	p.extension.BeforeAppend(p.log, &reply.UnknownTags)
	var err error
	if len(reply.RecordBatches) > 0 {
		err = p.log.AppendReplica(reply.RecordBatches, epoch)
	}

	// These are taken even after an error, because they are what lets a full disk free space. The log keeps each within what it
	// holds, and saves its new start in the background, so that the fetcher's other partitions need not wait for that.
	watermarkMoved := p.log.SetHighWatermark(reply.HighWatermark)
	startMoved := p.log.FollowStart(reply.LogStartOffset)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.setRemovalBoundLocked(compactionOffset(&reply.UnknownTags))
	if watermarkMoved || startMoved {
		p.notifyLocked(offsetsMoved) // Consumers may be reading from this follower.
	}
	return err
}

// truncateToEpoch cuts the log back to where the given epoch ends in both it and the leader's log. The two may still differ
// before that, if this log lacks that epoch. The next fetch then finds out, so it can take several rounds (KIP-279,
// TestLogsWrittenInTurnsConvergeByEpoch). The caller holds the gate.
func (p *Partition) truncateToEpoch(epoch int32, leaderEnd int64, lossyEpoch int32) error {
	offsets := p.log.Offsets()
	end := min(leaderEnd, offsets.End)
	_, ownEnd := p.log.EndOfEpoch(epoch)
	if ownEnd >= 0 {
		end = min(end, ownEnd)
	}
	if err := p.checkCanTruncate(end, lossyEpoch); err != nil {
		return err
	}

	p.Annotate(p.m.Log.Info()).Int64("from", offsets.End).Int64("to", end).Msg("cutting records that the leader does not have")
	switch {
	case end < offsets.Start:
		return p.log.TruncateAll(end)
	case end == offsets.Start:
		return p.log.TruncateToStart()
	}
	return p.log.Truncate(end)
}

// restartAtLeaderStart empties a log that has nothing in common with the leader's. The caller holds the gate.
func (p *Partition) restartAtLeaderStart(reply *kmsg.FetchResponseTopicPartition, lossyEpoch int32) error {
	leaderStart := reply.LogStartOffset
	if err := p.checkCanTruncate(leaderStart, lossyEpoch); err != nil {
		return err
	}

	p.Annotate(p.m.Log.Info()).Int64("offset", leaderStart).Msg("starting again at the leader's log start")
	producers, _ := FindTag(&reply.UnknownTags, producersTag)
	return p.log.RestartAt(leaderStart, producers)
}

// checkCanTruncate refuses to drop committed records from end on, unless an election since they were written is known to have
// lost data. lossyEpoch is the leader epoch that the last such election began.
func (p *Partition) checkCanTruncate(end int64, lossyEpoch int32) error {
	offsets := p.log.Offsets()
	first := max(end, offsets.Start)
	if first >= offsets.HighWatermark || lossyEpoch > p.log.EpochAt(first) {
		return nil
	}
	return fmt.Errorf("cut at %d, high watermark %d: %w", end, offsets.HighWatermark, ErrWouldLoseCommitted)
}
