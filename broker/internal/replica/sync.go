package replica

import "github.com/klamm-mq/klamm/storage"

// By default, as in Kafka, a write is safe because several brokers hold it, and nobody waits for an fsync. This file serves the
// topics that set flush.messages.

// maxConcurrentSyncs bounds the fsyncs in flight, since each one occupies a thread.
const maxConcurrentSyncs = 32

// syncDueLocked reports whether flush.messages asks for an fsync now.
func (p *Partition) syncDueLocked(offsets storage.Offsets) bool {
	return offsets.End-offsets.Synced >= p.cfg.FlushMessages
}

// startSyncLocked makes sure that an fsync will cover the leader's log as it is now. The writes that arrive during one fsync
// share the next.
func (p *Partition) startSyncLocked() {
	p.syncWanted = true
	if !p.syncing {
		p.syncing = true
		p.m.background.Go(p.runSyncs)
	}
}

// runSyncs syncs a leader's log until no more is wanted. It drops p.mu during each fsync.
func (p *Partition) runSyncs() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.syncWanted && p.role == leading {
		p.syncWanted = false
		log := p.log

		p.mu.Unlock()
		err := p.m.syncLog(log)
		p.mu.Lock()

		if err != nil {
			break // The log is closed, or storage is ending the process.
		}
		if p.role == leading {
			p.maybeAdvanceHighWatermarkLocked(p.log.Offsets())
			p.notifyLocked(offsetsMoved)
		}
	}
	p.syncing = false
}

// SyncDue reports whether a follower has to call Sync before it may tell its leader how far it has got.
func (p *Partition) SyncDue() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.syncDueLocked(p.log.Offsets())
}

// Sync makes the whole log durable.
func (p *Partition) Sync() error { return p.m.syncLog(p.Log()) }

func (m *Manager) syncLog(log *storage.Log) error {
	m.syncSlots <- struct{}{}
	defer func() { <-m.syncSlots }()
	return log.Sync(log.Offsets().End)
}
