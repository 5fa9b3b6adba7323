package scan

import (
	"bytes"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/storage"
)

const (
	// recordOverhead and matchOverhead make empty records count towards a call's work and towards its reply.
	recordOverhead = 16
	matchOverhead  = 128
)

// partitionScan is one cursor during one call.
type partitionScan struct {
	*call
	// report is the partition's entry in the reply. Its Next is the cursor, which moves as records are judged.
	report  *private.SearchedPartition
	leader  *replica.Leader
	stopped bool
	// download is set if the last turn found that its records are on their way from the bucket, and is closed when they have come.
	download <-chan struct{}
}

func (c *call) open(cursor private.Cursor, report *private.SearchedPartition) *partitionScan {
	*report = private.SearchedPartition{Next: cursor, First: -1, End: -1}
	p := &partitionScan{call: c, report: report}
	p.stopOn(p.locate())
	return p
}

// stopOn reports an error, unless it is nil, and ends the partition's part in the call.
func (p *partitionScan) stopOn(err error) {
	if err != nil {
		p.stopped = true
		p.report.ErrorCode, p.report.ErrorMessage = protocol.Code(err), protocol.Message(err)
	}
}

// limit is the offset up to which this call may scan.
func (p *partitionScan) limit() int64 { return min(p.report.Next.To, p.report.End) }

func (p *partitionScan) finished() bool { return p.stopped || p.report.Next.From >= p.limit() }

// locate finds the partition, and fits the cursor to its log. It leaves the cursor alone if it fails.
func (p *partitionScan) locate() (err error) {
	cursor := p.report.Next
	p.leader, err = p.service.replicas.CurrentLeader(replica.Ref{TopicID: p.args.TopicID, Partition: cursor.Partition, ByID: true})
	if err != nil {
		return err
	}
	if p.leader.Epoch() < cursor.LeaderEpoch {
		return kerr.NotLeaderForPartition
	}
	start, end, err := p.readable(cursor.From == private.LogEnd || cursor.To == private.LogEnd)
	if err != nil {
		return err
	}
	if err := p.followTruncation(&cursor); err != nil {
		return err
	}

	if cursor.To == private.LogEnd {
		cursor.To = end
	}
	switch {
	case cursor.From == private.LogStart:
		cursor.From = start
	case cursor.From == private.LogEnd:
		cursor.From = end
	case cursor.From < min(start, cursor.To):
		p.report.Deleted = min(start, cursor.To) - cursor.From
		cursor.From += p.report.Deleted
	}
	cursor.LeaderEpoch = p.leader.Epoch()
	p.report.Next, p.report.First, p.report.End = cursor, cursor.From, end
	return nil
}

// readable returns the offsets that a consumer may read. If the end is to stay in the cursor, a new leader refuses until it can
// show all that its predecessor has shown, or the search would miss those records.
func (p *partitionScan) readable(keepsEnd bool) (start, end int64, err error) {
	isolation := replica.ReadCommitted
	if p.args.Uncommitted {
		isolation = replica.ReadUncommitted
	}
	if keepsEnd {
		query := replica.OffsetQuery{Timestamp: replica.LatestTimestamp, LeaderEpoch: p.leader.Epoch(), Isolation: isolation}
		if _, err := p.leader.Partition().ListOffset(query); err != nil {
			return 0, 0, err
		}
	}
	return p.leader.Readable(isolation)
}

// followTruncation moves a cursor back to where this log parts from that of the cursor's last leader (KIP-320). The cursor's offsets
// were committed there, so only an unclean election can have cut the log below them.
func (p *partitionScan) followTruncation(cursor *private.Cursor) error {
	if cursor.LeaderEpoch < 0 || cursor.LeaderEpoch == p.leader.Epoch() {
		return nil
	}
	_, shared, err := p.leader.Partition().EndOfEpoch(p.leader.Epoch(), cursor.LeaderEpoch)
	if err != nil || shared < 0 {
		return err
	}
	if cursor.From > shared {
		cursor.From, p.report.CutAt = shared, &shared
	}
	if cursor.To > shared && cursor.To != private.NoEnd {
		cursor.To, p.report.CutAt = shared, &shared
	}
	return nil
}

// advance is one turn: a look into the time index, or the scan of one slice.
func (p *partitionScan) advance(ctx context.Context) {
	var err error
	if p.report.Next.SeekSince && p.args.Filter.SinceMs != nil {
		err = p.seek(*p.args.Filter.SinceMs)
	} else {
		err = p.scanSlice(ctx)
	}

	if pending, isPending := errors.AsType[*remotelog.Pending](err); isPending {
		p.download = pending.Done
		return
	}
	if errors.Is(err, kerr.OffsetOutOfRange) {
		p.stopped = true // The log's start has just moved, which the next call will report.
		return
	}
	p.stopOn(err)
}

