package storage

import (
	"math"
	"net"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
)

// slot is a lock that may be held across I/O.
type slot chan struct{}

func newSlot() slot    { return make(slot, 1) }
func (s slot) lock()   { s <- struct{}{} }
func (s slot) unlock() { <-s }

// state is the part of a log that the checkpoint keeps.
type state struct {
	id                        ID
	start, end, highWatermark int64
	cleaning                  cleaning
	segments                  []*segment // the last one takes appends
	epochs                    epochs
	producers                 producers
	delay                     Delay
	stampMs                   int64 // the highest LogAppendTime so far, unless that was found to lie in the future
	grace                     Grace
	misdated                  misdated // in memory only
	floor                     int64    // in a schedule, nothing below it is pending
	heldStampMs               int64    // at most the stamp of the batch at delay.Due; in memory only
}

// cleaning is how far compaction has come, and what it had to leave.
type cleaning struct {
	offset    int64 // everything below has been compacted
	horizonMs int64 // when the next tombstone or marker comes of age
	heldAt    int64 // the first one that is of age, but was not below the removal bound
}

func emptyState(id ID, start int64) state {
	return state{id: id, start: start, end: start, highWatermark: start, delay: Delay{Ms: unknownDelay},
		cleaning: cleaning{start, math.MaxInt64, math.MaxInt64}}
}

// Log is one replica of a partition. Its methods are safe for concurrent use,
// but the caller serializes appends, truncations and StartEpoch.
type Log struct {
	store   *Store
	id      ID
	dir     string
	config  atomic.Pointer[config.Topic] // nil until Store.Log
	gate    slot                         // held to write to or replace the last segment
	syncing slot
	// truncations rises, under mu, before bytes that readers may have located change.
	truncations atomic.Uint64
	discarding  atomic.Bool // its directory is being renamed, so missing files are no damage

	// Store.upkeep guards these.
	serial    int64          // names the log in the checkpoint
	chores    []func() error // file changes that wait for the next checkpoint
	snapshots [2]snapshot    // from the last checkpoint, and from one that is committed
	expired   []*segment     // dropped by the retention step in progress
	gone      bool           // deleted or set aside
	startFile int64          // the offset that the start file names; 0 if there is none

	mu sync.Mutex
	state
	synced        int64
	savedStart    int64
	savedCleaned  int64
	removalBound  int64
	verifying     map[int64]verification
	sending       map[*Slice]net.Conn
	created       bool // the directory exists
	linked        bool // and is durable
	dirty, urgent bool // on the store's lists of those names
	cutPending    bool // the files still hold a truncated tail, so appends must wait
	written       bool // since the last sweep
	startMoved    bool // on the store's list of starts to save
	leading       bool // so retention is this replica's to decide
	closed        bool
}

// ID returns the log's name.
func (l *Log) ID() ID { return l.id }

// SetConfig changes the log's settings.
func (l *Log) SetConfig(cfg *config.Topic) {
	if l.config.Swap(cfg) == cfg {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) > 0 {
		l.store.sweepSoon()
	}
}

// SetLeading turns retention on or off. Only a leader decides what is deleted, so that one wrong clock or setting cannot
// empty a follower that is then elected.
func (l *Log) SetLeading(leading bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leading = leading
	if leading && len(l.segments) > 0 {
		l.store.sweepSoon()
	}
}

// Offsets returns the log's bounds.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Offsets{l.start, l.end, l.highWatermark, l.lastStable(), l.synced}
}

func (s *state) lastStable() int64 { return max(s.start, s.producers.lastStable(s.highWatermark)) }

// SetHighWatermark raises the high watermark, to the log's end at most.
func (l *Log) SetHighWatermark(offset int64) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset = min(offset, l.end); offset <= l.highWatermark {
		return false
	}
	l.highWatermark = offset
	l.producers.settle(offset)
	l.markDirtyLocked()
	return true
}

// Size returns the bytes in the log's segments.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return sizeOf(l.segments)
}

func sizeOf(segments []*segment) (size int64) {
	for _, s := range segments {
		size += s.size
	}
	return size
}

// Damage returns the first damage that is known in the log, or nil.
func (l *Log) Damage() *CorruptionError {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		for _, d := range s.damage {
			if d.to.offset > l.start {
				return s.corruption(d)
			}
		}
	}
	return nil
}

// CleanedOffset returns the offset below which compaction has durably passed everything.
func (l *Log) CleanedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.savedCleaned
}

// SetRemovalBound lets compaction remove tombstones and markers below offset
// only. A replica that has not cleaned past them would otherwise never see them.
func (l *Log) SetRemovalBound(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removalBound = offset
}

func (s *state) active() *segment {
	if len(s.segments) == 0 {
		return nil
	}
	return s.segments[len(s.segments)-1]
}

// segmentAt returns the index of the first segment that ends above offset.
func (s *state) segmentAt(offset int64) int {
	return sort.Search(len(s.segments), func(i int) bool { return s.segments[i].end > offset })
}

// nextView returns the first segment that ends above offset and, if wanted is
// not nil, satisfies it.
func (l *Log) nextView(offset int64, wanted func(*segment) bool) (view, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments[l.segmentAt(offset):] {
		if wanted == nil || wanted(s) {
			return l.viewLocked(s), true
		}
	}
	return view{}, false
}

func (l *Log) usable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usableLocked()
}

func (l *Log) usableLocked() error {
	if l.closed {
		return ErrClosed
	}
	return l.store.failure()
}

func (l *Log) path(base int64, suffix string) string { return segmentPath(l.dir, base, suffix) }

func (l *Log) indexInterval() int {
	if cfg := l.config.Load(); cfg != nil {
		return cfg.IndexIntervalBytes
	}
	return 4096
}

// internal reports whether the log holds a coordinator's state, which must
// stay writable below the free-space floor.
func (l *Log) internal() bool {
	return systopic.Is(l.id.Topic)
}
