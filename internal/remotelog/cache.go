package remotelog

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// CacheDir is the directory, within the data directory, that holds downloaded blocks.
const CacheDir = "remote-cache"

const (
	// maxMemoryBytes bounds the manifests, pages and footers in memory. Each counts as itemBytes and twice its stored size.
	maxMemoryBytes = 16 << 20
	itemBytes      = 512
	// minBlockCost is the least that a block counts for, which bounds the number of files.
	minBlockCost = 256 << 10
	// spareBytes is what the cache leaves free above log.free.space.floor.bytes, so that it never makes a write fail.
	spareBytes = 128 << 20

	// failureMemory is how long the error of a download is given to readers before it is tried again.
	failureMemory = time.Second
	// A block that nobody has read yet stays for unreadPatience, or readers in a small cache could evict each other's for ever.
	unreadPatience = 2 * time.Second
	roomInterval   = 20 * time.Millisecond
)

// errLeftOut ends a download without an outcome, so that whoever needs the item begins another.
var errLeftOut = errors.New("the download was left out")

// Pending is the error of a call that needs something which has yet to be downloaded.
type Pending struct {
	// Done is closed when it is worth calling again.
	Done <-chan struct{}
}

func (*Pending) Error() string { return "the records are being downloaded" }

// IsPending reports whether err is a *Pending.
func IsPending(err error) bool {
	_, pending := errors.AsType[*Pending](err)
	return pending
}

// Await calls try until it is no longer pending. If ctx ends first, it returns the *Pending.
func Await(ctx context.Context, try func() error) error {
	for {
		err := try()
		pending, ok := errors.AsType[*Pending](err)
		if !ok {
			return err
		}
		select {
		case <-pending.Done:
		case <-ctx.Done():
			return err
		}
	}
}

// Reader reads partitions from a bucket, through a cache. Readers share each download, which goes on if they leave. It has no
// goroutine while nothing is downloaded. Its methods are safe for concurrent use.
type Reader struct {
	Bucket Bucket
	fs     vfs.FS
	dir    string
	config func() *config.Broker

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// lastFile numbers the blocks' files, so that an evicted one's name is never used again.
	lastFile atomic.Int64
	lastLoss atomic.Pointer[loss]
	// buffers counts those that have a holder. It rises only under mu.
	buffers atomic.Int64

	// mu guards the fields below, and those of the items.
	mu    sync.Mutex
	items map[string]*item
	// The blocks are on disk or buffered, and all else is in memory.
	memory, disk, buffered shelf
	passed                 passedBlocks
	queue                  []*item // These wait for a worker.
	running                int
	queueMoved             chan struct{} // It is closed when the queue has room again. It is nil while nobody waits for that.
	// turnedAway has, by its directory, the Log.Wake of each partition that found the queue full. It has no download of its own
	// whose end would wake it, and a share group does not look again until it is woken.
	turnedAway map[string]func()
}

// shelf holds the finished items of one kind, from the least recently used on.
type shelf struct {
	list.List
	bytes int64
}

// item is something that has been asked for. It is on a shelf once it is done.
type item struct {
	key  string
	load func(context.Context, *item) (any, error)
	wake func()
	done chan struct{}
	// then is the next block of the same download, or nil.
	then *item
	// buffer is set for a block that does not go to the disk.
	buffer *buffer
	pace   pace

	value          any
	err            error
	doneAt, usedAt time.Time
	cost           int64
	shelf          *shelf
	place          *list.Element
	// wanted is set once a reader has asked for it, and read once one has got it.
	wanted, read bool
}

// touch puts off the eviction of a finished item.
func (it *item) touch() {
	if it.place != nil {
		it.usedAt = time.Now()
		it.shelf.MoveToBack(it.place)
	}
}

type loss struct {
	err error
	at  time.Time
}

// NewReader empties dir, so that nothing which an earlier run has left is ever trusted.
func NewReader(bucket Bucket, fs vfs.FS, dir string, settings func() *config.Broker) (*Reader, error) {
	if err := fs.RemoveAll(dir); err != nil {
		return nil, fmt.Errorf("empty the cache of tiered storage: %w", err)
	}
	r := &Reader{Bucket: bucket, fs: fs, dir: dir, config: settings, items: map[string]*item{}, turnedAway: map[string]func(){}}
	r.passed.places = map[string]*list.Element{}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r, nil
}

