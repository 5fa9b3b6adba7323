package cleaner

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"unsafe"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestTheKeyMapAgreesWithAGoMapAsItGrows(t *testing.T) {
	const keys, older, base, end = 20_000, 5_000, 5_100, 60_000
	random := rand.New(rand.NewPCG(1, 1))
	records, newest := make([]batch.Record, end), map[string]int64{}
	for offset := range int64(end) {
		records[offset] = batch.Record{Offset: offset, Key: []byte(strconv.Itoa(random.IntN(keys)))}
		if offset >= older {
			newest[string(records[offset].Key)] = offset
		}
	}

	// The first batch begins below the base, and the marks reach no offset, some of them and all of them.
	for _, maxKeys := range []int{0, 100, keys} {
		m := newKeyMap(base, end, maxKeys)
		for chunk := range slices.Chunk(records[older:], 3*maxQueued-1) {
			b := batch.Build(batch.NoProducer(), chunk)
			b.SetBaseOffset(chunk[0].Offset)
			must(t, m.addBatch(b))
		}

		for _, r := range records {
			if got := m.supersedes(&r); got != (newest[string(r.Key)] > r.Offset) {
				t.Fatalf("with marks for %d keys, offset %d is superseded: %v", maxKeys, r.Offset, got)
			}
		}
		tableBytes := (len(m.pages) + len(m.sparePages)) * int(unsafe.Sizeof(page{}))
		if m.keys != len(newest) || tableBytes > m.keys*28 {
			t.Fatalf("it counts %d of %d keys, in %d bytes", m.keys, len(newest), tableBytes)
		}
	}
}

func TestKeysThatShareHalfOfTheirHashStayApart(t *testing.T) {
	m := newKeyMap(0, 3*slotsPerPage, slotsPerPage)
	// The searches for the first kind all begin at the table's last slot, and wrap around.
	for i := range uint64(slotsPerPage) {
		m.queue = append(m.queue, slot{newKeyHash(^uint64(0), i), uint32(2*i + 1)}, slot{newKeyHash(i<<53, 7), uint32(2*i + 2)})
		m.drainQueue()
	}
	if m.keys != 2*slotsPerPage || slices.Max(m.superseded) != 0 {
		t.Fatalf("%d keys are left, and the marks are %x", m.keys, m.superseded)
	}
}

func TestTheKeyMapTakesOnlyOffsetsThatASlotCanHold(t *testing.T) {
	const first, last = 1 << 40, 1<<40 + math.MaxUint32 - 1
	at := func(offset int64) batch.Batch {
		b := batch.Build(batch.NoProducer(), []batch.Record{{Key: []byte("key")}})
		b.SetBaseOffset(offset)
		return b
	}
	m := newKeyMap(0, last+2, 10)
	for _, offset := range []int64{first, last} {
		if !m.hasRoomFor(at(offset), 10) {
			t.Fatalf("it has no room for offset %d", offset)
		}
		must(t, m.addBatch(at(offset)))
	}
	if m.hasRoomFor(at(last+1), 10) {
		t.Fatal("it has room for an offset that would wrap around")
	}

	isSuperseded := func(key string, offset int64) bool {
		return m.supersedes(&batch.Record{Key: []byte(key), Offset: offset})
	}
	if !isSuperseded("key", first) || isSuperseded("key", last) || isSuperseded("other", first-5) {
		t.Fatal("only the first record of the key should be superseded")
	}
}

func TestALargeTableLeavesTheHeapWithItsPass(t *testing.T) {
	heapBytes := func() int64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	p := &Pass{keys: newKeyMap(0, manyKeys, manyKeys)}
	for i := range uint32(manyKeys) {
		p.keys.queue = append(p.keys.queue, slot{newKeyHash(uint64(i)*0x9E3779B97F4A7C15, 0), i + 1})
		p.keys.drainQueue()
	}

	before := heapBytes()
	p.ReleaseKeys()
	if freed := before - heapBytes(); freed < manyKeys*int64(unsafe.Sizeof(slot{})) {
		t.Errorf("%d bytes were freed", freed)
	}
	runtime.KeepAlive(p)
}
