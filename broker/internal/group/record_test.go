package group

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

type sample struct {
	key   recordKey
	value recordValue
	hex   string // key, then value, in the layout of Kafka's schemas
}

func samples() []sample {
	const id = "07000000000000000000000000000000"
	p0, p1 := assignor.Partition{Topic: [16]byte{7}}, assignor.Partition{Topic: [16]byte{7}, Index: 1}
	return []sample{
		{
			recordKey{kindOffset, "g", "t", 2},
			offset{offset: 5, leaderEpoch: 1, metadata: "m", commitMs: 9, expireMs: noExpiry, topicID: p0.Topic},
			"0001 000167 000174 00000002  0004 0000000000000005 00000001 026d 0000000000000009 010010" + id,
		},
		{
			recordKey{kind: kindClassicGroup, group: "g"},
			&kmsg.GroupMetadataValue{Version: 3, ProtocolType: "c", Generation: 2, CurrentStateTimestamp: 9},
			"0002 000167  0003 000163 00000002 ffff ffff 0000000000000009 00000000",
		},
		{recordKey{kind: kindGroupEpoch, group: "g"}, groupEpoch{2, 3}, "0003 000167  0000 00000002 010008 0000000000000003"},
		{
			recordKey{kindSubscription, "g", "m", 0},
			subscription{
				rack: new("r"), client: Client{"c", "h"}, topics: []string{"t"},
				rebalanceTimeoutMs: 4, classic: &classicSettings{6, protocols{{"p", []byte{9}}}},
			},
			"0005 000167 00016d  0000 00 0272 0263 0268 020274 01 00000004 00 01000c 01 00000006 02 0270 0209 00 00",
		},
		{recordKey{kind: kindTargetEpoch, group: "g"}, targetEpoch{epoch: 2}, "0006 000167  0000 00000002 00"},
		{
			recordKey{kindTargetAssignment, "g", "m", 0}, targetAssignment{p0, p1},
			"0007 000167 00016d  0000 02" + id + "03 00000000 00000001 00 00",
		},
		{
			recordKey{kindCurrentAssignment, "g", "m", 0},
			currentAssignment{3, 2, memberUnrevokedPartitions, partitionEpochs{}, partitionEpochs{p1: 2}},
			"0008 000167 00016d  0000 00000003 00000002 01 01 02" + id + "02 00000001 010005 02 00000002 00",
		},
		{
			recordKey{kindResolvedRegex, "g", "t", 0}, resolvedRegex{[]string{"t"}, 1, 2},
			"0010 000167 000174  0000 020274 0000000000000001 0000000000000002 00",
		},
	}
}

func TestRecordsHaveKafkasLayout(t *testing.T) {
	for _, s := range samples() {
		key, value := s.key.appendTo(nil), s.value.AppendTo(nil)
		if got, want := hex.EncodeToString(key)+hex.EncodeToString(value), strings.ReplaceAll(s.hex, " ", ""); got != want {
			t.Errorf("type %d:\ngot  %s\nwant %s", s.key.kind, got, want)
		}
		if got, err := decodeKey(key); err != nil || got != s.key {
			t.Errorf("type %d: key decodes to %v, %v", s.key.kind, got, err)
		}
		if got, err := decodeValue(s.key.kind, value); err != nil || !bytes.Equal(got.(recordValue).AppendTo(nil), value) {
			t.Errorf("type %d: value decodes to %v, %v", s.key.kind, got, err)
		}
		for n := range value {
			if _, err := decodeValue(s.key.kind, value[:n]); err == nil {
				t.Errorf("type %d: the first %d bytes decode", s.key.kind, n)
			}
		}
	}
}

// FuzzRecord checks that whatever decodes can be written and read again.
func FuzzRecord(f *testing.F) {
	for _, s := range samples() {
		f.Add(s.key.appendTo(nil), s.value.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, rawKey, rawValue []byte) {
		key, err := decodeKey(rawKey)
		if err != nil {
			return
		}
		if again, err := decodeKey(key.appendTo(nil)); err != nil || again != key {
			t.Fatalf("key %v comes back as %v, %v", key, again, err)
		}
		value, err := decodeValue(key.kind, rawValue)
		if err != nil {
			return
		}
		encoded := value.(recordValue).AppendTo(nil)
		again, err := decodeValue(key.kind, encoded)
		if err != nil || !bytes.Equal(again.(recordValue).AppendTo(nil), encoded) {
			t.Fatalf("value %v comes back as %v, %v", value, again, err)
		}
	})
}

// FuzzSubscription checks that the lenient reader accepts all that the full one does, with the same topics.
func FuzzSubscription(f *testing.F) {
	f.Add(cooperativeJoin("", 1, 2).Protocols[0].Metadata)
	f.Fuzz(func(t *testing.T, metadata []byte) {
		topics, ok := subscribedTopics(metadata)
		full, valid := decodeEmbeddedSubscription(metadata)
		if valid && (!ok || strings.Join(topics, ",") != strings.Join(full.Topics, ",")) {
			t.Fatalf("got %q, %v; want %q", topics, ok, full.Topics)
		}
	})
}
