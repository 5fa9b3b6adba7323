package storage

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// unfinishedAdoptionFile is the identity until everything else is durable. Its rename is what completes an adoption.
	unfinishedAdoptionFile = manifest.IdentityFile + ".adopting"

	// maxUnindexedBytes is how much of a segment is taken in between two writes of its indexes, and so bounds their rows in memory.
	maxUnindexedBytes = 16 << 20
)

// Adoption fills a new data directory with Kafka's logs. No broker starts on the directory until Finish has returned. It is not
// safe for concurrent use, and runs no goroutine, so it takes none of the store's locks.
type Adoption struct {
	store     *Store
	unindexed int
	toSync    map[string]bool // It holds the indexes, snapshots and directories that Finish has to sync.
}

// KafkaLog is one replica in Kafka's directory.
type KafkaLog struct {
	ID ID
	// Start and HighWatermark come from Kafka's checkpoints, and are 0 where those have no entry.
	Start, HighWatermark int64
	// Segments are in the order of their offsets. Only the last may be empty.
	Segments []KafkaSegment
}

// KafkaSegment is one of Kafka's .log files.
type KafkaSegment struct {
	Base       int64
	Path       string // It is named in errors.
	ModifiedMs int64
	// Read passes all of the file to a function, in runs of whole batches whose CRCs it has checked.
	Read func(func(batches []byte) error) error
	// Link gives the file a second name. If it is nil, the file is copied.
	Link func(path string) error
}

// CheckAdoptable refuses the listing of a directory unless that is empty, or holds only what an interrupted adoption has left.
func CheckAdoptable(listing []vfs.Entry) error {
	interrupted := slices.Contains(listing, vfs.Entry{Name: unfinishedAdoptionFile})
	for _, entry := range listing {
		isAnothers := entry.Name == manifest.IdentityFile || entry.Name == kafkaIdentityFile
		if isAnothers || !interrupted && !belongsToVolume(entry) {
			return fmt.Errorf("it is not empty (it has %s); give --data a new directory", entry.Name)
		}
	}
	return nil
}

// belongsToVolume reports whether an entry is one that a new volume may have.
func belongsToVolume(entry vfs.Entry) bool {
	return entry.Name == "lost+found" || strings.HasPrefix(entry.Name, ".")
}

