package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// sharedWriteBytes bounds what is copied to share a write. Past it the copy
// costs more than the system call that it saves.
const sharedWriteBytes = 256 << 10

// group is the batches that share one write. It is pooled.
type group struct {
	accepted   []*Append
	markers    []marker
	candidates []candidate
	buf        []byte
	size       int64 // of the accepted batches
}

func (g *group) reset() {
	clear(g.accepted)
	g.size = 0
	g.accepted, g.markers, g.candidates, g.buf = g.accepted[:0], g.markers[:0], g.candidates[:0], g.buf[:0]
}

func (g *group) candidate(l *Log, id int64) *candidate {
	for i := range g.candidates {
		if g.candidates[i].id == id {
			return &g.candidates[i]
		}
	}
	c := candidate{newProducer(id), l.verifying[id]}
	if p := l.producers.byID[id]; p != nil {
		c.producer = *p
	}
	g.candidates = append(g.candidates, c)
	return &g.candidates[len(g.candidates)-1]
}

func (g *group) bytes() []byte {
	if len(g.accepted) == 1 {
		return g.accepted[0].Batch
	}
	for _, a := range g.accepted {
		g.buf = append(g.buf, a.Batch...)
	}
	return g.buf
}

func (a *Append) fail(err error) {
	a.FirstOffset, a.EndOffset, a.LogAppendTime, a.Duplicate, a.Err = -1, -1, -1, false, err
}

// Append writes a leader's batches in order, stamping them in place. Each is
// accepted or refused alone, and small ones share a write.
func (l *Log) Append(leaderEpoch int32, appends ...*Append) {
	cfg, nowMs := l.config.Load(), l.store.clock.NowMs()
	var unwritten int64
	for _, a := range appends {
		if a.fail(l.screen(a, unwritten, cfg, nowMs)); a.Err == nil {
			unwritten += int64(len(a.Batch))
		}
	}
	g := l.store.groups.Get().(*group)
	l.gate.lock()
	for len(appends) > 0 {
		n, err := l.appendGroup(g, leaderEpoch, appends, cfg, nowMs)
		g.reset()
		if err != nil {
			l.failUnwritten(appends, n, err)
			break
		}
		appends = appends[n:]
	}
	l.gate.unlock()
	l.store.groups.Put(g)
}

// screen makes the checks that need no lock.
func (l *Log) screen(a *Append, unwritten int64, cfg *config.Topic, nowMs int64) error {
	b := a.Batch
	switch {
	case len(b) < batch.HeaderSize || b.Size() != len(b) || b.Magic() != batch.Magic || b.LastOffsetDelta() < 0:
		return fmt.Errorf("%w: not one whole batch", ErrBadBatch)
	case int64(len(b)) > cfg.SegmentBytes && a.Origin != Schedule:
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrBatchTooLarge, len(b), cfg.SegmentBytes)
	case a.Origin == Client && !l.internal(), a.Origin == Schedule && !b.Control():
		if err := l.store.reserve(int64(len(b)), unwritten, nowMs); err != nil {
			return err
		}
	default:
		if err := l.store.spareMetadataShare(unwritten + int64(len(b))); err != nil {
			return err
		}
	}
	if cfg.DeliveryDelay > 0 {
		nowMs = l.risingStamp(nowMs)
	}
	if cfg.LogAppendTime {
		b.SetLogAppendTime(nowMs)
	}
	return nil
}

// failUnwritten fails what follows a failed write too, so that nothing overtakes it.
func (l *Log) failUnwritten(appends []*Append, judged int, err error) {
	end := l.Offsets().End
	for i, a := range appends {
		if a.EndOffset > end || i >= judged && a.Err == nil {
			a.fail(err)
		}
	}
}