// Close ends the downloads, and removes the cache.
func (r *Reader) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.workers.Wait()
	r.releaseBuffers(0)
	_ = r.fs.RemoveAll(r.dir) // The next start tries again.
}

// CachedBytes returns the disk space that the cache takes.
func (r *Reader) CachedBytes() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.disk.bytes
}

// Loss returns the error of the last download that found an object missing or damaged, if that was within the given time.
func (r *Reader) Loss(within time.Duration) error {
	if last := r.lastLoss.Load(); last != nil && time.Since(last.at) < within {
		return last.err
	}
	return nil
}

// get returns what load gives for key, or a *Pending. Wake, which may be nil, is called when it is worth calling again. With ahead,
// the caller does not need it yet, and it is left out unless a worker is free.
func (r *Reader) get(key string, wake func(), ahead bool, load func(context.Context, *item) (any, error)) (any, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	it := r.items[key]
	if it != nil && it.err != nil && time.Since(it.doneAt) >= failureMemory {
		r.removeLocked(it)
		it = nil
	}
	if it == nil {
		it = &item{key: key, load: load, done: make(chan struct{})}
		if err := r.startLocked(it, ahead); err != nil {
			if IsPending(err) && !ahead && wake != nil {
				r.turnedAway[path.Dir(key)] = wake
			}
			return nil, err
		}
	}
	if !ahead {
		it.wanted = true
		if wake != nil {
			it.wake = wake
		}
	}
	if it.place == nil {
		return nil, &Pending{it.done}
	}
	it.read = it.read || !ahead
	it.touch()
	return it.value, it.err
}

func (r *Reader) startLocked(it *item, ahead bool) error {
	switch {
	case r.ctx.Err() != nil:
		return errors.New("the broker is stopping")
	case r.hasFreeWorkerLocked():
		r.startWorkerLocked(it)
	case ahead || len(r.queue) >= r.config().Remote.ReaderMaxPendingTasks:
		if r.queueMoved == nil {
			r.queueMoved = make(chan struct{})
		}
		return &Pending{r.queueMoved}
	default:
		r.queue = append(r.queue, it)
	}
	r.items[it.key] = it
	return nil
}

func (r *Reader) hasFreeWorkerLocked() bool {
	return r.ctx.Err() == nil && r.running < r.config().Remote.ReaderThreads
}

func (r *Reader) startWorkerLocked(it *item) {
	r.running++
	r.workers.Go(func() { r.work(it) })
}

// work downloads an item, those that share its request, and then those in the queue.
func (r *Reader) work(it *item) {
	for it != nil {
		value, err := it.load(r.ctx, it)
		if IsLost(err) {
			r.lastLoss.Store(&loss{err, time.Now()})
		}
		r.mu.Lock()
		r.shelveLocked(it, value, err)
		next, wakes := it.then, []func(){}
		if next == nil {
			next, wakes = r.takeQueuedLocked(), r.takeTurnedAwayLocked()
		}
		if it.wake != nil {
			wakes = append(wakes, it.wake)
		}
		it.wake, it.load, it.then = nil, nil, nil
		r.mu.Unlock()

		close(it.done)
		for _, wake := range wakes {
			wake()
		}
		it = next
	}
}

// takeTurnedAwayLocked chooses one partition for the place that has come free in the queue. That one may have lost its readers, so
// it takes all once the queue is empty.
func (r *Reader) takeTurnedAwayLocked() (wakes []func()) {
	for dir, wake := range r.turnedAway {
		wakes = append(wakes, wake)
		delete(r.turnedAway, dir)
		if len(r.queue) > 0 {
			break
		}
	}
	return wakes
}

func (r *Reader) takeQueuedLocked() (next *item) {
	if r.queueMoved != nil {
		close(r.queueMoved)
		r.queueMoved = nil
	}
	if len(r.queue) == 0 {
		r.running--
		return nil
	}
	next, r.queue[0] = r.queue[0], nil
	r.queue = r.queue[1:]
	return next
}

// shelveLocked records an item's outcome. A block's cost was counted when its room was made.
func (r *Reader) shelveLocked(it *item, value any, err error) {
	if errors.Is(err, errLeftOut) {
		delete(r.items, it.key)
		return
	}
	now := time.Now()
	it.value, it.err, it.doneAt, it.usedAt = value, err, now, now
	switch b, isBlock := value.(*block); {
	case !isBlock:
		it.shelf, it.cost = &r.memory, itemBytes+2*it.cost
		r.memory.bytes += it.cost
	case b.buffer != nil:
		it.shelf = &r.buffered
	default:
		it.shelf = &r.disk
	}
	it.place = it.shelf.PushBack(it)
	for r.memory.bytes > maxMemoryBytes && r.memory.Len() > 1 {
		r.removeLocked(r.memory.Front().Value.(*item))
	}
}

