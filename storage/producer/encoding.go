package producer

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/storage/frame"
)

// Encode returns the table as the checkpoint and snapshots store it. Equal tables give equal bytes.
func (t *Table) Encode() []byte {
	c := codec.NewWriter(nil)
	c.Length(len(t.byID))
	for _, id := range slices.Sorted(maps.Keys(t.byID)) {
		t.byID[id].fields(c)
	}
	codec.List(c, &t.endedTxns, endedTxnFields)
	return c.Bytes()
}

// Decode reverses Table.Encode. Its error matches frame.ErrMalformed.
func Decode(data []byte) (Table, error) {
	var t Table
	c := codec.NewReader(data, frame.ErrMalformed)
	for left := c.Length(0); left > 0 && c.Err() == nil; left-- {
		p := newState(none)
		p.fields(c)
		c.Require(!t.Has(p.id), "a producer is listed twice")

		t.insert(p)
		if p.inTransaction() {
			t.openTxns = append(t.openTxns, p.txnFirstOffset)
		}
	}
	slices.Sort(t.openTxns)

	codec.List(c, &t.endedTxns, endedTxnFields)
	return t, c.Finish()
}

func (p *state) fields(c *codec.Codec) {
	codec.Number(c, &p.id)
	codec.Number(c, &p.epoch)
	codec.Number(c, &p.coordinatorEpoch)
	c.Int64s(&p.lastDataOffset, &p.markerOffset, &p.txnFirstOffset, &p.timestamp, &p.activeMs)

	codec.Number(c, &p.batchCount)
	c.Require(0 <= p.batchCount && p.batchCount <= MaxInFlight, "a producer has too many batches")
	if c.Err() != nil {
		return
	}
	for i := range p.batchCount {
		b := &p.batches[i]
		codec.Number(c, &b.firstSequence)
		codec.Number(c, &b.lastSequence)
		c.Int64s(&b.firstOffset, &b.timestamp)
	}
}

func endedTxnFields(c *codec.Codec, t *endedTxn) { c.Int64s(&t.firstOffset, &t.markerOffset) }

// EncodeSnapshot returns the content of a .snapshot file, which holds the table at a segment's base offset.
//
// A second frame holds the leader epoch of the batch before the segment. After a truncation, a new leader may start a
// segment at the same offset, and the epoch tells an old copy of the file from the new one. The first release neither
// writes nor reads that frame.
func (t *Table) EncodeSnapshot(leaderEpoch int32) []byte {
	trailer := codec.Encode(func(c *codec.Codec) { codec.Number(c, &leaderEpoch) })
	return append(frame.Encode(t.Encode()), frame.Encode(trailer)...)
}

// DecodeSnapshot reverses Table.EncodeSnapshot. It fails with frame.ErrMalformed unless the snapshot is sound and follows
// a batch of the given leader epoch, which is -1 if it is not known.
func DecodeSnapshot(data []byte, leaderEpoch int32) (Table, error) {
	payload, rest, err := frame.Decode(data)
	if err != nil {
		return Table{}, err
	}

	if len(rest) > 0 {
		trailer, _, err := frame.Decode(rest)
		if err != nil {
			return Table{}, err
		}
		var written int32
		codec.Number(codec.NewReader(trailer, frame.ErrMalformed), &written)
		if written >= 0 && leaderEpoch >= 0 && written != leaderEpoch {
			return Table{}, frame.ErrMalformed
		}
	}
	return Decode(payload)
}
