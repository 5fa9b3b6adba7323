package producer

import (
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// MaxInFlight is how many requests an idempotent producer may have in flight, and so how many of its batches are
// remembered in order to recognize a retry.
const MaxInFlight = 5

// none is the value of an offset, epoch, sequence number or timestamp that a producer does not have.
const none = -1

// recentBatch is what it takes to recognize a retry of a batch, and to give it the original's answer.
type recentBatch struct {
	firstSequence, lastSequence int32
	firstOffset, timestamp      int64
}

// endOffset allows for sequence numbers that wrap to 0 inside the batch.
func (b recentBatch) endOffset() int64 {
	return b.firstOffset + int64((b.lastSequence-b.firstSequence)&math.MaxInt32) + 1
}

// state is what the log's batches say about one producer ID. It has no pointers, so a copy is independent.
type state struct {
	id    int64
	epoch int16

	// The first batchCount elements of batches are the newest data batches of this epoch, oldest first.
	batchCount int8
	// coordinatorEpoch is that of the producer's last transaction marker.
	coordinatorEpoch int32
	batches          [MaxInFlight]recentBatch

	lastDataOffset int64 // It is none if this epoch has no data batch.
	markerOffset   int64 // It is none before the first marker.
	txnFirstOffset int64 // It is none unless a transaction is open.
	timestamp      int64 // It is the last batch's, for DescribeProducers.

	// activeMs is when the last batch was written. Expiry goes by this broker's clock, since a client's may say anything.
	activeMs int64
	// decision is the Decision of the last marker. It is not stored, so it is none after a restart and on a follower.
	decision int64
}

func newState(id int64) state {
	return state{
		id: id, epoch: none, coordinatorEpoch: none,
		lastDataOffset: none, markerOffset: none, txnFirstOffset: none, timestamp: none, decision: none,
	}
}

func (p *state) recentBatches() []recentBatch { return p.batches[:p.batchCount] }

func (p *state) inTransaction() bool { return p.txnFirstOffset >= 0 }

func (p *state) lastSequence() int32 {
	if p.batchCount == 0 {
		return none
	}
	return p.batches[p.batchCount-1].lastSequence
}

// apply takes in the producer's next batch, which has its offsets.
func (p *state) apply(b batch.Batch, marker Marker, nowMs int64) {
	// Sequence numbers start again in each epoch.
	if b.ProducerEpoch() != p.epoch {
		p.epoch, p.batchCount, p.lastDataOffset = b.ProducerEpoch(), 0, none
	}
	p.timestamp, p.activeMs = b.MaxTimestamp(), nowMs

	if marker.present {
		p.coordinatorEpoch, p.decision = marker.coordinatorEpoch, marker.decision
		p.markerOffset, p.txnFirstOffset = b.BaseOffset(), none
	}
	if b.Control() {
		return
	}

	p.lastDataOffset = b.LastOffset()
	if b.Transactional() && !p.inTransaction() {
		p.txnFirstOffset = b.BaseOffset()
	}

	// The offsets that a group coordinator writes for a transaction have no sequence numbers.
	if b.BaseSequence() >= 0 {
		p.remember(recentBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.MaxTimestamp()})
	}
}

// remember adds a batch to the recent ones, in place of the oldest if they are full.
func (p *state) remember(b recentBatch) {
	if p.batchCount == MaxInFlight {
		p.batchCount = int8(copy(p.batches[:], p.batches[1:]))
	}
	p.batches[p.batchCount] = b
	p.batchCount++
}

// Marker is the content of a control batch that ends a transaction. The zero value stands for any other batch.
type Marker struct {
	present, commit  bool
	coordinatorEpoch int32
	decision         int64
}

// NoDecision is the decision of a marker that comes from the log or from another broker's log, and not from a coordinator.
const NoDecision = none

// MarkerOf reads a batch's marker. It needs the whole of a control batch, and only the header of any other. Decision is
// the offset of the Prepare record in the coordinator's log for which the marker was sent, or NoDecision.
func MarkerOf(b batch.Batch, decision int64) Marker {
	if !b.Control() || b.Count() == 0 {
		return Marker{}
	}
	commit, coordinatorEpoch, err := b.Marker()
	return Marker{present: err == nil, commit: commit, coordinatorEpoch: coordinatorEpoch, decision: decision}
}
