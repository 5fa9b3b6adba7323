package group

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
)

// recordKind is the number that opens a key in __consumer_offsets. The numbers are Kafka's, so its tools can read the topic.
type recordKind int16

const (
	kindLegacyOffset      recordKind = 0
	kindOffset            recordKind = 1
	kindClassicGroup      recordKind = 2
	kindGroupEpoch        recordKind = 3
	kindSubscription      recordKind = 5
	kindTargetEpoch       recordKind = 6
	kindTargetAssignment  recordKind = 7
	kindCurrentAssignment recordKind = 8
	kindResolvedRegex     recordKind = 16
)

// onlyInKafka reports whether a kind is one that an adopted log may hold, and that means nothing here: a consumer group's former
// copy of its topics' metadata (4), the list of a share group's partitions (15), and streams groups (17 to 23).
func (k recordKind) onlyInKafka() bool { return k == 4 || k == 15 || 17 <= k && k <= 23 }

var errMalformed = errors.New("malformed record")

// recordKey is the key of a record. Compaction keeps the newest value of each.
type recordKey struct {
	kind      recordKind
	group     string
	name      string // A topic, a member ID or a regular expression, if the kind has a name.
	partition int32
}

// hasName reports whether keys of this kind have a name after the group ID. Those about a whole group have none.
func (k recordKind) hasName() bool {
	switch k {
	case kindClassicGroup, kindGroupEpoch, kindTargetEpoch, kindShareEpoch, kindShareTargetEpoch:
		return false
	default:
		return true
	}
}

func (k recordKind) hasPartition() bool { return k == kindOffset || k == kindShareState }

func (k recordKey) appendTo(dst []byte) []byte {
	dst = kbin.AppendString(kbin.AppendInt16(dst, int16(k.kind)), k.group)
	if k.kind.hasName() {
		dst = kbin.AppendString(dst, k.name)
	}
	if k.kind.hasPartition() {
		dst = kbin.AppendInt32(dst, k.partition)
	}
	return dst
}

// decodeKey fails with coord.ErrUnknownRecord, so that a load skips a record whose key it cannot read.
func decodeKey(src []byte) (recordKey, error) {
	r := kbin.Reader{Src: src}
	key := recordKey{kind: recordKind(r.Int16())}
	switch key.kind {
	case kindLegacyOffset:
		key.kind = kindOffset
	case kindOffset, kindClassicGroup, kindGroupEpoch, kindSubscription,
		kindTargetEpoch, kindTargetAssignment, kindCurrentAssignment, kindResolvedRegex:
	default:
		if !key.kind.ofShareGroup() {
			return key, fmt.Errorf("%w: a key of type %d", coord.ErrUnknownRecord, key.kind)
		}
	}

	key.group = r.String()
	if key.kind.hasName() {
		key.name = r.String()
	}
	if key.kind.hasPartition() {
		key.partition = r.Int32()
	}

	badTopicID := key.kind == kindShareState && len(key.name) != 16
	if !r.Ok() || badTopicID {
		return key, fmt.Errorf("%w: a malformed key of type %d", coord.ErrUnknownRecord, key.kind)
	}
	return key, nil
}

// decodeValue returns a value that shares no memory with src. A version that is too new is skipped like an unknown key, but a
// malformed value of a known version fails the load.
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

// putOffset is put without allocations, since commits are by far the most frequent records. It returns the record's position.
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
		value.Version = 1 // No other version has that field.
	}
	if o.mirrored {
		value.UnknownTags.Set(mirroredTag, nil)
	}
	return value.AppendTo(dst)
}

func decodeOffset(src []byte) (offset, error) {
	value := kmsg.NewOffsetCommitValue()
	err := value.ReadFrom(src)
	mirrored := false
	value.UnknownTags.Each(func(tag uint32, _ []byte) { mirrored = mirrored || tag == mirroredTag })
	return offset{
		mirrored: mirrored, offset: value.Offset, leaderEpoch: value.LeaderEpoch, metadata: value.Metadata,
		commitMs: value.CommitTimestamp, expireMs: value.ExpireTimestamp, topicID: value.TopicID,
	}, err
}
