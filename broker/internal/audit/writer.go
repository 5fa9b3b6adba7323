package audit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

const (
	// foldWindow is how long events other than changes wait for their repeats.
	foldWindow = time.Second
	// maxBatchBytes is the size, before compression, at which a batch takes no more events.
	maxBatchBytes = 512 << 10
	// closeTimeout is how long a stopping broker tries to write its last events.
	closeTimeout = 2 * time.Second
	// warnAfter is how long writes must have failed before that is logged. An election takes less.
	warnAfter = 10 * time.Second
	// maxLoggedEvents bounds the unwritten events that a stopping broker puts into its own log.
	maxLoggedEvents = 1000
)

// AppendFunc returns nil once the batch is committed in __audit_log, which it creates if need be. After an error the batch may or
// may not be there.
type AppendFunc func(context.Context, batch.Batch) error

// writer moves events from the queue to the topic. Its own fields belong to its goroutine until done is closed.
type writer struct {
	*Log
	appendBatch AppendFunc
	// last is the batch that was built last. Each run of the broker is a producer of its own, so its numbers can start anew.
	last producer.NumberedBatch
	// unwritten has the entries that have been taken from the queue and are not committed yet.
	unwritten []*entry
	// reportedDropped and reportedRefused are the counts that gap events have covered.
	reportedDropped, reportedRefused int64

	cancel        context.CancelFunc
	closing, done chan struct{}
}

// Start records the broker's start, and begins to write. It must be called at most once, and before Close.
func (l *Log) Start(appendBatch AppendFunc) {
	if l == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	l.writer = &writer{
		Log: l, appendBatch: appendBatch, last: producer.NumberedBatch{ProducerID: producer.NumberedID(rand.Uint64())},
		cancel: cancel, closing: make(chan struct{}), done: make(chan struct{}),
	}
	l.Record(Event{Type: lifecycle, Operation: start, Status: ocsf.StatusSuccess, Message: "the broker started"})
	go l.writer.run(ctx)
}

// Close ends the writer. After a clean stop it records that, and waits a little for the last events. Those that are not written by
// then go to the broker's own log.
func (l *Log) Close(clean bool) {
	if l == nil || l.writer == nil {
		return
	}
	w := l.writer
	if clean {
		l.Record(Event{Type: lifecycle, Operation: stop, Status: ocsf.StatusSuccess, Message: "the broker stopped"})
		close(w.closing)
		retry.Sleep(context.Background(), w.done, closeTimeout)
	}
	w.cancel()
	<-w.done

	w.unwritten = append(w.unwritten, l.take()...)
	for _, e := range w.unwritten[:min(len(w.unwritten), maxLoggedEvents)] {
		l.logUnwritten(e)
	}
	if more := len(w.unwritten) - maxLoggedEvents; more > 0 {
		l.options.Log.Error().Int("events", more).Msg("further events of the audit log are lost")
	}
}

func (l *Log) logUnwritten(e *entry) {
	l.options.Log.Warn().RawJSON("event", l.encode(e)).Msg("an event may be missing from the audit log")
}

func (w *writer) run(ctx context.Context) {
	defer close(w.done)
	for isLast := false; !isLast && ctx.Err() == nil; {
		select {
		case <-w.filled:
			// The event of a stop is urgent, so it does not wait here.
			retry.Sleep(ctx, w.urgent, foldWindow)
		case <-w.closing:
			isLast = true
		case <-ctx.Done():
			return
		}

		w.unwritten = w.take()
		for len(w.unwritten) > 0 && ctx.Err() == nil {
			w.writeBatch(ctx)
		}
		w.maybeRecordGap()
	}
}

// writeBatch writes the first of the unwritten entries, unless ctx ends first.
func (w *writer) writeBatch(ctx context.Context) {
	var records []batch.Record
	var encodedBytes, queuedBytes int64
	for _, e := range w.unwritten {
		if encodedBytes >= maxBatchBytes {
			break
		}
		value := w.encode(e)
		records = append(records, batch.Record{Timestamp: e.firstMs, Value: value})
		encodedBytes, queuedBytes = encodedBytes+int64(len(value)), queuedBytes+e.size()
	}

	w.last.Number++
	header := w.last.Header()
	if len(records) > 1 {
		header.Codec = batch.Gzip // Every client can read it without a further library.
	}
	if w.commit(ctx, batch.Build(header, records)) {
		clear(w.unwritten[:len(records)])
		w.unwritten = w.unwritten[len(records):]
		w.written.Add(int64(len(records)))
		w.bytes.Add(-queuedBytes)
	}
}

// commit sends a batch until it is committed or ctx ends, and reports which. The log drops repeats by the batch's number.
func (w *writer) commit(ctx context.Context, b batch.Batch) bool {
	backoff, began, warned := retry.Backoff{Min: 20 * time.Millisecond, Max: time.Second}, time.Now(), false
	for {
		// An append stamps offsets into the bytes, while an abandoned attempt may still be sending them.
		err := w.appendBatch(ctx, append(batch.Batch(nil), b...))
		if err == nil {
			w.failingSince.Store(nil)
			if warned {
				w.options.Log.Info().Msg("the audit log is being written again")
			}
			return true
		}

		w.failingSince.Store(&began)
		if !warned && time.Since(began) >= warnAfter {
			warned = true
			w.options.Log.Warn().Err(err).Msg("cannot write the audit log; its events wait in memory")
		}
		if !backoff.Wait(ctx, nil) {
			return false
		}
	}
}

// maybeRecordGap tells the log's readers what a full queue has cost.
func (w *writer) maybeRecordGap() {
	dropped, refused := w.dropped.Load()-w.reportedDropped, w.refused.Load()-w.reportedRefused
	if dropped == 0 && refused == 0 {
		return
	}
	now := w.options.Clock.NowMs()
	queued := w.enqueue(entry{count: 1, firstMs: now, lastMs: now, Event: Event{
		Type: lifecycle, Operation: gap, Status: ocsf.StatusFailure, Message: "the audit log's queue was full",
		Details: fmt.Sprintf(`[{"dropped_events":%d,"refused_requests":%d}]`, dropped, refused),
	}})
	if queued {
		w.reportedDropped, w.reportedRefused = w.reportedDropped+dropped, w.reportedRefused+refused
	}
}

// Stats is the state of a Log.
type Stats struct {
	// Written counts records, each of which may stand for several events.
	Written, Dropped, Refused int64
	QueueBytes                int64
	// Stalled is how long writes have been failing.
	Stalled time.Duration
}

// Stats returns the zero value for a nil Log.
func (l *Log) Stats() Stats {
	if l == nil {
		return Stats{}
	}
	stats := Stats{
		Written: l.written.Load(), Dropped: l.dropped.Load(), Refused: l.refused.Load(),
		QueueBytes: l.bytes.Load(),
	}
	if since := l.failingSince.Load(); since != nil {
		stats.Stalled = time.Since(*since)
	}
	return stats
}
