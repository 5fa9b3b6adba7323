package image

import (
	"encoding/binary"
	"iter"
)

// recent is a bounded set of IDs, each with optional data, that forgets the oldest first. Like a table, it can be copied by
// value, and a change to the copy leaves the original as it was.
type recent struct {
	byID, byAge table[*recentEntry]
	// Entries are numbered as they are added. Those from first up to, but not including, next are present.
	first, next uint64
	bytes       int // the total length of the entries' data
}

type recentEntry struct {
	id   [16]byte
	data []byte
}

// ageKey returns the key in byAge of the entry with this number.
func ageKey(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

func (r *recent) get(id [16]byte) *recentEntry { return r.byID.get(string(id[:])) }

// add does nothing if the ID is present. Otherwise it adds it, and forgets the oldest entries until both bounds hold.
func (r *recent) add(id [16]byte, data []byte, maxCount uint64, maxBytes int) {
	if r.get(id) != nil {
		return
	}
	entry := &recentEntry{id, data}
	r.byID.set(string(id[:]), entry)
	r.byAge.set(ageKey(r.next), entry)
	r.next++
	r.bytes += len(data)

	for r.next-r.first > maxCount || r.bytes > maxBytes {
		oldest := r.byAge.get(ageKey(r.first))
		r.byID.set(string(oldest.id[:]), nil)
		r.byAge.set(ageKey(r.first), nil)
		r.first++
		r.bytes -= len(oldest.data)
	}
}

func (r *recent) oldestFirst() iter.Seq[*recentEntry] {
	return func(yield func(*recentEntry) bool) {
		for n := r.first; n < r.next; n++ {
			if !yield(r.byAge.get(ageKey(n))) {
				return
			}
		}
	}
}
