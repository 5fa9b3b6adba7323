package batch

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// Rules is what a topic and a Produce request demand of a batch.
type Rules struct {
	ProduceVersion int16
	// MaxBytes is max.message.bytes.
	MaxBytes int
	// MaxRecordBytes is max.decompressed.message.bytes, which limits each record of
	// a compressed batch; 0 is no limit.
	MaxRecordBytes int
	// Compacted topics need keys. With LogAppendTime, timestamps are not checked.
	Compacted, LogAppendTime bool
	// A timestamp may be BeforeMaxMs before NowMs, or AfterMaxMs after it.
	// A negative bound is no bound.
	NowMs, BeforeMaxMs, AfterMaxMs int64
	// Recompress stores batches in Codec, at Kafka's Level (0 for the default),
	// and not in the producer's codec.
	Recompress bool
	Codec      Codec
	Level      int
	// Visit, unless nil, is shown each well-formed record, whose bytes are valid during the call only. It must not block, since the batch
	// holds one of the few slots for decompressing.
	Visit func(Record)
}

// MaxRecordErrors is how many faulty records a RecordsError lists.
const MaxRecordErrors = 1000

// RecordError is the fault of one record, by its index in the batch.
type RecordError struct {
	Index   int32
	Message string
}

// RecordsError refuses a batch because of some of its records.
type RecordsError struct {
	Code    *kerr.Error
	Records []RecordError
}

func (e *RecordsError) Error() string {
	first := e.Records[0]
	return fmt.Sprintf("the batch has invalid records; the first is record %d: %s", first.Index, first.Message)
}

func (e *RecordsError) Unwrap() error { return e.Code }

// envelopeError marks the errors that IsEnvelopeError reports.
type envelopeError struct{ error }

func (e envelopeError) Unwrap() error { return e.error }

// IsEnvelopeError reports whether Validate found something other than one whole
// batch of a format that the request may carry. Kafka refuses that before it
// looks at the log, so its reply has no log start offset.
func IsEnvelopeError(err error) bool { return errors.As(err, new(envelopeError)) }

// Validate checks a client's records for one partition, in the order that Kafka
// does, so that the same fault gets the same code. It returns the same bytes,
// with MaxTimestamp repaired, unless it had to recompress or renumber them.
// It does not stamp LogAppendTime.
func Validate(records []byte, rules Rules) (Batch, error) {
	return new(Allowance).Validate(records, rules)
}

// validate adds to expanded the bytes that it decompressed, even if it then fails.
func validate(records []byte, rules Rules, expanded *int) (Batch, error) {
	b, err := onlyBatch(records, rules.ProduceVersion)
	if err != nil {
		return nil, envelopeError{err}
	}
	if err := b.checkHeader(rules.MaxBytes); err != nil {
		return nil, err
	}

	plain, err := b.openRecords(true)
	*expanded += plain.expanded
	if err != nil {
		return nil, err
	}
	defer plain.close()
	maxTimestamp, numbered, err := b.checkRecords(plain.bytes, &rules)
	if err != nil {
		return nil, err
	}

	// Only the broker may set these two flags. A client's delete horizon could cut a tombstone's life short. The maximum
	// timestamp is not trusted either, since retention and the time index rely on it.
	flags := b.flags() &^ (deleteHorizonBit | logAppendTimeBit)
	if maxTimestamp != b.MaxTimestamp() || flags != b.flags() {
		b.putInt64(maxTimestampAt, maxTimestamp)
		b.setFlags(flags)
		b.updateCRC()
	}
	return b.storedForm(plain.bytes, numbered, &rules)
}

