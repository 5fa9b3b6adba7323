package schedule

import (
	"encoding/binary"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSweepsKeepEveryPendingEntryWithinReach(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var x index
		model := map[idHash]entry{}
		// Few homes, at both ends of the table, make long runs that wrap around.
		ids := rapid.Custom(func(t *rapid.T) idHash {
			return idHash{0: byte(rapid.IntRange(-3, 3).Draw(t, "home")), 10: rapid.ByteRange(1, 20).Draw(t, "rest")}
		})
		for offset := range int64(200) {
			e := entry{offset: offset, rank: uint32(offset), id: ids.Draw(t, "id"), flags: pending}
			e.setDue(rapid.Int64Range(0, 50).Draw(t, "due"))
			i := x.add(&e)
			x.enqueue(i)
			old, known := model[e.id]
			replaced := x.claimID(i)
			if found := replaced != nil && replaced.is(pending); found != known || found && *replaced != old {
				t.Fatalf("replaced %+v, want %+v", replaced, old)
			} else if found {
				replaced.flags = 0
			}
			model[e.id] = e
			if victim := x.at(rapid.Int32Range(0, i).Draw(t, "victim")); victim.is(pending) {
				victim.flags = 0
				delete(model, victim.id)
			}
			if offset%25 == 24 {
				x.sweep()
			}
		}
		var got, want []entry
		for e := range x.byDueTime {
			got = append(got, *e)
		}
		for _, e := range model {
			want = append(want, e)
		}
		slices.SortFunc(want, func(a, b entry) int { return int((a.dueMs()-b.dueMs())*1000 + a.offset - b.offset) })
		if !slices.Equal(got, want) || int(x.count) != len(want) || x.ids != len(want) {
			t.Fatalf("%d entries with %d IDs: %v, want %v", x.count, x.ids, got, want)
		}
	})
}

func TestALargeTableGrowsIntoPreparedMemory(t *testing.T) {
	var x index
	defer x.free()
	idOf := func(i int32) idHash { return hashID(binary.BigEndian.AppendUint32(nil, uint32(i))) }
	prepared := false
	for i := int32(0); len(x.byID.items) <= minPreparedTable; i++ {
		prepared = x.nextTable != nil
		x.claimID(x.add(&entry{offset: int64(i), id: idOf(i)}))
	}
	if !prepared || x.nextTable != nil {
		t.Errorf("a table was prepared: %t, and one is left: %t", prepared, x.nextTable != nil)
	}
	for i := int32(0); i < x.count; i += 97 {
		if e := x.newestWithID(idOf(i)); e == nil || e.offset != int64(i) {
			t.Fatalf("ID %d leads to %+v", i, e)
		}
	}
}
