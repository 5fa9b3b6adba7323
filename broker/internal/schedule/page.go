package schedule

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pageEntries is how many entries one page of the index holds.
	pageEntries = 4096
	// minMappedBytes is the least memory that is worth a mapping of its own.
	minMappedBytes = 64 << 10
)

// page is an array that lies outside Go's heap if it is large. The collector lets garbage grow to the size of all that is live, which
// would double the cost of a pending record. This is safe because the items hold no pointer.
type page[T entry | idSlot] struct {
	items   []T
	mapping []byte // It is the memory under items, or nil if that is on the heap.
}

// newPage returns a page of zero items. It falls back on the heap if the kernel refuses another mapping.
func newPage[T entry | idSlot](items int) page[T] {
	var item T
	size := items * int(unsafe.Sizeof(item))
	if size >= minMappedBytes {
		mapping, err := mapMemory(size)
		if err == nil {
			return page[T]{items: unsafe.Slice((*T)(unsafe.Pointer(&mapping[0])), items), mapping: mapping}
		}
	}
	return page[T]{items: make([]T, items)}
}

// free ends the life of every pointer into p.
func (p page[T]) free() {
	if p.mapping != nil {
		_ = unix.Munmap(p.mapping) // A failure only leaves it mapped.
	}
}
