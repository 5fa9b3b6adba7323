package manifest

import (
	"path/filepath"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/cleaner"
	"github.com/klamm-mq/klamm/storage/epoch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/segment"
)

// LogState is what the checkpoint records of one log. All that it describes had been synced when it was written, so a
// fault below End is damage, and one above it is a torn tail.
type LogState struct {
	ID                        LogID
	Start, End, HighWatermark int64

	Cleaner  cleaner.Progress
	Hold     HoldState
	Epochs   epoch.History  // It leaves out a last epoch that has written nothing.
	Segments []segment.Info // Each begins where the one before ends. The first may begin below Start.
	// Producers is the producer.Table at End, encoded.
	Producers []byte
}

// HoldState is the state of the log's storage.Hold, which alone knows what it means.
type HoldState struct {
	// Fields are stored at every format level.
	Fields [4]int64
	// Section is stored from format level 2 on, unless it is empty.
	Section []byte
}

// fields codes the record of format level 1. Anything new goes into a section.
func (s *LogState) fields(c *codec.Codec) {
	s.ID.fields(c)
	c.Int64s(&s.Start, &s.End, &s.HighWatermark)
	c.Int64s(&s.Cleaner.Offset, &s.Cleaner.NextHorizonMs, &s.Cleaner.HeldAt)
	for i := range s.Hold.Fields {
		c.Int64s(&s.Hold.Fields[i])
	}

	codec.List(c, &s.Epochs, func(c *codec.Codec, start *epoch.Start) {
		codec.Number(c, &start.Epoch)
		codec.Number(c, &start.Offset)
	})
	codec.List(c, &s.Segments, func(c *codec.Codec, info *segment.Info) { info.Fields(c) })
	c.Nested(&s.Producers)

	c.Require(s.offsetsAgree(), "a log's offsets contradict each other")
}

func (id *LogID) fields(c *codec.Codec) {
	codec.Text(c, &id.Topic)

	// Unlike the metadata log, the checkpoint stores an ID with its length.
	c.Require(c.Length(len(id.TopicID)) == len(id.TopicID), "a topic ID has a wrong length")
	c.ID(&id.TopicID)

	codec.Number(c, &id.Partition)
	c.Require(!c.Reading() || filepath.IsLocal(id.String()), "a log's name leads out of the data directory")
}

// offsetsAgree reports whether the bounds are in order, and the segments cover them without a gap or an overlap.
func (s *LogState) offsetsAgree() bool {
	next := s.Start
	for i, info := range s.Segments {
		beginsBelowStart := i == 0 && info.Base < s.Start
		if info.Base != next && !beginsBelowStart {
			return false
		}
		next = info.End
	}
	return next == s.End && 0 <= s.Start && s.Start <= s.HighWatermark && s.HighWatermark <= s.End
}

// Encode returns the log's record for a format level. It points s.Producers at the record's copy of those bytes, so that a
// caller who keeps both needs the memory once.
func (s *LogState) Encode(level format.Level) []byte {
	base := codec.Encode(s.fields)
	s.Producers = base[len(base)-len(s.Producers):]
	return s.withSections(base, knownSections(), level)
}

// DecodeLogState reads a record of any format level. The result shares memory with the record.
func DecodeLogState(record []byte) (*LogState, error) {
	s := &LogState{}
	base, sections := splitSections(record)
	if err := codec.Decode(base, frame.ErrMalformed, s.fields); err != nil {
		return nil, err
	}
	if err := s.decodeSections(sections, knownSections()); err != nil {
		return nil, err
	}
	return s, nil
}
