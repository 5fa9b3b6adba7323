package storage

import (
	"errors"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// keyBytes is the most that one key takes in a keyMap, spare slots included.
const keyBytes = 64

// runCleaner compacts the logs that are due, one at a time.
func (s *Store) runCleaner() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for s.failure() == nil {
		wait := max(s.config().LogCleanerBackoff, minPause)
		if s.config().LogCleanerEnable && s.cleanAll() {
			wait = time.Millisecond
		}
		timer.Reset(wait)
		select {
		case <-s.stop:
			return
		case <-s.wakeCleaner:
		case <-timer.C:
		}
	}
}

// cleanAll gives each log one pass if it is due, and reports whether any got further.
func (s *Store) cleanAll() (advanced bool) {
	pace := s.pacer(func() float64 { return s.config().LogCleanerIOMaxBytesPerSecond })
	for _, l := range s.allLogs() {
		cfg := l.config.Load()
		if cfg == nil || !cfg.Compact {
			continue
		}
		before := l.CleanedOffset()
		err := l.repairing(func() error { return l.clean(cfg, pace) })
		if err != nil && l.usable() == nil && !errors.Is(err, errStop) {
			s.warn(err, "cannot compact "+l.id.String())
		}
		advanced = advanced || l.CleanedOffset() > before
	}
	return advanced
}

// pass is one compaction of a log, from its start up to end.
type pass struct {
	log         *Log
	config      *config.Topic
	pace        func(bytes int64) error
	nowMs       int64
	truncations uint64
	views       []view // the closed segments that it may rewrite
	dirty, end  int64  // the keys between these offsets supersede earlier ones
	bound       int64  // tombstones and markers may go below it
	keys        keyMap
	pinned      map[int64]bool // offsets whose batches stay, if only as a header

	inTxn   map[int64]bool // producers with a batch kept since their last marker
	removed int64          // the highest tombstone or marker removed, or -1
	result  cleaning
}

func (l *Log) clean(cfg *config.Topic, pace func(int64) error) error {
	nowMs := l.store.clock.TrustedMs()
	if nowMs == 0 {
		return nil // a pass drops tombstones by the time, and records when the next ones may go
	}
	if err := l.rollIfAged(cfg, nowMs); err != nil {
		return err
	}
	if _, _, err := l.AdvanceDue(nowMs); err != nil {
		return err
	}
	p := l.planPass(cfg, nowMs)
	if p == nil {
		return nil
	}
	if !l.store.settingsAreCurrent() || l.config.Load() != cfg {
		return errStop
	}
	p.pace = pace
	if err := p.mapKeys(); err != nil {
		return err
	}
	p.views = slices.DeleteFunc(p.views, func(v view) bool { return v.base >= p.end })
	p.pinned[p.end-1] = true // or a reader could not get past the gap before end
	p.result = cleaning{p.end, math.MaxInt64, math.MaxInt64}
	for rest := p.views; len(rest) > 0; {
		n, size := 1, rest[0].size
		for ; n < len(rest) && size+rest[n].size <= cfg.SegmentBytes; n++ {
			size += rest[n].size
		}
		if err := p.rewrite(rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return p.commit(nil, func() { l.cleaning = p.result })
}

// rollIfAged closes the last segment of a log that has gone quiet, so that it can be compacted.
func (l *Log) rollIfAged(cfg *config.Topic, nowMs int64) error {
	aged := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		s := l.active()
		return s != nil && s.size > 0 && nowMs-s.createdMs > s.lifetimeMs(cfg) && !l.cutPending && l.usableLocked() == nil
	}
	if !aged() {
		return nil
	}
	l.gate.lock()
	defer l.gate.unlock()
	if !aged() {
		return nil
	}
	return l.roll()
}

// planPass returns nil unless the log is due for compaction.
func (l *Log) planPass(cfg *config.Topic, nowMs int64) *pass {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) < 2 || l.closed || l.cutPending {
		return nil
	}
	dirty := max(l.cleaning.offset, l.start)
	end, closed := dirty, l.segments[:len(l.segments)-1]
	var cleanBytes, dirtyBytes int64
	var overdue bool
	for _, s := range closed {
		if len(s.damage) > 0 {
			return nil // the lost records may decide the fate of others
		}
		if s.end <= dirty {
			cleanBytes += s.size
			continue
		}
		young := cfg.MinCompactionLag > 0 && l.visibleForMs(s, cfg, nowMs) < cfg.MinCompactionLag.Milliseconds()
		if young || s.end > min(l.lastStable(), l.spared(cfg)) {
			break
		}
		end, dirtyBytes = s.end, dirtyBytes+s.size
		overdue = overdue || nowMs-s.oldestMs() > cfg.MaxCompactionLag.Milliseconds()
	}
	bound := min(l.removalBound, l.savedCleaned)
	worthwhile := float64(dirtyBytes) > cfg.MinCleanableDirtyRatio*float64(cleanBytes+dirtyBytes)
	if !worthwhile && !overdue && nowMs < l.cleaning.horizonMs && bound <= l.cleaning.heldAt {
		return nil
	}
	p := &pass{log: l, config: cfg, nowMs: nowMs, truncations: l.truncations.Load(), dirty: dirty, end: end, bound: bound,
		pinned: l.pinnedOffsets(), inTxn: map[int64]bool{}, removed: -1}
	for _, s := range closed {
		if s.base < end {
			p.views = append(p.views, l.viewLocked(s))
		}
	}
	return p
}

