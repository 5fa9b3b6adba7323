package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/schedule"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Produce v3-13. v7 allows zstd, v8 lists faulty records, v10 names the new
// leader, v12 adds partitions to a transaction by itself, and v13 names topics
// by ID.

// repairClientID is the client ID with which Kafka lets an operator write to an
// internal topic.
const repairClientID = "__admin_client"

// produce is one request between its appends and its reply.
type produce struct {
	h        *Handlers
	session  *server.Session
	resp     kmsg.ProduceResponse
	deadline time.Time
	parts    []producePart
	settled  int // parts before this one have their outcome

	allowance batch.Allowance

	// Room for the usual request, so that it takes one allocation.
	onePart      [1]producePart
	oneTopic     [1]kmsg.ProduceResponseTopic
	onePartition [1]kmsg.ProduceResponseTopicPartition
}

type producePart struct {
	ref       replica.Ref
	partition *replica.Partition
	append    storage.Append
	write     replica.Write
	receipt   *schedule.Receipt
	undoAdmit func() // set if the batch's producer is new to the partition
	err       error
	reply     *kmsg.ProduceResponseTopicPartition
}

func (h *Handlers) produce(ctx context.Context, r *server.Request, req *kmsg.ProduceRequest) server.Reply {
	p := &produce{
		h: h, session: r.Session,
		deadline: time.Now().Add(time.Duration(req.TimeoutMillis) * time.Millisecond),
	}
	p.resp.Version = req.Version
	p.prepare(r, req, h.Clock.Now())
	if req.TransactionID != nil {
		p.verify(ctx, *req.TransactionID, req.Version >= 12)
	}
	paced := false
	pace := replica.Pace{Deadline: p.deadline, BeforeWait: func() {
		paced = true
		r.FlushReplies()
	}}
	for i := range p.parts {
		part := &p.parts[i]
		if part.err == nil {
			part.write, part.err = part.partition.AppendPaced(ctx, part.ref, &part.append, acksFor(part.receipt, req.Acks), pace)
			part.reply.LogStartOffset = part.write.LogStart
		}
		if part.err != nil && part.undoAdmit != nil {
			part.undoAdmit()
		}
		part.append.Batch = nil // the frame is reused once the handler returns
	}
	if paced {
		// The wait is like time spent unread in the socket. Were it counted, a batch could time out just after its append.
		p.deadline = time.Now().Add(time.Duration(req.TimeoutMillis) * time.Millisecond)
	}
	switch {
	case req.Acks == 0:
		// Hanging up is the only way to make such a client refresh its metadata.
		return server.Reply{Close: slices.ContainsFunc(p.parts, func(part producePart) bool { return part.err != nil })}
	case p.Ready():
		return p.finish()
	}
	return server.Reply{Pending: p}
}

// prepare lays out the reply, and resolves and validates every partition.
func (p *produce) prepare(r *server.Request, req *kmsg.ProduceRequest, now time.Time) {
	total := 0
	for i := range req.Topics {
		total += len(req.Topics[i].Partitions)
	}
	p.parts, p.resp.Topics = slices.Grow(p.onePart[:0], total), slices.Grow(p.oneTopic[:0], len(req.Topics))
	replies := slices.Grow(p.onePartition[:0], total)
	refused := refuseProduce(req)
	for i := range req.Topics {
		t, first := &req.Topics[i], len(replies)
		for j := range t.Partitions {
			data := &t.Partitions[j]
			replies = append(replies, kmsg.NewProduceResponseTopicPartition())
			part := producePart{reply: &replies[len(replies)-1], err: refused}
			part.reply.Partition = data.Partition
			part.ref = replica.Ref{Topic: t.Topic, TopicID: t.TopicID, Partition: data.Partition, ByID: req.Version >= 13}
			if part.err == nil {
				part.err = p.validate(&part, r, req, data.Records, now)
			}
			if part.err != nil {
				p.h.Replicas.NoteRefusal(part.ref, data.Records, part.err)
			}
			p.parts = append(p.parts, part)
		}
		if len(replies) > first {
			p.resp.Topics = append(p.resp.Topics, kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: replies[first:]})
		}
	}
}