// awaitDownload waits outside the turn, so that a slow store holds up no other search.
func (p *partitionScan) awaitDownload(ctx context.Context) {
	if p.download == nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, p.deadline)
	defer cancel()
	select {
	case <-p.download:
	case <-ctx.Done():
	}
	p.download = nil
}

// seek passes over the records that come before the first one of that time or later.
func (p *partitionScan) seek(sinceMs int64) error {
	found, err := p.leader.Partition().ListOffset(replica.OffsetQuery{Timestamp: max(sinceMs, 0), LeaderEpoch: p.leader.Epoch()})
	if err != nil {
		return err
	}
	offset := found.Offset
	if offset < 0 || offset > p.limit() {
		offset = p.limit()
	}
	cursor := &p.report.Next
	cursor.From, cursor.SeekSince = max(cursor.From, offset), false
	return nil
}

// read returns the slice at the cursor with its transactions found, from either tier, or nil.
func (p *partitionScan) read() (*slice, error) {
	from, partition := p.report.Next.From, p.leader.Partition()
	log := partition.Log()
	read, err := readSlice(log, from, p.limit(), p.report.End)
	if read != nil {
		err = read.findTransactions(log, from)
		if err == nil {
			return read, nil
		}
		read.release()
	}
	if errors.Is(err, storage.ErrOffsetOutOfRange) {
		return readRemoteSlice(p.leader, from, p.report.End)
	}
	return nil, partition.ClientError(err)
}

func (p *partitionScan) scanSlice(ctx context.Context) error {
	cursor := &p.report.Next
	read, err := p.read()
	if err != nil {
		return err
	}
	if read == nil {
		cursor.From = p.limit() // Compaction has removed the rest.
		return nil
	}
	defer read.release()
	p.service.pacer.endRead(len(read.buffer.B))

	for _, b := range read.batches {
		if err := p.scanBatch(b, read.stateOf(b)); err != nil {
			return protocol.Errorf(kerr.CorruptMessage, "the batch at offset %d cannot be read: %v", b.BaseOffset(), err)
		}
		p.service.pacer.rest(ctx)
		if p.stopped || p.spent(ctx) {
			break
		}
	}
	return nil
}

// scanBatch moves the cursor past the batch, or else to the first record that the call could not judge.
func (p *partitionScan) scanBatch(b batch.Batch, state private.TxnState) error {
	p.result.ScannedBytes += len(b)
	p.workBytes += len(b)
	cursor, next := &p.report.Next, min(b.LastOffset()+1, p.limit())
	hidden := b.Control() || state == private.TxnAborted && !p.args.Uncommitted
	if hidden || p.matcher.tooEarly(b.MaxTimestamp()) {
		cursor.From = max(cursor.From, next)
		return nil
	}

	compressed := b.Codec() != batch.None
	// The walk always goes to the batch's end, since all of it was decompressed and so counts as work.
	err := b.Each(func(r batch.Record) error {
		if compressed {
			p.workBytes += recordOverhead + len(r.Key) + len(r.Value) + len(r.Headers)
		}
		switch {
		case r.Offset < cursor.From || r.Offset >= next:
		case p.full() || p.outOfTime() || !p.judge(&r, state):
			next = r.Offset
		default:
			cursor.From = r.Offset + 1
		}
		return nil
	})
	if err == nil {
		cursor.From = max(cursor.From, next)
	}
	return err
}

// judge reports false, and stops the partition, if the record's schema is needed and cannot be had for now.
func (p *partitionScan) judge(r *batch.Record, state private.TxnState) (judged bool) {
	matches := p.matcher.matches(r)
	if !matches && p.matcher.unreachable != nil {
		p.stopOn(protocol.Errorf(kerr.CoordinatorNotAvailable, "%v", p.matcher.unreachable))
		return false
	}
	p.result.ScannedRecords++
	if !matches {
		return true
	}
	p.replyBytes += matchOverhead
	p.result.Matches = append(p.result.Matches, private.Match{
		Partition: p.report.Next.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Txn: state,
		Key: p.copyPart(r.Key), Value: p.copyPart(r.Value), Headers: p.copyPart(r.Headers),
	})
	return true
}

// copyPart copies the bytes of a field that the reply is to have. It keeps null apart from empty.
func (c *call) copyPart(field []byte) private.Part {
	part := field[min(c.args.FieldStart, len(field)):]
	part = part[:min(c.args.FieldBytes, len(part))]
	c.replyBytes += len(part)
	return private.Part{Bytes: bytes.Clone(part), Size: len(field)}
}
