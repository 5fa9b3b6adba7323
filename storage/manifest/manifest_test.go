package manifest

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/cleaner"
	"github.com/klamm-mq/klamm/storage/epoch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func same(t testing.TB, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func sampleState() *LogState {
	damage := segment.Damage{From: segment.Boundary{Offset: 1, Position: 2}, To: segment.Boundary{Offset: 3, Position: 4}, Reason: "r"}
	return &LogState{
		ID: LogID{"t", 1, [16]byte{9}}, Start: 2, End: 4, HighWatermark: 3,
		Cleaner: cleaner.Progress{Offset: 5, NextHorizonMs: 6, HeldAt: 7},
		Hold:    HoldState{Fields: [4]int64{-1, 8, 9, 10}},
		Epochs:  epoch.History{{Epoch: 11, Offset: 1}},
		Segments: []segment.Info{{
			Base: 1, End: 4, Size: 12, MaxTimestamp: 13, FirstTimestamp: 14, CreatedMs: 15, LargestBatch: 16, IndexedAt: 17,
			Generation: 18, IndexRows: 19, AbortRows: 20, HasGaps: true, Damage: []segment.Damage{damage},
		}},
		Producers: []byte{0, 0},
	}
}

// The fields are in the order of docs/storage-format.md, and each small number is stored doubled.
func TestTheRecordOfLevel1StaysTheSame(t *testing.T) {
	state := sampleState()
	want := slices.Concat(
		[]byte{2, 't', 32}, state.ID.TopicID[:], []byte{2, 4, 8, 6, 10, 12, 14, 1, 16, 18, 20, 2, 22, 2},
		[]byte{2, 2, 8, 24, 26, 28, 30, 32, 34, 36, 38, 40, 2, 2, 2, 4, 6, 8, 2, 'r'}, []byte{4, 0, 0},
	)
	same(t, "the record", state.Encode(format.Newest), want)
	decoded, err := DecodeLogState(want)
	same(t, "what is read", []any{decoded, err}, []any{state, nil})

	state.Hold.Section = []byte{7}
	same(t, "the record with a section, at level 1", state.Encode(format.Oldest), want)
	same(t, "and at level 2", state.Encode(2), slices.Concat([]byte{1, byte(2 * len(want))}, want, []byte{42, 2, 7}))
}

func TestSectionsFollowTheLevelAndTheirTags(t *testing.T) {
	tagged := func(tag int64) []section {
		return []section{{tag, format.CheckpointSections, func(s *LogState) *[]byte { return &s.Hold.Section }}}
	}
	written := sampleState()
	plain := written.Encode(format.Oldest)
	written.Hold.Section = []byte{7}
	same(t, "at level 1", written.withSections(plain, tagged(1000), format.Oldest), plain)

	required := written.withSections(plain, tagged(1000), format.Newest)
	base, sections := splitSections(required)
	same(t, "the fields of level 1", base, plain)
	var read LogState
	same(t, "the error", read.decodeSections(sections, tagged(1000)), nil)
	same(t, "a known section", read.Hold.Section, []byte{7})

	_, err := DecodeLogState(required)
	same(t, "an unknown required section is refused", errors.Is(err, ErrUnknownSection), true)
	skippable := written.withSections(plain, tagged(1001), format.Newest)
	_, err = DecodeLogState(skippable)
	same(t, "the error for an unknown skippable section", err, nil)
	_, err = DecodeLogState(skippable[:len(skippable)-1])
	same(t, "a section that is cut off is refused", errors.Is(err, frame.ErrMalformed), true)
}

func TestOnlyTheLastFrameMayBeTorn(t *testing.T) {
	var writer Checkpoint
	first, second := writer.NextFrame(Records{1: {1}, 2: {2}}), writer.NextFrame(Records{1: nil, 2: {3}})
	whole, err := ParseCheckpoint(slices.Concat(first, second))
	same(t, "the records", []any{whole.Records(), err}, []any{Records{2: {3}}, nil})

	torn, err := ParseCheckpoint(slices.Concat(first, second[:len(second)-1]))
	same(t, "with a torn frame", []any{torn.Records(), torn.Size(), err}, []any{Records{1: {1}, 2: {2}}, int64(len(first)), nil})
	for _, damaged := range [][]byte{nil, first[1:], slices.Concat(first, second[1:], second)} {
		_, err := ParseCheckpoint(damaged)
		same(t, "damage is refused", errors.Is(err, frame.ErrMalformed), true)
	}
}

func TestACheckpointGoesBackOnlyAgainstEvidence(t *testing.T) {
	numbered, _ := ParseCheckpoint(new(Checkpoint).NextFrame(nil))
	ofFirstRelease, _ := ParseCheckpoint(frame.Encode(nil))
	synced := func(number int64) []vfs.Entry { return []vfs.Entry{{Name: FrameFile(number)}} }
	crashed := ParseCleanStop(nil)

	same(t, "at its last frame", numbered.WentBack(synced(1), crashed), false)
	same(t, "before a synced frame", numbered.WentBack(synced(2), crashed), true)
	same(t, "rewritten after a roll back", ofFirstRelease.WentBack(synced(2), CleanStop{7, ofFirstRelease.Size()}), false)
	same(t, "shorter than at the stop", ofFirstRelease.WentBack(nil, CleanStop{7, ofFirstRelease.Size() + 1}), true)
}

func FuzzCheckpoint(f *testing.F) {
	state := sampleState()
	state.Hold.Section = []byte{7}
	record := state.Encode(format.Newest)
	f.Add(record)
	f.Add(new(Checkpoint).NextFrame(Records{1: record}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, frame.Encode(data)} {
			c, err := ParseCheckpoint(file)
			if err == nil && (c.size > int64(len(file)) || c.liveBytes > c.size) {
				t.Fatalf("took %d bytes, %d of them live, from %d", c.size, c.liveBytes, len(file))
			}
		}
		if first, err := DecodeLogState(data); err == nil {
			record := first.Encode(format.Newest)
			second, err := DecodeLogState(record)
			same(t, "the error", err, nil)
			same(t, "a record survives a round trip", bytes.Equal(record, second.Encode(format.Newest)), true)
		}
	})
}

func FuzzSmallFiles(f *testing.F) {
	f.Add(Identity{ClusterID: "c", NodeID: 1, FormatLevel: 1}.Encode())
	f.Add(EncodeTopicID([16]byte{1}))
	f.Add(CleanStop{7, 12}.Encode())
	f.Add([]byte("orders-eu-12"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id, err := ParseIdentity(data); err == nil {
			same(t, "identity", id.Encode(), data)
		}
		if id, ok := ParseTopicID(data); ok {
			same(t, "topic ID", EncodeTopicID(id), data)
		}
		if stop := ParseCleanStop(data); stop.BrokerEpochFor(12) != NoBrokerEpoch {
			same(t, "a clean stop for another checkpoint", stop.BrokerEpochFor(13), int64(NoBrokerEpoch))
		}
		if _, isLog := ParseLogDir(string(data)); isLog {
			_, discarded := ParseDiscardedDir(string(data))
			same(t, "a log's name is taken for a discarded one", discarded, false)
		}
	})
}
