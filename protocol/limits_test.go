package protocol

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// populate gives every list two items and every other field a value that is not its default.
func populate(v reflect.Value) {
	switch p := v.Addr().Interface().(type) {
	case *kmsg.Tags:
		p.Set(99, []byte("tag"))
	case *[]byte:
		*p = []byte("bytes")
	case *string:
		*p = "text"
	default:
		switch v.Kind() {
		case reflect.Struct:
			for _, field := range v.Fields() {
				populate(field)
			}
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			populate(v.Elem())
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			populate(v.Index(0))
			populate(v.Index(1))
		default:
			alter(v)
		}
	}
}

// listed counts the list items of a decoded request.
func listed(v reflect.Value) (n int) {
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		return listed(v.Elem())
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			n += listed(field)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			n += 1 + listed(v.Index(i))
		}
	}
	return n
}

// populated is a full frame of each API and version.
func populated() (frames [][]byte) {
	for key := range int16(kmsg.MaxKey + 1) {
		req := kmsg.RequestForKey(key)
		if req == nil || key == int16(kmsg.ControlledShutdown) {
			continue
		}
		populate(reflect.ValueOf(req).Elem())
		for version := range req.MaxVersion() + 1 {
			req.SetVersion(version)
			if key != int16(kmsg.Produce) || version >= produceMinVersion {
				frames = append(frames, frameOf(req))
			}
		}
	}
	return frames
}

func TestItemsAreCountedAsKmsgDecodes(t *testing.T) {
	for _, frame := range populated() {
		_, req, err := DecodeRequest(frame)
		if err != nil {
			t.Fatal(err)
		}
		name, want := kmsg.NameForKey(req.Key()), listed(reflect.ValueOf(req))
		if got, err := CountItems(frame); err != nil || got < want || got > want && !req.IsFlexible() {
			t.Errorf("%s v%d: %d items, %v; want %d and any tags", name, req.GetVersion(), got, err, want)
		}
		if _, err := CountItems(frame[:len(frame)-1]); err == nil {
			t.Errorf("%s v%d: the count ends before the frame does", name, req.GetVersion())
		}
	}
}

func TestTooManyItemsAreRefusedUndecoded(t *testing.T) {
	var tagged kmsg.MetadataRequestTopic
	tagged.UnknownTags.Set(1, nil)
	half := kmsg.OffsetFetchRequestTopic{Partitions: make([]int32, MaxRequestItems/2)}
	for _, c := range []struct {
		req  kmsg.Request
		want error
	}{
		{&kmsg.DescribeGroupsRequest{Version: 5, Groups: make([]string, MaxRequestItems)}, nil},
		{&kmsg.DescribeGroupsRequest{Version: 5, Groups: make([]string, MaxRequestItems+1)}, errManyItems},
		{&kmsg.MetadataRequest{Version: 9, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{tagged}, MaxRequestItems/2+1)}, errManyItems},
		{&kmsg.OffsetFetchRequest{Version: 3, Topics: []kmsg.OffsetFetchRequestTopic{half, half}}, errManyItems},
	} {
		frame := frameOf(c.req)
		var err error
		if allocations := testing.AllocsPerRun(1, func() { _, err = CountItems(frame) }); !errors.Is(err, c.want) || allocations > 20 {
			t.Errorf("%T: %v after %v allocations, want %v", c.req, err, allocations, c.want)
		}
	}
}