// storedForm returns a checked batch as the log will hold it, in the topic's codec and with offsets that count up from 0.
// That is usually b itself.
func (b Batch) storedForm(plain []byte, numbered bool, rules *Rules) (Batch, error) {
	codec := b.Codec()
	if rules.Recompress {
		codec = rules.Codec
	}

	switch {
	case codec == None && numbered && HeaderSize+len(plain) > rules.MaxBytes:
		// The size is known in advance, so the batch is refused before a copy of it is made.
		return nil, tooLarge(HeaderSize+len(plain), rules.MaxBytes)
	case !numbered:
		b = b.renumber(plain, codec, rules.Level)
	case codec != b.Codec():
		b = assemble(b, plain, b.Count(), codec, rules.Level)
	}
	if len(b) > rules.MaxBytes {
		return nil, tooLarge(len(b), rules.MaxBytes)
	}
	return b, nil
}

func tooLarge(size, maxBytes int) error {
	return protocol.Errorf(kerr.MessageTooLarge, "record batch of %d bytes is larger than max.message.bytes, %d", size, maxBytes)
}

// firstBatch returns the first batch of any format in p, or nil if it is cut off.
func firstBatch(p []byte) (Batch, error) {
	const smallestOfAnyFormat = LogOverhead + 14
	if len(p) < LogOverhead {
		return nil, nil
	}

	b := Batch(p)
	switch {
	case b.Size() < smallestOfAnyFormat:
		return nil, protocol.Errorf(kerr.CorruptMessage, "record batch has the impossible size %d", b.Size())
	case len(b) > magicAt && (b.Magic() < 0 || b.Magic() > Magic):
		return nil, protocol.Errorf(kerr.CorruptMessage, "record batch has the unknown magic %d", b.Magic())
	case b.Size() > len(b):
		return nil, nil
	}
	return b[:b.Size():b.Size()], nil
}

// onlyBatch returns the one batch that a Produce request may hold for a
// partition. As in Kafka, a fragment after it is dropped.
func onlyBatch(records []byte, produceVersion int16) (Batch, error) {
	b, err := firstBatch(records)
	switch {
	case err != nil:
		return nil, err
	case b == nil:
		return nil, protocol.Errorf(kerr.InvalidRecord, "the partition's %d bytes hold no whole record batch", len(records))
	case b.Magic() != Magic:
		return nil, protocol.Errorf(kerr.InvalidRecord, "record batch has magic %d; only %d is accepted", b.Magic(), Magic)
	case b.Codec() == Zstd && produceVersion < 7: // KIP-110
		return nil, protocol.Errorf(kerr.UnsupportedCompressionType, "zstd needs Produce version 7 or later, not %d", produceVersion)
	}

	second, err := firstBatch(records[len(b):])
	if second != nil {
		return nil, protocol.Errorf(kerr.InvalidRecord, "a Produce request may hold only one record batch for a partition")
	}
	return b, err
}

// checkHeader checks all that can be known without reading the records. The CRC comes before the fields that it covers, so
// that a damaged batch is reported as corrupt, which a producer may retry.
func (b Batch) checkHeader(maxBytes int) error {
	if b.BaseOffset() != 0 {
		return protocol.Errorf(kerr.InvalidRecord, "record batch has base offset %d; a producer must send 0", b.BaseOffset())
	}
	if len(b) > maxBytes {
		return tooLarge(len(b), maxBytes)
	}
	if err := b.CheckCRC(); err != nil {
		return err
	}

	switch {
	case b.Codec() > Zstd:
		return protocol.Errorf(kerr.InvalidRecord, "record batch uses the unknown %v", b.Codec())
	case b.Count() <= 0 || b.Count()-1 != b.LastOffsetDelta():
		return protocol.Errorf(kerr.InvalidRecord, "record batch declares %d records at offsets 0 to %d", b.Count(), b.LastOffsetDelta())
	case b.Control():
		return protocol.Errorf(kerr.InvalidRecord, "clients may not write control records")
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return protocol.Errorf(kerr.InvalidRecord,
			"record batch of producer %d has the negative sequence %d", b.ProducerID(), b.BaseSequence())
	}
	return nil
}

