package batch

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// EachEncoded is Each with every record's own bytes. In an uncompressed batch
// they follow one another from HeaderSize on.
func (b Batch) EachEncoded(f func(r Record, encoded []byte) error) error {
	plain, err := b.openRecords(false)
	if err != nil {
		return err
	}
	defer plain.close()
	rest := plain.bytes
	return b.walkRecords(plain.bytes, func(r Record) error {
		if b.LogAppendTime() {
			r.Timestamp = b.MaxTimestamp()
		}
		length, at := varint(rest, 0)
		encoded := rest[:at+int(length)]
		rest = rest[len(encoded):]
		return f(r, encoded)
	})
}

// ParseRecord reads bytes that EachEncoded gave. Offset and Timestamp are
// relative to the batch's.
func ParseRecord(encoded []byte) (r Record, err error) {
	if r.parse(encoded) != len(encoded) {
		return Record{}, protocol.Errorf(kerr.InvalidRecord, "the record is malformed: its lengths do not add up")
	}
	return r, nil
}

// BuildControl returns a control batch that belongs to no producer. Clients pass
// over it. Each key must begin with two bytes of version and two of type.
func BuildControl(records []Record) Batch {
	b := Build(NoProducer(), records)
	b.setFlags(b.flags() | controlBit)
	b.updateCRC()
	return b
}
