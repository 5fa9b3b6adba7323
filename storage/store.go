package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Options configure a Store. Every function but Config may be nil.
type Options struct {
	FS     vfs.FS
	Dir    string
	NodeID int32
	// Config returns the settings in effect now. Every append calls it.
	Config func() *config.Broker
	Log    zerolog.Logger
	Clock  *clock.Clock
	// MaxOpenFiles, if it is set, takes the place of log.open.files.max.
	MaxOpenFiles int

	// NewHold makes each log's Hold. It must not use the log yet. Without it, retention goes by the topic's settings alone.
	NewHold func(*Log, *clock.Clock, *zerolog.Logger) Hold
	// ConfirmSettings is called before records are removed on the strength of a setting. It may wait a moment. It returns
	// false if the logs' settings may be outdated, and the store then asks again later.
	ConfirmSettings func() bool

	// Fatal is called once, when a sync has failed and the process must end. It must not wait for the store.
	Fatal func(error)
	// OnDamage is called when damage is found after Open. Log.Damage shows what Open itself found. OnLogStart is called when
	// retention has moved a log's start. Both run on a goroutine of the store, with no lock held.
	OnDamage, OnLogStart func(*Log)
	// OnFull is called when a write of so many bytes is refused to keep log.free.space.floor.bytes free. It must not block.
	OnFull func(bytes int64, cause error)
}

// ioLock is a lock that may be held across I/O. Unlike a mutex, a wait for it lets the virtual clock of a test go on.
type ioLock chan struct{}

func newIOLock() ioLock  { return make(ioLock, 1) }
func (l ioLock) lock()   { l <- struct{}{} }
func (l ioLock) unlock() { <-l }

// topicPartition leaves out the topic ID, as a log's directory does. So a store has one log for each.
type topicPartition struct {
	topic     string
	partition int32
}

func topicPartitionOf(id ID) topicPartition { return topicPartition{id.Topic, id.Partition} }

// Store is a data directory and its logs. It leaves alone any name in the directory that it did not make. Its methods are
// safe for concurrent use.
type Store struct {
	// These do not change once the store is open.
	options       Options
	fs            vfs.FS
	dir           string
	logger        zerolog.Logger
	clock         *clock.Clock
	dirLock       io.Closer
	files         *filecache.Cache
	disk          *segment.Disk
	previousEpoch int64

	appendGroups sync.Pool // It holds *appendGroup.
	sharedTails  [sharedTailSlots]sharedTail
	headroom     headroom
	reserve      diskReserve

	failed    atomic.Pointer[error] // It is set by the first failed sync, for good.
	lastGuard atomic.Uint64
	// unflushedBytes counts what all logs have written since the last flush.
	unflushedBytes atomic.Int64
	// keptBytes counts the memory in which slices keep their batches.
	keptBytes atomic.Int64
	// hasUnsyncedRename is true from the rename of a log's directory until the data directory is synced.
	hasUnsyncedRename atomic.Bool
	// formatLevel repeats the identity's, so that it can be read without a lock.
	formatLevel atomic.Int32

	running                     context.Context // It ends when Close is called.
	stopWorkers                 context.CancelFunc
	workers                     sync.WaitGroup
	wakeMaintainer, wakeCleaner chan struct{}
	work                        pendingWork

	// maintenance is held to change a log other than by appending, and to write the checkpoint. It guards these fields.
	maintenance ioLock
	checkpoint  *manifest.Checkpoint
	frameFile   int64    // It is the number in the name of the checkpoint's frame file, or 0 if there is none.
	discarded   []int64  // It holds the serials of the logs that the checkpoint has yet to forget.
	deletedDirs []string // It holds the directories to remove after that.

	// mu guards the remaining fields.
	mu       sync.Mutex
	identity manifest.Identity
	logs     map[topicPartition]*Log
	closed   bool
}

// Open locks a data directory, formats it if it is new, and recovers its logs.
func Open(options Options) (*Store, error) {
	s, err := openWithoutWorkers(options)
	if err != nil {
		return nil, fmt.Errorf("cannot use data directory %s: %w", options.Dir, err)
	}

	s.warn(s.openReserve(), "cannot hold space back for a full disk")
	s.workers.Go(s.runMaintainer)
	s.workers.Go(s.runScrub)
	s.workers.Go(s.runCleaner)
	return s, nil
}

