package storage

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/storage/cleaner"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// errCompactionOutdated ends a pass whose log or settings have changed under it. The next pass starts afresh.
var errCompactionOutdated = errors.New("the log changed during compaction")

// CleanedOffset returns the offset below which compaction has durably passed everything.
func (l *Log) CleanedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.savedCleaned
}

// SetRemovalBound lets compaction remove tombstones and transaction markers only below offset, which is the lowest CleanedOffset
// of all replicas. A replica that has not compacted past them would otherwise never see them.
func (l *Log) SetRemovalBound(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removalBound = offset
}

// runCleaner compacts the logs that are due, one at a time, until the store closes or fails.
func (s *Store) runCleaner() {
	for s.failure() == nil {
		wait := max(s.config().LogCleanerBackoff, minSleep)
		if s.config().LogCleanerEnable && s.compactLogs() {
			wait = time.Millisecond // A pass that ran out of memory for keys has left more to do.
		}
		if !retry.Sleep(s.running, s.wakeCleaner, wait) {
			return
		}
	}
}

// compactLogs gives each log one pass if it is due, and reports whether any got further.
func (s *Store) compactLogs() (advanced bool) {
	throttle := s.newThrottle(func() float64 { return s.config().LogCleanerIOMaxBytesPerSecond })
	for _, l := range s.unsortedLogs() {
		cfg := l.config.Load()
		if cfg == nil || !cfg.Compact {
			continue
		}

		before := l.CleanedOffset()
		err := l.withRepair(func() error { return l.maybeCompact(cfg, throttle) })
		if err != nil && l.checkOpen() == nil && !errors.Is(err, errCompactionOutdated) {
			s.warn(err, "cannot compact "+l.id.String())
		}
		advanced = advanced || l.CleanedOffset() > before
	}
	return advanced
}

// compaction is a pass of the cleaner over one log. The pass reads and writes with no lock held, so each swap first checks
// that the log is still the one that the pass was planned for.
type compaction struct {
	log         *Log
	pass        *cleaner.Pass
	config      *config.Topic
	nowMs       int64
	truncations uint64
	throttle    func(bytes int64) error
}

func (l *Log) maybeCompact(cfg *config.Topic, throttle func(bytes int64) error) error {
	// A pass removes tombstones by the time, and writes down when the next ones may go. So it needs a clock that is trusted.
	nowMs := l.store.clock.TrustedMs()
	if nowMs == 0 {
		return nil
	}
	if err := l.maybeRollIdleSegment(cfg, nowMs); err != nil {
		return err
	}
	if err := l.hold.Refresh(nowMs); err != nil {
		return err
	}

	pass, truncations := l.planCompaction(cfg, nowMs)
	if pass == nil {
		return nil
	}
	if !l.store.settingsAreCurrent() || l.config.Load() != cfg {
		return errCompactionOutdated
	}
	c := &compaction{log: l, pass: pass, config: cfg, nowMs: nowMs, truncations: truncations, throttle: throttle}
	return c.run()
}

// maybeRollIdleSegment closes an active segment that has had its time, so that a log which has gone quiet is compacted too.
func (l *Log) maybeRollIdleSegment(cfg *config.Topic, nowMs int64) error {
	isDue := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		active := l.activeSegment()
		isOld := active != nil && active.Size() > 0 && nowMs-active.CreatedMs() > segmentLifetimeMs(active, cfg)
		return isOld && !l.cutPending && l.checkOpenLocked() == nil
	}

	// The first check keeps the cleaner from waiting for appends that are none of its business.
	if !isDue() {
		return nil
	}
	l.appendLock.lock()
	defer l.appendLock.unlock()
	if !isDue() {
		return nil
	}
	return l.roll()
}

// planCompaction returns the pass that the log is due for, or nil, and the count of truncations that it is valid for.
func (l *Log) planCompaction(cfg *config.Topic, nowMs int64) (pass *cleaner.Pass, truncations uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) < 2 || l.closed || l.cutPending {
		return nil, 0
	}

	pass = cleaner.Plan(cleaner.Candidate{
		Closed:       l.segments[:len(l.segments)-1],
		Start:        l.start,
		Progress:     l.cleaning,
		Limit:        min(l.lastStable(), l.hold.KeepFrom(LockedLog{l}, cfg), l.awaitedFromLocked()),
		RemovalBound: min(l.removalBoundLocked(), l.savedCleaned),
		AgeMs:        func(s *segment.Segment) int64 { return l.hold.AgeMs(cfg, s.NewestMs(), nowMs) },
	}, cfg, nowMs)
	if pass == nil {
		return nil, 0
	}

	// A replica that is built from the compacted log needs each producer's last batch, and each leader epoch's first.
	for offset := range l.producers.LastOffsets() {
		pass.Pin(offset)
	}
	for _, start := range l.epochs {
		pass.Pin(start.Offset)
	}
	return pass, l.truncations.Load()
}

