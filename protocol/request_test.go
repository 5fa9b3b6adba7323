package protocol

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func frameOf(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, 7)
}

// fill draws a value for every field of a kmsg message, and unknown tags if asked.
func fill(t *rapid.T, v reflect.Value, tags bool) {
	switch p := v.Addr().Interface().(type) {
	case *kmsg.Tags:
		if tags && rapid.Bool().Draw(t, "tagged") {
			p.Set(rapid.Uint32Range(10, 1<<20).Draw(t, "tag"), make([]byte, rapid.IntRange(0, 200).Draw(t, "size")))
		}
	case *[]byte:
		*p = append([]byte{}, rapid.StringN(0, 200, -1).Draw(t, "bytes")...)
	case *[16]byte:
		p[15] = rapid.Byte().Draw(t, "id")
	case *string:
		*p = rapid.StringN(0, 5, -1).Draw(t, "string")
	case **string:
		*p = rapid.Ptr(rapid.StringN(0, 5, -1), true).Draw(t, "nullable")
	case *int16, *int32, *int64:
		v.SetInt(rapid.SampledFrom([]int64{-1, -1, 0, 5, 300}).Draw(t, "int"))
	default:
		if v.Kind() == reflect.Struct {
			for i := range v.NumField() {
				fill(t, v.Field(i), tags)
			}
		} else if n := rapid.IntRange(-1, 3).Draw(t, "length"); n >= 0 {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
			for i := range n {
				fill(t, v.Index(i), tags)
			}
		}
	}
}

func TestEveryRequestDecodes(t *testing.T) {
	for key := range int16(kmsg.MaxKey + 1) {
		req := kmsg.RequestForKey(key)
		if req == nil || key == int16(kmsg.ControlledShutdown) { // Its v0 header is older than any that is served.
			continue
		}
		for version := range req.MaxVersion() + 1 {
			req.SetVersion(version)
			clientID, got, err := DecodeRequest(frameOf(req))
			if key == int16(kmsg.Produce) && version < produceMinVersion {
				if err == nil {
					t.Errorf("Produce v%d was decoded", version)
				}
			} else if err != nil || string(clientID) != "test" || !bytes.Equal(frameOf(got), frameOf(req)) {
				t.Errorf("%s v%d: client %q, %v", kmsg.NameForKey(key), version, clientID, err)
			}
		}
	}
}

func TestProduceDecodesAsKmsgEncodes(t *testing.T) {
	if newest := new(kmsg.ProduceRequest).MaxVersion(); newest != produceMaxVersion {
		t.Fatalf("kmsg has Produce v%d", newest)
	}
	rapid.Check(t, func(t *rapid.T) {
		var want kmsg.ProduceRequest
		fill(t, reflect.ValueOf(&want).Elem(), true)
		want.Version = rapid.Int16Range(produceMinVersion, produceMaxVersion).Draw(t, "version")
		frame := frameOf(&want)
		want.UnknownTags = kmsg.Tags{}
		for i := range want.Topics {
			want.Topics[i].UnknownTags = kmsg.Tags{}
			for j := range want.Topics[i].Partitions {
				want.Topics[i].Partitions[j].UnknownTags = kmsg.Tags{}
			}
		}
		if _, got, err := DecodeRequest(frame); err != nil || !bytes.Equal(frameOf(got), frameOf(&want)) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		if _, _, err := DecodeRequest(frame[:rapid.IntRange(PrefixLen, len(frame)-1).Draw(t, "cut")]); err == nil {
			t.Fatal("a cut-off request was decoded")
		}
	})
}

func TestLongStringsAreRefused(t *testing.T) {
	longest := strings.Repeat("x", MaxStringLen)
	for _, req := range []kmsg.Request{
		&kmsg.JoinGroupRequest{Version: 9, Group: longest},
		&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &longest}}},
		&kmsg.ProduceRequest{Version: 9, TransactionID: &longest},
	} {
		frame := frameOf(req)
		if _, err := CountItems(frame); err != nil {
			t.Errorf("%T with the longest string: %v", req, err)
		}
		frame = bytes.Replace(frame, kbin.AppendCompactString(nil, longest), kbin.AppendCompactBytes(nil, []byte(longest+"x")), 1)
		if _, err := CountItems(frame); !errors.Is(err, errLongString) {
			t.Errorf("%T with a longer one: %v", req, err)
		}
	}
}

func TestLongListsAreRefused(t *testing.T) {
	half := kmsg.ProduceRequestTopic{Partitions: make([]kmsg.ProduceRequestTopicPartition, MaxProducePartitions/2+1)}
	twoHalves := &kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{half, half}}
	if _, _, err := DecodeRequest(frameOf(twoHalves)); !errors.Is(err, errProduceCount) {
		t.Errorf("Produce: %v", err)
	}
}

func TestAFetchOfManyPartitionsFits(t *testing.T) {
	req := kmsg.NewPtrFetchRequest()
	req.Version = 17
	topic := kmsg.FetchRequestTopic{Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}
	for range 50_000 {
		req.Topics = append(req.Topics, topic)
	}
	frame := frameOf(req)
	if _, err := CountItems(frame); err != nil || len(frame) > MaxRequestSize(req.Key(), 100<<20) {
		t.Errorf("%d bytes: %v", len(frame), err)
	}
}

func smallProduce(version int16) []byte {
	return frameOf(&kmsg.ProduceRequest{Version: version, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 170)}}},
	}})
}

func TestSmallProduceIsOneAllocation(t *testing.T) {
	frame := smallProduce(13)
	if n := testing.AllocsPerRun(10, func() { _, _, _ = DecodeRequest(frame) }); n != 1 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzDecodeRequest(f *testing.F) {
	f.Add(smallProduce(7))
	f.Add(smallProduce(13))
	for _, frame := range populated() {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) < PrefixLen {
			return
		}
		items, countErr := CountItems(frame)
		_, req, err := DecodeRequest(frame)
		if err != nil || countErr != nil {
			return
		}
		if decoded := listed(reflect.ValueOf(req)); decoded > items {
			t.Fatalf("%d items were counted and %d decoded", items, decoded)
		}
		if p := ParsePrefix(frame); req.Key() != p.Key || req.GetVersion() != p.Version || req.AppendTo([]byte{}) == nil {
			t.Fatalf("%+v decoded as %+v", p, req)
		}
	})
}

func BenchmarkDecodeProduce(b *testing.B) {
	frame := smallProduce(13)
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := DecodeRequest(frame); err != nil {
			b.Fatal(err)
		}
	}
}