func (s *segment) oldestMs() int64 {
	if s.firstTimestamp < 0 {
		return s.createdMs
	}
	return min(s.firstTimestamp, s.createdMs)
}

// pinnedOffsets lists the batches that a replica built from the compacted log
// needs: each producer's last, and each leader epoch's first.
func (s *state) pinnedOffsets() map[int64]bool {
	pinned := map[int64]bool{}
	for _, p := range s.producers.byID {
		if p.lastDataOffset >= 0 {
			pinned[p.lastDataOffset] = true
		} else {
			pinned[p.markerOffset] = true
		}
	}
	for _, e := range s.epochs {
		pinned[e.offset] = true
	}
	return pinned
}

// keyMap holds the newest offset of each key, by a 128-bit hash with secret seeds.
type keyMap struct {
	seeds  [2]maphash.Seed
	newest map[[2]uint64]int64
}

func (m *keyMap) hash(key []byte) [2]uint64 {
	return [2]uint64{maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)}
}

// mapKeys reads the dirty keys. If they outgrow the memory allowed, the pass ends early.
func (p *pass) mapKeys() error {
	p.keys = keyMap{[2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, map[[2]uint64]int64{}}
	most := int(p.log.store.config().LogCleanerDedupeBufferSize / keyBytes)
	for i := range p.views {
		v := &p.views[i]
		if v.end <= p.dirty || v.base >= p.end {
			continue
		}
		from, _, err := v.seek(v.head(), upTo(p.dirty))
		if err != nil {
			return err
		}
		err = p.eachBatch(v, from, func(b batch.Batch, aborted bool) error {
			if len(p.keys.newest) > 0 && len(p.keys.newest)+int(b.Count()) > most {
				p.end = min(p.end, b.BaseOffset())
			}
			if b.BaseOffset() >= p.end {
				return errStop
			}
			if aborted || b.Control() {
				return nil
			}
			return b.Each(func(r batch.Record) error {
				if r.Key != nil {
					p.keys.newest[p.keys.hash(r.Key)] = r.Offset
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachBatch calls f with a segment's whole, checked batches, and whether each
// belongs to an aborted transaction.
func (p *pass) eachBatch(v *view, from boundary, f func(b batch.Batch, aborted bool) error) error {
	aborts := map[int64][]row{}
	err := p.log.eachAbort(from.offset, v.end, func(r row) { aborts[r.producerID()] = append(aborts[r.producerID()], r) })
	if err != nil {
		return err
	}
	s := v.scan(from, &v.store.scanBuffers)
	defer s.close()
	return s.each(func(b batch.Batch) (err error) {
		if p.log.truncations.Load() != p.truncations || p.pace(int64(b.Size())) != nil {
			return ErrTruncated // or the store is stopping; either way the pass is off
		}
		if b, err = s.whole(b); err != nil {
			return err
		}
		list := aborts[b.ProducerID()]
		for len(list) > 0 && list[0].markerOffset() < b.BaseOffset() {
			list = list[1:]
			aborts[b.ProducerID()] = list
		}
		return f(b, b.Transactional() && len(list) > 0 && list[0].firstOffset() <= b.LastOffset())
	})
}
