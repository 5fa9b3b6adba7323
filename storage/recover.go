package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// recoveryWorkers does not follow the number of cores, since after a reboot most of a worker's time is spent waiting for the disk.
	recoveryWorkers = 8
	// minLogsPerWorker gives a small store one worker, so that its operations come in the same order every time.
	minLogsPerWorker = 256
)

// recovery is the work of one Open. Nothing else uses the store yet, so outside inParallel it needs no lock, even to call a method
// that otherwise does. A crash at any point leaves a directory from which the next recovery reaches the same logs
// (TestCrashDuringRecovery).
type recovery struct {
	*Store
	listing []vfs.Entry // It is what the data directory held at the start.

	// rebuilding is true if there is no checkpoint to go by. Every log is then read in full, and every batch counts as having
	// been durable once.
	rebuilding bool
	// dropCache is true after a failed sync. The page cache may then show bytes that the disk does not have.
	dropCache bool
	// toSync holds the paths that must be durable before anything is appended.
	toSync []string
}

// recover loads the logs of a data directory that has been used before, and leaves all of them synced and checkpointed.
func (s *Store) recover(listing []vfs.Entry) error {
	r := &recovery{Store: s, listing: listing, dropCache: slices.Contains(listing, vfs.Entry{Name: failureFile})}
	if err := runSteps(s.loadReserve, r.loadCheckpoint, r.loadFrameFile, r.consumeCleanStop); err != nil {
		return err
	}

	awaitSync := r.startEarlySync()
	err := runSteps(r.restoreLogs, r.claimDirs, r.recoverLogs)
	if err := errors.Join(err, awaitSync()); err != nil {
		return err
	}
	return r.finish()
}

// startEarlySync has the disk write what a killed process left in the page cache, while the processors check the logs. It only
// shortens the sync in finish, and so names just enough paths for the file system to flush itself as a whole, if it can.
func (r *recovery) startEarlySync() (await func() error) {
	if r.previousEpoch >= 0 || r.dropCache || len(r.listing) <= minLogsPerWorker {
		return func() error { return nil }
	}

	var paths []string
	for _, entry := range r.listing {
		if _, isLog := manifest.ParseLogDir(entry.Name); isLog && entry.Dir {
			paths = append(paths, r.path(entry.Name))
		}
		if len(paths) == minLogsPerWorker {
			break
		}
	}
	done := make(chan error, 1)
	go func() { done <- r.sync(paths...) }()
	return func() error { return <-done }
}

func runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// maybeDropCache makes later reads of a file show what the disk holds.
func (r *recovery) maybeDropCache(path string) error {
	if !r.dropCache {
		return nil
	}
	file, err := r.fs.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.DropCache(), file.Close())
}

func (r *recovery) loadCheckpoint() error {
	path := r.checkpointPath()
	if !slices.Contains(r.listing, vfs.Entry{Name: manifest.CheckpointFile}) {
		r.logger.Warn().Str("file", path).Msg("the checkpoint is missing; reading every log to rebuild it")
		r.rebuilding = true
		return nil
	}

	if err := r.maybeDropCache(path); err != nil {
		return err
	}
	data, err := vfs.ReadFile(r.fs, path)
	if err != nil {
		return err
	}
	checkpoint, err := manifest.ParseCheckpoint(data)
	if err != nil {
		return manifest.CheckpointError(path, err)
	}

	stop, _ := vfs.ReadFile(r.fs, r.path(manifest.CleanStopFile)) // An error is reported by consumeCleanStop.
	if checkpoint.WentBack(r.listing, manifest.ParseCleanStop(stop)) {
		return r.discardCheckpoint(checkpoint)
	}

	r.checkpoint = checkpoint
	hasTornFrame := checkpoint.Size() < int64(len(data))
	if hasTornFrame {
		return r.truncateFile(path, checkpoint.Size())
	}
	return nil
}

// discardCheckpoint removes a checkpoint that has gone back. It would bring deleted records back, and describe segments that
// have since been replaced.
func (r *recovery) discardCheckpoint(outdated *manifest.Checkpoint) error {
	path := r.checkpointPath()
	r.logger.Error().Str("file", path).Msg("the checkpoint is damaged at its end, or is an old copy; reading every log to rebuild it")
	r.rebuilding = true
	r.checkpoint.NumberFramesAbove(outdated.LastFrame())

	// The only evidence may be the mark of a clean stop, which is about to go. An interrupted rebuild must begin again.
	if err := r.fs.RemoveAll(path); err != nil {
		return err
	}
	return r.sync(r.dir)
}

