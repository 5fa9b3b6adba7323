package vfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// Crash says how a disk's user stopped. The zero value is Kill.
type Crash struct {
	power   bool // The page cache is lost too.
	loseAll bool // Nothing that was not synced survives, whatever the seed.
	seed    uint64
}

// Kill is the end of a process: everything written is still there, and what was
// not synced can still be lost to a later power cut.
func Kill() Crash { return Crash{} }

// PowerCut keeps what was synced. The seed decides the fate of the rest: each
// directory change is kept or lost, and each file's tail is kept, lost, torn or
// partly zeroed.
func PowerCut(seed uint64) Crash { return Crash{power: true, seed: seed} }

// LoseUnsynced is the power cut that keeps only what was synced.
func LoseUnsynced() Crash { return Crash{power: true, loseAll: true} }

// Clone returns the disk as the crash would leave it, with the same capacity
// and no hook, lock or open file. The original is unaffected.
func (m *Mem) Clone(crash Crash) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := cloner{Crash: crash, rand: rand.New(rand.NewPCG(crash.seed, 0)), copies: map[*node]*node{}}
	root := c.clone(m.root)
	return &Mem{root: root, capacity: m.capacity, used: root.treeSize()}
}

func (n *node) treeSize() int64 {
	size := int64(len(n.data))
	for _, child := range n.entries {
		size += child.treeSize()
	}
	return size
}

// cloner copies a tree through a crash. It visits names in sorted order, so that a seed always gives the same disk.
type cloner struct {
	Crash
	rand   *rand.Rand
	copies map[*node]*node // A node that is listed both as it is now and as it was synced is copied once.
}

func (c *cloner) clone(n *node) *node {
	if n == nil || c.copies[n] != nil {
		return c.copies[n]
	}
	out := &node{}
	c.copies[n] = out

	switch {
	case n.entries == nil:
		// A file shares its bytes with its copy until either changes.
		n.shared = len(n.data)
		out.data, out.synced = slices.Clip(n.data), n.synced
		if c.power {
			out.data = slices.Clip(c.survivingData(n))
			out.synced = out.data
		}
		out.shared = len(out.data)
	case c.power:
		// After a power cut, whatever a directory still lists is on the disk.
		out.entries = c.cloneEntries(c.survivingEntries(n))
		out.durable = maps.Clone(out.entries)
	default:
		// After a kill, a directory is unchanged, and a later power cut can still undo what is pending.
		out.entries, out.durable = c.cloneEntries(n.entries), c.cloneEntries(n.durable)
		for _, p := range n.pending {
			out.pending = append(out.pending, entryChange{p.remove, p.add, c.clone(p.node)})
		}
	}
	return out
}

func (c *cloner) cloneEntries(entries map[string]*node) map[string]*node {
	out := make(map[string]*node, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		out[name] = c.clone(entries[name])
	}
	return out
}

// survivingEntries keeps each of a directory's pending changes with a chance of two in three, whatever became of the others.
func (c *cloner) survivingEntries(dir *node) map[string]*node {
	entries := maps.Clone(dir.durable)
	for _, change := range dir.pending {
		if c.loseAll || c.rand.IntN(3) == 0 {
			continue
		}
		// A file has one name, even if an earlier rename of it was lost.
		maps.DeleteFunc(entries, func(_ string, n *node) bool { return n == change.node })
		change.apply(entries)
	}
	return entries
}

// The things that a power cut can do to the bytes of a file that were not synced.
const (
	allLost = iota
	torn
	lastBlocksLost
	middleBlocksLost
	allKept

	outcomeCount
)

func (c *cloner) survivingData(n *node) []byte {
	if c.loseAll || bytes.Equal(n.data, n.synced) {
		return n.synced
	}

	// Only the bytes from the first change on are at risk.
	unchanged := 0
	for unchanged < min(len(n.data), len(n.synced)) && n.data[unchanged] == n.synced[unchanged] {
		unchanged++
	}
	cut := unchanged + c.rand.IntN(len(n.data)-unchanged+1)

	out := slices.Clone(n.data)
	switch c.rand.IntN(outcomeCount) {
	case allLost:
		return n.synced
	case torn:
		// The old content follows the cut, so a truncation may be lost too.
		return append(out[:cut], n.synced[min(cut, len(n.synced)):]...)
	case lastBlocksLost:
		// The new length reached the disk, and the last blocks did not.
		clear(out[max(cut, min(len(n.synced), len(out))):])
	case middleBlocksLost:
		// The blocks reached the disk out of order.
		clear(out[min(cut, max(unchanged, len(n.synced))):cut])
	case allKept:
	}
	return out
}
