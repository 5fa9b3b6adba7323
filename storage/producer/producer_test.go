package producer

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func data(offset, id int64, sequence int32, transactional bool) batch.Batch {
	header := batch.Header{ProducerID: id, BaseSequence: sequence, Transactional: transactional}
	b := batch.Build(header, []batch.Record{{Timestamp: 7}})
	b.SetBaseOffset(offset)
	return b
}

func marker(offset, id int64, commit bool) batch.Batch {
	b := batch.BuildMarker(id, 0, 0, commit, 7)
	b.SetBaseOffset(offset)
	return b
}

func tableOf(batches ...batch.Batch) (table Table, aborted []AbortedTxn) {
	for _, b := range batches {
		if txn, ok := table.Apply(b, MarkerOf(b, NoDecision), 9); ok {
			aborted = append(aborted, txn)
		}
	}
	return table, aborted
}

func TestATransactionIsUnstableUntilItsMarkerIsCommitted(t *testing.T) {
	table, aborted := tableOf(data(0, 1, 0, true), data(1, 2, 0, true), marker(2, 1, false), marker(3, 2, true))
	if want := []AbortedTxn{{ProducerID: 1, FirstOffset: 0, MarkerOffset: 2, StableOffset: 1}}; !slices.Equal(aborted, want) {
		t.Fatalf("aborted = %v, want %v", aborted, want)
	}
	for highWatermark, want := range []int64{0, 0, 0, 1, 4} {
		table.OnHighWatermark(int64(highWatermark))
		if got := table.LastStableOffset(int64(highWatermark)); got != want {
			t.Fatalf("last stable offset at the watermark %d = %d, want %d", highWatermark, got, want)
		}
	}
}

func TestAcceptedBatchesCountOnlyUntilTheValidatorIsReset(t *testing.T) {
	table, _ := tableOf(data(0, 1, 0, false))
	var validator Validator
	validate := func(sequence int32) (Duplicate, error) {
		return validator.Validate(&table, new(Verifications), &Request{Batch: data(5, 1, sequence, false), FromClient: true})
	}

	if duplicate, err := validate(1); duplicate.Found || err != nil {
		t.Fatalf("the next batch got %v and %v", duplicate, err)
	}
	validator.Accept(data(5, 1, 1, false), Marker{})
	if duplicate, _ := validate(1); duplicate != (Duplicate{true, 5, 6, 7}) {
		t.Fatalf("its retry got %v", duplicate)
	}

	validator.Reset()
	if _, err := validate(2); !errors.Is(err, ErrOutOfOrderSequence) {
		t.Fatalf("the batch after one that was never written got %v", err)
	}
}

func TestOnlyIdleClientsOutsideATransactionExpire(t *testing.T) {
	numbered := NumberedID(1)
	table, _ := tableOf(data(0, 1, 0, false), data(1, 2, 0, true), data(2, numbered, 4, false))
	if table.Expire(8) || !table.Expire(9) || table.Has(1) || !table.Has(2) {
		t.Fatalf("left %v", table.Describe())
	}
	if got := table.NumberedBelow(3); !slices.Equal(got, []NumberedBatch{{numbered, 4, 2}}) {
		t.Fatalf("numbered batches = %v", got)
	}
}

func TestStoredBytesStayTheSame(t *testing.T) {
	table, _ := tableOf(data(0, 1, 3, true), marker(1, 1, true))
	want := []byte{2, 2, 0, 0, 0, 2, 1, 14, 18, 2, 6, 6, 0, 14, 2, 0, 2}
	if got := table.Encode(); !bytes.Equal(got, want) {
		t.Fatalf("encoded as %v, want %v", got, want)
	}
}

func FuzzSnapshot(f *testing.F) {
	table, _ := tableOf(data(0, 0, 0, false), data(1, 1, 0, true), data(2, 2, 0, true), marker(3, 2, false), data(4, 0, 1, false))
	f.Add(table.Encode())
	f.Add(table.EncodeSnapshot(1))
	f.Fuzz(func(t *testing.T, data []byte) {
		if table, err := DecodeSnapshot(data, 1); err == nil {
			if _, err := DecodeSnapshot(table.EncodeSnapshot(1), 1); err != nil {
				t.Fatal(err)
			}
		}

		first, err := Decode(data)
		if err != nil {
			return
		}
		if _, err := DecodeSnapshot(first.EncodeSnapshot(1), 2); err == nil {
			t.Fatal("took a snapshot that follows another epoch")
		}
		second, err := Decode(first.Encode())
		if err != nil || !bytes.Equal(second.Encode(), first.Encode()) {
			t.Fatalf("a round trip changed %v: %v", first.Describe(), err)
		}
	})
}
