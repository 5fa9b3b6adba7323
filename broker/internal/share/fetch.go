package share

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
)

const (
	// maxReplyBytes bounds the records of one reply, which pass through memory. A single batch may be larger.
	maxReplyBytes = 8 << 20

	// A client that fetches ahead sends its acknowledgements only once that fetch has returned. If the window is full, the fetch
	// would wait for those very acknowledgements, and the whole group with it. So it returns at once the first time, and then
	// after waits that double between these two, until the member acknowledges something.
	minAckWait = 100 * time.Microsecond
	maxAckWait = 100 * time.Millisecond
)

// fetch acquires records, and waits up to MaxWait for some. It looks only at the entries that have been marked, so its cost does
// not grow with the session's idle partitions.
func (r *request) fetch(ctx context.Context) {
	deadline, timer := time.Now().Add(r.Fetch.MaxWait), time.NewTimer(r.Fetch.MaxWait)
	defer timer.Stop()
	waitIsOver, shortened := r.Fetch.MaxWait <= 0, false
	for ctx.Err() == nil {
		if r.tryFetch(waitIsOver) || waitIsOver {
			return
		}
		if session := r.session; r.holdsWindow && !shortened {
			timer.Reset(min(session.ackWait, time.Until(deadline)))
			session.ackWait, shortened = min(max(2*session.ackWait, minAckWait), maxAckWait), true
		}
		select {
		case <-r.session.wake:
		case <-timer.C:
			waitIsOver = true
		case <-ctx.Done():
		}
	}
}

// tryFetch makes one attempt at the marked entries, and reports whether there is something to reply. Once the wait is over, it
// takes what there is, even if that is less than MinBytes.
func (r *request) tryFetch(waitIsOver bool) bool {
	var serving, failed []*entry
	for _, e := range r.session.takeMarked() {
		if err := r.ensureAttached(e); err != nil {
			r.result(e.ref).Err = err
			failed = append(failed, e)
		} else if e.partition.isReadyFor(e) {
			serving = append(serving, e)
		}
	}

	// No partition will mark a failed entry, so it stays marked for the next request to try again.
	defer r.session.putBack(failed)
	if !waitIsOver && len(failed) == 0 && !r.hasMinBytes(serving) {
		r.session.putBack(serving)
		return false
	}
	return r.acquire(serving) || len(failed) > 0
}

// ensureAttached checks that the member may read the entry's partition, and attaches the entry to one that has not ended.
func (r *request) ensureAttached(e *entry) error {
	if err := r.mayRead(e.ref); err != nil {
		e.detach()
		return err
	}
	if partition := e.partition; partition != nil {
		err := partition.checkLeader()
		if err == nil {
			return nil
		}
		// A partition that once worked may have ended for a passing cause, such as a reset or an election that this broker
		// won again, so a new one is tried at once. The error of one that never worked goes to the client.
		e.detach()
		if !partition.everStored() {
			return err
		}
	}
	return r.manager.attach(e)
}

func (r *request) maxBytes() int {
	return min(r.Fetch.MaxBytes, r.manager.opts.Config().FetchMaxBytes, maxReplyBytes)
}

// hasMinBytes reports whether the entries together have about MinBytes to deliver.
func (r *request) hasMinBytes(entries []*entry) bool {
	missing := min(r.Fetch.MinBytes, r.maxBytes())
	if missing <= 1 {
		return true
	}
	for _, e := range entries {
		read := r.newPartitionFetch()
		missing -= e.partition.availableBytes(read, missing)
		r.holdsWindow = r.holdsWindow || read.holdsWindow
		if missing <= 0 {
			return true
		}
	}
	return false
}

// newPartitionFetch returns an acquisition for this member, under its group's settings.
func (r *request) newPartitionFetch() *partitionFetch {
	read := &partitionFetch{Acquisition: sharestate.Acquisition{
		Limits: sharestate.Limits{Deliveries: r.settings.ShareDeliveryCountLimit, Locks: r.settings.SharePartitionMaxRecordLocks},
		Owner:  r.session.owner, Exact: r.Fetch.RecordLimit, RangeSize: r.Fetch.BatchSize,
	}}
	if r.settings.ShareIsolationLevel == "read_committed" {
		read.isolation = replica.ReadCommitted
	}
	return read
}

// acquire takes from the entries in order, and reports whether it has a result. Those that it served go behind
// those that it did not get to, so that none starves the others.
func (r *request) acquire(entries []*entry) (found bool) {
	records, bytes := r.Fetch.MaxRecords, r.maxBytes()
	var served, held []*entry
	for ; len(entries) > 0 && records > 0 && bytes > 0; entries = entries[1:] {
		e, read := entries[0], r.newPartitionFetch()
		read.Wanted, read.maxBytes = records, bytes
		read.atLeastOne = records == r.Fetch.MaxRecords // The reply is still empty.
		err := e.partition.acquire(read, r.LockDuration)
		if err != nil || read.Count > 0 {
			result := r.result(e.ref)
			result.Err, result.Records, result.Acquired = err, read.records, read.Ranges
			records -= read.Count
			bytes -= len(read.records)
			found = true
		}
		if read.more {
			served = append(served, e)
		} else if read.holdsWindow {
			held, r.holdsWindow = append(held, e), true // The next fetch must find that out too.
		}
	}

	r.session.putBack(entries)
	r.session.putBack(held)
	for _, e := range served {
		e.mark()
	}
	return found
}
