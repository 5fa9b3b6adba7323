package storage

import (
	"fmt"
	"path/filepath"
	"slices"
	"sort"
	"strconv"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	logSuffix      = ".log"
	indexSuffix    = ".index"
	abortSuffix    = ".txnindex"
	snapshotSuffix = ".snapshot"
	cleanedSuffix  = ".cleaned"

	noTimestamp      = -1
	minIndexInterval = 128
	tailBatches      = 256
)

// boundary is a place between two batches of a segment: the batches before
// position lie below offset, and the others at or above it.
type boundary struct{ offset, position int64 }

// indexRow is a boundary, with the highest timestamp before it and the sum of the offsets since the row before.
func indexRow(at boundary, maxTimestamp int64, sum offsetSum) row {
	return row{at.offset, at.position, maxTimestamp, int64(sum)}
}

func (r row) boundary() boundary   { return boundary{r[0], r[1]} }
func (r row) maxTimestamp() int64  { return r[2] }
func (r row) offsetSum() offsetSum { return offsetSum(r[3]) }

// damage is a stretch of a segment that is not served.
type damage struct {
	from, to boundary
	reason   string
}

// segment describes one log file and its indexes. Log.mu guards it.
type segment struct {
	base, end      int64
	size           int64
	maxTimestamp   int64
	firstTimestamp int64
	createdMs      int64 // when its first batch was written
	largestBatch   int64
	indexedAt      int64 // position of the newest index row
	generation     int64 // how often compaction has replaced it
	gaps           bool  // some of its offsets have no batch
	index, aborts  table
	damage         []damage // in order; replaced, never changed

	file       *cachedFile
	syncedSize int64
	linked     bool // its directory entry is durable
	saved      bool // a checkpoint lists it
	rebuilds   int
	tail       []boundary // before each of the newest batches
	cursors    *cursors
	written    recentWrites

	offsetSum       offsetSum // of the batches past the newest index row
	gapPastIndex    bool      // one of those follows a gap
	abortsInherited bool      // the stored abort rows come from an earlier run, and have not been held against the log
}

// cursors remember where recent reads ended, since the next ones start there.
type cursors struct {
	at      [8]boundary
	next    int
	slot    int64
	checked checkedRun
}

func newSegment(base int64, file *cachedFile) *segment {
	return &segment{base: base, end: base, maxTimestamp: noTimestamp, firstTimestamp: noTimestamp, file: file}
}

func segmentPath(dir string, base int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", base, suffix))
}

// cleanedName is what compaction calls a file until the checkpoint lists it.
func cleanedName(path string, generation int64) string {
	return path + "." + strconv.FormatInt(generation, 10) + cleanedSuffix
}

// parseSegmentName splits a file name into its base offset and the rest.
func parseSegmentName(name string) (base int64, suffix string, ok bool) {
	if len(name) <= 20 || name[20] != '.' {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:20], 10, 63)
	return int64(n), name[20:], err == nil
}

func (s *segment) head() boundary  { return boundary{s.base, 0} }
func (s *segment) limit() boundary { return boundary{s.end, s.size} }

// timestampOf ignores a batch that compaction emptied, whose header keeps a
// time that no record has.
func timestampOf(b batch.Batch) int64 {
	if b.Count() == 0 {
		return noTimestamp
	}
	return b.MaxTimestamp()
}

// add accounts for a batch that was written at the end of the file.
func (s *segment) add(b batch.Batch, indexInterval int, nowMs int64) {
	if s.size == 0 {
		s.firstTimestamp, s.createdMs = b.MaxTimestamp(), nowMs
	}
	gap := b.BaseOffset() != s.end
	if s.size-s.indexedAt >= int64(max(indexInterval, minIndexInterval)) || gap && s.offsetSum == 0 {
		s.addIndexRow()
	}
	if s.size == s.indexedAt {
		s.offsetSum = emptyOffsetSum(s.generation)
	}
	s.offsetSum = s.offsetSum.plus(b)
	s.gaps, s.gapPastIndex = s.gaps || gap, s.gapPastIndex || gap
	s.maxTimestamp = max(s.maxTimestamp, timestampOf(b))
	s.largestBatch = max(s.largestBatch, int64(b.Size()))
	s.end, s.size = b.LastOffset()+1, s.size+int64(b.Size())
}

// addIndexRow indexes the segment's end, unless the newest row is there.
func (s *segment) addIndexRow() {
	if s.size > s.indexedAt {
		s.index.pending = append(s.index.pending, indexRow(s.limit(), s.maxTimestamp, s.offsetSum))
	}
	s.indexedAt, s.gapPastIndex = s.size, false
}

func (s *segment) rememberTail() {
	if len(s.tail) == tailBatches {
		s.tail = slices.Delete(s.tail, 0, tailBatches/2)
	}
	s.tail = append(s.tail, s.limit())
}

// seekTail is view.seek from memory alone.
func (s *segment) seekTail(most boundary) (at, next boundary, ok bool) {
	if s.limit().within(most) {
		return s.limit(), s.limit(), true
	}
	i := sort.Search(len(s.tail), func(i int) bool { return !s.tail[i].within(most) })
	switch {
	case i == 0 || len(s.damage) > 0:
		return at, next, false
	case i == len(s.tail):
		return s.tail[i-1], s.limit(), true
	}
	return s.tail[i-1], s.tail[i], true
}

func (b boundary) within(most boundary) bool {
	return b.offset <= most.offset && b.position <= most.position
}

func (s *segment) corruption(d damage) *CorruptionError {
	return &CorruptionError{File: s.file.path, Position: d.from.position, Offset: d.from.offset, EndOffset: d.to.offset, Reason: d.reason}
}

// newestMs is the time that retention and compaction take as the segment's age.
func (s *segment) newestMs() int64 {
	if s.maxTimestamp < 0 {
		return s.createdMs
	}
	return s.maxTimestamp
}

func (c *fileCache) retireSegments(segments []*segment) {
	for _, s := range segments {
		c.retire(s.file)
		c.retire(s.index.file)
		c.retire(s.aborts.file)
	}
}
