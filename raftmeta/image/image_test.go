package image

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/internal/format"
)

func topicID(n int) (id [16]byte) {
	binary.BigEndian.PutUint64(id[8:], uint64(n))
	return id
}

// everyRecord has each kind of record, with no field left at zero.
func everyRecord() []Record {
	return []Record{
		&ClusterRecord{"cluster", 2},
		&VotersRecord{[]int32{1, 2, 3}},
		&FeatureRecord{GroupVersion, 1},
		&BrokerRecord{Broker{
			1, 7, [16]byte{1}, [16]byte{2}, "rack", []Endpoint{{"PLAINTEXT", "host", 9092}}, "peer:1",
			true, true, SupportedFeatures(), 5, DiskFull, true,
		}},
		&RemoveBrokerRecord{9},
		&TopicRecord{"a.b", topicID(1)},
		&PartitionRecord{topicID(1), 0, &Partition{
			[]int32{1, 2}, []int32{1}, []int32{2}, []int32{3}, []int32{4}, []int32{5}, []int32{6}, 1, 2, 3, -1,
		}},
		&GrowingTopicRecord{topicID(1), true},
		&RemoveTopicRecord{topicID(2)},
		&ConfigsRecord{TopicConfig, "a.b", map[string]string{"x": "1", "y": ""}},
		&ConfigsRecord{GroupConfig, "g", map[string]string{"z": "2"}},
		&ProducerIDsRecord{1000},
		&ReplyRecord{[16]byte{3}, []byte("reply")},
	}
}

type failer interface{ Fatalf(string, ...any) }

func commit(t failer, m *Image, records ...Record) *Image {
	next, err := m.Apply(m.Index()+2, 1, Command{m.Index(), 1, records}.Encode())
	if err != nil {
		t.Fatalf("apply: %v", err)
	}
	return next
}

func snapshotOf(t failer, m *Image) []byte {
	var buf bytes.Buffer
	if err := m.WriteSnapshot(&buf); err != nil {
		t.Fatalf("write snapshot: %v", err)
	}
	return buf.Bytes()
}

func reseal(data []byte) []byte {
	binary.BigEndian.PutUint32(data, checksum(data))
	return data
}

