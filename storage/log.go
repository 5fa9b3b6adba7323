package storage

import (
	"net"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/storage/cleaner"
	"github.com/klamm-mq/klamm/storage/epoch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// ID names a log: a topic, a partition and the topic's ID.
type ID = manifest.LogID

// Offsets are a log's bounds at one moment. Start is the first offset, and each of the others is an exclusive end.
type Offsets struct {
	Start, End    int64
	HighWatermark int64 // Every in-sync replica has what lies below it.
	LastStable    int64 // Every transaction below it is decided. It is at most the high watermark.
	Synced        int64 // What lies below it survives a power cut.
}

// Log is one replica of a partition. Its methods are safe for concurrent use, but the caller must not overlap appends,
// truncations and StartEpoch, since their order is the caller's to decide.
type Log struct {
	store *Store
	id    ID
	dir   string
	hold  Hold

	config atomic.Pointer[config.Topic] // It is nil until Store.Log is called.
	// truncations rises, under mu, before bytes change that a reader may have located. A reader compares it before and after.
	truncations atomic.Uint64
	// discarding is true while the directory is being renamed away, when missing files are no damage.
	discarding atomic.Bool
	// lateCheckFailed is true once a check has failed in the middle of a reply. Reads then check first, and so can report why.
	lateCheckFailed atomic.Bool

	// appendLock is held to write to the active segment, or to make another segment the active one.
	appendLock ioLock
	// unshared is the last active segment that was found to have its file to itself. The append lock guards it.
	unshared *segment.Segment
	// syncLock is held during Sync, so that callers who wait together share the next one.
	syncLock ioLock

	// Store.maintenance guards these.
	serial          int64              // It names the log in the checkpoint.
	afterCheckpoint []func() error     // It holds the changes to files that wait for the next checkpoint, in order.
	expired         []*segment.Segment // It holds what the retention step that is under way has dropped.
	startFile       int64              // It is the offset that the start file names, or 0 if there is none.
	removed         bool               // It is true once the log is deleted or set aside.
	// These hold the producers as of the last checkpoint, and as of an earlier one that is committed. A truncation is nearly
	// always above one of them, and then replays only a few seconds of the log.
	lastSnapshot, committedSnapshot memorySnapshot

	// mu guards the remaining fields, the segments and the Hold's state.
	mu sync.Mutex
	logState
	verifications producer.Verifications
	sending       map[*Slice]net.Conn // It holds the sends that a truncation has to interrupt.
	removalBound  int64

	uploaded         Uploaded
	tombstoneKeepers int // It counts the calls of KeepTombstones that are in force.

	synced       int64 // Every batch below it is durable.
	savedStart   int64 // It is the start that the checkpoint has.
	savedCleaned int64 // It is the cleaner's offset that the checkpoint has.
	dirExists    bool
	dirSynced    bool
	// cutPending is true while the files still hold a truncated tail. Appends are refused, since after a crash the checkpoint
	// would vouch for bytes that they had overwritten.
	cutPending bool

	// Each of these is true while the log is on the list of that name in the store's pendingWork.
	dirty, syncDue, startMoved bool

	writtenLately bool // It is true if there has been an append since the last check for retention.
	leading       bool
	closed        bool
}

// logState is the part of a log that the checkpoint keeps.
type logState struct {
	// The order is start <= highWatermark <= end.
	start, highWatermark, end int64
	// The last segment is the active one, which takes appends. A log that has never been written has none.
	segments  []*segment.Segment
	epochs    epoch.History
	producers producer.Table
	cleaning  cleaner.Progress
}

func emptyLogState(start int64) logState {
	return logState{start: start, highWatermark: start, end: start, cleaning: cleaner.ProgressAt(start)}
}

func (s *Store) newLog(id ID, serial int64) *Log {
	l := &Log{
		store: s, id: id, dir: s.path(id.String()), serial: serial,
		appendLock: newIOLock(), syncLock: newIOLock(), logState: emptyLogState(0),
	}
	if s.options.NewHold != nil {
		l.hold = s.options.NewHold(l, s.clock, &s.logger)
	} else {
		l.hold = &noHold{}
	}
	return l
}

// ID returns the log's name.
func (l *Log) ID() ID { return l.id }

// Config returns the log's settings.
func (l *Log) Config() *config.Topic { return l.config.Load() }

// SetConfig changes the log's settings. Retention follows them within a second.
func (l *Log) SetConfig(cfg *config.Topic) {
	if l.config.Swap(cfg) == cfg {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) > 0 {
		l.store.applyRetentionSoon()
	}
}

// SetLeading turns retention on or off. Only a leader decides what is deleted, and its followers follow its start. Otherwise
// one wrong clock or setting could empty a follower that stays in the ISR and is then elected.
func (l *Log) SetLeading(leading bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leading = leading
	if leading && len(l.segments) > 0 {
		l.store.applyRetentionSoon()
	}
}

// Offsets returns the log's bounds.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Offsets{Start: l.start, End: l.end, HighWatermark: l.highWatermark, LastStable: l.lastStable(), Synced: l.synced}
}

// SetHighWatermark raises the high watermark, at most to the log's end. Only a truncation lowers it.
func (l *Log) SetHighWatermark(offset int64) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = min(offset, l.end)
	if offset <= l.highWatermark {
		return false
	}

	l.highWatermark = offset
	l.producers.OnHighWatermark(offset)
	l.markDirtyLocked()
	return true
}

// Size returns the bytes in the log's segments.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	var size int64
	for _, s := range l.segments {
		size += s.Size()
	}
	return size
}

// lastStable is never below the start, although an open transaction may have begun there.
func (s *logState) lastStable() int64 {
	return max(s.start, s.producers.LastStableOffset(s.highWatermark))
}

// activeSegment returns the segment that takes appends, or nil.
func (s *logState) activeSegment() *segment.Segment {
	if len(s.segments) == 0 {
		return nil
	}
	return s.segments[len(s.segments)-1]
}

// segmentIndex returns the index of the first segment that ends above offset, or the number of segments.
func (s *logState) segmentIndex(offset int64) int {
	return sort.Search(len(s.segments), func(i int) bool { return s.segments[i].End() > offset })
}

// viewFrom returns a view of the first segment that ends above offset and, if wanted is not nil, satisfies it.
func (l *Log) viewFrom(offset int64, wanted func(*segment.Segment) bool) (segment.View, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments[l.segmentIndex(offset):] {
		if wanted == nil || wanted(s) {
			return s.View(), true
		}
	}
	return segment.View{}, false
}

// copySegments returns the log's segments as they are now. Some may have left it by the time that they are used.
func (l *Log) copySegments() []*segment.Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.segments)
}

// checkOpen fails if the log is closed, or the store has failed.
func (l *Log) checkOpen() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkOpenLocked()
}

func (l *Log) checkOpenLocked() error {
	if l.closed {
		return ErrClosed
	}
	return l.store.failure()
}

func (l *Log) markClosed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

// path returns the path of the log's file that is named after offset.
func (l *Log) path(offset int64, suffix string) string { return segment.Path(l.dir, offset, suffix) }

// indexInterval returns index.interval.bytes. Recovery comes before the log has its settings, and uses Kafka's default.
func (l *Log) indexInterval() int {
	if cfg := l.config.Load(); cfg != nil {
		return cfg.IndexIntervalBytes
	}
	return 4096
}

// isCoordinatorLog reports whether the log holds a coordinator's state. Such a log stays writable below the free-space floor,
// so that consumers can go on committing and transactions can end.
func (l *Log) isCoordinatorLog() bool { return systopic.MayUseReserve(l.id.Topic) }
