package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Options configure a Store. The callbacks may be nil.
type Options struct {
	FS     vfs.FS
	Dir    string
	NodeID int32
	Config func() *config.Broker // the settings in effect now; called on every append
	Log    zerolog.Logger
	Clock  *clock.Clock
	// MaxOpenFiles, if set, takes the place of log.open.files.max.
	MaxOpenFiles int
	// Fatal is called once, when a sync has failed and the process must end. It
	// must not wait for the store.
	Fatal func(error)
	// OnDamage is called when damage is found after Open; Log.Damage shows what
	// Open found. OnLogStart is called when retention has moved a log's start.
	// Both run on the store's goroutine, with no lock held.
	OnDamage, OnLogStart func(*Log)
	// OnFull is called when a write of so many bytes is refused to keep the floor. It must not block.
	OnFull func(bytes int64, cause error)
	// ConfirmSettings is called before records are removed on the strength of a
	// setting. It may wait a moment, and returns false if the logs' settings may be
	// outdated: a later sweep or pass then asks again.
	ConfirmSettings func() bool
}

type logName struct {
	topic     string
	partition int32
}

// Store is a data directory and its logs. It leaves alone any name in the
// directory that it did not make.
type Store struct {
	fs                   vfs.FS
	dir                  string
	newParents           []string
	config               func() *config.Broker
	log                  zerolog.Logger
	clock                *clock.Clock
	fatal                func(error)
	onDamage, onLogStart func(*Log)
	onFull               func(int64, error)
	confirmSettings      func() bool
	lock                 io.Closer
	previousEpoch        int64
	files                *fileCache

	groups, seekBuffers, scanBuffers sync.Pool

	failed    atomic.Pointer[error]
	guards    atomic.Uint64
	unflushed atomic.Int64
	renamed   atomic.Bool // a log's directory was renamed, and that is not durable yet
	headroom  headroom
	spare     diskReserve
	// formatLevel repeats the identity's, for writers that hold a log's lock.
	formatLevel atomic.Int32

	stop, wakeUpkeep, wakeCleaner chan struct{}
	workers                       sync.WaitGroup

	upkeep     slot // held to change a log other than by appending, and guards these:
	checkpoint checkpoint
	forgotten  []int64  // serials to drop from the checkpoint
	trash      []string // directories to remove after that

	mu       sync.Mutex
	identity Identity
	logs     map[logName]*Log
	agenda   agenda
	closed   bool
}

// Open locks a data directory, formats it if it is new, and recovers its logs.
func Open(o Options) (*Store, error) {
	s, err := open(o)
	if err != nil {
		return nil, fmt.Errorf("cannot use data directory %s: %w", o.Dir, err)
	}
	s.warn(s.openReserve(), "cannot hold space back for a full disk")
	s.workers.Go(s.runUpkeep)
	s.workers.Go(s.runScrub)
	s.workers.Go(s.runCleaner)
	return s, nil
}

// open is Open without the goroutines.
func open(o Options) (*Store, error) {
	s := &Store{
		fs: o.FS, dir: filepath.Clean(o.Dir), config: o.Config, log: o.Log, onDamage: o.OnDamage, onLogStart: o.OnLogStart,
		previousEpoch: -1, files: newFileCache(o.FS, cmp.Or(o.MaxOpenFiles, o.Config().LogOpenFilesMax)),
		stop: make(chan struct{}), wakeUpkeep: make(chan struct{}, 1), wakeCleaner: make(chan struct{}, 1),
		clock: o.Clock, onFull: o.OnFull, upkeep: newSlot(), logs: map[logName]*Log{},
	}
	s.checkpoint = checkpoint{path: s.path(checkpointFile), records: map[int64][]byte{}}
	s.confirmSettings = o.ConfirmSettings
	s.spare.resizing = newSlot()
	s.groups.New = func() any { return new(group) }
	s.seekBuffers.New = func() any { return new(make([]byte, seekChunk)) }
	s.scanBuffers.New = func() any { return new(make([]byte, scanChunk)) }
	s.newParents = parentsToSync(s.fs, s.dir)
	err := s.fs.MkdirAll(s.dir)
	if err != nil {
		return nil, err
	}
	if s.lock, err = s.fs.Lock(s.dir); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("it is in use (%w)", vfs.ErrLocked)
	} else if err != nil {
		return nil, err
	}
	if err := s.load(o.NodeID); err != nil {
		return nil, errors.Join(err, s.releaseFiles())
	}
	s.fatal = o.Fatal
	return s, nil
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// PreviousBrokerEpoch returns the epoch of the last run if it stopped cleanly, or else -1.
func (s *Store) PreviousBrokerEpoch() int64 { return s.previousEpoch }

