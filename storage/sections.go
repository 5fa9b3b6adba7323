package storage

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
)

// sectionsMarker begins a checkpoint record that has sections. A record without them begins with the length of its
// topic's name, which is never negative.
const sectionsMarker = -1

var errUnknownSection = errors.New("a later release wrote it")

// section is a part of a log's checkpoint record beyond the fields of level 1.
type section struct {
	// tag is stored, so it never changes. A reader that does not know a tag skips it if it is odd, and refuses the
	// record if it is even.
	tag    int64
	item   format.Item
	encode func(*state, *encoder) // writes nothing if the state has no need of the section
	decode func(*state, *decoder)
}

// checkpointSections lists the sections that this build knows, by tag.
func checkpointSections() []section {
	return []section{graceSection()}
}

// withSections returns the record of level 1 together with the sections that the level allows and the state needs.
func (s *state) withSections(record []byte, known []section, level format.Level) []byte {
	var sections encoder
	for _, section := range known {
		if !level.Allows(format.CheckpointSections) || !level.Allows(section.item) {
			continue
		}
		var body encoder
		section.encode(s, &body)
		if len(body) > 0 {
			sections.ints(section.tag)
			sections.bytes(body)
		}
	}
	if len(sections) == 0 {
		return record
	}
	var e encoder
	e.ints(sectionsMarker)
	e.bytes(record)
	return append(e, sections...)
}

// splitSections reverses withSections. A record that is cut off comes back empty, which no decoder takes.
func splitSections(stored []byte) (record, sections []byte) {
	d := decoder{rest: stored}
	if d.int() != sectionsMarker {
		return stored, nil
	}
	record = d.bytes()
	return record, d.rest
}

func (s *state) decodeSections(sections []byte, known []section) error {
	d := decoder{rest: sections}
	for len(d.rest) > 0 {
		tag := d.int()
		body := decoder{rest: d.bytes()}
		i := slices.IndexFunc(known, func(section section) bool { return section.tag == tag })
		switch {
		case d.bad:
		case i >= 0:
			known[i].decode(s, &body)
			d.require(body.finish() == nil)
		case tag%2 == 0:
			return fmt.Errorf("the record of %s has the required section %d: %w", s.id, tag, errUnknownSection)
		}
	}
	return d.finish()
}
