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
	maxIDBytes   = math.MaxInt16 // a record's key holds the ID with a 16-bit length
	valueVersion = 1
	// tagLastEpoch is ours, and Kafka's tools pass over it. Without it, a producer that retries InitProducerId
	// across a failover would be fenced by its own first try.
	tagLastEpoch = 10_000
)

func encodeKey(id string) []byte {
	key := kmsg.TxnMetadataKey{TransactionalID: id}
	return key.AppendTo(nil)
}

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

func appendValue(dst []byte, s state) []byte {
	v := kmsg.NewTxnMetadataValue()
	v.Version, v.State, v.ClientTransactionVersion = valueVersion, s.status, s.version
	v.ProducerID, v.ProducerEpoch, v.PreviousProducerID, v.NextProducerID = s.ID, s.Epoch, s.previousID, s.nextID
	v.TimeoutMillis, v.StartTimestamp, v.LastUpdateTimestamp = s.timeoutMs, s.startMs, s.updatedMs
	if s.status != empty {
		v.Topics = []kmsg.TxnMetadataValueTopic{} // Kafka reads a null list in no other state
	}
	for _, t := range ByTopic(s.partitions) {
		v.Topics = append(v.Topics, kmsg.TxnMetadataValueTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	if s.lastEpoch != noEpoch {
		v.UnknownTags.Set(tagLastEpoch, binary.BigEndian.AppendUint16(nil, uint16(s.lastEpoch)))
	}
	return v.AppendTo(dst)
}

func decodeValue(raw []byte) (state, error) {
	v := kmsg.NewTxnMetadataValue()
	switch err := v.ReadFrom(raw); {
	case v.Version < 0 || v.Version > valueVersion: // it is read first, and its layout explains any error
		return state{}, fmt.Errorf("%w: a transaction state of version %d", coord.ErrUnknownRecord, v.Version)
	case err != nil:
		return state{}, fmt.Errorf("decode transaction state: %w", err)
	case v.State < empty || v.State > completeAbort:
		return state{}, fmt.Errorf("unknown transaction status %d", v.State)
	case v.ProducerID < 0 || v.ProducerEpoch < 0:
		return state{}, errors.New("transaction state without a producer")
	}
	s := state{
		Producer:   Producer{ID: v.ProducerID, Epoch: v.ProducerEpoch},
		previousID: v.PreviousProducerID, nextID: v.NextProducerID, lastEpoch: noEpoch,
		status: v.State, version: v.ClientTransactionVersion,
		timeoutMs: v.TimeoutMillis, startMs: v.StartTimestamp, updatedMs: v.LastUpdateTimestamp,
	}
	for _, t := range v.Topics {
		if len(t.Topic) > maxIDBytes {
			return state{}, errors.New("transaction state with an overlong topic name")
		}
		s.partitions = AppendPartitions(s.partitions, t.Topic, t.Partitions)
	}
	s.partitions = SortedSet(s.partitions)
	if raw := tag(&v.UnknownTags, tagLastEpoch); len(raw) == 2 {
		s.lastEpoch = int16(binary.BigEndian.Uint16(raw))
	}
	return s, nil
}

func tag(tags *kmsg.Tags, key uint32) (value []byte) {
	tags.Each(func(k uint32, v []byte) {
		if k == key {
			value = v
		}
	})
	return value
}
