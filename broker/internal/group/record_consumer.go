package group

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

// kmsg does not know the values of consumer groups. Each is at version 0, is in the flexible encoding, and
// has at most one tagged field in any struct: tag 0.

// groupEpoch is ConsumerGroupMetadataValue.
type groupEpoch struct {
	epoch        int32
	metadataHash int64 // Of the subscribed topics, as they were when the epoch began.
}

// targetEpoch is ConsumerGroupTargetAssignmentMetadataValue.
type targetEpoch struct {
	epoch      int32 // The group epoch that the target was computed for.
	computedMs int64 // When it was computed, or 0 if the next one need not wait.
}

// targetAssignment is ConsumerGroupTargetAssignmentMemberValue: what a member should come to own, sorted.
type targetAssignment []assignor.Partition

// subscription is ConsumerGroupMemberMetadataValue: what a member has said about itself.
type subscription struct {
	instanceID, rack   *string
	client             Client
	topics             []string // Sorted.
	regex              string
	rebalanceTimeoutMs int32
	assignor           string
	classic            *classicSettings // It is set if the member speaks the classic protocol.
}

// classicSettings is ClassicMemberMetadata: what is needed to put the member in a classic group again.
type classicSettings struct {
	sessionTimeoutMs int32
	protocols        protocols
}

// currentAssignment is ConsumerGroupCurrentMemberAssignmentValue: what a member owns now.
type currentAssignment struct {
	epoch         int32
	previousEpoch int32 // A heartbeat may still name this one, if the response that ended it was lost.
	state         memberState
	assigned      partitionEpochs // What the member may consume.
	revoking      partitionEpochs // What it has been told to give up, and has not yet reported gone.
}

// partitionEpochs are partitions, each with the member epoch in which it was handed over.
type partitionEpochs map[assignor.Partition]int32

func (h partitionEpochs) sorted() []assignor.Partition {
	return slices.SortedFunc(maps.Keys(h), assignor.Compare)
}

// resolvedRegex is ConsumerGroupRegularExpressionValue.
type resolvedRegex struct {
	topics     []string // Sorted.
	imageIndex int64
	resolvedMs int64
}

func (v groupEpoch) AppendTo(dst []byte) []byte { return appendEpoch(dst, v.epoch, v.metadataHash) }

func (v targetEpoch) AppendTo(dst []byte) []byte { return appendEpoch(dst, v.epoch, v.computedMs) }

func appendEpoch(dst []byte, epoch int32, tagged int64) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt16(dst, 0), epoch)
	if tagged == 0 {
		return appendTag(dst, nil)
	}
	return appendTag(dst, kbin.AppendInt64(nil, tagged))
}

func (v targetAssignment) AppendTo(dst []byte) []byte {
	return appendTag(appendPartitions(kbin.AppendInt16(dst, 0), v, nil), nil)
}

func (v subscription) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt16(dst, 0)
	dst = kbin.AppendCompactNullableString(dst, v.instanceID)
	dst = kbin.AppendCompactNullableString(dst, v.rack)
	dst = kbin.AppendCompactString(dst, v.client.ID)
	dst = kbin.AppendCompactString(dst, v.client.Host)
	dst = appendStrings(dst, v.topics)
	dst = kbin.AppendCompactString(dst, v.regex)
	dst = kbin.AppendInt32(dst, v.rebalanceTimeoutMs)
	dst = kbin.AppendCompactNullableString(dst, orNull(v.assignor))
	if v.classic == nil {
		return appendTag(dst, nil)
	}

	tag := kbin.AppendInt32([]byte{1}, v.classic.sessionTimeoutMs) // The 1 says that the struct is not null.
	tag = kbin.AppendCompactArrayLen(tag, len(v.classic.protocols))
	for _, p := range v.classic.protocols {
		tag = appendTag(kbin.AppendCompactBytes(kbin.AppendCompactString(tag, p.name), p.metadata), nil)
	}
	return appendTag(dst, appendTag(tag, nil))
}

func (v currentAssignment) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt32(kbin.AppendInt16(dst, 0), v.epoch), v.previousEpoch)
	dst = kbin.AppendInt8(dst, int8(v.state))
	dst = appendPartitions(dst, v.assigned.sorted(), v.assigned)
	dst = appendPartitions(dst, v.revoking.sorted(), v.revoking)
	return appendTag(dst, nil)
}

func (v resolvedRegex) AppendTo(dst []byte) []byte {
	dst = appendStrings(kbin.AppendInt16(dst, 0), v.topics)
	return appendTag(kbin.AppendInt64(kbin.AppendInt64(dst, v.imageIndex), v.resolvedMs), nil)
}

// appendTag ends a struct, with field as its tag 0 unless it is nil.
func appendTag(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 0)
	}
	return append(kbin.AppendUvarint(append(dst, 1, 0), uint32(len(field))), field...)
}

func appendStrings(dst []byte, list []string) []byte {
	dst = kbin.AppendCompactArrayLen(dst, len(list))
	for _, s := range list {
		dst = kbin.AppendCompactString(dst, s)
	}
	return dst
}

