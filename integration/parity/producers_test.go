//go:build parity

package parity

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// producer is an idempotent or transactional producer, as its client knows itself.
type producer struct {
	s         *script
	txnID     *string
	id        int64
	epoch     int16
	sequences map[topicPartition]int32
}

type topicPartition struct {
	topic     string
	partition int32
}

// producer starts one, which is only idempotent if name is "".
func (s *script) producer(name string) *producer {
	p := &producer{s: s, id: -1, epoch: -1}
	if name != "" {
		p.txnID = new(s.name(name))
	}
	p.init("init")
	return p
}

func (p *producer) but(change func(*producer)) *producer { return with(new(*p), change) }

func (p *producer) initRequest() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{
		TransactionalID: p.txnID, TransactionTimeoutMillis: 600_000, ProducerID: p.id, ProducerEpoch: p.epoch,
	}
}

// init asks a second time if the first had to abort a transaction.
func (p *producer) init(label string) {
	resp := p.s.do(label, p.initRequest()).(*kmsg.InitProducerIDResponse)
	if resp.ErrorCode == kerr.ConcurrentTransactions.Code {
		resp = p.s.do(label+" again", p.initRequest()).(*kmsg.InitProducerIDResponse)
	}
	if resp.ErrorCode == 0 {
		p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[topicPartition]int32{}
	}
}

func (p *producer) produce(topic string, partition, sequence int32, count int) *kmsg.ProduceRequest {
	h := batch.Header{ProducerID: p.id, ProducerEpoch: p.epoch, BaseSequence: sequence, Transactional: p.txnID != nil}
	req := p.s.produce(topic, partition, batch.Build(h, records("p", count)))
	req.TransactionID = p.txnID
	return req
}

// write sends the next two records.
func (p *producer) write(label, topic string, partition int32) {
	tp := topicPartition{topic, partition}
	p.s.do(label, p.produce(topic, partition, p.sequences[tp], 2))
	if p.s.lastSucceeded() {
		p.sequences[tp] += 2
	}
}

func (p *producer) addPartitions(topic string, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: *p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: *p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: topic, Partitions: partitions}},
		}},
	}
}

func (p *producer) addOffsets(group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: *p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group}
}

func (p *producer) commitOffsets(m *member, topic string, offset int64, partitions ...int32) *kmsg.TxnOffsetCommitRequest {
	t := kmsg.TxnOffsetCommitRequestTopic{Topic: topic, TopicID: p.s.id(topic)}
	for _, partition := range partitions {
		t.Partitions = append(t.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: partition, Offset: offset, LeaderEpoch: 2, Metadata: new("txn"),
		})
	}
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: *p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch,
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, Topics: []kmsg.TxnOffsetCommitRequestTopic{t},
	}
}

func (p *producer) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: *p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
}

// end takes up the new epoch that EndTxn 5 gives.
func (p *producer) end(label string, commit bool) {
	resp := p.s.do(label, p.endRequest(commit)).(*kmsg.EndTxnResponse)
	if resp.ErrorCode == 0 && resp.Version >= 5 {
		p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[topicPartition]int32{}
	}
}

func (p *producer) describe() *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{*p.txnID}}
}

func (p *producer) marker(commit bool, topic string, partitions ...int32) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.id, ProducerEpoch: p.epoch, Committed: commit,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: partitions}},
	}}}
}

func stable(r *kmsg.OffsetFetchRequest) { r.RequireStable = true }

func committedEnd(topic string, partition int32) *kmsg.ListOffsetsRequest {
	return with(listOffsets(topic, -1, partition), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 })
}
