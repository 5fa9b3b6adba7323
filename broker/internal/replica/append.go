package replica

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/storage"
)

// AcksAll is the acks value that waits for the whole ISR.
const AcksAll int16 = -1

// Write is an append that may still have to be replicated or synced. The zero
// Write is settled.
type Write struct {
	p          *Partition
	epoch      int32
	end        int64
	replicated bool // wait for the high watermark
	synced     bool // wait for this broker's fsync

	// LogStart is the log's start offset at the time of the append.
	LogStart int64
}

// AppendInEpoch writes one of the broker's own batches as acks=all does, if this broker leads in the given epoch.
func (p *Partition) AppendInEpoch(epoch int32, a *storage.Append) (Write, error) {
	p.enter()
	defer p.leave()
	return p.appendEntered(epoch, a)
}

func (p *Partition) appendEntered(epoch int32, a *storage.Append) (Write, error) {
	epoch, err := p.admit(epoch, AcksAll)
	if err != nil {
		return p.unadmitted(err), err
	}
	p.log.Append(epoch, a)
	return p.outcome(epoch, a, AcksAll)
}

// unadmitted is the Write that goes with an error from admit.
func (p *Partition) unadmitted(err error) Write {
	if errors.Is(err, kerr.NotEnoughReplicas) {
		return Write{LogStart: p.log.Offsets().Start}
	}
	return Write{LogStart: -1}
}

// outcome acts on what the log made of a. The gate is still held.
func (p *Partition) outcome(epoch int32, a *storage.Append, acks int16) (Write, error) {
	offsets := p.log.Offsets()
	if a.Err != nil {
		return Write{LogStart: offsets.Start}, p.clientError(a.Err)
	}
	// A duplicate waits too: its first copy may not be committed yet.
	w := Write{p: p, epoch: epoch, end: a.EndOffset, replicated: acks == AcksAll, LogStart: offsets.Start}

	p.mu.Lock()
	defer p.mu.Unlock()
	if w.synced = p.syncDueLocked(offsets); w.synced {
		p.startSyncLocked()
	}
	if !a.Duplicate {
		if a.Origin != storage.Client {
			p.addBacklogLocked(int64(len(a.Batch))) // a client's batch was added before it was let in
		}
		p.noteAppendLocked(a.PreviousEnd)
		p.advanceLocked(offsets)
		p.notifyLocked(appended)
	}
	return w, nil
}

// admit returns the leader epoch to append in, or the reason to refuse.
func (p *Partition) admit(epoch int32, acks int16) (int32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.leadsLocked(epoch):
		return 0, kerr.NotLeaderForPartition
	case acks == AcksAll && p.underMinISRLocked():
		return 0, kerr.NotEnoughReplicas
	case acks != AcksAll && p.maybeDeposedLocked():
		return 0, kerr.NotLeaderForPartition
	}
	return p.state.LeaderEpoch, nil
}

// Settled reports whether the write has an outcome, and which. An error does
// not mean that the batch is gone: it may still commit.
func (w Write) Settled() (bool, error) {
	if !w.replicated && !w.synced {
		return true, nil
	}
	p := w.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.leadsLocked(w.epoch) {
		// A later epoch may have put other records at the same offsets.
		return true, kerr.NotLeaderForPartition
	}
	offsets := p.log.Offsets()
	if w.replicated && offsets.HighWatermark < w.end {
		if p.underMinISRLocked() {
			return true, kerr.NotEnoughReplicasAfterAppend
		}
		return false, nil
	}
	return !w.synced || offsets.Synced >= w.end, nil
}

// Wait blocks until the write is settled, the deadline passes or ctx ends.
func (w Write) Wait(ctx context.Context, deadline time.Time) error {
	if w.p == nil {
		return nil
	}
	return w.p.await(ctx, deadline, w.Settled)
}

// BeginVerification returns the guard that a transaction's first batch on this
// partition must carry, and whether the coordinator has to be asked first.
func (p *Partition) BeginVerification(pid int64, epoch int16, sequence int32, bumpsEpoch bool) (storage.Guard, bool, error) {
	return (&Leader{p: p, epoch: AnyEpoch}).BeginVerification(pid, epoch, sequence, bumpsEpoch)
}

func (p *Partition) syncDueLocked(offsets storage.Offsets) bool {
	return offsets.End-offsets.Synced >= p.cfg.FlushMessages
}

// startSyncLocked makes sure that an fsync will cover the log as it is now.
// Writes that arrive during one fsync share the next.
func (p *Partition) startSyncLocked() {
	p.syncWanted = true
	if !p.syncing {
		p.syncing = true
		p.m.wg.Go(p.runSyncs)
	}
}

func (p *Partition) runSyncs() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.syncWanted && p.role == leading {
		p.syncWanted = false
		log := p.log
		p.mu.Unlock()
		err := p.m.sync(log)
		p.mu.Lock()
		if err != nil {
			break // the log is closed, or storage is ending the process
		}
		if p.role == leading {
			p.advanceLocked(p.log.Offsets())
			p.notifyLocked(offsetsMoved)
		}
	}
	p.syncing = false
}

func (m *Manager) sync(log *storage.Log) error {
	m.syncSlots <- struct{}{}
	defer func() { <-m.syncSlots }()
	return log.Sync(log.Offsets().End)
}
