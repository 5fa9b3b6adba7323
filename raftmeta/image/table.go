package image

import (
	"iter"
	"slices"
	"strings"
)

// fanout is the width of each of a table's two levels. Its 4,096 leaves hold about 25 keys each at 100,000 keys.
const fanout = 64

// table is a map whose old versions stay valid: two levels of hash buckets over sorted leaves. A change copies only the path
// to one leaf, and two versions are compared by skipping the nodes that they share. The zero table is empty, and the zero V
// means that a key is absent.
type table[V comparable] struct{ root *[fanout]*branch[V] }

type branch[V comparable] [fanout][]entry[V]

type entry[V comparable] struct {
	key   string
	value V
}

// locate returns the indexes of a key's branch and leaf. The hash is FNV-1a with no seed, so that every node iterates in the
// same order.
func locate(key string) (i, j uint32) {
	h := uint32(2166136261)
	for k := range len(key) {
		h = (h ^ uint32(key[k])) * 16777619
	}
	h ^= h >> 16
	return h % fanout, h / fanout % fanout
}

// search returns the position in a leaf at which the key is, or would be inserted.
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

// set stores value under key, and the zero value removes the key. It does not affect copies of t.
func (t *table[V]) set(key string, value V) {
	i, j := locate(key)
	var newRoot [fanout]*branch[V]
	var newBranch branch[V]
	if t.root != nil {
		newRoot = *t.root
	}
	if newRoot[i] != nil {
		newBranch = *newRoot[i]
	}

	leaf := newBranch[j]
	from, found := search(leaf, key)
	to := from
	if found {
		to++
	}
	var replacement []entry[V]
	if value != *new(V) {
		replacement = []entry[V]{{key, value}}
	}

	newBranch[j] = slices.Concat(leaf[:from], replacement, leaf[to:])
	newRoot[i] = &newBranch
	t.root = &newRoot
}

// values yields every value, in an order that depends only on the keys.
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

// leafChanges merges two sorted leaves and yields their differences. It returns false if yield asked to stop.
func leafChanges[V comparable](old, leaf []entry[V], yield func(V, V) bool) bool {
	if len(old) > 0 && len(leaf) > 0 && &old[0] == &leaf[0] {
		// A leaf is never changed in place, so the same memory means the same content.
		return true
	}

	for len(old)+len(leaf) > 0 {
		// A negative order means that the next key is only in the old leaf, and a positive one that it is only in the new.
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
