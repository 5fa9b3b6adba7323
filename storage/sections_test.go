package storage

import (
	"errors"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func TestSectionsFollowTheLevelAndTheirTags(t *testing.T) {
	floorAs := func(tag int64) []section {
		return []section{{
			tag: tag, item: format.CheckpointSections,
			encode: func(s *state, e *encoder) { e.ints(s.floor) },
			decode: func(s *state, d *decoder) { s.floor = d.int() },
		}}
	}
	written := emptyState(ID{Topic: "t"}, 0)
	plain, _ := written.encode(format.Oldest)
	written.floor = 7
	alike(t, "at level 1", written.withSections(plain, floorAs(1000), format.Oldest), plain)

	required := written.withSections(plain, floorAs(1000), format.Newest)
	record, sections := splitSections(required)
	alike(t, "the fields of level 1", record, plain)
	var read state
	must(t, read.decodeSections(sections, floorAs(1000)))
	equal(t, "a known section", read.floor, 7)

	_, _, err := decodeState(required)
	equal(t, "an unknown required section is refused", errors.Is(err, errUnknownSection), true)
	skippable := written.withSections(plain, floorAs(1001), format.Newest)
	_, _, err = decodeState(skippable)
	must(t, err)
	_, _, err = decodeState(skippable[:len(skippable)-1])
	equal(t, "a section that is cut off is refused", errors.Is(err, errMalformed), true)
}

func TestFormatLevelIsRaisedDurablyAndNeverLowered(t *testing.T) {
	o := newRig(t).options()
	o.FS = vfs.NewMem()
	s, err := Open(o)
	must(t, err)
	equal(t, "a new directory's level", s.FormatLevel(), format.Oldest)
	must(t, s.RaiseFormatLevel(2))
	must(t, s.RaiseFormatLevel(1))
	must(t, s.SetClusterID("c"))
	must(t, s.Close(-1))

	meta, err := vfs.ReadFile(o.FS, s.path(identityFile))
	must(t, err)
	equal(t, "the first line names the level", strings.HasPrefix(string(meta), "format.version=2\n"), true)
	s, err = Open(o)
	must(t, err)
	equal(t, "the level after a restart", s.FormatLevel(), 2)
	must(t, s.Close(-1))
}