// checkRecords checks each record, and returns their highest timestamp and whether their offsets count up from 0. It goes on
// after an invalid record, so that the reply can list them (KIP-467).
func (b Batch) checkRecords(plain []byte, rules *Rules) (maxTimestamp int64, numbered bool, err error) {
	var invalid *RecordsError
	var index int32
	maxTimestamp, numbered = noTimestamp, true
	claimsAppendTime := b.LogAppendTime() && rules.LogAppendTime
	// No record can be over the limit unless all of them together are.
	limited := rules.MaxRecordBytes > 0 && len(plain) > rules.MaxRecordBytes && b.Codec() != None
	err = b.walkRecords(plain, func(record Record) error {
		if limited {
			if size := record.bodySize(0, b.BaseTimestamp()); size > rules.MaxRecordBytes {
				return protocol.Errorf(kerr.InvalidRecord,
					"record %d has %d bytes, more than max.decompressed.message.bytes, %d", index, size, rules.MaxRecordBytes)
			}
		}
		switch {
		case rules.Compacted && record.Key == nil:
			invalid = invalid.add(index, kerr.InvalidRecord, "a compacted topic needs a key in every record")
		case claimsAppendTime:
			invalid = invalid.add(index, kerr.InvalidTimestamp, "a producer may not set the timestamp type LogAppendTime")
		case !rules.allowsTimestamp(record.Timestamp):
			invalid = invalid.add(index, kerr.InvalidTimestamp, rules.describeTimestamp(record.Timestamp, invalid))
		}
		if rules.Visit != nil {
			rules.Visit(record)
		}
		maxTimestamp = max(maxTimestamp, record.Timestamp)
		numbered = numbered && record.Offset == int64(index)
		index++
		return nil
	})

	if err == nil && invalid != nil {
		err = invalid
	}
	return maxTimestamp, numbered, err
}

// allowsTimestamp checks a producer's timestamp against the topic's bounds (KIP-937).
func (r *Rules) allowsTimestamp(timestamp int64) bool {
	// Unsigned differences cannot overflow, and make a negative bound a huge one.
	switch {
	case r.LogAppendTime || timestamp == noTimestamp:
		return true
	case timestamp < r.NowMs:
		return uint64(r.NowMs-timestamp) <= uint64(r.BeforeMaxMs)
	default:
		return uint64(timestamp-r.NowMs) <= uint64(r.AfterMaxMs)
	}
}

// describeTimestamp says why a timestamp is refused. It formats nothing once the list of errors is full.
func (r *Rules) describeTimestamp(timestamp int64, invalid *RecordsError) string {
	switch {
	case invalid.full():
		return ""
	case timestamp < r.NowMs:
		return fmt.Sprintf("timestamp %d is more than message.timestamp.before.max.ms (%d) before the broker's time, %d",
			timestamp, r.BeforeMaxMs, r.NowMs)
	default:
		return fmt.Sprintf("timestamp %d is more than message.timestamp.after.max.ms (%d) after the broker's time, %d",
			timestamp, r.AfterMaxMs, r.NowMs)
	}
}

func (e *RecordsError) full() bool { return e != nil && len(e.Records) == MaxRecordErrors }

// add records an invalid record, and returns the error, which it creates if e is nil. As in Kafka, a bad timestamp decides
// the code of the whole batch.
func (e *RecordsError) add(index int32, code *kerr.Error, message string) *RecordsError {
	if e == nil {
		e = &RecordsError{Code: code}
	}
	if code.Code == kerr.InvalidTimestamp.Code {
		e.Code = code
	}
	if !e.full() {
		e.Records = append(e.Records, RecordError{Index: index, Message: message})
	}
	return e
}

// renumber rebuilds a checked batch with offsets that count up from 0. Some old
// clients leave every offset delta at 0.
func (b Batch) renumber(plain []byte, codec Codec, level int) Batch {
	builder := newRecordsBuilder()
	defer builder.plain.Release()
	check(b.walkRecords(plain, func(r Record) error {
		r.Offset = int64(builder.count)
		builder.add(r, 0, b.BaseTimestamp())
		return nil
	}))
	return assemble(b, builder.plain.B, builder.count, codec, level)
}
