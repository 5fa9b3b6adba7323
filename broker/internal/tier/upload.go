package tier

import (
	"errors"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

const (
	// objectsPerTurn is how many objects a partition with a backlog uploads before it commits them and lets others have a turn.
	objectsPerTurn = 4
	// minRewriteBytes keeps a tiny copy from being written afresh again and again.
	minRewriteBytes = 256 << 10
	// noSummary stands for the sequence of a pointer whose summary the sender does not know.
	noSummary = -1
)

// startAtLocalStart makes a pointer, changes its mode, or drops from a copy what the log has dropped.
func (p *partition) startAtLocalStart(s state) error {
	return p.leader.RaiseRemoteStart(p.ctx, s.wanted, s.local.Start, noSummary, image.RemoteSummary{})
}

// turnOff gives up the bucket's records. It first moves the start to where every replica has the log on its disk, so that no
// election changes what clients can read.
func (p *partition) turnOff(s state) error {
	if err := p.m.catchUp(p.ctx); err != nil || p.look().wanted != image.RemoteOff {
		return err
	}
	if s.IsTiered() {
		start, known := p.leader.HighestLocalStart()
		if !known {
			return errors.New("the followers have yet to say what they hold")
		}
		if err := p.leader.RaiseRemoteStart(p.ctx, s.Mode, start, noSummary, image.RemoteSummary{}); err != nil {
			return err
		}
	}
	return p.leader.CommitPointer(p.ctx, image.RemotePointer{Sequence: s.Sequence + 1})
}

// upload adds the next records to the bucket.
func (p *partition) upload(s state) error {
	p.maybeSetGoal(s)
	w, err := p.m.reader.Edit(p.ctx, s.remote, p.leader.Epoch(), p.lossyEpoch, p.m.Clock.NowMs())
	if err != nil {
		return err
	}
	w.Term, p.leftGarbage = p.m.term(), true
	for range objectsPerTurn {
		uploaded, err := w.Upload(p.ctx, s.log, s.local.LastStable)
		if err != nil {
			return err
		}
		if !uploaded || s.log.BacklogFrom(w.End()).Bytes < remotelog.MaxObjectBytes {
			break
		}
	}
	if err := w.MaybeMerge(p.ctx, mergeSpanMs(s)); err != nil {
		return err
	}
	return p.commit(w)
}

// mergeSpanMs keeps merged objects from outliving their retention by much.
func mergeSpanMs(s state) int64 {
	span := s.cfg.Segment
	if s.cfg.Delete && s.cfg.Retention >= 0 {
		span = min(span, s.cfg.Retention/4)
	}
	return span.Milliseconds()
}

// maybeSetGoal sets none while a new leader's high watermark may still be behind its predecessor's.
func (p *partition) maybeSetGoal(s state) {
	if p.goal == nil && p.knowsWhatIsCommitted() {
		p.goal = &goal{start: s.local.Start, at: time.Now(), atMs: p.m.Clock.NowMs()}
		p.goal.end = s.log.Offsets().HighWatermark
	}
}

func (p *partition) knowsWhatIsCommitted() bool {
	_, err := p.leader.OffsetAt(replica.LatestTimestamp)
	return err == nil
}

// commit finishes what w has written, and has the pointer replaced.
func (p *partition) commit(w *remotelog.Writer) error {
	reached := p.goal != nil && w.End() >= p.goal.end
	var start int64
	// What finished a schedule's deleted records may lie anywhere below the high watermark of the time. So a copy drops those
	// records only once it has all of that.
	if reached && !p.look().IsTiered() {
		start = p.goal.start
	}
	pointer, err := w.Finish(p.ctx, start)
	if err != nil {
		return err
	}
	if reached {
		pointer.WholeMs = p.goal.atMs
	}
	if err := p.leader.CommitPointer(p.ctx, pointer); err != nil {
		return err
	}

	p.leftGarbage = false
	if reached {
		p.mu.Lock()
		p.waitingSince = p.goal.at
		p.mu.Unlock()
		p.goal = nil
	}
	return nil
}

// copyIsBloated reports whether a copy is mostly records that compaction has removed from the log.
func (s state) copyIsBloated() bool {
	return s.Mode == image.RemoteCopy && s.cfg.Compact && s.Summary.Bytes > max(2*s.log.Size(), minRewriteBytes)
}

// mayRewrite reports whether a fresh copy would hold every record that has replaced a compacted one, and all that the old copy has.
func (s state) mayRewrite() bool {
	return s.local.LastStable >= s.log.CleanedOffset() && (s.local.LastStable >= s.End || remotelog.Disagrees(s.log, s.RemotePointer))
}

// rewrite replaces a copy by a fresh one, in one commit. Compaction may go on meanwhile, since it stays below the old copy's end.
func (p *partition) rewrite(state) error {
	defer p.leader.Partition().Log().KeepTombstones()()
	s := p.look()
	p.goal = nil
	p.maybeSetGoal(s)
	p.leftGarbage = true
	w := p.m.reader.Rewrite(s.remote, s.local.Start, p.leader.Epoch(), p.m.Clock.NowMs())
	w.Term = p.m.term()
	for limit := s.local.LastStable; w.End() < limit; {
		uploaded, err := w.Upload(p.ctx, s.log, limit)
		if err != nil {
			return err
		}
		if !uploaded {
			return storage.ErrOffsetOutOfRange // The log's start has passed the limit.
		}
		// A pass that began before the copy was awaited can still end, and have replaced records by ones beyond the limit.
		if cleaned := s.log.CleanedOffset(); cleaned > limit {
			limit = s.log.Offsets().LastStable
		}
	}
	return p.commit(w)
}