// refuseProduce returns the error that the whole request gets, if any.
func refuseProduce(req *kmsg.ProduceRequest) error {
	var first batch.Batch
	for i := range req.Topics {
		for _, data := range req.Topics[i].Partitions {
			switch b := batch.Batch(data.Records); {
			case len(b) < batch.HeaderSize || b.Magic() != batch.Magic || !b.Transactional():
			case req.TransactionID == nil:
				return protocol.Errorf(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional ID")
			case first == nil:
				first = b
			case b.ProducerID() != first.ProducerID() || b.ProducerEpoch() != first.ProducerEpoch():
				return protocol.Errorf(kerr.InvalidProducerIDMapping, "the request holds batches of more than one transactional producer")
			}
		}
	}
	return nil
}

func (p *produce) validate(part *producePart, r *server.Request, req *kmsg.ProduceRequest, records []byte, now time.Time) (err error) {
	if part.partition, err = p.h.Replicas.Lookup(part.ref); err != nil {
		return err
	}
	switch topic := part.partition.ID().Topic; {
	case req.Acks < replica.AcksAll || req.Acks > 1:
		return kerr.InvalidRequiredAcks
	case systopic.Is(topic) && r.ClientID != repairClientID:
		return protocol.Errorf(kerr.InvalidTopicException, "clients cannot write to the internal topic %s", topic)
	}
	cfg := part.partition.Config()
	rules := batchRules(cfg, req.Version, now)
	if isDelivery(r, records) {
		part.append.Origin, rules = storage.Schedule, deliveryRules(rules)
	}
	part.append.Batch, err = p.allowance.Validate(records, rules)
	if err == nil && cfg.ScheduleTarget != "" {
		client := schedule.Client{Principal: r.Principal, Host: r.ClientHost, ID: r.ClientID}
		part.receipt, err = p.h.Schedules.Admit(part.partition.ID(), &part.append, client, now)
	}
	if err == nil && part.append.Origin == storage.Client {
		part.undoAdmit, err = part.partition.AdmitProducer(senderOf(r), part.append.Batch)
	}
	if err != nil && !batch.IsEnvelopeError(err) {
		part.reply.LogStartOffset = part.partition.Log().Offsets().Start
	}
	return err
}

func batchRules(cfg *config.Topic, version int16, now time.Time) batch.Rules {
	rules := batch.Rules{
		ProduceVersion: version, MaxBytes: cfg.MaxMessageBytes, MaxRecordBytes: cfg.MaxDecompressedMessageBytes,
		Compacted: cfg.Compact, LogAppendTime: cfg.LogAppendTime,
		NowMs: now.UnixMilli(), BeforeMaxMs: cfg.MessageTimestampBeforeMaxMs, AfterMaxMs: cfg.MessageTimestampAfterMaxMs,
		Recompress: cfg.CompressionType != "producer",
	}
	switch cfg.CompressionType {
	case "gzip":
		rules.Codec, rules.Level = batch.Gzip, cfg.CompressionGzipLevel
	case "snappy":
		rules.Codec = batch.Snappy
	case "lz4":
		rules.Codec, rules.Level = batch.LZ4, cfg.CompressionLZ4Level
	case "zstd":
		rules.Codec, rules.Level = batch.Zstd, cfg.CompressionZstdLevel
	}
	return rules
}

// verify asks the coordinator about the partitions on which this request begins
// a transaction. Without that, a late write could open one that nobody ends.
func (p *produce) verify(ctx context.Context, transactionalID string, add bool) {
	var unverified []*producePart
	var names []protocol.TopicPartition
	var first batch.Batch
	for i := range p.parts {
		part := &p.parts[i]
		b := part.append.Batch
		if part.err != nil || !b.Transactional() {
			continue
		}
		if first == nil {
			first = b
		}
		var needed bool
		part.append.Guard, needed, part.err = part.partition.BeginVerification(b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), add)
		if part.err != nil {
			p.h.Replicas.NoteRefusal(part.ref, b, part.err)
		} else if needed && (add || p.h.Config().TransactionPartitionVerificationEnable) {
			unverified = append(unverified, part)
			names = append(names, protocol.TopicPartition{Topic: part.partition.ID().Topic, Partition: part.ref.Partition})
		}
	}
	if len(unverified) == 0 {
		return
	}
	for i, err := range p.h.Txns.Verify(ctx, transactionalID, first.ProducerID(), first.ProducerEpoch(), names, add) {
		if part := unverified[i]; err != nil {
			part.err = err
			p.h.Replicas.NoteRefusal(part.ref, part.append.Batch, err)
		}
	}
}

func (p *produce) Ready() bool {
	for ; p.settled < len(p.parts); p.settled++ {
		if part := &p.parts[p.settled]; part.err == nil {
			done, err := part.write.Settled()
			if !done || err == nil && !part.receipt.Ready(part.append.EndOffset) {
				return false
			}
			part.err = err
		}
	}
	return true
}

func (p *produce) Wait(ctx context.Context) server.Reply {
	for ; p.settled < len(p.parts); p.settled++ {
		if part := &p.parts[p.settled]; part.err == nil {
			part.err = part.write.Wait(ctx, p.deadline)
			if part.err == nil && part.receipt != nil {
				part.err = part.receipt.Wait(ctx, p.deadline, part.append.EndOffset)
			}
		}
	}
	return p.finish()
}

func (p *produce) finish() server.Reply {
	for i := range p.parts {
		if part := &p.parts[i]; part.err == nil {
			part.reply.BaseOffset, part.reply.LogAppendTime = part.append.FirstOffset, part.append.LogAppendTime
		} else {
			p.fail(part)
		}
	}
	return server.Reply{Response: &p.resp}
}

func (p *produce) fail(part *producePart) {
	reply := part.reply
	reply.BaseOffset, reply.ErrorCode, reply.ErrorMessage = -1, protocol.Code(part.err), protocol.Message(part.err)
	if faulty, ok := errors.AsType[*batch.RecordsError](part.err); ok {
		for _, record := range faulty.Records {
			reply.ErrorRecords = append(reply.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: record.Index, ErrorMessage: &record.Message})
		}
	}
	switch reply.ErrorCode {
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code, kerr.CorruptMessage.Code, kerr.KafkaStorageError.Code:
		reply.LogStartOffset = -1 // as in Kafka
	}
	// Older versions get the nearest code that they know.
	switch {
	case reply.ErrorCode == kerr.KafkaStorageError.Code && p.resp.Version < 4:
		reply.ErrorCode = kerr.NotLeaderForPartition.Code
	case reply.ErrorCode == kerr.TransactionAbortable.Code && p.resp.Version < 11:
		reply.ErrorCode = kerr.InvalidTxnState.Code
	}
	if reply.ErrorCode != kerr.NotLeaderForPartition.Code || p.resp.Version < 10 {
		return
	}
	leader, epoch, ok := p.h.currentLeader(part.ref, p.session)
	reply.CurrentLeader.LeaderID, reply.CurrentLeader.LeaderEpoch = leader.NodeID, epoch
	if ok && !slices.ContainsFunc(p.resp.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.NodeID }) {
		p.resp.Brokers = append(p.resp.Brokers, kmsg.ProduceResponseBroker(leader))
	}
}
