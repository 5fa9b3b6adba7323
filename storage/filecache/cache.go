// Package filecache bounds the number of files that the logs keep open. A file is opened when it is used, and the one that
// has been idle for longest is closed to make room. It is not a supported API.
//
// # Invariants
//
//   - A pinned file stays open. Pins may therefore take the cache past its bound, but only until they end.
//   - A retired file is never opened again, since its path may by then name another file.
//
// # Locks
//
// Every append and every fetch pins a file, so the files are spread over shards, each with its own mutex. The shards share
// two counters, which change only when a file is opened or closed. No two mutexes are held at once, and none during I/O.
package filecache

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/storage/vfs"
)

const shardCount = 16

// Cache is the files of one store. It is safe for concurrent use.
type Cache struct {
	fs      vfs.FS
	maxOpen int64

	open atomic.Int64 // It counts the files that are open now.
	// opened counts the files that have ever been opened. It is the clock by which idle files are compared across shards.
	opened    atomic.Int64
	nextShard atomic.Uint32

	shards [shardCount]shard
}

// shard guards some of the cache's files.
type shard struct {
	_ [64]byte // This keeps each mutex on a cache line of its own.

	cache *Cache

	mu     sync.Mutex
	pinned int64 // It counts the files that have a pin.
	// idle is the head of a ring of the open files that may be closed. idle.newer is the oldest, and idle.older the newest.
	idle File
}

// New returns a cache that keeps at most maxOpen files open, other than pinned ones.
func New(fs vfs.FS, maxOpen int) *Cache {
	c := &Cache{fs: fs, maxOpen: int64(maxOpen)}
	for i := range c.shards {
		s := &c.shards[i]
		s.cache = c
		s.idle.newer, s.idle.older = &s.idle, &s.idle
	}
	return c
}

// Add returns a File that opens path when it is first pinned. It does no I/O.
func (c *Cache) Add(path string) *File {
	return &File{shard: &c.shards[c.nextShard.Add(1)%shardCount], path: path}
}

// Adopt takes over a file that the caller has opened under path. It may close another to make room.
func (c *Cache) Adopt(path string, file vfs.File) *File {
	f := c.AdoptBeforeRename(path, file)
	f.Renamed()
	return f
}

// AdoptBeforeRename takes over an open file that has yet to be renamed to path. The cache could not open it again, and so
// keeps it open until File.Renamed. It does no I/O.
func (c *Cache) AdoptBeforeRename(path string, file vfs.File) *File {
	f := c.Add(path)
	f.file, f.awaitsRename = file, true
	c.countOpened()
	return f
}

func (c *Cache) countOpened() {
	c.open.Add(1)
	c.opened.Add(1)
}

// HasRoomForPins reports whether the pinned files are within the bound. If they are not, the caller should not keep its
// pin for as long as a client takes to read a response.
func (c *Cache) HasRoomForPins() bool {
	if c.open.Load() <= c.maxOpen {
		return true
	}

	var pinned int64
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		pinned += s.pinned
		s.mu.Unlock()
	}
	return pinned <= c.maxOpen
}

// closeSurplus closes idle files, the oldest first, until the cache is within its bound or none is idle.
func (c *Cache) closeSurplus() {
	for c.open.Load() > c.maxOpen {
		s := c.shardWithOldestIdleFile()
		if s == nil {
			return
		}

		// Another goroutine may have taken that file since, and the shard's next will do as well.
		var surplus vfs.File
		s.mu.Lock()
		if oldest := s.idle.newer; oldest != &s.idle {
			surplus = oldest.detachLocked()
		}
		s.mu.Unlock()

		if surplus != nil {
			surplus.Close()
		}
	}
}

func (c *Cache) shardWithOldestIdleFile() *shard {
	var found *shard
	idleSince := int64(math.MaxInt64)
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		if oldest := s.idle.newer; oldest != &s.idle && oldest.idleSince < idleSince {
			found, idleSince = s, oldest.idleSince
		}
		s.mu.Unlock()
	}
	return found
}