// appendPartitions appends a list of topics with their partitions. Unless epochs is nil, each topic's tag has the epoch in which
// each of its partitions was assigned.
func appendPartitions(dst []byte, sorted []assignor.Partition, epochs partitionEpochs) []byte {
	var body []byte
	topics := 0
	for id, indexes := range byTopic(sorted) {
		topics++
		body = kbin.AppendCompactArrayLen(kbin.AppendUuid(body, id), len(indexes))
		var tag []byte
		if epochs != nil {
			tag = kbin.AppendCompactArrayLen(nil, len(indexes))
		}
		for _, index := range indexes {
			body = kbin.AppendInt32(body, index)
			if epochs != nil {
				tag = kbin.AppendInt32(tag, epochs[assignor.Partition{Topic: id, Index: index}])
			}
		}
		body = appendTag(body, tag)
	}
	return append(kbin.AppendCompactArrayLen(dst, topics), body...)
}

// byTopic yields each topic ID with a fresh slice of its indexes.
func byTopic(sorted []assignor.Partition) iter.Seq2[[16]byte, []int32] {
	return func(yield func([16]byte, []int32) bool) {
		var indexes []int32
		for i, p := range sorted {
			indexes = append(indexes, p.Index)
			if i+1 == len(sorted) || sorted[i+1].Topic != p.Topic {
				if !yield(p.Topic, indexes) {
					return
				}
				indexes = nil
			}
		}
	}
}

// reader reads the flexible encoding of KIP-482. After a fault it returns zeros, so a caller checks ok once, at the end.
type reader struct {
	kbin.Reader
	bad bool
}

func (r *reader) ok() bool { return r.Ok() && !r.bad }

// each calls read for every element of an array.
func (r *reader) each(read func()) {
	for n := r.CompactArrayLen(); n > 0 && r.ok(); n-- {
		read()
	}
}

// tags ends a struct, and calls read, unless it is nil, for tag 0.
func (r *reader) tags(read func(*reader)) {
	for n := r.Uvarint(); n > 0 && r.ok(); n-- {
		tag := r.Uvarint()
		field := reader{Reader: kbin.Reader{Src: r.Span(int(r.Uvarint()))}}
		if tag == 0 && read != nil {
			read(&field)
			r.bad = !field.ok()
		}
	}
}

func (r *reader) sortedStrings() (list []string) {
	r.each(func() { list = append(list, r.CompactString()) })
	return sortedSet(list)
}

// partitionEpochs reads what appendPartitions wrote. Partitions that were stored without epochs get defaultEpoch.
func (r *reader) partitionEpochs(defaultEpoch int32) partitionEpochs {
	h := partitionEpochs{}
	r.each(func() {
		id := r.Uuid()
		var indexes, epochs []int32
		r.each(func() { indexes = append(indexes, r.Int32()) })
		r.tags(func(r *reader) { r.each(func() { epochs = append(epochs, r.Int32()) }) })
		for i, index := range indexes {
			p := assignor.Partition{Topic: id, Index: index}
			h[p] = defaultEpoch
			if len(epochs) == len(indexes) {
				h[p] = epochs[i]
			}
		}
	})
	return h
}

func (r *reader) epoch() (epoch int32, tagged int64) {
	epoch = r.Int32()
	r.tags(func(r *reader) { tagged = r.Int64() })
	return epoch, tagged
}

// subscription reads what subscription.AppendTo wrote. A classic member must have at least one protocol.
func (r *reader) subscription() subscription {
	v := subscription{
		instanceID: r.CompactNullableString(), rack: r.CompactNullableString(),
		client: Client{r.CompactString(), r.CompactString()},
		topics: r.sortedStrings(), regex: orEmpty(r.CompactNullableString()),
		rebalanceTimeoutMs: r.Int32(), assignor: orEmpty(r.CompactNullableString()),
	}
	r.tags(func(r *reader) {
		if r.Uvarint() == 0 {
			return
		}
		v.classic = &classicSettings{sessionTimeoutMs: r.Int32()}
		r.each(func() {
			v.classic.protocols = append(v.classic.protocols, memberProtocol{r.CompactString(), bytes.Clone(r.CompactBytes())})
			r.tags(nil)
		})
		r.tags(nil)
		r.bad = r.bad || len(v.classic.protocols) == 0
	})
	return v
}

// decodeConsumerValue reads the rest of a value, after its version.
func decodeConsumerValue(kind recordKind, r *reader) (value any, err error) {
	switch kind {
	case kindGroupEpoch:
		epoch, hash := r.epoch()
		value = groupEpoch{epoch, hash}
	case kindTargetEpoch:
		epoch, ms := r.epoch()
		value = targetEpoch{epoch, ms}
	case kindSubscription:
		value = r.subscription()
	case kindTargetAssignment:
		value = targetAssignment(r.partitionEpochs(0).sorted())
		r.tags(nil)
	case kindCurrentAssignment:
		v := currentAssignment{epoch: r.Int32(), previousEpoch: r.Int32(), state: memberState(r.Int8())}
		v.assigned, v.revoking = r.partitionEpochs(max(v.epoch, 0)), r.partitionEpochs(max(v.epoch, 0))
		r.tags(nil)
		r.bad = r.bad || v.state < memberStable || v.state > memberUnreleasedPartitions
		value = v
	default:
		value = resolvedRegex{r.sortedStrings(), r.Int64(), r.Int64()}
		r.tags(nil)
	}

	if !r.ok() {
		return nil, errMalformed
	}
	return value, nil
}

// sortedSet sorts list in place and drops repeats.
func sortedSet(list []string) []string {
	slices.Sort(list)
	return slices.Compact(list)
}
