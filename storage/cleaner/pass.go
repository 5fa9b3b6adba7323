package cleaner

import (
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// Progress is how far compaction has come in a log, and what it has had to leave. The checkpoint stores it, so that a log
// with nothing new is read again only when something in it can go.
type Progress struct {
	// Offset is where the dirty part begins. Everything below it has been compacted.
	Offset int64
	// NextHorizonMs is when the next tombstone or marker will be old enough to go, or math.MaxInt64.
	NextHorizonMs int64
	// HeldAt is the first tombstone or marker that is old enough, but waits for other replicas, or math.MaxInt64.
	HeldAt int64
}

// ProgressAt returns the progress of a log that is compacted up to offset, and has nothing waiting.
func ProgressAt(offset int64) Progress { return Progress{offset, math.MaxInt64, math.MaxInt64} }

// Candidate is a log that may be due for a pass, as it is at one moment.
type Candidate struct {
	Closed   []*segment.Segment // It holds every segment but the one that takes appends.
	Start    int64
	Progress Progress

	// Limit is the offset at which a pass must end at the latest. It is at most the last stable offset.
	Limit int64
	// RemovalBound is the offset below which every replica has compacted, so that tombstones and markers may go.
	RemovalBound int64
	// AgeMs returns for how long consumers have been able to read all of a segment.
	AgeMs func(*segment.Segment) int64
}

// Log is what a pass needs of its log, besides the views of its segments.
type Log interface {
	// EachAbort calls f for the aborted transactions that overlap the offsets from from up to to, in the order of their markers.
	EachAbort(from, to int64, f func(producer.AbortedTxn)) error
	// Throttle is told the size of each batch that is read. It may wait, and its error ends the pass.
	Throttle(bytes int64) error
}

// Pass is one compaction of a log. After Plan come Pin for each batch that must stay, MapKeys, Filter for each
// segment of Groups, in order, and ReleaseKeys.
type Pass struct {
	config *config.Topic
	nowMs  int64

	segments     []segment.View
	dirty, end   int64 // The keys between these offsets supersede earlier ones. Batches from end on are left alone.
	removalBound int64
	pinned       map[int64]bool // It holds the offsets whose batches stay, if only as a header.
	keys         *keyMap
	filtered     []byte // It is the memory of the batch that was filtered last.

	// hasLiveBatch holds the producers of which a transactional batch has been kept since their last marker.
	hasLiveBatch map[int64]bool
	progress     Progress
	maxRemoved   int64
}

// Plan returns the pass that a log is due for, or nil.
func Plan(log Candidate, cfg *config.Topic, nowMs int64) *Pass {
	dirty := max(log.Progress.Offset, log.Start)
	end := dirty
	var cleanBytes, dirtyBytes int64
	var overdue bool
	for _, s := range log.Closed {
		if len(s.Damage()) > 0 {
			return nil // The lost records may decide the fate of others.
		}
		if s.End() <= dirty {
			cleanBytes += s.Size()
			continue
		}

		tooYoung := cfg.MinCompactionLag > 0 && log.AgeMs(s) < cfg.MinCompactionLag.Milliseconds()
		if tooYoung || s.End() > log.Limit {
			break
		}
		end = s.End()
		dirtyBytes += s.Size()
		overdue = overdue || nowMs-s.OldestMs() > cfg.MaxCompactionLag.Milliseconds()
	}

	dirtyEnough := float64(dirtyBytes) > cfg.MinCleanableDirtyRatio*float64(cleanBytes+dirtyBytes)
	tombstonesMayGo := nowMs >= log.Progress.NextHorizonMs || log.RemovalBound > log.Progress.HeldAt
	if !dirtyEnough && !overdue && !tombstonesMayGo {
		return nil
	}

	p := &Pass{
		config: cfg, nowMs: nowMs, dirty: dirty, end: end, removalBound: log.RemovalBound,
		pinned: map[int64]bool{}, hasLiveBatch: map[int64]bool{}, maxRemoved: -1,
	}
	for _, s := range log.Closed {
		if s.Base() < end {
			p.segments = append(p.segments, s.View())
		}
	}
	return p
}

// Pin keeps the batch that begins or ends at offset, if only as a header.
func (p *Pass) Pin(offset int64) { p.pinned[offset] = true }

// Groups divides the pass's segments into runs that each become one segment. Their sizes before compaction add up to at most
// segment.bytes, so small segments merge over several passes.
func (p *Pass) Groups() [][]segment.View {
	var groups [][]segment.View
	for rest := p.segments; len(rest) > 0; {
		count, size := 1, rest[0].Size()
		for count < len(rest) && size+rest[count].Size() <= p.config.SegmentBytes {
			size += rest[count].Size()
			count++
		}
		groups = append(groups, rest[:count])
		rest = rest[count:]
	}
	return groups
}

// Progress returns the log's progress once all groups have been filtered and swapped.
func (p *Pass) Progress() Progress { return p.progress }

// MaxRemoved returns the offset of the highest tombstone or marker that has been removed so far, or -1. The removal bound can
// fall during a pass, when a replica is added, so the log checks this again before each swap.
func (p *Pass) MaxRemoved() int64 { return p.maxRemoved }