func (s *Store) newLog(id ID, serial int64) *Log {
	return &Log{store: s, id: id, dir: s.path(id.String()), gate: newSlot(), syncing: newSlot(), serial: serial, state: emptyState(id, 0)}
}

// Log returns a recovered log, or a new one, which costs no I/O until it is
// written to. A log of that name with another topic ID is set aside first. A
// log has no compaction until this call gives it its settings, and no retention until it leads.
func (s *Store) Log(id ID, cfg *config.Topic) *Log {
	name := logName{id.Topic, id.Partition}
	for {
		s.mu.Lock()
		l := s.logs[name]
		if l == nil {
			l = s.newLog(id, newSerial())
			l.closed = s.closed
			s.logs[name] = l
		}
		s.mu.Unlock()
		if l.id != id {
			err := s.SetAside(l)
			if err == nil {
				continue
			}
			if !errors.Is(err, ErrClosed) {
				_ = s.fail(fmt.Errorf("set aside an earlier topic's %s: %w", id, err))
			}
			l = s.newLog(id, 0)
			l.closed = true
		}
		l.SetConfig(cfg)
		return l
	}
}

func (s *Store) allLogs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.logs))
}

// Logs returns every log, by topic and partition.
func (s *Store) Logs() []*Log {
	logs := s.allLogs()
	slices.SortFunc(logs, func(a, b *Log) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition))
	})
	return logs
}

func (s *Store) failure() error {
	if err := s.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// fail ends the store's writing. A failed sync is never retried, because the
// kernel may have dropped the pages and would then report success.
func (s *Store) fail(cause error) error {
	err := fmt.Errorf("disk failed: %w", cause)
	if s.failed.CompareAndSwap(nil, &err) {
		_ = vfs.WriteFile(s.fs, s.path(failureFile), []byte(cause.Error()+"\n")) // if the disk still can
		if s.fatal != nil {
			s.fatal(err)
		}
	}
	return s.failure()
}

func (s *Store) sync(paths ...string) error {
	err := s.fs.Sync(paths...)
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return err // the sync was never tried
	}
	if err != nil {
		return s.fail(err)
	}
	return s.failure()
}

// warn logs a background error, unless it only says that the work was overtaken.
func (s *Store) warn(err error, what string) {
	if err != nil && s.failure() == nil && !errors.Is(err, ErrClosed) && !errors.Is(err, errRetired) && !errors.Is(err, ErrTruncated) {
		s.log.Warn().Err(err).Msg(what)
	}
}

// Close syncs and closes every log. It then marks the stop as clean, unless
// brokerEpoch is negative or the disk has failed.
func (s *Store) Close(brokerEpoch int64) error {
	s.mu.Lock()
	again := s.closed
	s.closed = true
	s.mu.Unlock()
	if again {
		return nil
	}
	close(s.stop)
	s.workers.Wait()
	for _, l := range s.allLogs() {
		l.gate.lock()
		l.mu.Lock()
		l.closed = true
		l.mu.Unlock()
		l.gate.unlock()
	}
	err := s.flush()
	s.upkeep.lock()
	defer s.upkeep.unlock()
	if err == nil && brokerEpoch >= 0 {
		err = s.replaceFile(s.path(cleanFile), encodeCleanMarker(brokerEpoch, s.checkpoint.size))
	}
	return errors.Join(err, s.releaseFiles())
}

func (s *Store) releaseFiles() error {
	for _, l := range s.allLogs() {
		s.files.retireSegments(l.segments)
	}
	return s.lock.Close()
}