func TestCommandRoundTrip(t *testing.T) {
	want := Command{5, 3, everyRecord()}
	if got, err := DecodeCommand(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

// Logs already on disk must stay readable, so the bytes may change only with the format.
func TestEncodingIsFixed(t *testing.T) {
	got := Command{1, 2, []Record{&FeatureRecord{"f", 3}, &VotersRecord{[]int32{-1}}}}.Encode()[4:]
	if want := []byte{'C', 0, 1, 2, 4, 4, 6, 0, 2, 'f', 6, 4, 0, 2, 1}; !bytes.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestApplyRefuses(t *testing.T) {
	m := commit(t, Empty(), everyRecord()...)
	before := snapshotOf(t, m)
	edited := func(at int, b byte) []byte {
		data := Command{m.Index(), 1, []Record{&RemoveBrokerRecord{1}}}.Encode()
		data[at] = b
		return data
	}
	for name, c := range map[string]struct {
		command []byte
		want    error
	}{
		"older base":     {Command{0, 1, nil}.Encode(), ErrStale},
		"other term":     {Command{m.Index(), 2, nil}.Encode(), ErrStale},
		"flipped bit":    {edited(12, 0), ErrCorrupt},
		"snapshot":       {before, ErrCorrupt},
		"next format":    {reseal(edited(6, byte(format.Newest)+1)), ErrUnknownFormat},
		"unknown record": {reseal(edited(10, 100)), ErrUnknownFormat},
		"newer record":   {reseal(edited(11, 2)), ErrUnknownFormat},
		"half valid":     {Command{m.Index(), 1, []Record{&RemoveBrokerRecord{1}, &TopicRecord{"a.b", topicID(3)}}}.Encode(), ErrCorrupt},
		"IDs reused":     {Command{m.Index(), 1, []Record{&ProducerIDsRecord{999}}}.Encode(), ErrCorrupt},
	} {
		if got, err := m.Apply(10, 1, c.command); !errors.Is(err, c.want) || got != m || !bytes.Equal(snapshotOf(t, m), before) {
			t.Errorf("%s: got %v, want %v and no change", name, err, c.want)
		}
	}
}

func TestSnapshotRoundTrip(t *testing.T) {
	want := commit(t, commit(t, Empty(), everyRecord()...), &RemoveBrokerRecord{8})
	got, err := ReadSnapshot(bytes.NewReader(snapshotOf(t, want)))
	if err != nil || !reflect.DeepEqual(got, want) || got.FeaturesEpoch() != 2 || got.Index() != 4 {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestMinISR(t *testing.T) {
	set := func(v string) map[string]string {
		if v == "" {
			return nil
		}
		return map[string]string{MinISRConfig: v}
	}
	for _, c := range []struct {
		topic, cluster         string
		static                 int32
		replicas, adding, want int
	}{
		{"", "", 0, 1, 0, 1}, {"", "", 0, 2, 0, 1}, {"", "", 0, 3, 0, 2}, {"", "", 0, 3, 2, 1},
		{"", "", 3, 5, 0, 3}, {"", "4", 3, 5, 0, 4}, {" 1", "4", 3, 5, 0, 1}, {"9", "", 0, 4, 1, 3},
	} {
		m := commit(t, Empty(), &ClusterRecord{"c", c.static}, &ConfigsRecord{BrokerConfig, "", set(c.cluster)})
		p := &Partition{Replicas: make([]int32, c.replicas), Adding: make([]int32, c.adding)}
		if got := m.MinISR(&Topic{Configs: set(c.topic)}, p); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestRecentForgetsOldest(t *testing.T) {
	var r recent
	kept := func() (ids []byte) {
		for m := range r.oldestFirst() {
			ids = append(ids, m.id[15])
		}
		return ids
	}
	for n := range 5 {
		r.add(topicID(n), []byte("ab"), 3, 10)
	}
	if !bytes.Equal(kept(), []byte{2, 3, 4}) || r.get(topicID(1)) != nil {
		t.Fatalf("by count: kept %v", kept())
	}
	r.add(topicID(5), make([]byte, 8), 3, 10)
	if !bytes.Equal(kept(), []byte{4, 5}) {
		t.Fatalf("by size: kept %v", kept())
	}
}

func TestTableMatchesMap(t *testing.T) {
	// Keys that share a few leaves, so that leaves are really merged.
	var keys []string
	for n := 0; len(keys) < 12; n++ {
		if i, j := locate(fmt.Sprint(n)); i < 2 && j < 2 {
			keys = append(keys, fmt.Sprint(n))
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		var tables [2]table[string]
		models := [2]map[string]string{{}, {}}
		for round := range 2 {
			tables[round], models[round] = tables[0], maps.Clone(models[0])
			for _, key := range rapid.SliceOf(rapid.SampledFrom(keys)).Draw(t, "keys") {
				models[round][key] = rapid.SampledFrom([]string{"", key + "a", key + "b"}).Draw(t, "value")
				tables[round].set(key, models[round][key])
			}
		}
		var got, want []string
		for before, after := range tables[1].changes(tables[0]) {
			got = append(got, before+">"+after)
		}
		for _, key := range keys {
			before, after := models[0][key], models[1][key]
			if tables[0].get(key) != before || tables[1].get(key) != after {
				t.Fatalf("key %s: want %q, then %q", key, before, after)
			}
			if before != after {
				want = append(want, before+">"+after)
			}
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("changes: got %v, want %v", got, want)
		}
	})
}

func TestChangeSharesTheRest(t *testing.T) {
	var records []Record
	for n := range 2000 {
		records = append(records, &TopicRecord{fmt.Sprint(n), topicID(n)})
		for i := range int32(2) {
			records = append(records, &PartitionRecord{topicID(n), i, &Partition{Replicas: []int32{1, 2}}})
		}
	}
	old := commit(t, Empty(), records...)
	moved := &PartitionRecord{topicID(7), 1, &Partition{Replicas: []int32{2}}}
	m := commit(t, old, moved, &RemoveTopicRecord{topicID(8)}, &TopicRecord{"8", topicID(9999)})
	var got [][2]*Topic
	for before, after := range m.ChangedTopics(old) {
		got = append(got, [2]*Topic{before, after})
	}
	if len(got) != 3 || got[0] != [2]*Topic{old.Topic("8"), nil} ||
		!slices.Contains(got, [2]*Topic{nil, m.Topic("8")}) || !slices.Contains(got, [2]*Topic{old.Topic("7"), m.Topic("7")}) {
		t.Errorf("changes: %v", got)
	}
	if m.Topic("7").Partitions[0] != old.Topic("7").Partitions[0] || len(old.Topic("7").Partitions[1].Replicas) != 2 {
		t.Error("the untouched partition was copied, or the old image changed")
	}
	if m.PartitionCount() != 3998 || m.Load(1) != (Load{3997, 3997}) || m.Load(2) != (Load{3998, 1}) || !m.TopicDeleted(topicID(8)) {
		t.Errorf("tallies: %d, %v, %v", m.PartitionCount(), m.Load(1), m.Load(2))
	}
	if n := testing.AllocsPerRun(10, func() { _, _ = old.With(moved) }); n > 30 {
		t.Errorf("one change made %v allocations", n)
	}
}

func TestFeedWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, got := NewFeed(), make(chan *Image, 1)
		go func() {
			m, _ := f.Wait(t.Context(), func(m *Image) bool { return m.Index() >= 4 })
			got <- m
		}()
		for range 2 {
			synctest.Wait()
			f.Publish(commit(t, f.Current()))
		}
		if m := <-got; m.Index() != 4 {
			t.Errorf("woke at index %d", m.Index())
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := f.Wait(ctx, func(*Image) bool { return false }); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

// The fuzz targets repair the checksum, or nothing behind it would be reached.

func FuzzCommand(f *testing.F) {
	f.Add(Command{0, 1, everyRecord()}.Encode()[4:])
	f.Fuzz(func(t *testing.T, body []byte) {
		cmd, err := DecodeCommand(reseal(append(make([]byte, 4), body...)))
		if err != nil {
			return
		}
		if again, err := DecodeCommand(cmd.Encode()); err != nil || !reflect.DeepEqual(again, cmd) {
			t.Fatalf("%+v came back as %+v, %v", cmd, again, err)
		}
		if _, err := Empty().With(cmd.Records...); err != nil && !errors.Is(err, ErrCorrupt) {
			t.Fatal(err)
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add(snapshotOf(f, commit(f, Empty(), everyRecord()...))[4:])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := ReadSnapshot(bytes.NewReader(reseal(append(make([]byte, 4), body...))))
		if err != nil {
			return
		}
		data := snapshotOf(t, m)
		if again, err := ReadSnapshot(bytes.NewReader(data)); err != nil || !bytes.Equal(snapshotOf(t, again), data) {
			t.Fatalf("snapshot does not survive a round trip: %v", err)
		}
	})
}
