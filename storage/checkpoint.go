package storage

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// checkpointSlack is how far the file may outgrow three times its live records.
const checkpointSlack = 256 << 10

// checkpoint is the store's journal of log states. Each write is one frame of
// records, synced before the next, so only the last frame can be torn. A later
// record replaces an earlier one with its serial; an empty one forgets the log.
// Store.upkeep guards it.
type checkpoint struct {
	path    string
	records map[int64][]byte
	live    int64 // bytes in records
	size    int64 // of the file's whole frames; 0 if there is no file
	number  int64 // of the last frame
	named   int64 // the number in the name of the file beside it; 0 if there is none
}

// nextFrame puts the frame's number first, negated, as the serial of an empty record. The first release takes that for
// a log to forget, and no log has such a serial.
func (c *checkpoint) nextFrame(records map[int64][]byte) []byte {
	c.number = max(c.number, c.named) + 1
	var e encoder
	e.ints(-c.number)
	e.bytes(nil)
	for _, serial := range slices.Sorted(maps.Keys(records)) {
		e.ints(serial)
		e.bytes(records[serial])
	}
	return frame(e)
}

func (c *checkpoint) set(serial int64, record []byte) {
	c.live += int64(len(record) - len(c.records[serial]))
	if c.records[serial] = record; len(record) == 0 {
		delete(c.records, serial)
	}
}

// load reads the file's content. It stops without error at a torn last frame.
func (c *checkpoint) load(data []byte) error {
	for c.size < int64(len(data)) || c.size == 0 {
		payload, _, err := unframe(data[c.size:])
		if err != nil {
			// The first frame is put in place by a rename, and cannot be torn.
			if c.size == 0 || holdsFrame(data[c.size+1:]) {
				return fmt.Errorf("at byte %d: %w", c.size, err)
			}
			return nil
		}
		d := decoder{rest: payload}
		for len(d.rest) > 0 {
			serial := d.int()
			c.number = max(c.number, -serial)
			c.set(serial, slices.Clone(d.bytes()))
		}
		if err := d.finish(); err != nil {
			return fmt.Errorf("at byte %d: %w", c.size, err)
		}
		c.size += int64(frameHeader + len(payload))
	}
	return nil
}

func holdsFrame(data []byte) bool {
	for i := range data {
		if _, _, err := unframe(data[i:]); err == nil {
			return true
		}
	}
	return false
}

// commit makes changes durable, all or none.
func (s *Store) commit(changes map[int64][]byte) error {
	c := &s.checkpoint
	if c.size == 0 {
		if err := s.rewriteCheckpoint(changes); err != nil {
			return err
		}
	} else if err := s.WithReserve(func() error { return s.appendCheckpoint(c.nextFrame(changes)) }); err != nil {
		return err
	}
	for serial, record := range changes {
		c.set(serial, record)
	}
	if c.size > 3*c.live+checkpointSlack {
		s.warn(s.rewriteCheckpoint(c.records), "cannot shorten the checkpoint")
	}
	return s.failure()
}

func (s *Store) appendCheckpoint(data []byte) error {
	c := &s.checkpoint
	f, err := s.fs.Open(c.path)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.WriteAt(data, c.size); err != nil {
		if err := f.Truncate(c.size); err != nil {
			return s.fail(fmt.Errorf("cut back a failed write: %w", err))
		}
		return diskError(err)
	}
	if err := f.Sync(); err != nil {
		return s.fail(err)
	}
	c.size += int64(len(data))
	s.noteSyncedFrame()
	return nil
}

func (s *Store) rewriteCheckpoint(records map[int64][]byte) error {
	data := s.checkpoint.nextFrame(records)
	err := s.replaceFile(s.checkpoint.path, data)
	if err == nil {
		s.checkpoint.size = int64(len(data))
		s.noteSyncedFrame()
	}
	return err
}

