package schedule

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

const (
	// maxDueWait bounds how long a step of the wall clock goes unnoticed while records are pending.
	maxDueWait = time.Second

	maxDeliveryRecords = 2000
	maxDeliveryBytes   = 1 << 20
	// maxRecordGrowth is the most bytes that a record's varint lengths and offset can gain in another batch.
	maxRecordGrowth = 4
)

// fire appends a firing if any records are due, or else returns how long to sleep. If noticesMissing is not nil, it is the reason
// why records with an ID must wait.
func (r *runner) fire(now time.Time, noticesMissing error) (sleep time.Duration, err error) {
	nowMs := now.UnixMilli()
	untilCleanUp := r.nextCleanUp.Sub(now)

	// What has been written since this step began, as during a long replay, may be due at once. A sweep must not hold that up.
	_, end := r.log.Bounds()

	r.mu.Lock() // Looking at the heap also tidies it, so it counts as a change.
	first := r.state.firstDue()
	idle := first == nil || first.dueMs() > nowMs
	swept := idle && r.state.next == end && r.state.maybeSweep(idleSweepShare)
	r.mu.Unlock()
	switch {
	case swept:
		return 0, nil // The sweep has taken time, and has moved the entries.
	case first == nil:
		return untilCleanUp, nil
	case idle:
		return min(untilCleanUp, maxDueWait, time.UnixMilli(first.dueMs()).Sub(now)), nil
	}

	target, maxBytes, err := r.cluster.resolveTarget()
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	offsets := r.state.dueOffsets(nowMs, maxBytes, noticesMissing == nil)
	r.mu.Unlock()
	if len(offsets) == 0 {
		return 0, noticesMissing
	}
	nextDueMs, err := r.nextTimes(offsets, nowMs)
	if err != nil {
		return 0, err
	}
	err = r.appendControl(firing{producerID: r.producerID, target: target, offsets: offsets, nextDueMs: nextDueMs}.batch(nowMs))
	r.justFired = err == nil
	return 0, err
}

// dueOffsets chooses the records of the next delivery, in the order of their times. Unless withIDs is set, they stop before the
// first that has an ID. The first record need not fit maxBytes: the target's limit may have been lowered since it was accepted.
func (s *state) dueOffsets(nowMs int64, maxBytes int, withIDs bool) (offsets []int64) {
	room := min(maxBytes, maxDeliveryBytes) - batch.HeaderSize
	for e := range s.byDueTime {
		room -= int(e.size) + maxRecordGrowth
		if e.is(repeats) {
			room -= dueHeaderBytes
		}
		full := len(offsets) == maxDeliveryRecords || room < 0 && len(offsets) > 0
		mustWait := e.dueMs() > nowMs || e.id.isSet() && !withIDs
		if full || mustWait {
			break
		}
		offsets = append(offsets, e.offset)
	}
	return offsets
}

// hasOpenDelivery reports whether the last firing has records that this runner has not seen arrive in the target.
func (r *runner) hasOpenDelivery() bool {
	return len(r.state.delivery.entries) > 0 && r.state.delivery.number != r.lastDelivered
}

// deliver sends the last firing's records to its target. Any leader may do so, any number of times.
func (r *runner) deliver(ctx context.Context, now time.Time) error {
	delivery := r.state.delivery
	records, err := readRecords(r.log, delivery.entries)
	if err != nil {
		return err
	}
	for i, e := range delivery.entries {
		records[i].Timestamp = now.UnixMilli()
		if e.is(repeats) {
			records[i].Headers = repeatedHeaders(records[i], e.dueMs())
		} else {
			records[i].Headers = records[i].HeadersWithout(isTimeHeader)
		}
	}
	header := producer.NumberedBatch{ProducerID: delivery.producerID, Number: delivery.number}.Header()

	// A slow target must not hold up notices, which need the state and which producers wait for.
	r.unlockState()
	err = r.cluster.sendToTarget(ctx, delivery.target, batch.Build(header, records))
	r.lockState()
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastDelivered = delivery.number
	r.deliveredRecords += int64(len(records))
	return nil
}
