package fetch

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/storage"
)

// A follower that keeps up reads what has just been written. That is in the page cache, so the fetch reads it on its own goroutine,
// which is the cheapest way. Older records may have to come from the disk, and are read in the background. If that takes long, the
// reply leaves without them, and a later one of the session has them (TestASlowReadOnTheLeaderStallsNoOther).

const (
	// cachedFor is how long written records are taken to be in the page cache.
	cachedFor = time.Second
	// diskPatience is how long one look at a session's partitions waits for the disk, in all.
	diskPatience = 20 * time.Millisecond
	// maxBackgroundReads bounds the reads of a broker that run at once. With more, it is the whole disk that is slow, and a
	// fetch waits for its own.
	maxBackgroundReads = 16
)

// backgroundRead is a read for one entry that may outlast the Fetch that began it.
type backgroundRead struct {
	log  *storage.Log
	want replica.Position

	// result and took are set before done is closed.
	done   chan struct{}
	result replica.ReadResult
	took   time.Duration
	// letGo is set by the read when it ends, and by the entry when it gives the read up. The second of them releases the result.
	letGo atomic.Bool
}

func (r *backgroundRead) release() {
	if r.letGo.Swap(true) {
		r.result.Release()
	}
}

func (r *backgroundRead) isDone() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// answers reports whether the read is still the one that the follower needs.
func (r *backgroundRead) answers(log *storage.Log, want replica.Position) bool {
	return r.log == log && r.want.Offset == want.Offset && r.want.LeaderEpoch == want.LeaderEpoch &&
		r.want.CheckRecords == want.CheckRecords
}

// detach stops watching the entry's partition, and gives up its read.
func (e *entry) detach() {
	e.cursor.Detach()
	e.lastLimit = math.MaxInt64
	e.dropBackgroundRead()
}

func (e *entry) dropBackgroundRead() {
	if e.background != nil {
		e.background.release()
		e.background = nil
	}
}

// mayWaitForDisk reports whether the entry is a follower's, and wants records that were not all written a moment ago. Without a
// cached session, no later reply could take them along.
func (f *Fetch) mayWaitForDisk(e *entry) bool {
	justWritten := f.lookedLately && e.want.Offset >= e.lastLimit && e.background == nil
	return !justWritten && f.reader.IsFollower() && f.session.id != 0
}

// readInBackground adds records to e.result if the disk has given them by now, or does so within diskPatience.
func (f *Fetch) readInBackground(e *entry, log *storage.Log, maxBytes int, atLeastOne bool, now time.Time) {
	if e.background != nil && !e.background.answers(log, e.want) {
		e.dropBackgroundRead()
	}
	if e.background != nil {
		e.takeBackgroundRead(maxBytes, atLeastOne)
	}
	hasRoom := maxBytes > 0 || atLeastOne
	if e.background != nil || e.result.Records != nil || e.result.Err != nil || !hasRoom {
		return
	}

	if !f.service.startRead(e, log, f.reader, maxBytes, atLeastOne) {
		e.cursor.Read(log, &f.reader, e.want, maxBytes, atLeastOne, &e.result)
		return
	}
	if e.readsSlowly {
		return
	}

	patience := time.NewTimer(time.Until(now.Add(diskPatience)))
	defer patience.Stop()
	select {
	case <-e.background.done:
		e.takeBackgroundRead(maxBytes, atLeastOne)
	case <-patience.C:
	}
}

// takeBackgroundRead moves the outcome of the entry's read to e.result, if the read has ended and the reply has room for it.
func (e *entry) takeBackgroundRead(maxBytes int, atLeastOne bool) {
	read := e.background
	if !read.isDone() {
		return
	}
	if records := read.result.Records; records != nil && records.Len() > maxBytes && !atLeastOne {
		return
	}

	e.background, e.readsSlowly = nil, read.took > diskPatience
	e.result.Records = read.result.Records
	if read.result.Err != nil {
		e.result.Fail(read.result.Err)
	}
}

// startRead sets e.background, unless too many reads are running. The end of the read wakes the session's fetch.
func (s *Service) startRead(e *entry, log *storage.Log, reader replica.Reader, maxBytes int, atLeastOne bool) bool {
	if s.backgroundReads.Add(1) > maxBackgroundReads {
		s.backgroundReads.Add(-1)
		return false
	}

	// What the read has to check stays in memory, so that sending it does not go to the disk again.
	reader.KeepChecked = true
	read := &backgroundRead{log: log, want: e.want, done: make(chan struct{}), result: replica.ReadResult{Limit: e.result.Limit}}
	e.background = read
	cursor := e.cursor.CopyForRead()
	s.running.Go(func() {
		began := time.Now()
		cursor.Read(log, &reader, read.want, maxBytes, atLeastOne, &read.result)
		read.took = time.Since(began)
		s.backgroundReads.Add(-1)

		read.release()
		close(read.done)
		e.PartitionChanged()
	})
	return true
}
