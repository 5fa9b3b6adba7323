package remotelog

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Writing a block to a file costs more than downloading and serving it together. So a block that a fast reader is about to need goes
// into a buffer, if one is to be had. Buffers lie outside Go's heap, where the garbage collector would let them cost twice their size.

const (
	// maxBufferBytes bounds all buffers together, as do remote.cache.bytes and a share of the runtime's memory limit.
	maxBufferBytes = 64 << 20
	shareOfLimit   = 8
	// bufferPatience is how long a block stays in its buffer while nobody reads it.
	bufferPatience = 30 * time.Second
)

// buffer is the memory of one block. It is never sent by sendfile, so nothing refers to its bytes once it has no holder.
type buffer struct {
	// data is nil until the first download into it, and then has maxBlockBytes.
	data []byte
	// holders counts the cache and each use of the block. It never rises from 0.
	holders atomic.Int32
	count   *atomic.Int64 // It is Reader.buffers.
}

// space returns the first size bytes. Only the download calls it.
func (b *buffer) space(size int64) (_ []byte, err error) {
	if b.data == nil {
		b.data, err = unix.Mmap(-1, 0, maxBlockBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		if err != nil {
			return nil, fmt.Errorf("get memory for a download: %w", err)
		}
	}
	return b.data[:size], nil
}

// hold reports false if the block has lost its buffer.
func (b *buffer) hold() bool {
	for n := b.holders.Load(); n > 0; n = b.holders.Load() {
		if b.holders.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (b *buffer) release() {
	if b.holders.Add(-1) > 0 {
		return
	}
	if b.data != nil {
		_ = unix.Munmap(b.data) // It fails only for memory that is not mapped.
	}
	b.count.Add(-1)
}

// takeBufferLocked returns a new buffer, or else that of a block which has been read to its end or whose reader has stopped, or nil.
func (r *Reader) takeBufferLocked() *buffer {
	taken := &buffer{count: &r.buffers}
	taken.holders.Store(1)
	// A negative argument reads the limit without changing it.
	limit := min(maxBufferBytes, r.config().Remote.CacheBytes, debug.SetMemoryLimit(-1)/shareOfLimit)
	if r.buffers.Load() < limit/maxBlockBytes {
		r.buffers.Add(1)
		return taken
	}
	for place := r.buffered.Front(); place != nil; place = place.Next() {
		it := place.Value.(*item)
		isSpare := r.passed.has(it.key) || time.Since(it.usedAt) >= unreadPatience
		if isSpare && it.buffer.holders.CompareAndSwap(1, 0) {
			r.removeLocked(it)
			taken.data = it.buffer.data
			return taken
		}
	}
	return nil
}

// releaseBuffers evicts the blocks in buffers that nobody has asked for within the given time.
func (r *Reader) releaseBuffers(idle time.Duration) {
	var evicted []*block
	r.mu.Lock()
	for r.buffered.Len() > 0 {
		it := r.buffered.Front().Value.(*item)
		if time.Since(it.usedAt) < idle {
			break
		}
		r.removeLocked(it)
		evicted = append(evicted, it.value.(*block))
	}
	r.mu.Unlock()
	r.discard(evicted...)
}
