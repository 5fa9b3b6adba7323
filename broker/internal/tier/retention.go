package tier

import (
	"time"

	"github.com/klamm-mq/klamm/storage"
)

// retentionIsDue also holds for a summary that DeleteRecords or the like has left out of date.
func (p *partition) retentionIsDue(s state, now time.Time) bool {
	if s.HasRecords() && s.Summary.From != s.Start || s.IsTiered() && p.leader.SourceStart() > s.Start {
		return true
	}
	return s.IsTiered() && (s.cfg != p.retainedUnder || now.Sub(p.retainedAt) >= p.m.Config().LogRetentionCheckInterval)
}

// applyRetention moves a tiered log's start as its retention or a mirror's source asks, and brings the summary up to date.
func (p *partition) applyRetention(s state) error {
	start := s.Start
	if s.IsTiered() {
		var err error
		start, err = p.retainedStart(s)
		if err != nil {
			return err
		}
		start = max(start, p.leader.SourceStart())
	}
	// A deletion cannot be undone, so it must not rest on a setting that the operator has changed since.
	if start > s.Start {
		if err := p.m.catchUp(p.ctx); err != nil || p.look().cfg != s.cfg {
			return err
		}
	}
	if start > s.Start || s.HasRecords() && s.Summary.From != start {
		summary, err := p.m.reader.Summarize(p.ctx, s.remote, start)
		if err == nil {
			err = p.leader.RaiseRemoteStart(p.ctx, s.Mode, start, s.Sequence, summary)
		}
		if err != nil {
			return err
		}
	}
	p.retainedAt, p.retainedUnder = time.Now(), s.cfg
	return nil
}

// retainedStart counts the bucket's objects and the part of the log beyond them, so that no byte counts twice. It asks the store only
// if some objects are due and others are not.
func (p *partition) retainedStart(s state) (start int64, err error) {
	nowMs := p.m.Clock.TrustedMs() // It is 0 if the clock is in doubt, and then nothing is old.
	segments, uncounted, err := s.log.SpansFrom(s.End, nowMs)
	if err != nil {
		return 0, err
	}
	size := -uncounted
	for _, segment := range segments {
		size += segment.Bytes
	}

	all := storage.Span{End: s.End, Bytes: s.Summary.Bytes, NewestMs: s.Summary.NewestMs}
	if s.HasRecords() && !s.log.Expired(all, size+all.Bytes, nowMs) {
		return p.retainedObject(s, size, nowMs)
	}
	start = s.End
	for _, segment := range segments {
		if !s.log.Expired(segment, size, nowMs) {
			break
		}
		start, size = segment.End, size-segment.Bytes
	}
	return start, nil
}

// retainedObject returns the start of the oldest object that stays. LocalBytes is the size of the log beyond the objects.
func (p *partition) retainedObject(s state, localBytes, nowMs int64) (start int64, err error) {
	summary := s.Summary
	if summary.From != s.Start {
		summary, err = p.m.reader.Summarize(p.ctx, s.remote, s.Start)
		if err != nil {
			return 0, err
		}
	}
	start, size := s.Start, localBytes+summary.Bytes
	if !s.log.Expired(storage.Span{End: start + 1, Bytes: summary.FirstBytes, NewestMs: summary.FirstMs}, size, nowMs) {
		return start, nil
	}
	for object, err := range p.m.reader.Objects(p.ctx, s.remote) {
		if err != nil || !s.log.Expired(storage.Span{End: object.End, Bytes: object.Bytes, NewestMs: object.NewestMs}, size, nowMs) {
			return start, err
		}
		start, size = object.End, size-object.Bytes
	}
	return start, nil
}
