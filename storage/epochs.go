package storage

// StartEpoch records that this replica leads in epoch from the log's end on. That is not stored until the epoch has a batch.
func (l *Log) StartEpoch(epoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch > l.epochs.Latest() {
		l.epochs.Assign(epoch, l.end)
	}
}

// LastBatchEpoch returns the leader epoch of the last batch, or -1. A follower sends it with each fetch, so that the leader
// can tell whether their logs have diverged (KIP-595).
func (l *Log) LastBatchEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.At(l.end - 1)
}

// EpochAt returns the leader epoch that offset belongs to, or -1.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.At(min(offset, l.end))
}

// EndOfEpoch returns the largest known epoch that is at most epoch, and the offset at which that ended. An epoch before all
// known ones ends where the first began. The epoch -1, or one after all known ones, gives -1 and -1.
func (l *Log) EndOfEpoch(epoch int32) (found int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.EndOf(epoch, l.start, l.end)
}
