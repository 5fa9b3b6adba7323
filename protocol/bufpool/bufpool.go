package bufpool

import (
	"math/bits"
	"runtime"
	"runtime/debug"
	"sync"
)

const (
	// The size classes are the powers of two from 512 bytes to 16 MiB.
	minShift = 9
	maxShift = 24

	// MaxPooled is the largest buffer that is reused. Larger ones are
	// allocated at their exact size and left to the garbage collector.
	MaxPooled = 1 << maxShift
)

var pools [maxShift - minShift + 1]sync.Pool

// Buffer is borrowed memory. Its holder may reslice B, or append to it.
type Buffer struct{ B []byte }

// Capacity returns the least capacity of the buffer that Get(n) returns.
func Capacity(n int) int {
	if n > MaxPooled {
		return n
	}
	return 1 << (class(n) + minShift)
}

// class returns the index in pools of the smallest size class that holds n bytes.
func class(n int) int {
	return bits.Len(uint(max(n, 1<<minShift)-1)) - minShift
}

// Get returns a buffer of length n with arbitrary contents.
func Get(n int) *Buffer {
	if n <= MaxPooled {
		if b, ok := pools[class(n)].Get().(*Buffer); ok {
			b.B = b.B[:n]
			return b
		}
	} else if int64(n) > debug.SetMemoryLimit(-1)/16 {
		// This buffer is a large part of the memory limit. The runtime would collect garbage only after allocating it, and by
		// then the process may have been killed for exceeding its container's memory.
		runtime.GC()
	}
	return &Buffer{B: make([]byte, n, Capacity(n))}
}

// Grow makes room for n more bytes after len(b.B), keeping the contents.
func (b *Buffer) Grow(n int) {
	if n <= cap(b.B)-len(b.B) {
		return
	}
	size := len(b.B) + n
	if size > MaxPooled {
		size = max(size, len(b.B)+len(b.B)/2)
	}

	// The two buffers swap their memory, so that the caller's pointer stays valid and the old memory returns to its pool.
	larger := Get(size)
	copied := copy(larger.B, b.B)
	b.B, larger.B = larger.B[:copied], b.B
	larger.Release()
}

// Release gives the memory back. Nothing may use b or its bytes afterwards.
// Releasing nil does nothing.
func (b *Buffer) Release() {
	if b == nil || cap(b.B) < 1<<minShift || cap(b.B) > MaxPooled {
		return
	}
	// An append may have left any capacity; it goes to the class that it fills.
	shift := bits.Len(uint(cap(b.B))) - 1
	b.B = b.B[: 0 : 1<<shift]
	pools[shift-minShift].Put(b)
}
