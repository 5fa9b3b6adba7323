package replica

import (
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errWouldLoseCommitted = errors.New("the leader lacks committed records, and no election was recorded as lossy")

// followsThrough returns the leader epoch in which p follows f's source.
func (p *Partition) followsThrough(f *fetcher) (epoch int32, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.LeaderEpoch, p.fetcher == f
}

// positions yields where each touched partition's log ends. A fetch offset tells
// the leader that everything before it is safe here, so flush.messages is
// honoured first.
func (f *fetcher) positions(maxBytes int32) iter.Seq2[*followed, position] {
	var syncs sync.WaitGroup
	for fp := range f.touched {
		if log := fp.p.Log(); fp.p.syncDue() {
			// After a failure the sync is still due, and nothing is reported.
			syncs.Go(func() { _ = f.m.sync(log) })
		}
	}
	syncs.Wait()
	return func(yield func(*followed, position) bool) {
		for fp := range f.touched {
			at, ok := fp.p.position(fp.epoch, maxBytes)
			if !ok {
				f.pause(fp, minFetchBackoff)
			} else if !yield(fp, at) {
				return
			}
		}
	}
}

func (p *Partition) syncDue() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.syncDueLocked(p.log.Offsets())
}

func (p *Partition) position(epoch, maxBytes int32) (position, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets := p.log.Offsets()
	at := position{
		offset: offsets.End, logStart: p.log.SavedStart(), maxBytes: maxBytes,
		leaderEpoch: epoch, lastEpoch: p.log.LastBatchEpoch(),
	}
	at.startUnsaved = at.logStart < offsets.Start
	if p.cfg.Compact {
		at.cleaned = p.log.CleanedOffset()
	}
	return at, p.followsLocked(epoch) && !p.syncDueLocked(offsets)
}

func (p *Partition) followsLocked(epoch int32) bool {
	return p.role == following && p.state.LeaderEpoch == epoch
}

// follow applies the leader's reply to a fetch from asked. It reports whether
// this replica's catching up is throttled.
func (p *Partition) follow(asked position, data *kmsg.FetchResponseTopicPartition) (throttled bool, err error) {
	p.enter()
	defer p.leave()
	p.mu.Lock()
	current := p.followsLocked(asked.leaderEpoch) && p.log.Offsets().End == asked.offset
	lossyEpoch := p.state.LossyEpoch
	throttled = !p.inISRLocked(p.m.NodeID) && p.cfg.FollowerReplicationThrottledReplicas.Has(p.id.Partition, p.m.NodeID)
	p.mu.Unlock()

	if !current {
		return false, nil
	}
	defer p.copyScheduleState(data)
	switch {
	case data.ErrorCode == kerr.OffsetOutOfRange.Code && data.LogStartOffset >= 0:
		return false, p.restartAt(data, lossyEpoch)
	case data.ErrorCode != 0:
		return false, kerr.ErrorForCode(data.ErrorCode)
	case data.DivergingEpoch.EndOffset >= 0:
		return false, p.truncateToEpoch(data.DivergingEpoch.Epoch, data.DivergingEpoch.EndOffset, lossyEpoch)
	}
	return throttled, p.appendReplica(asked.leaderEpoch, data)
}

func (p *Partition) appendReplica(epoch int32, data *kmsg.FetchResponseTopicPartition) error {
	p.copyDelay(data)
	var err error
	if len(data.RecordBatches) > 0 {
		err = p.log.AppendReplica(data.RecordBatches, epoch)
	}
	// Even after an error: the watermark and the start are what let a full disk free space.
	moved := p.log.SetHighWatermark(data.HighWatermark)
	moved = p.log.FollowStart(data.LogStartOffset) || moved
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setRemovalBoundLocked(compactionOffset(&data.UnknownTags))
	if moved {
		p.notifyLocked(offsetsMoved)
	}
	return err
}

// truncateToEpoch cuts back to where this log and the leader's may still agree.
// The next fetch shows whether they do.
func (p *Partition) truncateToEpoch(epoch int32, leaderEnd int64, lossyEpoch int32) error {
	offsets := p.log.Offsets()
	end := min(leaderEnd, offsets.End)
	if _, ownEnd := p.log.EndOfEpoch(epoch); ownEnd >= 0 {
		end = min(end, ownEnd)
	}
	if err := p.checkCut(end, lossyEpoch); err != nil {
		return err
	}
	p.logged(p.m.Log.Info()).Int64("from", offsets.End).Int64("to", end).Msg("cutting records that the leader does not have")
	switch {
	case end < offsets.Start:
		return p.log.TruncateAll(end)
	case end == offsets.Start:
		return p.log.TruncateToStart()
	}
	return p.log.Truncate(end)
}

// restartAt empties a log that has nothing in common with the leader's.
func (p *Partition) restartAt(data *kmsg.FetchResponseTopicPartition, lossyEpoch int32) error {
	leaderStart := data.LogStartOffset
	if err := p.checkCut(leaderStart, lossyEpoch); err != nil {
		return err
	}
	p.logged(p.m.Log.Info()).Int64("offset", leaderStart).Msg("starting again at the leader's log start")
	return p.log.RestartAt(leaderStart, tagValue(&data.UnknownTags, producersTag))
}

// checkCut refuses to drop committed records, unless an election since they were
// written is known to have lost data. They may be the only copy.
func (p *Partition) checkCut(end int64, lossyEpoch int32) error {
	offsets := p.log.Offsets()
	first := max(end, offsets.Start)
	if first >= offsets.HighWatermark || lossyEpoch > p.log.EpochAt(first) {
		return nil
	}
	return fmt.Errorf("cut at %d, high watermark %d: %w", end, offsets.HighWatermark, errWouldLoseCommitted)
}
