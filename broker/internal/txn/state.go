package txn

import (
	"math"
	"slices"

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
	previousID int64 // The producer ID before the last change of state. A retry across a change of ID still names it.
	nextID     int64 // The producer ID that follows. It is noID unless the markers being written take the last epoch.
	lastEpoch  int16 // The epoch whose holder asked for the last bump, and may ask again (KIP-360). It may be noEpoch.
	timeoutMs  int32
	status     kmsg.TransactionState
	version    int16                     // The protocol of the last change: bumpingVersion, or 0 for the older one.
	partitions []protocol.TopicPartition // They are sorted, and never changed in place.
	startMs    int64                     // When the last transaction began, or -1 before this producer's first.
	updatedMs  int64                     // When the state last changed. Expiry counts from here.
}

func (s state) preparing() bool      { return s.status == prepareCommit || s.status == prepareAbort }
func (s state) idle() bool           { return s.status != ongoing && !s.preparing() }
func (s state) epochExhausted() bool { return s.Epoch >= lastUsableEpoch }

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

// transitionTo makes the changes that every transition has.
func (s state) transitionTo(status kmsg.TransactionState, nowMs int64) state {
	s.status, s.previousID, s.updatedMs = status, s.ID, nowMs
	return s
}

// afterInit is the state after InitProducerId.
func (s state) afterInit(p Producer, lastEpoch int16, timeoutMs int32, nowMs int64) state {
	s = s.transitionTo(empty, nowMs)
	s.Producer, s.lastEpoch, s.timeoutMs, s.startMs = p, lastEpoch, timeoutMs, -1
	return s
}

// afterAdd is the state after AddPartitionsToTxn, which opens a transaction if none is open.
func (s state) afterAdd(partitions []protocol.TopicPartition, version int16, nowMs int64) state {
	if s.status != ongoing {
		s.startMs = nowMs
	}
	s = s.transitionTo(ongoing, nowMs)
	s.version, s.partitions = version, SortedSet(slices.Concat(s.partitions, partitions))
	return s
}

// afterDecision is the Prepare state that ends the transaction in the same epoch.
func (s state) afterDecision(commit bool, nowMs int64) state {
	if s.status != ongoing {
		s.startMs = nowMs
	}
	s = s.transitionTo(prepareAbort, nowMs)
	if commit {
		s.status = prepareCommit
	}
	s.version = 0
	return s
}

// withEpochBump moves a Prepare state to the next epoch, so that its markers shut out late writes.
func (s state) withEpochBump(version int16, nextID int64) state {
	s.version, s.nextID, s.lastEpoch = version, nextID, noEpoch
	if version >= bumpingVersion {
		s.lastEpoch = s.Epoch
	}
	s.Epoch = min(s.Epoch, lastUsableEpoch) + 1
	return s
}

// afterCompletion is the state once all markers are committed.
func (s state) afterCompletion(nowMs int64) state {
	status := completeAbort
	if s.committed() {
		status = completeCommit
	}
	s = s.transitionTo(status, nowMs)
	s.Producer, s.nextID, s.partitions = s.successor(), noID, nil
	return s
}
