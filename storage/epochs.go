package storage

import "sort"

type epochStart struct {
	epoch  int32
	offset int64
}

// epochs lists where each leader epoch began. Epochs and offsets both rise.
type epochs []epochStart

func (e epochs) latest() int32 {
	if len(e) == 0 {
		return -1
	}
	return e[len(e)-1].epoch
}

// assign notes that offset belongs to epoch, replacing epochs that wrote nothing.
func (e *epochs) assign(epoch int32, offset int64) {
	if epoch < 0 || epoch == e.latest() {
		return
	}
	e.truncate(offset)
	if epoch > e.latest() {
		*e = append(*e, epochStart{epoch, offset})
	}
}

// below counts the epochs that began below offset.
func (e epochs) below(offset int64) int {
	return sort.Search(len(e), func(i int) bool { return e[i].offset >= offset })
}

func (e *epochs) truncate(end int64) { *e = (*e)[:e.below(end)] }

// trim forgets the epochs that ended before start. The one just below start
// stays, so that a log emptied by retention knows the epoch of its last batch.
func (e *epochs) trim(start int64) { *e = (*e)[max(0, e.below(start)-1):] }

func (e epochs) at(offset int64) int32 { return e[:e.below(offset+1)].latest() }

// StartEpoch records that this replica leads in epoch from the log's end on.
func (l *Log) StartEpoch(epoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch > l.epochs.latest() {
		l.epochs.assign(epoch, l.end)
	}
}

// LatestEpoch returns the newest epoch, whether or not it wrote anything, or -1.
func (l *Log) LatestEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.latest()
}

// LastBatchEpoch returns the epoch of the last batch written, or -1.
func (l *Log) LastBatchEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.at(l.end - 1)
}

// EpochAt returns the epoch that offset belongs to, or -1.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.at(min(offset, l.end))
}

// EndOfEpoch returns the largest known epoch that is at most epoch, and where it
// ended. An epoch before all known ones ends where the first began. A negative
// epoch, or one after all known ones, gives -1, -1.
func (l *Log) EndOfEpoch(epoch int32) (found int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch == -1 || epoch > l.epochs.latest() {
		return -1, -1
	}
	next := sort.Search(len(l.epochs), func(i int) bool { return l.epochs[i].epoch > epoch })
	if next == len(l.epochs) {
		return epoch, l.end
	}
	if next > 0 {
		epoch = l.epochs[next-1].epoch
	}
	return epoch, max(l.epochs[next].offset, l.start)
}
