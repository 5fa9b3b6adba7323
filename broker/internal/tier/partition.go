package tier

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// minUploadInterval keeps a tiny local retention from costing a request for every few records.
const minUploadInterval = time.Second

// partition is one partition that this broker leads, in one leader epoch.
type partition struct {
	m          *Manager
	leader     *replica.Leader
	lossyEpoch int32
	ctx        context.Context // It ends with the epoch.
	cancel     context.CancelFunc

	// The fields of this group belong to the worker while busy is set, and otherwise to the scanning goroutine.
	backoff retry.Backoff
	retryAt time.Time
	// retainedAt is when retention was last applied, and retainedUnder with which settings.
	retainedAt    time.Time
	retainedUnder *config.Topic
	// goal is what uploads are on their way to. It is nil until the next upload sets it.
	goal *goal
	// leftGarbage is set after a failed upload. Its objects can be deleted only once a pointer has used up their sequence.
	leftGarbage bool

	// mu guards the fields below.
	mu   sync.Mutex
	busy bool
	// waitingSince is when the oldest record that is not in the bucket was first seen, or zero if there is none.
	waitingSince time.Time
	failure      error // It is that of the last work, or nil.
}

// goal is a log's committed records at one moment. Once the bucket has them, it is whole up to that moment.
type goal struct {
	start, end int64
	at         time.Time
	atMs       int64
}

// state is one look at a partition.
type state struct {
	cfg    *config.Topic
	log    *storage.Log
	local  storage.Offsets
	remote remotelog.Log
	// RemotePointer is remote's, and wanted is the mode that it is to have.
	*image.RemotePointer
	wanted image.RemoteMode
}

func (m *Manager) newPartition(leader *replica.Leader, lossyEpoch int32) *partition {
	p := &partition{m: m, leader: leader, lossyEpoch: lossyEpoch, backoff: replica.RemoteBackoff()}
	p.ctx, p.cancel = context.WithCancel(m.ctx)
	// Records that an earlier leader has left are no younger for the election. This is the oldest that they can be.
	if s := p.look(); s.local.End > s.next() {
		sinceMs := max(s.WholeMs, s.log.BacklogFrom(s.next()).CreatedMs)
		p.waitingSince = time.Now().Add(-max(0, m.Clock.Now().Sub(time.UnixMilli(sinceMs))))
	}
	return p
}

func (p *partition) look() state {
	replica := p.leader.Partition()
	s := state{cfg: replica.Config(), log: replica.Log(), remote: replica.RemoteLog()}
	s.local, s.RemotePointer = s.log.Offsets(), s.remote.Pointer
	s.wanted = wantedMode(replica.ID().Topic, s.cfg, s.RemotePointer)
	return s
}

// next returns the first offset that has yet to be uploaded.
func (s state) next() int64 {
	if !s.IsOn() {
		return s.local.Start
	}
	return max(s.local.Start, s.End)
}

// becomesDue keeps the time of the partition's lag. It reports whether there is work, in which case the partition is now busy.
func (p *partition) becomesDue(now time.Time) bool {
	s := p.look()
	p.mu.Lock()
	switch {
	case s.wanted == image.RemoteOff || s.local.End <= s.next():
		p.waitingSince = time.Time{}
	case p.waitingSince.IsZero():
		p.waitingSince = now
	}
	busy := p.busy
	p.mu.Unlock()
	if busy || now.Before(p.retryAt) || p.nextStep(s, now) == nil && !p.retentionIsDue(s, now) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy = true
	return true
}

func (p *partition) lag(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waitingSince.IsZero() {
		return 0
	}
	return now.Sub(p.waitingSince)
}

// nextStep returns what the pointer needs next, apart from retention, or nil.
func (p *partition) nextStep(s state, now time.Time) func(state) error {
	mayUpload := !s.cfg.Remote.CopyDisable && p.m.mayWrite()
	switch {
	case s.wanted == image.RemoteOff && !s.IsOn():
		return nil
	case s.wanted == image.RemoteOff:
		return p.turnOff
	case !s.IsOn():
		return p.startAtLocalStart
	case remotelog.CopyIsUseless(s.log, s.RemotePointer):
		if mayUpload && s.mayRewrite() {
			return p.rewrite
		}
		return nil
	case s.Mode != s.wanted, !s.HasRecords() && s.local.Start > s.Start:
		return p.startAtLocalStart
	case s.Mode == image.RemoteCopy && s.local.Start > s.Start && s.End >= s.local.End:
		return p.startAtLocalStart
	case !mayUpload:
		return nil
	case s.copyIsBloated() && s.mayRewrite():
		return p.rewrite
	case p.leftGarbage || p.uploadIsDue(s, now):
		return p.upload
	}
	return nil
}

// uploadLimits returns the age and the size at which records are uploaded. Negative is no limit. Unless the topic lags on purpose,
// they are also uploaded when their segment has rolled, as in Kafka.
func (p *partition) uploadLimits(s state) (age time.Duration, bytes int64, lagsOnPurpose bool) {
	if age, bytes, lags := s.cfg.CopyLag(); lags && !IsAlwaysCopied(s.log.ID().Topic) {
		return age, bytes, true
	}
	age = s.cfg.Remote.UploadInterval
	if local, _ := s.cfg.LocalRetention(); s.IsTiered() && local >= 0 {
		age = min(age, max(local, minUploadInterval))
	}
	if IsAlwaysCopied(s.log.ID().Topic) {
		age = min(age, p.m.Config().Remote.SnapshotInterval) // This state is as much the cluster's as the metadata is.
	}
	// A busy topic is uploaded within seconds. Restored without their schema, its records would name an ID that is given out again.
	if s.log.ID().Topic == config.SchemasTopic {
		age = 0
	}
	return age, remotelog.MaxObjectBytes, false
}

func (p *partition) uploadIsDue(s state, now time.Time) bool {
	if s.local.LastStable <= s.next() {
		return false
	}
	age, bytes, lagsOnPurpose := p.uploadLimits(s)
	backlog := s.log.BacklogFrom(s.next())
	stableBytes := backlog.Bytes - s.log.BacklogFrom(s.local.LastStable).Bytes
	return age >= 0 && p.lag(now) >= age || bytes >= 0 && stableBytes >= bytes || backlog.Rolled && !lagsOnPurpose
}

// work applies retention and takes the next step. Retention comes first, since it may need nothing of a store that is failing.
func (p *partition) work() {
	var err error
	if s := p.look(); p.retentionIsDue(s, time.Now()) {
		err = p.applyRetention(s)
	}
	s := p.look()
	if step := p.nextStep(s, time.Now()); step != nil {
		err = errors.Join(err, step(s))
	}

	overtaken := p.ctx.Err() != nil || errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, storage.ErrOffsetOutOfRange)
	if err == nil {
		p.backoff.Reset()
	} else {
		p.retryAt = time.Now().Add(p.backoff.Next())
	}
	if err != nil && !overtaken {
		p.leader.Partition().Annotate(p.m.failures.Warn()).Err(err).Msg("cannot bring the bucket up to date; retrying")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy = false
	if !overtaken {
		p.failure = err
	}
}