func openWithoutWorkers(options Options) (*Store, error) {
	s := newStore(options)
	newParents := parentsToSync(s.fs, s.dir)
	if err := s.fs.MkdirAll(s.dir); err != nil {
		return nil, err
	}

	var err error
	s.dirLock, err = s.fs.Lock(s.dir)
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("it is in use (%w)", vfs.ErrLocked)
	}
	if err != nil {
		return nil, err
	}

	// A sync that fails during recovery is reported by the error, and not by the callback.
	s.options.Fatal = nil
	if err := s.formatOrRecover(newParents); err != nil {
		return nil, errors.Join(err, s.releaseFiles())
	}
	s.options.Fatal = options.Fatal
	return s, nil
}

func newStore(options Options) *Store {
	s := &Store{
		options: options, fs: options.FS, dir: filepath.Clean(options.Dir), logger: options.Log, clock: options.Clock,
		previousEpoch:  manifest.NoBrokerEpoch,
		wakeMaintainer: make(chan struct{}, 1),
		wakeCleaner:    make(chan struct{}, 1),
		maintenance:    newIOLock(),
		checkpoint:     &manifest.Checkpoint{},
		logs:           map[topicPartition]*Log{},
	}
	s.files = filecache.New(s.fs, cmp.Or(options.MaxOpenFiles, s.config().LogOpenFilesMax))
	s.disk = segment.NewDisk(s.fs, s.files)
	s.running, s.stopWorkers = context.WithCancel(context.Background())
	s.reserve.resizing = newIOLock()
	s.appendGroups.New = func() any { return new(appendGroup) }
	return s
}

func (s *Store) config() *config.Broker { return s.options.Config() }

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// PreviousBrokerEpoch returns the broker epoch of the last run if that stopped cleanly, and otherwise -1.
func (s *Store) PreviousBrokerEpoch() int64 { return s.previousEpoch }

// Log returns a recovered log, or a new one, which costs no I/O until it is written to. If the store has the partition of an
// earlier topic with the same name, that is set aside first.
//
// A log is not compacted until this call gives it its settings, and has no retention until it leads.
func (s *Store) Log(id ID, cfg *config.Topic) *Log {
	l := s.getOrCreateLog(id)
	for l.id != id {
		err := s.SetAside(l)
		if err == nil {
			l = s.getOrCreateLog(id)
			continue
		}

		// The earlier topic's directory is in the way, so the caller gets a log on which everything fails.
		if !errors.Is(err, ErrClosed) {
			_ = s.fail(fmt.Errorf("set aside an earlier topic's %s: %w", id, err))
		}
		l = s.newLog(id, 0)
		l.closed = true
	}
	l.SetConfig(cfg)
	return l
}

func (s *Store) getOrCreateLog(id ID) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logs[topicPartitionOf(id)]
	if l == nil {
		l = s.newLog(id, newSerial())
		l.closed = s.closed
		s.logs[topicPartitionOf(id)] = l
	}
	return l
}

// Logs returns every log, by topic and partition.
func (s *Store) Logs() []*Log {
	// One topic's logs fit the processor's cache, and comparing them needs no names.
	logs, byTopic := s.unsortedLogs(), map[string][]*Log{}
	for _, l := range logs {
		byTopic[l.id.Topic] = append(byTopic[l.id.Topic], l)
	}

	logs = logs[:0]
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		slices.SortFunc(byTopic[topic], func(a, b *Log) int { return cmp.Compare(a.id.Partition, b.id.Partition) })
		logs = append(logs, byTopic[topic]...)
	}
	return logs
}

func (s *Store) unsortedLogs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.logs))
}

// Close syncs and closes every log. It then marks the stop as clean, unless brokerEpoch is negative or the disk has failed.
func (s *Store) Close(brokerEpoch int64) error {
	s.mu.Lock()
	alreadyClosed := s.closed
	s.closed = true
	s.mu.Unlock()
	if alreadyClosed {
		return nil
	}

	s.stopWorkers()
	s.workers.Wait()
	for _, l := range s.unsortedLogs() {
		l.appendLock.lock() // An append that is under way finishes first, so the flush covers it.
		l.markClosed()
		l.appendLock.unlock()
	}
	err := s.Flush()

	s.maintenance.lock()
	defer s.maintenance.unlock()
	if err == nil && brokerEpoch >= 0 {
		stop := manifest.CleanStop{BrokerEpoch: brokerEpoch, CheckpointSize: s.checkpoint.Size()}
		err = s.replaceFile(s.path(manifest.CleanStopFile), stop.Encode())
	}
	return errors.Join(err, s.releaseFiles())
}

func (s *Store) releaseFiles() error {
	for _, l := range s.unsortedLogs() {
		segment.Retire(l.segments...)
	}
	return s.dirLock.Close()
}
