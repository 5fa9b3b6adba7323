package storage

import (
	"sync"

	"github.com/klamm-mq/klamm/storage/segment"
)

// Readers that keep up with a partition all ask for the same few bytes just after they were written. The first reads them from
// the file, and leaves a copy for the others. The copies live in a fixed table, so that a partition owns no buffer.

const (
	sharedTailSlots = 256
	maxSharedBytes  = 8 << 10
)

// tailKey names bytes that never change: only a truncation puts others in the same place of the same segment.
type tailKey struct {
	segment     *segment.Segment
	from, to    int64
	truncations uint64
}

// sharedTail is one slot of the table. It holds the range that was put there last.
type sharedTail struct {
	mu    sync.Mutex
	key   tailKey
	bytes []byte
}

// sharedTail returns the slot for the slice's bytes, and their key. The place in the log chooses the slot, so that readers who
// are a few batches apart do not displace each other's bytes.
func (s *Slice) sharedTail() (*sharedTail, tailKey) {
	id := &s.log.id
	slot := uint64(id.TopicID[0]) + 31*uint64(id.Partition) + uint64(s.from.Offset)
	return &s.log.store.sharedTails[slot%sharedTailSlots], tailKey{s.segment, s.from.Position, s.to.Position, s.truncations}
}

// copyTo fills p and returns true if the slot has the bytes of that key.
func (t *sharedTail) copyTo(p []byte, key tailKey) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.key != key {
		return false
	}
	copy(p, t.bytes)
	return true
}

func (t *sharedTail) put(p []byte, key tailKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.key, t.bytes = key, append(t.bytes[:0], p...)
}