// replaceFile is vfs.ReplaceFile, with a failed sync ending the store.
func (s *Store) replaceFile(path string, data []byte) error {
	temp := path + vfs.TempSuffix
	err := s.WithReserve(func() error { return vfs.WriteFile(s.fs, temp, data) })
	if err == nil {
		err = s.sync(temp)
	}
	if err == nil {
		err = s.fs.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(diskError(err), s.fs.RemoveAll(temp))
	}
	if err := s.fs.Sync(filepath.Dir(path)); err != nil {
		return s.fail(err)
	}
	return nil
}

// encode returns the checkpoint's record of a log, and the part of it that holds the producers.
func (s *state) encode(level format.Level) (record, producers []byte) {
	var e encoder
	e.bytes([]byte(s.id.Topic))
	e.bytes(s.id.TopicID[:])
	e.ints(int64(s.id.Partition), s.start, s.end, s.highWatermark, s.cleaning.offset, s.cleaning.horizonMs, s.cleaning.heldAt)
	e.ints(s.delay.Ms, s.delay.Due, s.stampMs, s.floor)
	written := s.epochs[:s.epochs.below(s.end)]
	e.count(len(written))
	for _, entry := range written {
		e.ints(int64(entry.epoch), entry.offset)
	}
	e.count(len(s.segments))
	for _, g := range s.segments {
		e.ints(g.base, g.end, g.size, g.maxTimestamp, g.firstTimestamp, g.createdMs, g.largestBatch, g.indexedAt, g.generation, g.index.len(), g.aborts.len())
		e.flag(g.gaps)
		e.count(len(g.damage))
		for _, d := range g.damage {
			e.ints(d.from.offset, d.from.position, d.to.offset, d.to.position)
			e.bytes([]byte(d.reason))
		}
	}
	producers = s.producers.encode()
	e.bytes(producers)
	return s.withSections(e, checkpointSections(), level), e[len(e)-len(producers):]
}

// decodeState reads a record. The segments have no files yet.
func decodeState(stored []byte) (s state, producers []byte, err error) {
	record, sections := splitSections(stored)
	d := decoder{rest: record}
	s.id.Topic = string(d.bytes())
	d.require(copy(s.id.TopicID[:], d.bytes()) == len(s.id.TopicID))
	s.id.Partition = int32(d.int())
	d.ints(&s.start, &s.end, &s.highWatermark, &s.cleaning.offset, &s.cleaning.horizonMs, &s.cleaning.heldAt)
	d.ints(&s.delay.Ms, &s.delay.Due, &s.stampMs, &s.floor)
	d.require(0 <= s.start && s.start <= s.highWatermark && s.highWatermark <= s.end && filepath.IsLocal(s.id.String()))
	for n := d.count(); n > 0 && !d.bad; n-- {
		s.epochs = append(s.epochs, epochStart{int32(d.int()), d.int()})
	}
	next := s.start
	for n := d.count(); n > 0 && !d.bad; n-- {
		g := decodeSegment(&d)
		d.require(g.base == next || len(s.segments) == 0 && g.base < next)
		s.segments, next = append(s.segments, g), g.end
	}
	d.require(next == s.end)
	producers = d.bytes()
	if err = d.finish(); err == nil {
		s.producers, err = decodeProducers(producers)
	}
	if err == nil {
		err = s.decodeSections(sections, checkpointSections())
	}
	return s, producers, err
}

func decodeSegment(d *decoder) *segment {
	g := &segment{linked: true, saved: true}
	d.ints(&g.base, &g.end, &g.size, &g.maxTimestamp, &g.firstTimestamp, &g.createdMs, &g.largestBatch, &g.indexedAt, &g.generation, &g.index.stored, &g.aborts.stored)
	g.gaps, g.syncedSize = d.int() != 0, g.size
	d.require(0 <= g.base && g.base <= g.end && g.size >= 0 && g.index.stored >= 0 && g.aborts.stored >= 0)
	for n := d.count(); n > 0 && !d.bad; n-- {
		g.damage = append(g.damage, damage{boundary{d.int(), d.int()}, boundary{d.int(), d.int()}, string(d.bytes())})
	}
	return g
}
