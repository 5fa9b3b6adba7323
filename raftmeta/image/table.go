package image

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

const fanout = 64

// table is a persistent map: two levels of hash buckets over sorted leaves. A change copies one path, so older
// values of the table stay valid, and two versions are compared by skipping the nodes that they share.
// The zero table is empty, and the zero V means absent.
type table[V comparable] struct{ root *[fanout]*branch[V] }

type branch[V comparable] [fanout][]entry[V]

type entry[V comparable] struct {
	key   string
	value V
}

// locate uses FNV-1a, unseeded, so that every node iterates in the same order.
func locate(key string) (i, j uint32) {
	h := uint32(2166136261)
	for k := range len(key) {
		h = (h ^ uint32(key[k])) * 16777619
	}
	h ^= h >> 16
	return h % fanout, h / fanout % fanout
}

func search[V comparable](leaf []entry[V], key string) (int, bool) {
	low, high := 0, len(leaf)
	for low < high {
		if mid := (low + high) / 2; leaf[mid].key < key {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return low, low < len(leaf) && leaf[low].key == key
}

func (t table[V]) branch(i uint32) *branch[V] {
	if t.root == nil {
		return nil
	}
	return t.root[i]
}

func (b *branch[V]) leaf(j uint32) []entry[V] {
	if b == nil {
		return nil
	}
	return b[j]
}

func (t table[V]) get(key string) (value V) {
	i, j := locate(key)
	leaf := t.branch(i).leaf(j)
	if k, ok := search(leaf, key); ok {
		value = leaf[k].value
	}
	return value
}

// set stores value under key; the zero value removes the key.
func (t *table[V]) set(key string, value V) {
	i, j := locate(key)
	var root [fanout]*branch[V]
	var b branch[V]
	if t.root != nil {
		root = *t.root
	}
	if root[i] != nil {
		b = *root[i]
	}
	from, found := search(b[j], key)
	to := from
	if found {
		to++
	}
	var middle []entry[V]
	if value != *new(V) {
		middle = []entry[V]{{key, value}}
	}
	b[j] = slices.Concat(b[j][:from], middle, b[j][to:])
	root[i] = &b
	t.root = &root
}

func (t table[V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, v := range t.changes(table[V]{}) {
			if !yield(v) {
				return
			}
		}
	}
}

// changes yields (before, after) for each key whose value differs from old's.
func (t table[V]) changes(old table[V]) iter.Seq2[V, V] {
	return func(yield func(V, V) bool) {
		for i := range uint32(fanout) {
			before, after := old.branch(i), t.branch(i)
			for j := uint32(0); before != after && j < fanout; j++ {
				if !leafChanges(before.leaf(j), after.leaf(j), yield) {
					return
				}
			}
		}
	}
}

func leafChanges[V comparable](old, leaf []entry[V], yield func(V, V) bool) bool {
	if len(old) > 0 && len(leaf) > 0 && &old[0] == &leaf[0] {
		return true // a leaf is never changed in place
	}
	for len(old)+len(leaf) > 0 {
		order := len(leaf) - len(old)
		if len(old) > 0 && len(leaf) > 0 {
			order = strings.Compare(old[0].key, leaf[0].key)
		}
		var before, after V
		if order <= 0 {
			before, old = old[0].value, old[1:]
		}
		if order >= 0 {
			after, leaf = leaf[0].value, leaf[1:]
		}
		if before != after && !yield(before, after) {
			return false
		}
	}
	return true
}

// recent is a persistent set of IDs, each with optional data, that forgets the oldest first.
type recent struct {
	byID, byAge table[*memo]
	first, next uint64
	bytes       int
}

type memo struct {
	id   [16]byte
	data []byte
}

func ageKey(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

func (r *recent) get(id [16]byte) *memo { return r.byID.get(string(id[:])) }

func (r *recent) add(id [16]byte, data []byte, maxCount uint64, maxBytes int) {
	if r.get(id) != nil {
		return
	}
	m := &memo{id, data}
	r.byID.set(string(id[:]), m)
	r.byAge.set(ageKey(r.next), m)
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

func (r *recent) oldestFirst() iter.Seq[*memo] {
	return func(yield func(*memo) bool) {
		for n := r.first; n < r.next; n++ {
			if !yield(r.byAge.get(ageKey(n))) {
				return
			}
		}
	}
}
