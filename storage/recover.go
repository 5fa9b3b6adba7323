package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// recovery is the work of one Open.
type recovery struct {
	*Store
	rebuild   bool     // there is no checkpoint, so every batch counts as once durable
	dropCache bool     // a sync failed, so the page cache may show what the disk lacks
	changed   []string // to sync before anything is appended
}

func (s *Store) load(nodeID int32) error {
	entries, err := s.fs.ReadDir(s.dir)
	if err != nil {
		return err
	}
	if formatted, err := s.loadIdentity(nodeID, entries); formatted || err != nil {
		return err
	}
	if err := s.loadReserve(); err != nil {
		return err
	}
	r := recovery{Store: s, dropCache: slices.Contains(entries, vfs.Entry{Name: failureFile})}
	for _, step := range []func([]vfs.Entry) error{r.loadFrameNumber, r.loadCheckpoint, r.takeCleanMarker, r.restoreLogs, r.recoverLogs} {
		if err := step(entries); err != nil {
			return err
		}
	}
	if err := s.sync(r.changed...); err != nil {
		return err
	}
	// On a full disk the tails are synced all the same, and the rest can wait.
	if err := s.flush(); err != nil && (r.rebuild || !errors.Is(err, ErrDiskFull)) {
		return err
	}
	if s.checkpoint.size == 0 {
		if err := s.rewriteCheckpoint(nil); err != nil {
			return err
		}
	}
	return s.fs.RemoveAll(s.path(failureFile))
}

func (r *recovery) forgetCached(path string) error {
	if !r.dropCache {
		return nil
	}
	f, err := r.fs.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.DropCache(), f.Close())
}

func (r *recovery) loadCheckpoint(entries []vfs.Entry) error {
	c := &r.checkpoint
	if r.rebuild = !slices.Contains(entries, vfs.Entry{Name: checkpointFile}); r.rebuild {
		r.log.Warn().Str("file", c.path).Msg("the checkpoint is missing; reading every log to rebuild it")
		return nil
	}
	if err := r.forgetCached(c.path); err != nil {
		return err
	}
	data, err := vfs.ReadFile(r.fs, c.path)
	if err != nil {
		return err
	}
	if err := c.load(data); err != nil {
		return damagedCheckpoint(c.path, err)
	}
	marker, _ := vfs.ReadFile(r.fs, r.path(cleanFile)) // takeCleanMarker reports an error
	if c.wentBack(entries, marker) {
		r.log.Error().Str("file", c.path).Msg("the checkpoint is damaged at its end, or is an old copy; reading every log to rebuild it")
		r.rebuild = true
		*c = checkpoint{path: c.path, records: map[int64][]byte{}, number: c.number, named: c.named}
		// The evidence may be the mark of a clean stop, which is about to go. An interrupted rebuild must begin again.
		if err := r.fs.RemoveAll(c.path); err != nil {
			return err
		}
		return r.sync(r.dir)
	}
	if c.size < int64(len(data)) {
		return r.truncateFile(c.path, c.size)
	}
	return nil
}

func damagedCheckpoint(path string, cause error) error {
	if errors.Is(cause, errUnknownSection) {
		return fmt.Errorf("%s: %w", path, cause)
	}
	return fmt.Errorf("%s is damaged (%w); remove it to have it rebuilt from the logs", path, cause)
}