// loadFrameFile keeps the frame file with the highest number, and has the checkpoint go on from there.
func (r *recovery) loadFrameFile() error {
	for _, number := range manifest.FrameNumbers(r.listing) {
		if r.frameFile > 0 {
			if err := r.fs.RemoveAll(r.path(manifest.FrameFile(r.frameFile))); err != nil {
				return err
			}
		}
		r.frameFile = number
	}
	r.checkpoint.NumberFramesAbove(r.frameFile)
	return nil
}

// consumeCleanStop reads the mark of a clean stop, and durably removes it, so that a crash of this run does not pass for clean.
func (r *recovery) consumeCleanStop() error {
	path := r.path(manifest.CleanStopFile)
	data, err := vfs.ReadFile(r.fs, path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	r.previousEpoch = manifest.ParseCleanStop(data).BrokerEpochFor(r.checkpoint.Size())
	if err == nil && r.previousEpoch < 0 && !r.rebuilding {
		r.logger.Warn().Str("file", path).Msg("the mark of a clean stop is damaged or is not this checkpoint's; assuming a crash")
	}
	if err := r.fs.RemoveAll(path); err != nil {
		return err
	}

	// A killed process may have left its last frame only in the page cache, and recovery is about to remove files on its word.
	return r.sync(r.checkpointPath(), r.dir)
}

// restoreLogs makes a log of each record in the checkpoint, other than those whose directories have been discarded.
func (r *recovery) restoreLogs() error {
	records := r.checkpoint.Records()
	for _, entry := range r.listing {
		serial, isDiscarded := manifest.ParseDiscardedDir(entry.Name)
		if !isDiscarded || !entry.Dir {
			continue
		}
		if records[serial] != nil {
			r.discarded = append(r.discarded, serial)
			delete(records, serial)
		}
		if manifest.IsDeletedDir(entry.Name) {
			r.deletedDirs = append(r.deletedDirs, r.path(entry.Name))
		}
	}

	r.logs = make(map[topicPartition]*Log, len(records))
	return inParallel(r, slices.Collect(maps.Keys(records)), func(r *recovery, serial int64) error {
		l, err := r.restoreLog(serial, records[serial])
		if err != nil {
			return manifest.CheckpointError(r.checkpointPath(), err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.logs[topicPartitionOf(l.id)] = l
		return nil
	})
}

// restoreLog returns a log as its record describes it. It does no I/O.
func (r *recovery) restoreLog(serial int64, record []byte) (*Log, error) {
	state, err := manifest.DecodeLogState(record)
	if err != nil {
		return nil, err
	}
	producers, err := producer.Decode(state.Producers)
	if err != nil {
		return nil, err
	}

	l := r.newLog(state.ID, serial)
	l.logState = logState{
		start: state.Start, highWatermark: state.HighWatermark, end: state.End,
		epochs: state.Epochs, producers: producers, cleaning: state.Cleaner,
	}
	for _, info := range state.Segments {
		l.segments = append(l.segments, r.disk.Restore(l.dir, info))
	}
	l.synced, l.savedStart, l.savedCleaned = state.End, state.Start, state.Cleaner.Offset
	l.lastSnapshot = memorySnapshot{offset: state.End, data: state.Producers}
	return l, l.hold.Restore(state.Hold)
}

// logDir is a partition's directory, with the topic ID that it records, if any.
type logDir struct {
	id         ID
	hasTopicID bool
}

func (r *recovery) claimDirs() error {
	var dirs []*logDir
	for _, entry := range r.listing {
		if id, isLog := manifest.ParseLogDir(entry.Name); isLog && entry.Dir {
			dirs = append(dirs, &logDir{id: id})
		}
	}
	if err := inParallel(r, dirs, (*recovery).readTopicID); err != nil {
		return err
	}

	for _, dir := range dirs {
		if err := r.claimDir(dir.id, dir.hasTopicID); err != nil {
			return err
		}
	}
	return nil
}

func (r *recovery) readTopicID(dir *logDir) error {
	data, err := vfs.ReadFile(r.fs, filepath.Join(r.dir, dir.id.String(), manifest.TopicIDFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir.id.TopicID, dir.hasTopicID = manifest.ParseTopicID(data)
	return nil
}

// claimDir joins a partition's directory to its log, by the topic ID that it records.
func (r *recovery) claimDir(id ID, hasTopicID bool) error {
	l := r.logs[topicPartitionOf(id)]
	switch {
	case l == nil && hasTopicID:
		// The log is newer than the checkpoint.
		l = r.newLog(id, newSerial())
		l.dirExists = true
		r.logs[topicPartitionOf(id)] = l

	case l != nil && (!hasTopicID || manifest.IsGarbledTopicID(id.TopicID, l.id.TopicID)):
		// The file is synced with the log's first segment, so before that a power cut can take it.
		if len(l.segments) > 0 {
			path := filepath.Join(l.dir, manifest.TopicIDFile)
			r.logger.Warn().Str("file", path).Msg("the topic ID is missing or damaged; restoring it from the checkpoint")
		}
		r.warn(l.createDir(), "cannot restore a directory's topic ID")
		l.dirExists = true

	case l != nil && l.id == id:
		l.dirExists, l.dirSynced = true, len(l.segments) > 0

	default:
		return r.discardUnknownDir(id)
	}
	return nil
}

// discardUnknownDir clears away a directory that is no known topic's. A power cut soon after a partition's first write can
// leave one. If it may hold records, it is kept for the operator.
func (r *recovery) discardUnknownDir(id ID) error {
	dir := r.path(id.String())
	listing, err := r.fs.ReadDir(dir)
	if err != nil {
		return err
	}

	r.toSync = append(r.toSync, r.dir)
	if !slices.ContainsFunc(listing, func(entry vfs.Entry) bool { return entry.Name != manifest.TopicIDFile }) {
		return r.fs.RemoveAll(dir)
	}
	aside := r.path(manifest.AsideDir(id, newSerial()))
	r.logger.Warn().Str("directory", aside).Msg("set aside a partition directory without a known topic ID")
	return r.fs.Rename(dir, aside)
}

func (r *recovery) recoverLogs() error {
	return inParallel(r, r.Logs(), func(r *recovery, l *Log) error {
		if err := r.recoverLog(l); err != nil {
			return fmt.Errorf("recover %s: %w", l.id, err)
		}
		return nil
	})
}

// inParallel calls f for each item, and returns the error of the earliest that fails. The items are divided into runs, each
// with a goroutine and a copy of the recovery, so f needs a lock for all but its item and toSync. A run ends at its first error.
func inParallel[T any](r *recovery, items []T, f func(*recovery, T) error) error {
	runs := slices.Collect(slices.Chunk(items, max(minLogsPerWorker, len(items)/recoveryWorkers+1)))
	workers, errs := make([]recovery, len(runs)), make([]error, len(runs))

	var running sync.WaitGroup
	for i, run := range runs {
		workers[i] = *r
		workers[i].toSync = nil
		running.Go(func() {
			for _, item := range run {
				errs[i] = f(&workers[i], item)
				if errs[i] != nil {
					return
				}
			}
		})
	}
	running.Wait()

	for i := range workers {
		r.toSync = append(r.toSync, workers[i].toSync...)
	}
	return cmp.Or(errs...)
}

// finish makes durable all that recovery has found and changed.
func (r *recovery) finish() error {
	if err := r.sync(r.toSync...); err != nil {
		return err
	}

	// A broker with a full disk must start, or nothing could ever be deleted. The tails are synced all the same, so the old
	// checkpoint can serve for a while yet, if there is one.
	err := r.Flush()
	canWait := errors.Is(err, ErrDiskFull) && !r.rebuilding
	if err != nil && !canWait {
		return err
	}

	// A rebuild that found no log has not written a checkpoint.
	if r.checkpoint.Size() == 0 {
		if err := r.rewriteCheckpoint(nil); err != nil {
			return err
		}
	}
	return r.fs.RemoveAll(r.path(failureFile))
}
