// Package filecache bounds the number of files that the logs keep open. A file is opened when it is used, and one that has
// long been idle is closed to make room. It is not a supported API.
//
// # Invariants
//
//   - A pinned file stays open. Pins may therefore take the cache past its bound, but only until they end.
//   - A retired file is never opened again, since its path may by then name another file.
//
// # Locks
//
// Every append and every fetch pins a file, so pinning an open file takes only that file's mutex. It cannot move the file in a
// shared list, and marks it instead, which gives it a second chance when its turn comes to be closed. The cache's mutex is taken
// only when files are opened or closed. It comes before a file's, and neither is held during I/O.
package filecache

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// Cache is the files of one store. It is safe for concurrent use.
type Cache struct {
	fs      vfs.FS
	maxOpen int64

	open atomic.Int64 // It counts the files that are open now.

	// mu guards queue, which holds open files in the order in which they are considered for closing. Every idle one is there.
	// A pinned one is taken out when its turn comes, and goes back when it is idle again.
	mu    sync.Mutex
	queue list.List
}

// New returns a cache that keeps at most maxOpen files open, other than pinned ones.
func New(fs vfs.FS, maxOpen int) *Cache { return &Cache{fs: fs, maxOpen: int64(maxOpen)} }

// Add returns a File that opens path when it is first pinned. It does no I/O.
func (c *Cache) Add(path string) *File { return &File{cache: c, path: path} }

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
	c.open.Add(1)
	return f
}

// HasRoomForPins reports whether the pinned files are within the bound. If they are not, the caller should not keep its
// pin for as long as a client takes to read a response.
func (c *Cache) HasRoomForPins() bool {
	if c.open.Load() <= c.maxOpen {
		return true
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.Load()-int64(c.queue.Len()) <= c.maxOpen
}

// closeSurplus closes idle files until the cache is within its bound or none is idle.
func (c *Cache) closeSurplus() {
	for c.open.Load() > c.maxOpen {
		surplus := c.takeSurplus()
		if surplus == nil {
			return
		}
		surplus.Close()
	}
}

// takeSurplus takes out the first idle file that has not been used again since it joined the queue. It returns nil if there is no
// need or no idle file.
func (c *Cache) takeSurplus() (surplus vfs.File) {
	c.mu.Lock()
	defer c.mu.Unlock()

	// Second chances end after one round, since busy files could otherwise keep this going for ever.
	for chances := c.queue.Len(); surplus == nil && c.queue.Len() > 0 && c.open.Load() > c.maxOpen; chances-- {
		f := c.queue.Front().Value.(*File)
		f.mu.Lock()
		switch {
		case f.reused && chances > 0:
			f.reused = false
			c.queue.MoveToBack(f.place)
		case f.pins > 0:
			f.leaveQueueLocked()
		default:
			surplus = f.detachLocked()
		}
		f.mu.Unlock()
	}
	return surplus
}
