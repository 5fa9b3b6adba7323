package cleaner

import (
	"math/rand/v2"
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
		if m.keys != len(newest) || tableBytes > m.keys*(BytesPerKey-8*markWordsPerKey) {
			t.Fatalf("it counts %d of %d keys, in %d bytes", m.keys, len(newest), tableBytes)
		}
	}
}

func TestKeysThatShareHalfOfTheirHashStayApart(t *testing.T) {
	m := newKeyMap(0, 3*slotsPerPage, slotsPerPage)
	// The searches for the first kind all begin at the table's last slot, and wrap around.
	for i := range uint64(slotsPerPage) {
		m.queue = append(m.queue, slot{keyHash{^uint64(0), i}, int64(2*i + 1)}, slot{keyHash{i << 53, 7}, int64(2*i + 2)})
		m.drainQueue()
	}
	if m.keys != 2*slotsPerPage || slices.Max(m.superseded) != 0 {
		t.Fatalf("%d keys are left, and the marks are %x", m.keys, m.superseded)
	}
}
