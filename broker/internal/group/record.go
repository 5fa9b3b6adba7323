package group

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
)

// recordKind is the number that opens a key in __consumer_offsets.
type recordKind int16

const (
	kindLegacyOffset  recordKind = 0
	kindOffset        recordKind = 1
	kindClassicGroup  recordKind = 2
	kindGroupEpoch    recordKind = 3
	kindSubscription  recordKind = 5
	kindTargetEpoch   recordKind = 6
	kindTarget        recordKind = 7
	kindOwnership     recordKind = 8
	kindResolvedRegex recordKind = 16
)

var errMalformed = errors.New("malformed record")

type recordKey struct {
	kind      recordKind
	group     string
	name      string // a topic, a member ID or a regular expression
	partition int32
}

func (k recordKind) named() bool {
	return k != kindClassicGroup && k != kindGroupEpoch && k != kindTargetEpoch && k != kindShareEpoch && k != kindShareTargetEpoch
}

func (k recordKind) partitioned() bool { return k == kindOffset || k == kindShareState }

func (k recordKey) appendTo(dst []byte) []byte {
	dst = kbin.AppendString(kbin.AppendInt16(dst, int16(k.kind)), k.group)
	if k.kind.named() {
		dst = kbin.AppendString(dst, k.name)
	}
	if k.kind.partitioned() {
		dst = kbin.AppendInt32(dst, k.partition)
	}
	return dst
}

func decodeKey(src []byte) (recordKey, error) {
	r := kbin.Reader{Src: src}
	k := recordKey{kind: recordKind(r.Int16())}
	switch k.kind {
	case kindLegacyOffset:
		k.kind = kindOffset
	case kindOffset, kindClassicGroup, kindGroupEpoch, kindSubscription, kindTargetEpoch, kindTarget, kindOwnership, kindResolvedRegex:
	default:
		if !k.kind.ofShareGroup() {
			return k, fmt.Errorf("%w: a key of type %d", coord.ErrUnknownRecord, k.kind)
		}
	}
	if k.group = r.String(); k.kind.named() {
		k.name = r.String()
	}
	if k.kind.partitioned() {
		k.partition = r.Int32()
	}
	if !r.Ok() || k.kind == kindShareState && len(k.name) != 16 {
		return k, fmt.Errorf("%w: a malformed key of type %d", coord.ErrUnknownRecord, k.kind)
	}
	return k, nil
}

// decodeValue returns a value that shares no memory with src.
func decodeValue(kind recordKind, src []byte) (any, error) {
	r := kbin.Reader{Src: src}
	version, newest := r.Int16(), int16(0)
	if kind == kindOffset || kind == kindClassicGroup {
		newest = 4
	}
	if version < 0 || version > newest {
		return nil, fmt.Errorf("%w: a value of version %d", coord.ErrUnknownRecord, version)
	}
	switch kind {
	case kindOffset:
		return decodeOffset(src)
	case kindClassicGroup:
		value := kmsg.NewGroupMetadataValue()
		return &value, value.ReadFrom(bytes.Clone(src))
	}
	if kind.ofShareGroup() {
		return decodeShareValue(kind, &reader{Reader: r})
	}
	return decodeConsumerValue(kind, &reader{Reader: r})
}

// recordValue is the value of a record, version included.
type recordValue interface{ AppendTo(dst []byte) []byte }

// put writes a record; a nil value is a tombstone.
func (s *shard) put(key recordKey, value recordValue) {
	s.key = key.appendTo(s.key[:0])
	if value == nil {
		s.Put(s.key, nil)
	} else {
		s.Put(s.key, value.AppendTo(nil))
	}
}

// putOffset is put without allocations. It returns the record's position.
func (s *shard) putOffset(group, topic string, partition int32, o offset) int64 {
	s.key = recordKey{kindOffset, group, topic, partition}.appendTo(s.key[:0])
	s.value = o.AppendTo(s.value[:0])
	return s.Put(s.key, s.value)
}

func (o offset) AppendTo(dst []byte) []byte {
	value := kmsg.OffsetCommitValue{
		Version: 4, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: o.metadata,
		CommitTimestamp: o.commitMs, ExpireTimestamp: o.expireMs, TopicID: o.topicID,
	}
	if o.expireMs != noExpiry {
		value.Version = 1 // the only one with that field
	}
	return value.AppendTo(dst)
}

func decodeOffset(src []byte) (offset, error) {
	value := kmsg.NewOffsetCommitValue()
	err := value.ReadFrom(src)
	return offset{
		offset: value.Offset, leaderEpoch: value.LeaderEpoch, metadata: value.Metadata,
		commitMs: value.CommitTimestamp, expireMs: value.ExpireTimestamp, topicID: value.TopicID,
	}, err
}