func (r *Reader) removeLocked(it *item) {
	delete(r.items, it.key)
	it.shelf.Remove(it.place)
	it.shelf.bytes -= it.cost
}

// removeIfDoneLocked returns the value of the item that it has removed, or nil.
func (r *Reader) removeIfDoneLocked(key string) any {
	it := r.items[key]
	if it == nil || it.place == nil {
		return nil
	}
	r.removeLocked(it)
	return it.value
}

// discard frees what blocks take that have just been removed. Whoever has one open goes on reading it.
func (r *Reader) discard(blocks ...*block) {
	for _, b := range blocks {
		if b.buffer != nil {
			b.buffer.release()
		} else {
			_ = r.fs.RemoveAll(b.path) // A file that stays goes with the directory.
		}
	}
}

// cached returns a finished item's value, or nil.
func (r *Reader) cached(key string) any {
	r.mu.Lock()
	defer r.mu.Unlock()
	it := r.items[key]
	if it == nil || it.place == nil || it.err != nil {
		return nil
	}
	it.touch()
	return it.value
}

// supersede puts a value that was stored in so many bytes into the cache. It takes the place of the item with the old key.
func (r *Reader) supersede(oldKey, key string, value any, storedBytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeIfDoneLocked(oldKey)
	if r.items[key] == nil {
		r.items[key] = &item{key: key, cost: int64(storedBytes)}
		r.shelveLocked(r.items[key], value, nil)
	}
}

// diskLimit returns how much the cache may hold now. It is less than remote.cache.bytes on a disk that is nearly full.
func (r *Reader) diskLimit() int64 {
	cfg := r.config()
	_, free, err := r.fs.Space(r.dir)
	if err != nil {
		return cfg.Remote.CacheBytes
	}
	return min(cfg.Remote.CacheBytes, r.CachedBytes()+free-cfg.LogFreeSpaceFloorBytes-spareBytes)
}

// Trim evicts blocks until the cache is within its limit, which falls as the logs fill the disk, and frees idle buffers.
func (r *Reader) Trim() {
	r.spillBuffers()
	r.releaseBuffers(bufferPatience)
	if r.CachedBytes() > 0 {
		r.evictDownTo(r.diskLimit())
	}
}

func (r *Reader) evictDownTo(limit int64) {
	var evicted []*block
	r.mu.Lock()
	for place := r.disk.Front(); place != nil && r.disk.bytes > limit; {
		it := place.Value.(*item)
		place = place.Next()
		if it.read || time.Since(it.doneAt) >= unreadPatience {
			r.removeLocked(it)
			evicted = append(evicted, it.value.(*block))
		}
	}
	r.mu.Unlock()
	r.discard(evicted...)
}

// makeRoom counts a block that is about to be downloaded. One block always fits, so that reads go on however small the cache is.
func (r *Reader) makeRoom(ctx context.Context, it *item, cost int64, mayWait bool) error {
	for {
		limit := r.diskLimit()
		r.evictDownTo(limit - cost)
		r.mu.Lock()
		wanted := it.wanted
		fits := r.disk.bytes+cost <= limit || r.disk.bytes == 0 && wanted
		if fits {
			it.cost, r.disk.bytes = cost, r.disk.bytes+cost
		}
		r.mu.Unlock()
		switch {
		case fits:
			return nil
		case !wanted || !mayWait:
			return errLeftOut
		case !retry.Sleep(ctx, nil, roomInterval):
			return ctx.Err()
		}
	}
}

// returnRoom undoes makeRoom.
func (r *Reader) returnRoom(it *item) {
	r.mu.Lock()
	defer r.mu.Unlock()
	it.cost, r.disk.bytes = 0, r.disk.bytes-it.cost
}

// forget drops a block that is gone or damaged, so that it is downloaded again.
func (r *Reader) forget(b *block) {
	r.mu.Lock()
	it := r.items[b.key]
	isCached := it != nil && it.value == b
	if isCached {
		r.removeLocked(it)
	}
	r.mu.Unlock()
	if isCached {
		r.discard(b)
	}
}
