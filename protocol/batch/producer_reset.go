package batch

import "encoding/binary"

// producerReset is the type of the control record that ends the promotion of a mirrored partition.
const producerReset = 10_010

// BuildProducerReset returns the control batch after which a log knows no producer. Each cluster counts its producer IDs from 0, so
// without it a new producer's batch could pass for a duplicate of one that was copied from another cluster, and be dropped.
func BuildProducerReset(timestampMs int64) Batch {
	// Key and value each begin with a two-byte version, 0.
	key := binary.BigEndian.AppendUint16([]byte{0, 0}, producerReset)
	return BuildControl([]Record{{Timestamp: timestampMs, Key: key, Value: []byte{0, 0}}})
}

// ResetsProducers reports whether b is a batch of BuildProducerReset. It needs the whole of a control batch.
func (b Batch) ResetsProducers() (resets bool) {
	if !b.Control() || b.ProducerID() >= 0 || b.Count() != 1 {
		return false
	}
	err := b.Each(func(r Record) error {
		resets = len(r.Key) >= 4 && binary.BigEndian.Uint16(r.Key[2:]) == producerReset
		return nil
	})
	return resets && err == nil
}