// EachAbort implements cleaner.Log.
func (c *compaction) EachAbort(from, to int64, f func(producer.AbortedTxn)) error {
	return c.log.eachAbort(from, to, f)
}

// Throttle implements cleaner.Log. It also ends the pass early if the log has been truncated, or the store is closing.
func (c *compaction) Throttle(bytes int64) error {
	if c.log.truncations.Load() != c.truncations || c.throttle(bytes) != nil {
		return errCompactionOutdated
	}
	return nil
}

// run swaps each group of segments by itself, so the pass needs room for only one more segment. The progress is recorded last.
// A pass that is cut short is done again, which finds less to remove.
func (c *compaction) run() error {
	defer c.pass.ReleaseKeys()
	if err := c.pass.MapKeys(c, c.log.store.config().LogCleanerDedupeBufferSize); err != nil {
		return err
	}
	for _, sources := range c.pass.Groups() {
		if err := c.replace(sources); err != nil {
			return err
		}
	}
	return c.commit(nil, func() { c.log.cleaning = c.pass.Progress() })
}

// replace puts in the place of consecutive segments one that holds what is left of them.
func (c *compaction) replace(sources []segment.View) error {
	store := c.log.store
	replacement := segment.NewReplacement(&sources[0], segment.ReplacementOptions{
		IndexInterval: c.config.IndexIntervalBytes, NowMs: c.nowMs, CheckSpace: store.checkCompactionSpace,
	})
	defer func() { store.warn(replacement.Discard(), "cannot remove an unfinished compaction") }()

	for i := range sources {
		filter, err := c.pass.Filter(c, &sources[i])
		if err != nil {
			return err
		}
		if err := replacement.Copy(&sources[i], filter); err != nil {
			return err
		}
	}
	if len(sources) == 1 && !replacement.Changed() {
		return nil
	}

	if err := replacement.Finish(&sources[len(sources)-1]); err != nil {
		return err
	}
	if err := replacement.Sync(); err != nil {
		return store.fail(err)
	}
	if err := store.sync(c.log.dir); err != nil {
		return err
	}
	return c.commit(sources, func() { c.log.swapLocked(sources, replacement) })
}

// checkCompactionSpace lets compaction use half of the free-space floor, since it frees space in the end.
func (s *Store) checkCompactionSpace(bytes int64) error {
	_, free, err := s.Space()
	if err == nil && free-bytes < s.config().LogFreeSpaceFloorBytes/2 {
		return fmt.Errorf("%w: %d bytes are free", ErrDiskFull, free)
	}
	return err
}

// commit applies change under the log's mutex, retires the sources that it replaces, and writes the checkpoint.
func (c *compaction) commit(sources []segment.View, change func()) error {
	l, store := c.log, c.log.store
	store.maintenance.lock()
	defer store.maintenance.unlock()

	// Recovery knows one generation of each segment, so an earlier swap must have its final names before the next is recorded.
	if len(l.afterCheckpoint) > 0 {
		if err := store.checkpointLogs(l); err != nil {
			return err
		}
	}

	l.mu.Lock()
	err := c.checkStillValidLocked(sources)
	if err == nil {
		change()
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}

	for i := range sources {
		segment.Retire(sources[i].Origin())
	}
	return store.checkpointLogs(l)
}

func (c *compaction) checkStillValidLocked(sources []segment.View) error {
	l := c.log
	if err := l.checkOpenLocked(); err != nil {
		return err
	}

	truncated := l.truncations.Load() != c.truncations
	// Retention removes from the front, so if the first source is still there, all are.
	sourcesExpired := len(sources) > 0 && !slices.Contains(l.segments, sources[0].Origin())
	boundFell := c.pass.MaxRemoved() >= l.removalBoundLocked()
	if truncated || sourcesExpired || boundFell || l.config.Load() != c.config {
		return errCompactionOutdated
	}
	return nil
}

// swapLocked puts a replacement in the log. The files follow once the checkpoint lists it: its own take the names of the first
// source's, and those of the other sources are removed. Store.maintenance is held too.
func (l *Log) swapLocked(sources []segment.View, replacement *segment.Replacement) {
	installed, renames := replacement.Install()
	first := slices.Index(l.segments, sources[0].Origin())
	merged := slices.Clone(l.segments[first+1 : first+len(sources)])
	l.segments = slices.Replace(l.segments, first, first+len(sources), installed)

	l.afterCheckpoint = append(l.afterCheckpoint, renames...)
	l.afterCheckpoint = append(l.afterCheckpoint,
		func() error { return l.store.disk.RemoveFiles(merged) },
		func() error { return l.store.sync(l.dir) },
	)
}
