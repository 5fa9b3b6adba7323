package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// Produce v3-13. v7 allows zstd, v8 lists faulty records, v10 names the new leader, v12 adds partitions to a transaction by
// itself, and v13 names topics by ID.

// pendingProduce is one request between its appends and its reply.
type pendingProduce struct {
	h       *Handlers
	session *server.Session
	request produce.Request
	resp    kmsg.ProduceResponse
	// replies has one element for each batch of request, in order. The topics of resp are slices of it.
	replies []kmsg.ProduceResponseTopicPartition

	// These are room for the usual request, so that it needs no further memory.
	oneTopic     [1]kmsg.ProduceResponseTopic
	onePartition [1]kmsg.ProduceResponseTopicPartition
}

func (h *Handlers) produce(ctx context.Context, r *server.Request, req *kmsg.ProduceRequest) server.Reply {
	p, ok := h.spareProduces.Get().(*pendingProduce)
	if !ok {
		p = new(pendingProduce)
	}
	p.h, p.session, p.request = h, r.Session, produce.Request{
		Version:         req.Version,
		Acks:            req.Acks,
		Timeout:         time.Duration(req.TimeoutMillis) * time.Millisecond,
		TransactionalID: req.TransactionID,
		Sender:          senderOf(r),
		Rights:          p,
		FromBroker:      r.Peer,
		Meter:           r.Meter,
	}
	p.decode(req)

	// The replies to earlier requests must not wait while this one waits for slow followers.
	h.Produce.Produce(ctx, &p.request, r.FlushReplies)

	switch {
	case req.Acks == 0:
		defer p.Release()
		if !p.request.AnyFailed() {
			return server.Reply{}
		}
		p.encode() // Nobody reads the reply, but its refusals are counted.
		// Hanging up is the only way to make such a client refresh its metadata.
		return server.Reply{Close: true}
	case p.Ready():
		return p.encode()
	}
	return server.Reply{Pending: p}
}

// decode adds each partition's records to the request, and lays out the reply.
func (p *pendingProduce) decode(req *kmsg.ProduceRequest) {
	batches := 0
	for i := range req.Topics {
		batches += len(req.Topics[i].Partitions)
	}
	p.request.Grow(batches)
	p.replies = slices.Grow(p.onePartition[:0], batches)
	p.resp.Version = req.Version
	p.resp.Topics = slices.Grow(p.oneTopic[:0], len(req.Topics))

	for i := range req.Topics {
		topic, first := &req.Topics[i], len(p.replies)
		for j := range topic.Partitions {
			data := &topic.Partitions[j]
			ref := replica.Ref{Topic: topic.Topic, TopicID: topic.TopicID, Partition: data.Partition, ByID: req.Version >= 13}
			p.request.Add(ref, data.Records)
			p.replies = append(p.replies, kmsg.NewProduceResponseTopicPartition())
		}
		if len(p.replies) > first {
			reply := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: p.replies[first:]}
			p.resp.Topics = append(p.resp.Topics, reply)
		}
	}
}

// MayDescribe implements produce.Rights.
func (p *pendingProduce) MayDescribe(topic string) bool {
	return p.h.mayDescribeTopic(p.session, topic)
}

// Ready reports whether Wait would return at once.
func (p *pendingProduce) Ready() bool { return p.request.Ready() }

// Wait returns the reply once every batch has its outcome.
func (p *pendingProduce) Wait(ctx context.Context) server.Reply {
	p.request.Wait(ctx)
	return p.encode()
}

func (p *pendingProduce) encode() server.Reply {
	for i := range p.replies {
		reply, result := &p.replies[i], p.request.Result(i)
		reply.Partition, reply.LogStartOffset = result.Ref.Partition, result.LogStartOffset
		if result.Err == nil {
			reply.BaseOffset, reply.LogAppendTime = result.BaseOffset, result.LogAppendTime
			continue
		}

		p.h.countRefusal(p.session, result.Ref, kmsg.Produce, protocol.Code(result.Err))
		encodeProduceError(reply, result.Err, p.resp.Version)
		if reply.ErrorCode == kerr.NotLeaderForPartition.Code && p.resp.Version >= 10 {
			p.nameLeader(reply, result.Ref)
		}
	}
	return server.Reply{Response: &p.resp, Memory: p}
}

