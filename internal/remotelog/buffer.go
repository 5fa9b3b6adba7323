package remotelog

import (
	"bytes"
	"fmt"
	"io"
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
	// bufferPatience is how long a block that has been read stays in its buffer for a second reader.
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

// takeBufferLocked returns a new buffer, or else that of a block which has been read to its end, or nil.
func (r *Reader) takeBufferLocked() *buffer {
	taken := &buffer{count: &r.buffers}
	taken.holders.Store(1)
	// A negative argument reads the limit without changing it.
	limit := min(maxBufferBytes, r.config().Remote.CacheBytes, debug.SetMemoryLimit(-1)/shareOfLimit)
	switch free := limit/maxBlockBytes - r.buffers.Load(); {
	case free > 0:
		r.buffers.Add(1)
		return taken
	case free < 0:
		return nil // The limit has been lowered, and buffers that go on being filled would never be given back.
	}
	for place := r.buffered.Front(); place != nil; place = place.Next() {
		it := place.Value.(*item)
		if r.passed.has(it.key) && it.buffer.holders.CompareAndSwap(1, 0) {
			r.removeLocked(it)
			taken.data = it.buffer.data
			return taken
		}
	}
	return nil
}

// spillBuffers moves the blocks of readers that have paused to the disk, which frees their buffers for others. If they were dropped, a
// consumer that reads in bursts would have most of its window downloaded again after each pause.
func (r *Reader) spillBuffers() {
	var waiting []*block
	r.mu.Lock()
	for place := r.buffered.Front(); place != nil; place = place.Next() {
		it := place.Value.(*item)
		if time.Since(it.usedAt) >= unreadPatience && !r.passed.has(it.key) && it.buffer.hold() {
			waiting = append(waiting, it.value.(*block))
		}
	}
	r.mu.Unlock()
	for _, b := range waiting {
		r.spill(b)
		b.buffer.release()
	}
}

// spill puts a file in the place of a block whose buffer the caller holds. If the disk does not take it, the block leaves the cache.
func (r *Reader) spill(b *block) {
	onDisk := &block{key: b.key, row: b.row}
	moved := &item{key: b.key}
	source := download{reader: r, object: b.key, body: io.NopCloser(bytes.NewReader(b.buffer.data[:b.row.Bytes]))}
	if source.intoFile(r.ctx, moved, onDisk) != nil {
		r.forget(b)
		return
	}

	r.mu.Lock()
	it := r.items[b.key]
	isCached := it != nil && it.value == b
	if isCached {
		r.removeLocked(it)
		r.items[b.key] = moved
		r.shelveLocked(moved, onDisk, nil)
		moved.doneAt, moved.pace = it.doneAt, it.pace // Its reader must not look as if it had kept up.
	}
	r.mu.Unlock()
	if isCached {
		r.discard(b)
	} else {
		r.returnRoom(moved)
		r.discard(onDisk)
	}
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
