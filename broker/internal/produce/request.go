package produce

import (
	"context"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/storage"
)

// Request is some batches from one sender, on their way to an outcome. The caller fills in the exported fields, calls Add
// for each batch and then Pipeline.Produce. Once Ready has reported true or Wait has returned, it may call Result.
//
// A Request must not be copied after Add, and is not safe for concurrent use.
type Request struct {
	// Version is the version of the Produce API that the sender speaks.
	Version int16
	Acks    int16
	// Timeout bounds the wait for the commit, and separately an earlier wait for a follower that has stalled.
	Timeout time.Duration
	// TransactionalID is nil unless the producer is transactional. It is read only until Pipeline.Produce returns.
	TransactionalID *string
	Sender          fairshare.Client
	// Rights, if set, limits what a refusal says of a schema.
	Rights Rights
	// FromBroker is set if the sender is a broker of this cluster, this one included.
	FromBroker bool
	// Meter, if set, counts the batches that are appended.
	Meter *traffic.Meter

	parts     []part
	settled   int // The parts before this index have their outcome.
	deadline  time.Time
	allowance batch.Allowance // It bounds the work of validating all parts together.
	schemas   schemaAllowance

	// onePart is room for the usual request, so that it needs no allocation of its own.
	onePart [1]part
}

// part is one batch for one partition.
type part struct {
	ref       replica.Ref
	partition *replica.Partition
	append    storage.Append
	write     replica.Write
	logStart  int64
	receipt   Receipt
	// refundProducer is set while the batch's producer has been charged for a state that the log does not hold yet.
	refundProducer func()
	// err is the first error. Later steps pass over a part that has one.
	err error
}

// Result is the outcome of one batch.
type Result struct {
	Ref replica.Ref
	// Err does not prove that the batch is gone: after a timeout or a change of leader it may still commit.
	Err error
	// BaseOffset and LogAppendTime count only if Err is nil. LogAppendTime is -1 if the topic keeps the producer's times.
	BaseOffset, LogAppendTime int64
	// LogStartOffset is -1 if the batch was refused before it got near a log.
	LogStartOffset int64
}

// Grow makes room for the given number of batches. It comes before the first Add.
func (r *Request) Grow(batches int) { r.parts = slices.Grow(r.onePart[:0], batches) }

// Add adds a partition's records, which need not be well formed. Pipeline.Produce may change them in place.
func (r *Request) Add(ref replica.Ref, records []byte) {
	r.parts = append(r.parts, part{ref: ref, append: storage.Append{Batch: records}, logStart: -1})
}

// Produce validates, verifies and appends the batches of r, in order. It does not wait for them to be committed, so that
// the requests of one connection overlap. It calls beforeWait if a batch cannot be appended until slow followers have caught up.
func (p *Pipeline) Produce(ctx context.Context, r *Request, beforeWait func()) {
	r.deadline = time.Now().Add(r.Timeout)

	p.validateAll(ctx, r)
	if r.TransactionalID != nil {
		p.verifyTransaction(ctx, r)
	}

	for i := range r.parts {
		part := &r.parts[i]
		if part.err != nil {
			p.opts.Replicas.NoteRefusal(part.ref, part.append.Batch, part.err)
		}
	}

	r.appendAll(ctx, beforeWait)
}

func (r *Request) appendAll(ctx context.Context, beforeWait func()) {
	waited := false
	wait := replica.Backpressure{Deadline: r.deadline, BeforeWait: func() {
		waited = true
		beforeWait()
	}}

	if len(r.parts) >= 2*minPartsPerWorker {
		waited = r.appendInParallel(ctx, beforeWait)
	} else {
		for i := range r.parts {
			r.parts[i].appendBatch(ctx, r.Acks, wait)
		}
	}

	for i := range r.parts {
		part := &r.parts[i]
		if part.err == nil && !part.append.Duplicate {
			b := part.append.Batch
			r.Meter.CountFlow(part.partition.ID().Topic, private.Flow{RecordsIn: int64(b.Count()), BytesIn: int64(len(b))})
		}
		part.append.Batch = nil // The caller is about to reuse its buffer.
	}

	if waited {
		// The timeout starts again, as if the request had only now been read. A batch could otherwise time out just after its append.
		r.deadline = time.Now().Add(r.Timeout)
	}
}

func (p *part) appendBatch(ctx context.Context, acks int16, wait replica.Backpressure) {
	if p.err == nil {
		p.write, p.err = p.partition.AppendWithBackpressure(ctx, p.ref, &p.append, p.acks(acks), wait)
		p.logStart = p.write.LogStart
	}
	if p.err != nil && p.refundProducer != nil {
		p.refundProducer()
	}
}

// acks turns acks=1 into acks=all for a batch with a receipt, because such a batch takes effect only once it is committed.
func (p *part) acks(asked int16) int16 {
	if asked == 1 && p.receipt != nil && p.receipt.Needed() {
		return replica.AcksAll
	}
	return asked
}

// Ready reports, without blocking, whether every batch has its outcome.
func (r *Request) Ready() bool {
	for ; r.settled < len(r.parts); r.settled++ {
		part := &r.parts[r.settled]
		if part.err != nil {
			continue
		}

		done, err := part.write.Settled()
		if !done {
			return false
		}
		if err == nil && part.receipt != nil && !part.receipt.Ready(part.append.EndOffset) {
			return false
		}
		part.err = err
	}
	return true
}

// Wait blocks until every batch has its outcome. When the timeout passes or ctx ends, that outcome is REQUEST_TIMED_OUT.
func (r *Request) Wait(ctx context.Context) {
	for ; r.settled < len(r.parts); r.settled++ {
		part := &r.parts[r.settled]
		if part.err == nil {
			part.err = part.write.Wait(ctx, r.deadline)
		}
		if part.err == nil && part.receipt != nil {
			part.err = part.receipt.Wait(ctx, r.deadline, part.append.EndOffset)
		}
	}
}

// AnyFailed reports whether some batch has failed so far.
func (r *Request) AnyFailed() bool {
	for i := range r.parts {
		if r.parts[i].err != nil {
			return true
		}
	}
	return false
}

// Result returns the outcome of the batch that was added at the given index.
func (r *Request) Result(index int) Result {
	part := &r.parts[index]
	return Result{
		Ref:            part.ref,
		Err:            part.err,
		BaseOffset:     part.append.FirstOffset,
		LogAppendTime:  part.append.LogAppendTime,
		LogStartOffset: part.logStart,
	}
}