// appendGroup judges as many appends as fit one write, and writes those accepted.
func (l *Log) appendGroup(g *group, epoch int32, appends []*Append, cfg *config.Topic, nowMs int64) (judged int, err error) {
	requireGuard := l.store.config().TransactionPartitionVerificationEnable
	l.mu.Lock()
	if err := l.writableLocked(epoch); err != nil {
		l.mu.Unlock()
		return 0, err
	}
	var size int64
	var roll bool
	end := l.end
	for _, a := range appends {
		if size > 0 && a.Err == nil && (roll || !l.fitsLocked(a.Batch, size, cfg, nowMs)) {
			break
		}
		judged++
		if a.Err != nil || !g.judge(l, a, epoch, end, cfg, requireGuard) {
			continue
		}
		if size == 0 {
			roll, _ = l.needsRollLocked(a.Batch, cfg, nowMs)
		}
		end, size = a.EndOffset, g.size
	}
	l.mu.Unlock()
	if size == 0 {
		return judged, nil
	}
	if err := l.write(g.bytes(), roll); err != nil {
		return judged, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, a := range g.accepted {
		l.applyLocked(a.Batch, g.markers[i], nowMs)
	}
	l.wroteLocked(size, cfg)
	return judged, nil
}

// judge adds a to the group, at offset, unless it is refused or a duplicate.
func (g *group) judge(l *Log, a *Append, epoch int32, offset int64, cfg *config.Topic, requireGuard bool) bool {
	b, m := a.Batch, markerOf(a.Batch, a.Decision)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	var c *candidate
	if b.ProducerID() >= 0 {
		c = g.candidate(l, b.ProducerID())
		if a.Err = c.admit(a, m, requireGuard); a.Err != nil || a.Duplicate {
			return false
		}
	}
	a.PreviousEnd = offset
	if a.Preface != nil {
		a.Err = g.addPreface(a, epoch)
		if a.Err != nil {
			return false
		}
	}
	if c != nil {
		c.accept(b, m)
	}
	a.FirstOffset, a.EndOffset = b.BaseOffset(), b.LastOffset()+1
	if cfg.LogAppendTime {
		a.LogAppendTime = b.MaxTimestamp()
	}
	g.add(a, m)
	return true
}

func (g *group) add(a *Append, m marker) {
	g.accepted, g.markers = append(g.accepted, a), append(g.markers, m)
	g.size += int64(len(a.Batch))
}

// addPreface puts a's preface, if it has one, where its batch was to go.
func (g *group) addPreface(a *Append, epoch int32) error {
	preface, err := a.Preface(epoch, a.Batch.BaseOffset())
	if err != nil || preface == nil {
		return err
	}
	preface.SetBaseOffset(a.Batch.BaseOffset())
	preface.SetLeaderEpoch(epoch)
	preface.SetLogAppendTime(a.Batch.MaxTimestamp())
	a.Batch.SetBaseOffset(preface.LastOffset() + 1)
	g.add(&Append{Batch: preface}, marker{})
	return nil
}

func (l *Log) writableLocked(epoch int32) error {
	if err := l.usableLocked(); err != nil {
		return err
	}
	if l.cutPending {
		return fmt.Errorf("%w: a truncation of %s is not recorded yet", ErrDiskFull, l.id)
	}
	if last := l.epochs.at(l.end - 1); epoch < last {
		return fmt.Errorf("%w: leader epoch %d follows %d", ErrBadBatch, epoch, last)
	}
	return nil
}

// needsRollLocked reports whether b starts a new segment, and the room that its segment has.
func (l *Log) needsRollLocked(b batch.Batch, cfg *config.Topic, nowMs int64) (roll bool, room int64) {
	s := l.active()
	if s == nil {
		return true, cfg.SegmentBytes
	}
	room = cfg.SegmentBytes - s.size
	if s.size == 0 {
		return false, room
	}
	limitMs := s.lifetimeMs(cfg)
	aged := nowMs-s.createdMs > limitMs || s.firstTimestamp >= 0 && b.MaxTimestamp()-s.firstTimestamp > limitMs
	if aged || int64(len(b)) > room || len(s.damage) > 0 {
		return true, cfg.SegmentBytes
	}
	return false, room
}

// fitsLocked reports whether b may join a write of size bytes to the last segment.
// A segment's first batch goes alone, since its timestamp decides when the segment rolls.
func (l *Log) fitsLocked(b batch.Batch, size int64, cfg *config.Topic, nowMs int64) bool {
	roll, room := l.needsRollLocked(b, cfg, nowMs)
	return !roll && l.active().size > 0 && size+int64(len(b)) <= min(room, sharedWriteBytes)
}

// lifetimeMs is how long a segment takes appends.
func (s *segment) lifetimeMs(cfg *config.Topic) int64 {
	limit := cfg.Segment
	if cfg.Compact {
		limit = min(limit, cfg.MaxCompactionLag)
	}
	if jitter := min(cfg.SegmentJitter, limit).Milliseconds(); jitter > 0 {
		const scatter = 0x9e3779b97f4a7c15
		return limit.Milliseconds() - int64(uint64(s.createdMs^s.base)*scatter>>1)%jitter
	}
	return limit.Milliseconds()
}

// write puts data at the log's end, or leaves the file as it was. The gate is held.
func (l *Log) write(data []byte, roll bool) error {
	keep := int64(math.MaxInt64)
	if l.internal() || batch.Batch(data).Control() {
		keep = l.store.spare.metadataShare()
	}
	if roll {
		if err := l.store.withReserveAbove(keep, l.roll); err != nil {
			return diskError(err)
		}
	}
	return l.store.withReserveAbove(keep, func() error { return l.writeAtEnd(data) })
}

func (l *Log) writeAtEnd(data []byte) error {
	l.mu.Lock()
	file, position := l.active().file, l.active().size
	l.mu.Unlock()
	if err := l.store.files.pin(file); err != nil {
		return err
	}
	defer l.store.files.unpin(file)
	_, err := file.WriteAt(data, position)
	if err == nil {
		return nil
	}
	// The cut is synced, or a power cut could put refused batches after later ones.
	cut := file.Truncate(position)
	if cut == nil {
		cut = file.Sync()
	}
	if cut != nil {
		return l.store.fail(fmt.Errorf("cut back a failed write: %w", cut))
	}
	return diskError(err)
}

// roll starts a segment at the log's end. It syncs nothing. The gate is held.
func (l *Log) roll() error { return l.rollAt(l.Offsets().End) }

func (l *Log) rollAt(base int64) error {
	l.mu.Lock()
	created := l.created
	var snapshot []byte
	if base > 0 {
		snapshot = encodeSnapshot(l.producers.encode(), l.epochs.at(base-1))
	}
	l.mu.Unlock()
	s, path := l.store, l.path(base, logSuffix)
	if !created {
		if err := l.createDir(); err != nil {
			return err
		}
	}
	file, err := s.fs.Create(path)
	if errors.Is(err, fs.ErrNotExist) && l.createDir() == nil {
		file, err = s.fs.Create(path)
	}
	if err != nil {
		return err
	}
	if snapshot != nil {
		if err := vfs.WriteFile(s.fs, l.path(base, snapshotSuffix), snapshot); err != nil {
			return errors.Join(err, file.Close(), s.fs.RemoveAll(path), s.fs.RemoveAll(l.path(base, snapshotSuffix)))
		}
	}
	next := newSegment(base, s.files.adopt(path, file))
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.active(); last != nil {
		last.tail = nil
	}
	l.segments = append(l.segments, next)
	l.markDirtyLocked()
	return nil
}

// applyLocked accounts for a batch that is now at the end of the last segment.
func (l *Log) applyLocked(b batch.Batch, m marker, nowMs int64) {
	s := l.active()
	s.rememberTail()
	s.written.note(s.size, nowMs)
	s.add(b, l.indexInterval(), nowMs)
	l.epochs.assign(b.LeaderEpoch(), b.BaseOffset())
	l.end = s.end
	if b.LogAppendTime() {
		l.stampMs = max(l.stampMs, b.MaxTimestamp())
	}
	if abort, ok := l.producers.apply(b, m, nowMs); ok {
		s.aborts.pending = append(s.aborts.pending, abort)
	}
	if b.Transactional() && !l.verifying[b.ProducerID()].survives(b) {
		delete(l.verifying, b.ProducerID())
	}
}
