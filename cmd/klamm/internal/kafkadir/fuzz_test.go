package kafkadir

import (
	"bytes"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/manifest"
)

// FuzzMetadataRecords replays a sequence of records, each of which is a byte of length and its value.
func FuzzMetadataRecords(f *testing.F) {
	for recordType := range byte(30) {
		for _, fill := range []byte{0, 1} {
			f.Add(append([]byte{99, 1, recordType, 0}, bytes.Repeat([]byte{fill}, 96)...))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m := newMetadata()
		for len(data) > 0 {
			size := min(int(data[0]), len(data)-1)
			_ = m.applyRecord(data[1 : 1+size])
			data = data[1+size:]
		}
		for entity, quota := range m.Quotas {
			if len(quota.Values) == 0 || quota.String() != entity {
				t.Errorf("the entity %s has %+v", entity, quota)
			}
		}
	})
}

func FuzzBatches(f *testing.F) {
	sound := []byte(batch.Build(batch.NoProducer(), []batch.Record{{Key: []byte{0, 11, 0, 1, 'g'}, Value: []byte{1, 20, 0, 0}}}))
	f.Add(slices.Concat(sound, sound, sound))
	f.Add(slices.Concat(sound, sound[:30]))
	f.Add(make([]byte, 100))
	f.Fuzz(func(t *testing.T, data []byte) {
		var passed []byte
		r := Reader{buffer: make([]byte, 32)} // Every batch makes it grow, and most straddle two reads.
		err := r.readFrom(bytes.NewReader(data), func(run []byte) error {
			passed = append(passed, run...)
			for len(run) > 0 {
				b, rest, err := batch.Next(run)
				if err != nil || b.CheckCRC() != nil {
					t.Fatalf("a bad batch was passed on: %x", run)
				}
				_ = newMetadata().applyFromLog(b)
				_ = b.Each(liveGroups{shareGroupMetadata: {}}.apply)
				run = rest
			}
			return nil
		})
		if !bytes.HasPrefix(data, passed) || (err == nil) != (len(passed) == len(data)) {
			t.Errorf("%d of %d bytes were passed on, with the error %v", len(passed), len(data), err)
		}
	})
}

func FuzzTextFiles(f *testing.F) {
	f.Add("0\r\n2\r\norders 0 15\r\norders 1 0\r\n")
	f.Add("version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAQ")
	f.Fuzz(func(t *testing.T, text string) {
		offsets, _ := parseOffsets(text)
		for id, offset := range offsets {
			if id.Partition < 0 || offset < 0 {
				t.Errorf("%s has the offset %d", id, offset)
			}
		}
		if id, ok := parseTopicID(text); ok {
			if again, _ := parseTopicID(string(manifest.EncodeTopicID(id))); again != id {
				t.Errorf("the ID %x comes back as %x", id, again)
			}
		}
	})
}
