package replica

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/storage"
)

// AcksAll is the acks value that waits for the whole ISR.
const AcksAll int16 = -1

// maxAppendsPerWrite bounds the calls of Append that share one write to the log. More would save next to nothing.
const maxAppendsPerWrite = 64

// clientAppend is one call of Partition.Append.
type clientAppend struct {
	ref    Ref
	append *storage.Append
	acks   int16
	// done is closed once write and err are set. It is nil for a call that got the gate at once.
	done chan struct{}

	write Write
	err   error
}

// Append writes a producer's batch as the leader, and fills in the results in a. ref is how the request named the partition.
// It does not wait for the commit: the Write does. Calls that find the gate taken share one write to the log.
func (p *Partition) Append(ref Ref, a *storage.Append, acks int16) (Write, error) {
	select {
	case p.gate <- struct{}{}:
		// This is the usual case. The call stays on the stack here, so that it allocates nothing.
		defer p.unlockGate()
		call := clientAppend{ref: ref, append: a, acks: acks}
		p.appendTogether(&call)
		return call.write, call.err
	default:
		call := &clientAppend{ref: ref, append: a, acks: acks, done: make(chan struct{})}
		p.queueAndAppend(call)
		return call.write, call.err
	}
}

// queueAndAppend returns once call is done. Whichever queued caller gets the gate first appends for all of them.
func (p *Partition) queueAndAppend(call *clientAppend) {
	p.mu.Lock()
	p.queuedAppends = append(p.queuedAppends, call)
	p.mu.Unlock()

	select {
	case <-call.done:
		return
	case p.gate <- struct{}{}:
		defer p.unlockGate()
	}

	p.mu.Lock()
	queued := p.queuedAppends
	p.queuedAppends = nil
	p.mu.Unlock()

	for len(queued) > 0 {
		count := countSharingAWrite(queued)
		p.appendTogether(queued[:count]...)
		for _, each := range queued[:count] {
			close(each.done)
		}
		queued = queued[count:]
	}
}

// countSharingAWrite returns how many of the first calls may share a write. A producer's second batch may not join its first,
// because it would overtake that one if the log refused it.
func countSharingAWrite(calls []*clientAppend) int {
	calls = calls[:min(len(calls), maxAppendsPerWrite)]
	for i, call := range calls {
		producerID := call.append.Batch.ProducerID()
		sameProducer := func(earlier *clientAppend) bool { return earlier.append.Batch.ProducerID() == producerID }
		if producerID >= 0 && slices.ContainsFunc(calls[:i], sameProducer) {
			return i
		}
	}
	return len(calls)
}

// appendTogether checks each call by itself, and hands those that pass to the log together. The caller holds the gate.
func (p *Partition) appendTogether(calls ...*clientAppend) {
	accepted := make([]*storage.Append, 0, 8)
	var epoch int32 // It is the same for all, since it changes only with the gate held.
	for _, call := range calls {
		a := call.append
		if a.Origin == storage.Client && p.m.refusals.wouldOvertake(call.ref, a.Batch, p.log) {
			call.write, call.err = Write{LogStart: p.logStart(p.log.Offsets())}, errOvertakes
			continue
		}

		current, err := p.checkCanAppend(AnyEpoch, call.acks)
		if err != nil {
			call.write, call.err = p.refusedWrite(err), err
			p.m.refusals.noteOutcome(call.ref, a.Batch, err)
			continue
		}
		epoch = current
		accepted = append(accepted, a)
	}
	if len(accepted) == 0 {
		return
	}

	p.log.Append(epoch, accepted...)
	for _, call := range calls {
		if call.err == nil {
			call.write, call.err = p.finishAppend(epoch, call.append, call.acks)
			p.m.refusals.noteOutcome(call.ref, call.append.Batch, call.err)
		}
	}
}

// AppendInEpoch writes one of the broker's own batches as acks=all does, if this broker leads in the given leader epoch, which
// may be AnyEpoch. The batch shares no write, and is appended at once however far behind the followers are.
func (p *Partition) AppendInEpoch(epoch int32, a *storage.Append) (Write, error) {
	p.lockGate()
	defer p.unlockGate()
	return p.appendAlone(epoch, a)
}

// appendAlone is AppendInEpoch for a caller that holds the gate.
func (p *Partition) appendAlone(epoch int32, a *storage.Append) (Write, error) {
	epoch, err := p.checkCanAppend(epoch, AcksAll)
	if err != nil {
		return p.refusedWrite(err), err
	}
	p.log.Append(epoch, a)
	return p.finishAppend(epoch, a, AcksAll)
}

// checkCanAppend returns the leader epoch to append in, or the reason to refuse.
func (p *Partition) checkCanAppend(epoch int32, acks int16) (int32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.leadsLocked(epoch):
		return 0, kerr.NotLeaderForPartition
	case p.mirror.state.ReadOnly():
		return 0, p.mirrorRefusalLocked()
	case acks == AcksAll && p.underMinISRLocked():
		return 0, kerr.NotEnoughReplicas
	case acks != AcksAll && p.mayBeDeposedLocked():
		// The write would be acknowledged at once, and then cut off when this broker hears of its successor.
		return 0, kerr.NotLeaderForPartition
	}
	return p.state.LeaderEpoch, nil
}

// refusedWrite returns the Write that goes with an error from checkCanAppend. Only a leader reports its log's start.
func (p *Partition) refusedWrite(err error) Write {
	if errors.Is(err, kerr.NotEnoughReplicas) {
		return Write{LogStart: p.logStart(p.log.Offsets())}
	}
	return Write{LogStart: -1}
}

// finishAppend acts on what the log made of a, and returns the Write to wait on. The caller still holds the gate.
func (p *Partition) finishAppend(epoch int32, a *storage.Append, acks int16) (Write, error) {
	offsets := p.log.Offsets()
	if a.Err != nil {
		return Write{LogStart: p.logStart(offsets)}, p.ClientError(a.Err)
	}

	// A duplicate waits too, because its first copy may not be committed yet (TestDuplicateWaitsForTheWatermark).
	write := Write{partition: p, epoch: epoch, end: a.EndOffset, needsCommit: acks == AcksAll, LogStart: p.logStart(offsets)}

	p.mu.Lock()
	defer p.mu.Unlock()
	write.needsSync = p.syncDueLocked(offsets)
	if write.needsSync {
		p.startSyncLocked()
	}
	if a.Duplicate {
		return write, nil
	}

	p.flow.bytesIn.Add(int64(len(a.Batch)))
	if !a.Batch.Control() {
		p.flow.recordsIn.Add(int64(a.Batch.Count()))
	}
	if a.Origin != storage.Client {
		p.addToBacklogsLocked(int64(len(a.Batch))) // A client's batch was added when it reserved its room.
	}
	p.startLagClocksLocked(a.PreviousEnd)
	p.maybeAdvanceHighWatermarkLocked(offsets) // With no follower to wait for, this commits the batch.
	p.notifyLocked(appended)                   // This wakes the followers' fetches.
	return write, nil
}

// BeginVerification returns the guard that a transaction's first batch on this partition must carry, and whether the batch is
// such a first one, about which the coordinator has to be asked.
func (p *Partition) BeginVerification(producerID int64, epoch int16, sequence int32, bumpsEpoch bool) (storage.Guard, bool, error) {
	anyTerm := Leader{p: p, epoch: AnyEpoch}
	return anyTerm.BeginVerification(producerID, epoch, sequence, bumpsEpoch)
}
