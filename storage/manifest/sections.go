package manifest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/frame"
)

// From format level 2 on, a log's record can grow by tagged sections. Such a record is sectionsMarker, the record of level 1
// as a byte string, and then a tag and a byte string for each section. A log that needs no section keeps the plain form.

// sectionsMarker cannot begin a plain record, which starts with the length of its topic's name.
const sectionsMarker = -1

// ErrUnknownSection means that a record has a section which this build does not know, and must not skip.
var ErrUnknownSection = errors.New("a later release wrote it")

// section is a part of a log's record beyond the fields of level 1.
type section struct {
	// tag is stored, so it never changes. A reader that does not know a tag skips the section if the tag is odd, and refuses
	// the record if it is even.
	tag int64
	// item is the section's row in the table of format levels.
	item format.Item
	// body returns where a LogState keeps the section's bytes. An empty section is not written.
	body func(*LogState) *[]byte
}

func knownSections() []section {
	return []section{
		{tag: 21, item: format.RetentionGraceSection, body: func(s *LogState) *[]byte { return &s.Hold.Section }},
	}
}

// withSections returns the record of level 1 together with the sections that the log has and the level allows.
func (s *LogState) withSections(base []byte, known []section, level format.Level) []byte {
	sections := codec.NewWriter(nil)
	for _, section := range known {
		allowed := level.Allows(format.CheckpointSections) && level.Allows(section.item)
		if body := section.body(s); allowed && len(*body) > 0 {
			sections.Int64s(&section.tag)
			sections.Nested(body)
		}
	}
	if len(sections.Bytes()) == 0 {
		return base
	}

	record := codec.NewWriter(nil)
	codec.Number(record, new(sectionsMarker))
	record.Nested(&base)
	return append(record.Bytes(), sections.Bytes()...)
}

// splitSections reverses withSections. If the record is cut off, base comes back empty, which no decoder takes.
func splitSections(record []byte) (base, sections []byte) {
	c := codec.NewReader(record, frame.ErrMalformed)
	var first int64
	c.Int64s(&first)
	if first != sectionsMarker {
		return record, nil
	}

	c.Nested(&base)
	return base, c.Bytes()
}

func (s *LogState) decodeSections(sections []byte, known []section) error {
	c := codec.NewReader(sections, frame.ErrMalformed)
	for len(c.Bytes()) > 0 {
		var tag int64
		var body []byte
		c.Int64s(&tag)
		c.Nested(&body)
		if c.Err() != nil {
			return c.Err()
		}

		i := slices.IndexFunc(known, func(section section) bool { return section.tag == tag })
		if i >= 0 {
			*known[i].body(s) = body
		} else if tag%2 == 0 {
			return fmt.Errorf("the record of %s has the required section %d: %w", s.ID, tag, ErrUnknownSection)
		}
	}
	return nil
}
