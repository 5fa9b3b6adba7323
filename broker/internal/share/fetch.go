package share

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
)

// maxReplyBytes bounds the records of one reply, which pass through memory. A single batch may be larger.
const maxReplyBytes = 8 << 20

// fetch acquires records, and waits for some if need be. It looks only at the partitions that have been marked.
func (r *request) fetch(ctx context.Context) {
	timer := time.NewTimer(r.Fetch.MaxWait)
	defer timer.Stop()
	for late := r.Fetch.MaxWait <= 0; ctx.Err() == nil && !r.look(late) && !late; {
		select {
		case <-r.session.wake:
		case <-timer.C:
			late = true
		case <-ctx.Done():
		}
	}
}

// look reports whether there is something to reply.
func (r *request) look(late bool) bool {
	var serving, failed []*entry
	for _, e := range r.session.takeMarked() {
		if err := r.connect(e); err != nil {
			r.result(e.ref).Err, failed = err, append(failed, e)
		} else if e.partition.serves(e) {
			serving = append(serving, e)
		}
	}
	defer r.session.putBack(failed)
	if !late && len(failed) == 0 && !r.enough(serving) {
		r.session.putBack(serving)
		return false
	}
	return r.acquire(serving) || len(failed) > 0
}

// connect gives e a partition that has not ended.
func (r *request) connect(e *entry) error {
	if err := r.mayRead(e.ref); err != nil {
		e.detach()
		return err
	}
	if p := e.partition; p != nil {
		err := p.check()
		if err == nil {
			return nil
		}
		// What ended a partition that worked may be over: a reset, or an election that this broker won.
		if e.detach(); !p.hasWorked() {
			return err
		}
	}
	return r.m.attach(e)
}

func (r *request) maxBytes() int {
	return min(r.Fetch.MaxBytes, r.m.opts.Config().FetchMaxBytes, maxReplyBytes)
}

func (r *request) enough(entries []*entry) bool {
	missing := min(r.Fetch.MinBytes, r.maxBytes())
	if missing <= 1 {
		return true
	}
	for _, e := range entries {
		if missing -= e.partition.available(r.newReading(), missing); missing <= 0 {
			return true
		}
	}
	return false
}

func (r *request) newReading() *reading {
	read := &reading{Acquisition: sharestate.Acquisition{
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
	var served []*entry
	for ; len(entries) > 0 && records > 0 && bytes > 0; entries = entries[1:] {
		e, read := entries[0], r.newReading()
		read.Wanted, read.maxBytes, read.atLeastOne = records, bytes, records == r.Fetch.MaxRecords
		err := e.partition.acquire(read, r.LockDuration)
		if err != nil || read.Count > 0 {
			result := r.result(e.ref)
			result.Err, result.Records, result.Acquired = err, read.records, read.Ranges
			records, bytes, found = records-read.Count, bytes-len(read.records), true
		}
		if read.more {
			served = append(served, e)
		}
	}
	r.session.putBack(entries)
	for _, e := range served {
		e.mark()
	}
	return found
}