// Release lets another request use p. Collecting it as garbage would take a tenth of the CPU of a small request.
func (p *pendingProduce) Release() {
	spares := p.h.spareProduces
	*p = pendingProduce{}
	spares.Put(p)
}

func encodeProduceError(reply *kmsg.ProduceResponseTopicPartition, err error, version int16) {
	reply.BaseOffset, reply.ErrorCode, reply.ErrorMessage = -1, protocol.Code(err), protocol.Message(err)
	faulty, ok := errors.AsType[*batch.RecordsError](err)
	if ok {
		for _, record := range faulty.Records {
			reply.ErrorRecords = append(reply.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: record.Index, ErrorMessage: &record.Message})
		}
	}

	// Kafka reports no log start with these errors.
	switch reply.ErrorCode {
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code, kerr.CorruptMessage.Code, kerr.KafkaStorageError.Code:
		reply.LogStartOffset = -1
	}

	// Older versions get the nearest code that they know.
	switch {
	case reply.ErrorCode == kerr.KafkaStorageError.Code && version < 4:
		reply.ErrorCode = kerr.NotLeaderForPartition.Code
	case reply.ErrorCode == kerr.TransactionAbortable.Code && version < 11:
		reply.ErrorCode = kerr.InvalidTxnState.Code
	}
}

// nameLeader saves the client a Metadata request by telling it where to go (KIP-951).
func (p *pendingProduce) nameLeader(reply *kmsg.ProduceResponseTopicPartition, ref replica.Ref) {
	leader, epoch, ok := p.h.currentLeader(ref, p.session)
	reply.CurrentLeader.LeaderID, reply.CurrentLeader.LeaderEpoch = leader.NodeID, epoch

	listed := slices.ContainsFunc(p.resp.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.NodeID })
	if ok && !listed {
		p.resp.Brokers = append(p.resp.Brokers, kmsg.ProduceResponseBroker(leader))
	}
}

// guardProduce requires Write on the transactional ID and on each topic, and whatever the TopicRules add. It allocates nothing
// unless something is denied.
func (c caller) guardProduce(req *kmsg.ProduceRequest) verdict {
	readsNoReply := req.Acks == 0
	if req.TransactionID != nil {
		if err := c.checkTransactionalID(auth.Write, *req.TransactionID); err != nil {
			refused := failAll(req.Topics, err, failProduceTopic)
			c.countDeniedProduce(req.Version, refused)
			return verdict{refusal: &kmsg.ProduceResponse{Topics: refused}, closeConn: readsNoReply}
		}
	}

	check := func(topic kmsg.ProduceRequestTopic) error {
		return c.checkWrite(replica.Ref{Topic: topic.Topic, TopicID: topic.TopicID, ByID: req.Version >= 13})
	}
	refused := removeDenied(&req.Topics, check, failProduceTopic)
	if len(refused) == 0 {
		return allow()
	}

	c.countDeniedProduce(req.Version, refused)
	outcome := amend(func(resp *kmsg.ProduceResponse) { resp.Topics = append(resp.Topics, refused...) })
	outcome.closeConn = readsNoReply
	return outcome
}

func (c caller) checkWrite(ref replica.Ref) error {
	if err := c.checkTopicRef(auth.Write, ref.ByID, ref.Topic, ref.TopicID); err != nil {
		return err
	}
	topic := ref.In(c.img)
	if topic == nil {
		return nil
	}
	return c.denyIndirect(auth.Topic(topic.Name), c.handlers.TopicRules.AuthorizeWrite(c.Caller, topic))
}

func failProduceTopic(topic kmsg.ProduceRequestTopic, err error) kmsg.ProduceResponseTopic {
	partitions := mapSlice(topic.Partitions, func(data kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
		result := kmsg.NewProduceResponseTopicPartition()
		result.Partition, result.BaseOffset = data.Partition, -1
		result.ErrorCode, result.ErrorMessage = codeAndMessage(err)
		return result
	})
	return kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: partitions}
}
