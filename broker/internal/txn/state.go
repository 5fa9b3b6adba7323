package txn

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	noID    = -1
	noEpoch = -1
	// lastUsableEpoch is the highest epoch that a producer gets. The one above it is for the markers that fence it.
	lastUsableEpoch = math.MaxInt16 - 1
	// bumpingVersion is the transaction.version from which every transaction ends in a new epoch.
	bumpingVersion = 2

	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

// Producer is a producer's identity.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is what a producer without an identity sends, and what a failed request gets.
func NoProducer() Producer { return Producer{ID: noID, Epoch: noEpoch} }

// state is all that the log holds for one transactional ID. Its methods return the next state and change nothing.
type state struct {
	Producer
	previousID int64 // the producer ID before the last change, by which a retry across a change of ID is known
	nextID     int64 // while preparing in the last epoch: the ID that follows
	lastEpoch  int16 // the epoch whose holder asked for the last bump, and may ask again
	timeoutMs  int32
	status     kmsg.TransactionState
	version    int16                     // bumpingVersion or 0, as the last request to change the transaction spoke
	partitions []protocol.TopicPartition // sorted, and never changed in place
	startMs    int64
	updatedMs  int64
}

func (s state) preparing() bool { return s.status == prepareCommit || s.status == prepareAbort }
func (s state) idle() bool      { return s.status != ongoing && !s.preparing() }
func (s state) exhausted() bool { return s.Epoch >= lastUsableEpoch }

// committed reports which way the last transaction was decided.
func (s state) committed() bool { return s.status == prepareCommit || s.status == completeCommit }

func (s state) includes(tp protocol.TopicPartition) bool {
	_, ok := slices.BinarySearchFunc(s.partitions, tp, comparePartitions)
	return ok
}

// successor is the identity that the producer has once the transaction is complete.
func (s state) successor() Producer {
	if s.nextID != noID {
		return Producer{ID: s.nextID}
	}
	return s.Producer
}

func (s state) moved(status kmsg.TransactionState, nowMs int64) state {
	s.status, s.previousID, s.updatedMs = status, s.ID, nowMs
	return s
}

func (s state) initialized(p Producer, lastEpoch int16, timeoutMs int32, nowMs int64) state {
	s = s.moved(empty, nowMs)
	s.Producer, s.lastEpoch, s.timeoutMs, s.startMs = p, lastEpoch, timeoutMs, -1
	return s
}

func (s state) added(partitions []protocol.TopicPartition, version int16, nowMs int64) state {
	if s.status != ongoing {
		s.startMs = nowMs
	}
	s = s.moved(ongoing, nowMs)
	s.version, s.partitions = version, SortedSet(slices.Concat(s.partitions, partitions))
	return s
}

// decided ends the transaction in the same epoch.
func (s state) decided(commit bool, nowMs int64) state {
	if s.status != ongoing {
		s.startMs = nowMs
	}
	s = s.moved(prepareAbort, nowMs)
	if commit {
		s.status = prepareCommit
	}
	s.version = 0
	return s
}

// bumped puts a decision's markers in the next epoch, so that they shut out late writes.
func (s state) bumped(version int16, nextID int64) state {
	s.version, s.nextID, s.lastEpoch = version, nextID, noEpoch
	if version >= bumpingVersion {
		s.lastEpoch = s.Epoch
	}
	s.Epoch = min(s.Epoch, lastUsableEpoch) + 1
	return s
}

func (s state) completed(nowMs int64) state {
	status := completeAbort
	if s.committed() {
		status = completeCommit
	}
	s = s.moved(status, nowMs)
	s.Producer, s.nextID, s.partitions = s.successor(), noID, nil
	return s
}

func comparePartitions(a, b protocol.TopicPartition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// SortedSet sorts partitions in place and drops repeats.
func SortedSet(partitions []protocol.TopicPartition) []protocol.TopicPartition {
	slices.SortFunc(partitions, comparePartitions)
	return slices.Compact(partitions)
}

// TopicPartitions is a run of partitions of one topic, as messages and records list them.
type TopicPartitions struct {
	Topic      string
	Partitions []int32
}

// ByTopic joins neighbouring partitions of the same topic, keeping their order.
func ByTopic(partitions []protocol.TopicPartition) []TopicPartitions {
	var topics []TopicPartitions
	for _, tp := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.Topic {
			topics = append(topics, TopicPartitions{Topic: tp.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, tp.Partition)
	}
	return topics
}

// AppendPartitions undoes ByTopic for one topic.
func AppendPartitions(dst []protocol.TopicPartition, topic string, partitions []int32) []protocol.TopicPartition {
	for _, p := range partitions {
		dst = append(dst, protocol.TopicPartition{Topic: topic, Partition: p})
	}
	return dst
}
