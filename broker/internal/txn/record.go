package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
)

const (
	maxIDBytes   = math.MaxInt16 // A record's key holds the ID with a 16-bit length.
	valueVersion = 1
	// tagLastEpoch is Klamm's own, and Kafka's tools pass over it. Without it, a producer that retries InitProducerId
	// across a failover would be fenced by its own first try.
	tagLastEpoch = 10_000
)

func encodeKey(id string) []byte {
	key := kmsg.TxnMetadataKey{TransactionalID: id}
	return key.AppendTo(nil)
}

// decodeKey fails with coord.ErrUnknownRecord, so that a load skips a record whose key it cannot read.
func decodeKey(raw []byte) (string, error) {
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(raw); err != nil {
		return "", fmt.Errorf("%w: a malformed transaction key: %w", coord.ErrUnknownRecord, err)
	}
	if key.Version != 0 {
		return "", fmt.Errorf("%w: a transaction key of type %d", coord.ErrUnknownRecord, key.Version)
	}
	return key.TransactionalID, nil
}

// appendValue encodes a state as Kafka's TransactionLogValue.
func appendValue(dst []byte, s state) []byte {
	value := kmsg.NewTxnMetadataValue()
	value.Version, value.State, value.ClientTransactionVersion = valueVersion, s.status, s.version
	value.ProducerID, value.ProducerEpoch, value.PreviousProducerID, value.NextProducerID = s.ID, s.Epoch, s.previousID, s.nextID
	value.TimeoutMillis, value.StartTimestamp, value.LastUpdateTimestamp = s.timeoutMs, s.startMs, s.updatedMs
	if s.status != empty {
		value.Topics = []kmsg.TxnMetadataValueTopic{} // Kafka reads a null list in no other state.
	}

	for _, t := range ByTopic(s.partitions) {
		value.Topics = append(value.Topics, kmsg.TxnMetadataValueTopic{Topic: t.Topic, Partitions: t.Partitions})
	}

	if s.lastEpoch != noEpoch {
		value.UnknownTags.Set(tagLastEpoch, binary.BigEndian.AppendUint16(nil, uint16(s.lastEpoch)))
	}
	return value.AppendTo(dst)
}

// decodeValue fails with coord.ErrUnknownRecord for a version that is too new, which a load skips. Any other error fails the load.
func decodeValue(raw []byte) (state, error) {
	value := kmsg.NewTxnMetadataValue()
	err := value.ReadFrom(raw)
	switch {
	case value.Version < 0 || value.Version > valueVersion: // The version is read first, and an unknown one explains any error.
		return state{}, fmt.Errorf("%w: a transaction state of version %d", coord.ErrUnknownRecord, value.Version)
	case err != nil:
		return state{}, fmt.Errorf("decode transaction state: %w", err)
	case value.State < empty || value.State > completeAbort:
		return state{}, fmt.Errorf("unknown transaction status %d", value.State)
	case value.ProducerID < 0 || value.ProducerEpoch < 0:
		return state{}, errors.New("transaction state without a producer")
	}

	s := state{
		Producer:   Producer{ID: value.ProducerID, Epoch: value.ProducerEpoch},
		previousID: value.PreviousProducerID, nextID: value.NextProducerID, lastEpoch: noEpoch,
		status: value.State, version: value.ClientTransactionVersion,
		timeoutMs: value.TimeoutMillis, startMs: value.StartTimestamp, updatedMs: value.LastUpdateTimestamp,
	}
	for _, t := range value.Topics {
		if len(t.Topic) > maxIDBytes {
			return state{}, errors.New("transaction state with an overlong topic name")
		}
		s.partitions = AppendPartitions(s.partitions, t.Topic, t.Partitions)
	}

	s.partitions = SortedSet(s.partitions)
	if raw := tag(&value.UnknownTags, tagLastEpoch); len(raw) == 2 {
		s.lastEpoch = int16(binary.BigEndian.Uint16(raw))
	}
	return s, nil
}

// tag returns the value of a tagged field, or nil.
func tag(tags *kmsg.Tags, key uint32) (value []byte) {
	tags.Each(func(k uint32, v []byte) {
		if k == key {
			value = v
		}
	})
	return value
}
