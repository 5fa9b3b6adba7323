package group

import (
	"reflect"
	"testing"

	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Every partition is restored up to offset 10.
func TestRestoreLowersOnlyCommittedPositionsBeyondTheEnd(t *testing.T) {
	r := NewRewinder(image.Empty(), func(*image.Topic, int32) (int64, int32) { return 10, 3 })
	var next int64
	apply := func(b batch.Batch) {
		b.SetBaseOffset(next)
		next++
		if err := r.Apply(b); err != nil {
			t.Fatal(err)
		}
	}
	write := func(header batch.Header, key recordKey, value recordValue) {
		apply(batch.Build(header, []batch.Record{{Key: key.appendTo(nil), Value: value.AppendTo(nil)}}))
	}
	commit := func(header batch.Header, group string, at int64) {
		write(header, recordKey{kind: kindOffset, group: group, name: "t"}, offset{offset: at, expireMs: noExpiry})
	}
	finish := func(group string, start, length int64) {
		spans := []sharestate.Span{{Length: 1, State: sharestate.Available, Deliveries: 1}, {Length: length, State: sharestate.Finished}}
		key := recordKey{kind: kindShareState, group: group, name: string(make([]byte, 16))}
		write(batch.NoProducer(), key, &shareState{Snapshot: sharestate.Snapshot{Start: start, Spans: spans}})
	}

	commit(batch.NoProducer(), "at the end", 10)
	commit(batch.NoProducer(), "beyond", 11)
	commit(batch.NoProducer(), "reset", 11)
	commit(batch.NoProducer(), "reset", 2)
	for id, group := range []string{"committed", "aborted"} {
		commit(batch.Header{ProducerID: int64(id), Transactional: true}, group, 11)
		apply(batch.BuildMarker(int64(id), 0, 0, group == "committed", 0))
	}
	finish("share within", 5, 4)
	finish("share across", 5, 5)
	finish("share beyond", 12, 1)

	got := map[string][2]int64{} // It holds where each lowered position starts and ends.
	for _, corrections := range r.Batches(0) {
		err := corrections.Each(func(record batch.Record) error {
			key, err := decodeKey(record.Key)
			if err != nil {
				return err
			}
			value, err := decodeValue(key.kind, record.Value)
			switch value := value.(type) {
			case offset:
				got[key.group] = [2]int64{value.offset, value.offset}
			case *shareState:
				end := value.Start
				for _, span := range value.Spans {
					end += span.Length
				}
				got[key.group] = [2]int64{value.Start, end}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	want := map[string][2]int64{"beyond": {10, 10}, "committed": {10, 10}, "share across": {5, 10}, "share beyond": {10, 10}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("lowered %v, want %v", got, want)
	}
}
