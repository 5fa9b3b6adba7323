package cleaner

import (
	"hash/maphash"
	"math"
	"math/bits"
	"runtime"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	// BytesPerKey is the most memory that one key takes during a pass. A large table takes up to 28 of it, its spare slots
	// included, and the marks of superseded offsets take up to 16.
	BytesPerKey     = 64
	markWordsPerKey = 2

	slotsPerPage = 1024
	// maxQueued is enough reads of the table to keep the memory busy, and few enough for the cache to hold what they bring.
	maxQueued = 128
)

// keyHash stands for a key, so two keys with one hash would cost the older its last record. Chance does not do that: among
// the 2^21 keys that a pass holds by default and 2^40 older ones, the odds of any collision in 128 bits are 2^-67. Nor can a
// client aim for one, since each half has a random seed that is new in every pass, and no hash leaves the process.
// It is kept in words of 32 bits, so that a slot needs no padding.
type keyHash struct{ a, b, c, d uint32 }

func newKeyHash(high, low uint64) keyHash {
	return keyHash{uint32(high >> 32), uint32(high), uint32(low >> 32), uint32(low)}
}

// slot is a key and the offset after its newest record. That counts from keyMap.origin, and is 0 only in an empty slot.
type slot struct {
	hash keyHash
	end  uint32
}

type page [slotsPerPage]slot

// keyMap knows which records have a newer one with the same key. It is a hash table with linear probing, and not a Go map,
// because nearly every access misses the processor's cache, and only a table of our own lets those misses overlap.
type keyMap struct {
	seeds [2]maphash.Seed
	// The table is in pages, so that it can grow without being held twice. A page is nil until it is first used.
	pages, sparePages []*page
	keys              int
	origin            int64  // It is the base offset of the first batch that had a key.
	queue             []slot // It holds the records that have been added, and are not in the table yet.

	// superseded has a bit for each offset from base on, as far as the memory goes. It answers for those without a hash.
	superseded []uint64
	base       int64
}

// newKeyMap returns a map for the records from the offset base up to end.
func newKeyMap(base, end int64, maxKeys int) *keyMap {
	return &keyMap{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, pages: make([]*page, 1),
		superseded: make([]uint64, min((end-base+63)/64, int64(maxKeys)*markWordsPerKey)), base: base,
	}
}

func (m *keyMap) hash(key []byte) keyHash {
	return newKeyHash(maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key))
}

// hasRoomFor reports whether a batch keeps the map within maxKeys, and within the offsets that a slot can hold. An empty map
// has room for any batch.
func (m *keyMap) hasRoomFor(b batch.Batch, maxKeys int) bool {
	return m.keys == 0 || m.keys+int(b.Count()) <= maxKeys && b.LastOffset()-m.origin < math.MaxUint32
}

// addBatch takes in the keys of a batch, which must follow those before it, and for which there must be room.
func (m *keyMap) addBatch(b batch.Batch) error {
	if m.keys == 0 {
		m.origin = b.BaseOffset()
	}
	defer m.drainQueue()
	return b.Each(func(r batch.Record) error {
		if r.Key != nil {
			m.queue = append(m.queue, slot{m.hash(r.Key), uint32(r.Offset - m.origin + 1)})
		}
		if len(m.queue) == maxQueued {
			m.drainQueue()
		}
		return nil
	})
}

func (m *keyMap) drainQueue() {
	for 8*(m.keys+len(m.queue)) > 7*len(m.pages)*slotsPerPage {
		m.grow()
	}
	m.prefetchQueue()

	for _, added := range m.queue {
		s := m.find(added.hash)
		if s.end == 0 {
			m.keys++
		} else if word, bit := m.mark(m.origin + int64(s.end) - 1); word != nil {
			*word |= bit
		}
		*s = added
	}
	m.queue = m.queue[:0]
}

// prefetchQueue brings into the cache the slots at which the queue's searches begin. No read here depends on another, so the
// processor waits for many at once.
func (m *keyMap) prefetchQueue() {
	var sum uint32
	for i := range m.queue {
		at := m.home(m.queue[i].hash)
		if p := m.pages[at/slotsPerPage]; p != nil {
			sum += p[at%slotsPerPage].hash.a + p[(at+3)%slotsPerPage].hash.b + p[(at+6)%slotsPerPage].hash.c
		}
	}
	runtime.KeepAlive(sum) // The compiler would otherwise drop the reads.
}

// supersedes reports whether a newer record with r's key has been added.
func (m *keyMap) supersedes(r *batch.Record) bool {
	if word, bit := m.mark(r.Offset); word != nil {
		return *word&bit != 0
	}
	end := m.find(m.hash(r.Key)).end
	return end != 0 && m.origin+int64(end) > r.Offset+1
}

// mark returns an offset's place in superseded, or nil if it has none.
func (m *keyMap) mark(offset int64) (word *uint64, bit uint64) {
	i := uint64(offset - m.base) // An offset below base wraps around to far beyond the end.
	if i/64 >= uint64(len(m.superseded)) {
		return nil, 0
	}
	return &m.superseded[i/64], 1 << (i % 64)
}

// home returns the slot at which the search for a hash begins. It rises with the hash, whatever the table's size.
func (m *keyMap) home(hash keyHash) uint64 {
	at, _ := bits.Mul64(uint64(hash.a)<<32|uint64(hash.b), uint64(len(m.pages))*slotsPerPage)
	return at
}

// find returns the slot that holds a hash, or the empty one in which it belongs. An eighth of the slots is always empty.
func (m *keyMap) find(hash keyHash) *slot {
	at := m.home(hash)
	for index, from := at/slotsPerPage, at%slotsPerPage; ; index, from = (index+1)%uint64(len(m.pages)), 0 {
		if m.pages[index] == nil {
			m.pages[index] = m.emptyPage()
		}
		slots := m.pages[index][from:]
		for i := range slots {
			if s := &slots[i]; s.hash == hash || s.end == 0 {
				return s
			}
		}
	}
}

// grow adds a fifth to the table. The slots are nearly in the order of their hashes, so the new pages fill one after another,
// and each old page can serve as a new one once it is emptied.
func (m *keyMap) grow() {
	old := m.pages
	m.pages = make([]*page, len(old)+max(1, len(old)/5))
	for _, p := range old {
		if p == nil {
			continue
		}
		for i := range p {
			if p[i].end != 0 {
				*m.find(p[i].hash) = p[i]
			}
		}
		clear(p[:])
		m.sparePages = append(m.sparePages, p)
	}
}

func (m *keyMap) emptyPage() *page {
	last := len(m.sparePages) - 1
	if last < 0 {
		return new(page)
	}
	p := m.sparePages[last]
	m.sparePages = m.sparePages[:last]
	return p
}