// BeginAdoption locks the directory, and clears away all that an interrupted adoption has left in it. The caller calls Close.
func BeginAdoption(options Options, clusterID string) (*Adoption, error) {
	s := newStore(options)
	identity := manifest.Identity{ClusterID: clusterID, NodeID: options.NodeID, FormatLevel: format.Newest}
	rand.Read(identity.DirectoryID[:])
	s.setIdentity(identity)

	newParents := parentsToSync(s.fs, s.dir)
	err := s.fs.MkdirAll(s.dir)
	if err == nil {
		s.dirLock, err = s.fs.Lock(s.dir)
	}
	if err != nil {
		return nil, err
	}

	a := &Adoption{store: s, toSync: map[string]bool{}}
	if err := a.prepareDir(newParents); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func (a *Adoption) prepareDir(newParents []string) error {
	s := a.store
	listing, err := s.fs.ReadDir(s.dir)
	if err != nil {
		return err
	}
	if err := CheckAdoptable(listing); err != nil {
		return err
	}

	for _, entry := range listing {
		if entry.Name == unfinishedAdoptionFile || belongsToVolume(entry) {
			continue
		}
		if err := s.fs.RemoveAll(s.path(entry.Name)); err != nil {
			return err
		}
	}

	// The mark is durable before any other file exists, or a repeated run would refuse the directory as somebody else's.
	mark := s.path(unfinishedAdoptionFile)
	if err := vfs.WriteFile(s.fs, mark, s.Identity().Encode()); err != nil {
		return err
	}
	if err := s.sync(append(newParents, mark, s.dir)...); err != nil {
		return err
	}
	return s.rewriteCheckpoint(nil)
}

// Identity returns what the directory's identity will be.
func (a *Adoption) Identity() manifest.Identity { return a.store.Identity() }

// Add takes in one log. It works out the indexes, the epochs and the producers' state from the batches.
func (a *Adoption) Add(source KafkaLog) error {
	if len(source.Segments) == 0 {
		return nil
	}
	l := a.store.getOrCreateLog(source.ID)
	l.logState = emptyLogState(source.Segments[0].Base)
	l.synced = l.start
	if err := l.createDir(); err != nil {
		return err
	}

	for _, from := range source.Segments {
		if err := a.addSegment(l, from, max(source.Start, source.HighWatermark)); err != nil {
			return fmt.Errorf("%s: %w", from.Path, err)
		}
	}

	if source.Start > l.end {
		return fmt.Errorf("%s starts at offset %d by Kafka's checkpoint, but ends at %d; start Kafka and stop it again",
			source.ID, source.Start, l.end)
	}
	l.start = max(l.start, source.Start)
	l.SetHighWatermark(max(l.start, source.HighWatermark))
	l.epochs.TruncateFromStart(l.start)
	l.activeSegment().ForgetTail()
	l.markDirty()
	return nil
}

func (a *Adoption) addSegment(l *Log, from KafkaSegment, highWatermark int64) error {
	if from.Base < l.end {
		return fmt.Errorf("it begins below offset %d, where the segment before it ends", l.end)
	}
	if from.Base > l.end { // Compaction has emptied the end of the segment before.
		l.activeSegment().ExtendTo(from.Base)
		l.end = from.Base
	}

	if err := a.placeFile(l, from); err != nil {
		return err
	}
	err := from.Read(func(batches []byte) error {
		if from.Link == nil {
			if err := l.writeToActiveSegment(batches); err != nil {
				return err
			}
		}
		if err := a.apply(l, batches, from.ModifiedMs); err != nil {
			return err
		}
		l.SetHighWatermark(highWatermark) // The table holds an ended transaction until it hears that the marker is committed.

		a.unindexed += len(batches)
		if a.unindexed < maxUnindexedBytes {
			return nil
		}
		return a.writeIndexes(l)
	})
	if err != nil {
		return err
	}
	return a.writeIndexes(l)
}

// placeFile starts the log's next segment, with Kafka's own file or with an empty one.
func (a *Adoption) placeFile(l *Log, from KafkaSegment) error {
	if from.Link == nil {
		return l.rollAt(from.Base)
	}

	s, path := a.store, l.path(from.Base, segment.LogSuffix)
	if err := from.Link(path); err != nil {
		return err
	}
	l.addSegmentLocked(s.disk.NewSegment(from.Base, s.files.Add(path)))
	if from.Base == 0 {
		return nil
	}
	return vfs.WriteFile(s.fs, l.path(from.Base, segment.SnapshotSuffix), l.producers.EncodeSnapshot(l.epochs.At(from.Base-1)))
}

// apply accounts for batches as of the time at which they were written. Like Kafka, it takes that from their timestamps.
func (a *Adoption) apply(l *Log, batches []byte, modifiedMs int64) error {
	nowMs := a.store.clock.NowMs()
	for len(batches) > 0 {
		b := firstBatch(batches)
		batches = batches[len(b):]

		// A batch's CRC leaves out its offset and its epoch.
		base, last := b.BaseOffset(), b.LastOffset()
		if base < l.end || last < base || last+1 < 0 || b.LeaderEpoch() < l.epochs.Latest() {
			return fmt.Errorf("%w: offset %d in epoch %d cannot follow offset %d in epoch %d",
				ErrBadBatch, base, b.LeaderEpoch(), l.end-1, l.epochs.Latest())
		}
		l.applyLocked(b, producer.MarkerOf(b, producer.NoDecision), min(writtenMs(b, modifiedMs), nowMs))
	}
	return nil
}

func writtenMs(b batch.Batch, modifiedMs int64) int64 {
	if b.MaxTimestamp() < 0 {
		return modifiedMs
	}
	return b.MaxTimestamp()
}

// expireProducers forgets the producers that Kafka had forgotten, so that memory does not grow with a log's history.
func (a *Adoption) expireProducers(l *Log) {
	l.producers.Expire(a.store.clock.NowMs() - a.store.config().ProducerIDExpiration.Milliseconds())
}

// writeIndexes moves the active segment's index rows from memory to its files. Nothing reads those before Finish has synced them, so
// unlike a checkpoint it does not keep the next read waiting for the disk.
func (a *Adoption) writeIndexes(l *Log) error {
	a.unindexed = 0
	a.expireProducers(l)
	active := l.activeSegment()
	view := active.View()
	if err := view.WriteIndexes(); err != nil {
		return err
	}
	for _, path := range view.DerivedPathsToSync() {
		a.toSync[path] = true
	}
	active.MarkCheckpointed(&view)
	return nil
}

// Finish makes the directory a broker's. Everything that the caller has added to it must be durable.
func (a *Adoption) Finish() error {
	s := a.store
	syncRest := func() error { return s.sync(append(slices.Sorted(maps.Keys(a.toSync)), s.dir)...) }
	if err := runSteps(s.Flush, s.noteKafkasStop, syncRest); err != nil {
		return err
	}
	if err := s.fs.Rename(s.path(unfinishedAdoptionFile), s.path(manifest.IdentityFile)); err != nil {
		return err
	}
	return s.sync(s.dir)
}

// Close closes the files and unlocks the directory, whether or not the adoption has finished.
func (a *Adoption) Close() error { return a.store.releaseFiles() }
