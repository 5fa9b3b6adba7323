package replica

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage"
)

// delivery.delay.ms is one more bound on what consumers may read. Readers move
// it as they look, so a partition that nobody reads has no timer.
//
// Only the leader takes the delay from the topic's settings. A follower takes it
// from the replies that bring the records, however old its own metadata is. So a
// new leader knows either what was due when the delay last changed, or the delay
// before, and in neither case hides what its predecessor showed.

// maxDueWait bounds how long a step of the wall clock goes unnoticed.
const maxDueWait = time.Second

func delayOf(tags *kmsg.Tags) (d storage.Delay) {
	if value := tagValue(tags, delayTag); len(value) == 16 {
		d = storage.Delay{Ms: int64(binary.BigEndian.Uint64(value)), Due: int64(binary.BigEndian.Uint64(value[8:]))}
	}
	return d
}

func setDelay(tags *kmsg.Tags, d storage.Delay) {
	if d.Ms > 0 {
		tags.Set(delayTag, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(d.Ms)), uint64(d.Due)))
	}
}

func graceOf(tags *kmsg.Tags) storage.Grace {
	r := kbin.Reader{Src: tagValue(tags, graceTag)}
	if len(r.Src) != 32 {
		return storage.Grace{}
	}
	return storage.Grace{FormerDelayMs: r.Int64(), ShortenedMs: r.Int64(), Pending: storage.Pending{End: r.Int64(), LastDueMs: r.Int64()}}
}

func setGrace(tags *kmsg.Tags, g storage.Grace) {
	if g != (storage.Grace{}) {
		value := kbin.AppendInt64(kbin.AppendInt64(nil, g.FormerDelayMs), g.ShortenedMs)
		tags.Set(graceTag, kbin.AppendInt64(kbin.AppendInt64(value, g.Pending.End), g.Pending.LastDueMs))
	}
}

// applyDelay comes, with the gate held, before this broker leads under cfg.
func (p *Partition) applyDelay(cfg *config.Topic) {
	changed, err := p.log.SetDelay(cfg.DeliveryDelay.Milliseconds(), p.m.Clock.TrustedMs())
	if err != nil {
		p.logged(p.m.ioErrors.Error()).Err(err).Msg("could not release what was due before the delay changed")
	}
	p.m.delayChanged = p.m.delayChanged || changed
	p.delayed.Store(cfg.DeliveryDelay > 0)
}

// saveDelays makes the changes of one Reconcile durable before anyone is told of them.
func (m *Manager) saveDelays() {
	if m.delayChanged {
		m.delayChanged = false
		if err := m.Store.Flush(); err != nil {
			m.Log.Warn().Err(err).Msg("could not record a change of delay; the next flush tries again")
		}
	}
}

// copyDelay comes, with the gate held, before a follower appends what data holds.
func (p *Partition) copyDelay(data *kmsg.FetchResponseTopicPartition) {
	d := delayOf(&data.UnknownTags)
	changed := p.log.CopyDelay(d)
	p.log.CopyGrace(graceOf(&data.UnknownTags))
	if p.delayed.Swap(d.Ms > 0) != (d.Ms > 0) || changed {
		p.notify(offsetsMoved)
	}
}

// advanceDue releases what has fallen due, and has the watchers woken when more
// does. It may read the log.
func (p *Partition) advanceDue() error {
	if !p.delayed.Load() {
		return nil
	}
	nowMs := p.m.Clock.TrustedMs()
	moved, nextMs, err := p.Log().AdvanceDue(nowMs)
	if err != nil {
		return p.clientError(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if moved {
		p.notifyLocked(offsetsMoved)
	}
	if nextMs == math.MaxInt64 || p.role == stopped || p.dueTimer != nil && p.dueAtMs <= nextMs {
		return nil
	}
	p.stopDueTimerLocked()
	p.dueAtMs = nextMs
	wait := min(time.UnixMilli(nextMs).Sub(p.m.Clock.Now()), maxDueWait)
	if nowMs == 0 {
		wait = clock.RecheckInterval
	}
	p.dueTimer = time.AfterFunc(wait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stopDueTimerLocked()
		p.notifyLocked(offsetsMoved)
	})
	return nil
}

func (p *Partition) stopDueTimerLocked() {
	if p.dueTimer != nil {
		p.dueTimer.Stop()
		p.dueTimer = nil
	}
}

// capLocked lowers the watermarks in offsets to what is due.
func (p *Partition) capLocked(offsets storage.Offsets) storage.Offsets {
	if !p.delayed.Load() {
		return offsets
	}
	if d := p.log.Delay(); d.Ms > 0 {
		offsets.HighWatermark, offsets.LastStable = min(offsets.HighWatermark, d.Due), min(offsets.LastStable, d.Due)
	}
	return offsets
}

// Visible returns the log's offsets as consumers may know them: the watermarks
// stop at the first record that is not due. Watchers are woken when it is.
func (p *Partition) Visible() (storage.Offsets, error) {
	err := p.advanceDue()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.capLocked(p.log.Offsets()), err
}
