package group

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/broker/internal/sharestate"
)

// Membership is in Kafka's formats; a target and its epoch are encoded as a consumer group's are. Kafka keeps
// the state of share partitions in a topic of its own. Here it lies beside the group, under a key type that
// Kafka does not use, so that one write can reset or delete it while the group is known to be empty.
const (
	kindShareSubscription      recordKind = 10
	kindShareEpoch             recordKind = 11
	kindShareTargetEpoch       recordKind = 12
	kindShareTargetAssignment  recordKind = 13
	kindShareCurrentAssignment recordKind = 14
	kindShareState             recordKind = 1000 // The name in its key is the topic's ID.
)

func (k recordKind) ofShareGroup() bool {
	ofMembership := kindShareSubscription <= k && k <= kindShareCurrentAssignment
	return ofMembership || k == kindShareState
}

// shareEpoch is ShareGroupMetadataValue.
type shareEpoch groupEpoch

// shareSubscription is ShareGroupMemberMetadataValue.
type shareSubscription struct {
	rack   *string
	client Client
	topics []string // Sorted.
}

// shareAssignment is ShareGroupCurrentMemberAssignmentValue.
type shareAssignment currentAssignment

func (v shareEpoch) AppendTo(dst []byte) []byte {
	return appendTag(kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt16(dst, 0), v.epoch), v.metadataHash), nil)
}

func (v shareSubscription) AppendTo(dst []byte) []byte {
	dst = kbin.AppendCompactNullableString(kbin.AppendInt16(dst, 0), v.rack)
	dst = kbin.AppendCompactString(kbin.AppendCompactString(dst, v.client.ID), v.client.Host)
	return appendTag(appendStrings(dst, v.topics), nil)
}

func (v shareAssignment) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt32(kbin.AppendInt16(dst, 0), v.epoch), v.previousEpoch)
	return appendTag(appendPartitions(kbin.AppendInt8(dst, int8(memberStable)), v.assigned.sorted(), nil), nil)
}

func (v *shareState) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt32(kbin.AppendInt16(dst, 0), v.leaderEpoch), v.stateEpoch)
	return appendTag(kbin.AppendCompactBytes(kbin.AppendInt64(dst, v.sequence), v.Snapshot.AppendTo(nil)), nil)
}

// decodeShareValue reads the rest of a value, after its version.
func decodeShareValue(kind recordKind, r *reader) (value any, err error) {
	switch kind {
	case kindShareTargetEpoch:
		return decodeConsumerValue(kindTargetEpoch, r)
	case kindShareTargetAssignment:
		return decodeConsumerValue(kindTargetAssignment, r)
	case kindShareEpoch:
		value = shareEpoch{r.Int32(), r.Int64()}
	case kindShareSubscription:
		value = shareSubscription{r.CompactNullableString(), Client{r.CompactString(), r.CompactString()}, r.sortedStrings()}
	case kindShareCurrentAssignment:
		value = shareAssignment{epoch: r.Int32(), previousEpoch: r.Int32(), state: memberState(r.Int8()), assigned: r.partitionEpochs(0)}
	default:
		v := &shareState{leaderEpoch: r.Int32(), stateEpoch: r.Int32(), sequence: r.Int64()}
		v.Snapshot, err = sharestate.ParseSnapshot(r.CompactBytes())
		value = v
	}

	r.tags(nil)
	if err != nil || !r.ok() {
		return nil, errMalformed
	}
	return value, nil
}
