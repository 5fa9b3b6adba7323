package segment

import (
	"math"
	"path/filepath"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/producer"
)

// NoTimestamp is the timestamp of a segment or batch that has no record with one.
const NoTimestamp = -1

// minIndexInterval keeps a tiny index.interval.bytes from making the index nearly as large as the log.
const minIndexInterval = 128

// Boundary is a place between two batches of a segment. The batches before Position, which is in bytes, lie below Offset.
// The others lie at or above it.
type Boundary struct{ Offset, Position int64 }

// UpTo returns a limit that bounds only the offset.
func UpTo(offset int64) Boundary { return Boundary{offset, math.MaxInt64} }

func (b Boundary) within(limit Boundary) bool {
	return b.Offset <= limit.Offset && b.Position <= limit.Position
}

// Damage is a stretch of a segment that is not as it was written, and is therefore not served.
type Damage struct {
	From, To Boundary
	Reason   string
}

// Covers reports whether the byte at position is in the stretch.
func (d Damage) Covers(position int64) bool {
	return d.From.Position <= position && position < d.To.Position
}

// description is what a Segment shares with its Views. A copy stays valid while batches are appended to the original.
type description struct {
	disk *Disk
	file *filecache.File // It is the .log file.

	base, end int64 // The segment stands for the offsets from base up to end, whether or not each has a batch.
	size      int64 // It counts the bytes of whole batches. The file can be longer during a write.

	maxTimestamp   int64
	firstTimestamp int64 // It is the first batch's highest.
	createdMs      int64 // It is when the first batch was written, by the broker's clock.
	largestBatch   int64 // It is in bytes, and keeps a damaged length from causing a huge read.

	generation int64 // It counts how often compaction has replaced the segment.
	hasGaps    bool  // It is true if some offsets may have no batch.

	index, aborts table
	indexedAt     int64 // It is the position of the newest index entry, or 0.
	indexVersion  int   // It counts the rebuilds of the indexes, so that several readers of a bad one cause only one.
	// abortsUnchecked is true while the stored aborts come from an earlier run, and have not been compared with the batches.
	abortsUnchecked bool

	damage       []Damage // It is in order of position. The slice is replaced and never changed, since views share it.
	inCheckpoint bool
}

// Segment is one .log file and its indexes. The log's mutex guards it.
type Segment struct {
	description

	syncedSize  int64
	entrySynced bool // It is true once the file's directory entry is durable.

	// These describe the batches after the newest index entry.
	unindexedSum    OffsetSum
	hasUnindexedGap bool

	// These spare readers from I/O, and may be dropped at any time.
	tail    []Boundary // It holds the boundary before each of the newest batches.
	readers *readerState
	written recentWrites
}

// Base returns the segment's first offset.
func (d *description) Base() int64 { return d.base }

// End returns the offset after the segment's last.
func (d *description) End() int64 { return d.end }

// Size returns the length of the segment's batches in bytes.
func (d *description) Size() int64 { return d.size }

// Head returns the boundary before the first batch.
func (d *description) Head() Boundary { return Boundary{d.base, 0} }

// Limit returns the boundary after the last batch.
func (d *description) Limit() Boundary { return Boundary{d.end, d.size} }

// File returns the .log file.
func (d *description) File() *filecache.File { return d.file }

// Path returns the path of one of the segment's files.
func (d *description) Path(suffix string) string { return Path(d.dir(), d.base, suffix) }

func (d *description) dir() string { return filepath.Dir(d.file.Path()) }

// Generation returns how often compaction has replaced the segment.
func (d *description) Generation() int64 { return d.generation }

// HasAborts reports whether the segment holds the marker of an aborted transaction.
func (d *description) HasAborts() bool { return d.aborts.len() > 0 }

// Damage returns the known damage, in order of position. The caller must not change the slice.
func (d *description) Damage() []Damage { return d.damage }

// InCheckpoint reports whether a checkpoint lists the segment.
func (d *description) InCheckpoint() bool { return d.inCheckpoint }

// MaxTimestamp returns the highest timestamp of any record, or NoTimestamp.
func (d *description) MaxTimestamp() int64 { return d.maxTimestamp }

// FirstTimestamp returns the highest timestamp of the first batch, or NoTimestamp.
func (d *description) FirstTimestamp() int64 { return d.firstTimestamp }

// CreatedMs returns when the first batch was written, by the broker's clock.
func (d *description) CreatedMs() int64 { return d.createdMs }

// NewestMs returns the time from which retention.ms and min.compaction.lag.ms count.
func (d *description) NewestMs() int64 {
	if d.maxTimestamp < 0 {
		return d.createdMs
	}
	return d.maxTimestamp
}

// OldestMs returns the time from which max.compaction.lag.ms counts. A timestamp in the future cannot put it off.
func (d *description) OldestMs() int64 {
	if d.firstTimestamp < 0 {
		return d.createdMs
	}
	return min(d.firstTimestamp, d.createdMs)
}

// Append accounts for a batch that has been written at the end of the file.
func (s *Segment) Append(b batch.Batch, indexInterval int, nowMs int64) {
	s.extendTail()
	s.written.note(s.size, nowMs)
	s.add(b, indexInterval, nowMs)
}

// AppendAbort records the transaction that the last batch has aborted.
func (s *Segment) AppendAbort(txn producer.AbortedTxn) {
	s.aborts.pending = append(s.aborts.pending, abortRow(txn))
}

// add brings the description and the index up to date with the next batch.
func (s *Segment) add(b batch.Batch, indexInterval int, nowMs int64) {
	if s.size == 0 {
		s.firstTimestamp, s.createdMs = b.MaxTimestamp(), nowMs
	}

	// Only a sum can vouch for the base offset after a gap. If the running sum is unknown, as after a restart, a new index
	// entry starts a new one.
	followsGap := b.BaseOffset() != s.end
	needsNewSum := followsGap && s.unindexedSum == UnknownSum
	if needsNewSum || s.size-s.indexedAt >= int64(max(indexInterval, minIndexInterval)) {
		s.addIndexEntry()
	}
	if s.size == s.indexedAt {
		s.unindexedSum = EmptySum(s.generation)
	}
	s.unindexedSum = s.unindexedSum.Plus(b)

	if followsGap {
		s.hasGaps, s.hasUnindexedGap = true, true
	}
	s.maxTimestamp = max(s.maxTimestamp, timestampOf(b))
	s.largestBatch = max(s.largestBatch, int64(b.Size()))
	s.end = b.LastOffset() + 1
	s.size += int64(b.Size())
}

// addIndexEntry indexes the segment's end, unless the newest entry is there.
func (s *Segment) addIndexEntry() {
	if s.size > s.indexedAt {
		s.index.pending = append(s.index.pending, indexRow(IndexEntry{s.Limit(), s.maxTimestamp, s.unindexedSum}))
	}
	s.indexedAt, s.hasUnindexedGap = s.size, false
}

// timestampOf ignores a batch that compaction has emptied, whose header keeps a time that no record has.
func timestampOf(b batch.Batch) int64 {
	if b.Count() == 0 {
		return NoTimestamp
	}
	return b.MaxTimestamp()
}

// ExtendTo makes the segment stand for the offsets up to end, although it has no batch for them.
func (s *Segment) ExtendTo(end int64) { s.end, s.hasGaps = end, true }

// SetDamage replaces what is known of the segment's damage.
func (s *Segment) SetDamage(damage []Damage) { s.damage = damage }
