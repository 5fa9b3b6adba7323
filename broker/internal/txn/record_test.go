package txn

import (
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
)

func sampleState() state {
	return state{
		Producer: Producer{ID: 7, Epoch: 3}, previousID: 7, nextID: noID, lastEpoch: noEpoch, timeoutMs: 1000, status: ongoing,
		version: 2, partitions: []protocol.TopicPartition{partition("a", 0), partition("a", 1)}, startMs: 16, updatedMs: 17,
	}
}

func TestRecordsHaveKafkasLayout(t *testing.T) {
	if got := hex.EncodeToString(encodeKey("id")); got != "000000026964" {
		t.Errorf("key is %s", got)
	}
	// Version, producer, epoch, timeout, status; one topic with two partitions; times; tags 0 and 2.
	want := "0001 0000000000000007 0003 000003e8 01" + "02 0261 03 00000000 00000001 00" +
		"0000000000000011 0000000000000010" + "02 00 08 0000000000000007 02 02 0002"
	if got := hex.EncodeToString(appendValue(nil, sampleState())); got != strings.ReplaceAll(want, " ", "") {
		t.Errorf("value is %s", got)
	}
}

func TestUnknownRecordsAreRefused(t *testing.T) {
	if _, err := decodeKey([]byte{0, 1, 0, 0}); err == nil {
		t.Error("a key of version 1 was decoded")
	}
	good := appendValue(nil, sampleState())
	with := func(at int, b byte) []byte { v := slices.Clone(good); v[at] = b; return v }
	for name, raw := range map[string][]byte{"version": with(1, 2), "producer": with(2, 0xff), "status": with(16, 9), "cut": good[:20]} {
		if _, err := decodeValue(raw); err == nil {
			t.Errorf("a value with a bad %s was decoded", name)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(encodeKey(testID))
	f.Add(appendValue(nil, sampleState()))
	f.Add(appendValue(nil, sampleState().afterDecision(true, 20).withEpochBump(2, 8)))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if id, err := decodeKey(raw); err == nil {
			if again, err := decodeKey(encodeKey(id)); err != nil || again != id {
				t.Errorf("key %q came back as %q, %v", id, again, err)
			}
		}
		if s, err := decodeValue(raw); err == nil {
			if again, err := decodeValue(appendValue(nil, s)); err != nil || !reflect.DeepEqual(again, s) {
				t.Errorf("%+v came back as %+v, %v", s, again, err)
			}
		}
	})
}

func sampleMarkers() []replica.Marker {
	first := replica.Marker{
		TopicPartition: partition("a", 0), LeaderEpoch: 4, Decision: 9,
		ProducerID: 1, ProducerEpoch: 2, CoordinatorEpoch: 3, Commit: true, TxnVersion: 2,
	}
	markers := slices.Repeat([]replica.Marker{first}, 5)
	markers[1].Partition, markers[1].LeaderEpoch = 1, 5
	markers[2].Topic = "b"
	markers[4].Decision = 10
	return markers
}

func TestMarkersCrossTheWire(t *testing.T) {
	markers, req := sampleMarkers(), &kmsg.WriteTxnMarkersRequest{Version: writeMarkersVersion}
	if err := req.ReadFrom(EncodeMarkers(markers).AppendTo(nil)); err != nil {
		t.Fatal(err)
	}
	if got := DecodeMarkers(req, true); !slices.Equal(got, markers) || len(req.Markers) != 2 {
		t.Errorf("from a peer, in %d entries: %+v", len(req.Markers), got)
	}
	for i := range markers {
		markers[i].LeaderEpoch, markers[i].Decision = -1, -1
	}
	if got := DecodeMarkers(req, false); !slices.Equal(got, markers) {
		t.Errorf("from a client: %+v", got)
	}
}

func FuzzMarkers(f *testing.F) {
	f.Add(EncodeMarkers(sampleMarkers()).AppendTo(nil))
	f.Fuzz(func(t *testing.T, raw []byte) {
		req := &kmsg.WriteTxnMarkersRequest{Version: writeMarkersVersion}
		if req.ReadFrom(raw) != nil {
			return
		}
		markers := DecodeMarkers(req, true)
		if again := DecodeMarkers(EncodeMarkers(markers), true); !slices.Equal(again, markers) {
			t.Errorf("%+v came back as %+v", markers, again)
		}
		if resp := MarkersResponse(req, make([]error, len(markers))); len(resp.Markers) != len(req.Markers) {
			t.Errorf("%d results for %d entries", len(resp.Markers), len(req.Markers))
		}
	})
}