// takeCleanMarker also makes durable what a killed process left in the page
// cache, since recovery is about to act on it.
func (r *recovery) takeCleanMarker([]vfs.Entry) error {
	data, err := vfs.ReadFile(r.fs, r.path(cleanFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.previousEpoch = parseCleanMarker(data, r.checkpoint.size)
	if err == nil && r.previousEpoch < 0 && !r.rebuild {
		r.log.Warn().Str("file", r.path(cleanFile)).Msg("the mark of a clean stop is damaged or is not this checkpoint's; assuming a crash")
	}
	if err := r.fs.RemoveAll(r.path(cleanFile)); err != nil {
		return err
	}
	return r.sync(r.checkpoint.path, r.dir)
}

// restoreLogs makes a log of each record of the checkpoint, other than those
// whose directories were discarded.
func (r *recovery) restoreLogs(entries []vfs.Entry) error {
	records := maps.Clone(r.checkpoint.records)
	for _, e := range entries {
		serial, ok := parseDiscardedName(e.Name)
		if !ok || !e.Dir {
			continue
		}
		if records[serial] != nil {
			r.forgotten = append(r.forgotten, serial)
			delete(records, serial)
		}
		if strings.HasSuffix(e.Name, trashSuffix) {
			r.trash = append(r.trash, r.path(e.Name))
		}
	}
	for serial, record := range records {
		saved, producers, err := decodeState(record)
		if err != nil {
			return damagedCheckpoint(r.checkpoint.path, err)
		}
		l := r.newLog(saved.id, serial)
		l.state, l.snapshots[0] = saved, snapshot{saved.end, producers}
		l.synced, l.savedStart, l.savedCleaned = l.end, l.start, l.cleaning.offset
		for _, s := range l.segments {
			s.file = &cachedFile{path: l.path(s.base, logSuffix)}
			if s.index.stored > 0 {
				s.index.file = &cachedFile{path: l.path(s.base, indexSuffix)}
			}
			if s.aborts.stored > 0 {
				s.aborts.file = &cachedFile{path: l.path(s.base, abortSuffix)}
				s.abortsInherited = true
			}
		}
		r.logs[logName{l.id.Topic, l.id.Partition}] = l
	}
	return nil
}

func (r *recovery) recoverLogs(entries []vfs.Entry) error {
	for _, e := range entries {
		if id, ok := parseLogName(e.Name); ok && e.Dir {
			if err := r.claimDir(id); err != nil {
				return err
			}
		}
	}
	for _, l := range r.Logs() {
		if err := r.recoverLog(l); err != nil {
			return fmt.Errorf("recover %s: %w", l.id, err)
		}
	}
	return nil
}

// claimDir joins a partition directory to its log, by the topic ID that it records.
func (r *recovery) claimDir(id ID) error {
	name, dir := logName{id.Topic, id.Partition}, r.path(id.String())
	path := filepath.Join(dir, metadataFile)
	data, err := vfs.ReadFile(r.fs, path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var labelled bool
	id.TopicID, labelled = parseMetadata(data)
	l := r.logs[name]
	switch {
	case l == nil && labelled:
		l = r.newLog(id, newSerial())
		l.created = true
		r.logs[name] = l
	case l != nil && (!labelled || isGarbled(id.TopicID, l.id.TopicID)):
		if len(l.segments) > 0 {
			r.log.Warn().Str("file", path).Msg("the topic ID is missing or damaged; restoring it from the checkpoint")
		}
		r.warn(l.createDir(), "cannot restore a directory's topic ID")
		l.created = true
	case l != nil && l.id == id:
		l.created, l.linked = true, len(l.segments) > 0
	default:
		return r.discardUnknown(id, dir)
	}
	return nil
}

// isGarbled reports whether one character of a topic ID has changed. IDs are random, so no other topic's is that close.
func isGarbled(found, want [16]byte) bool {
	foundText, wantText, differences := formatUUID(found), formatUUID(want), 0
	for i := range wantText {
		if foundText[i] != wantText[i] {
			differences++
		}
	}
	return differences == 1
}

// discardUnknown clears away a directory that is no known topic's. A power cut
// soon after a partition's first write leaves one.
func (r *recovery) discardUnknown(id ID, dir string) error {
	files, err := r.fs.ReadDir(dir)
	if err != nil {
		return err
	}
	r.changed = append(r.changed, r.dir)
	if !slices.ContainsFunc(files, func(e vfs.Entry) bool { return e.Name != metadataFile }) {
		return r.fs.RemoveAll(dir)
	}
	aside := r.path(asideName(id, newSerial()))
	r.log.Warn().Str("directory", aside).Msg("set aside a partition directory without a known topic ID")
	return r.fs.Rename(dir, aside)
}
