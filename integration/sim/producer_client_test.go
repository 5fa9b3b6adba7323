//go:build synctests

package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// Use this producer when the scenario depends on which broker gets which attempt. write delivers a batch, whatever that takes. For
// single attempts, make a batch and call try, send or sendInBackground. Every attempt enters the history that the audit checks.

// rawProducerKind begins the ID of every record that a producer writes.
const rawProducerKind = "raw-producer"

// producer is driven by raw requests, so that a test decides each attempt.
type producer struct {
	c         *cluster
	name      string
	id        int64
	epoch     int16
	sequences map[partition]int32
	weak      bool // acks=1, and not idempotent
	padding   int  // bytes added to each value

	transactionalID string
	bumpsEpoch      bool // transaction.version 2
	txn             *history.Txn
}

func (c *cluster) newWeakProducer() *producer {
	return &producer{c: c, name: c.clientName(rawProducerKind), id: -1, epoch: -1, sequences: map[partition]int32{}, weak: true}
}

func (c *cluster) newProducer() *producer {
	c.t.Helper()
	p := c.newWeakProducer()
	p.weak = false
	c.eventually("a producer has an ID", func() error {
		n, err := c.observer()
		if err != nil {
			return err
		}
		return p.init(n)
	})
	return p
}

func (p *producer) init(n *node) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	if p.transactionalID != "" {
		req.TransactionalID, req.TransactionTimeoutMillis = &p.transactionalID, int32(5*patience.Milliseconds())
	}
	resp, err := askWithin[*kmsg.InitProducerIDResponse](n, 10*time.Second, 4, req)
	if err != nil {
		return err
	}
	p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
	return kerr.ErrorForCode(resp.ErrorCode)
}

// outgoing is one batch, which can be sent any number of times.
type outgoing struct {
	*producer
	to     partition
	writes []*history.Write
	data   batch.Batch
}

// tombstone marks a key as one to delete.
func tombstone(key string) string { return "-" + key }

// keys returns n times the same key.
func keys(n int) []string { return slices.Repeat([]string{"key"}, n) }

// batch makes the producer's next batch, with a record for each key.
func (p *producer) batch(to partition, keys ...string) *outgoing {
	o := &outgoing{producer: p, to: to}
	var records []batch.Record
	for _, key := range keys {
		key, deleted := strings.CutPrefix(key, tombstone(""))
		w := p.c.history.Send(history.Write{Producer: p.name, Partition: to, Key: key, Tombstone: deleted, Weak: p.weak, Txn: p.txn})
		headers := kbin.AppendVarintString(kbin.AppendVarintString(kbin.AppendVarint(nil, 1), "id"), w.ID)
		r := batch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte(key), Headers: headers}
		if !deleted {
			r.Value = []byte(w.ID + strings.Repeat(".", p.padding))
		}
		o.writes, records = append(o.writes, w), append(records, r)
	}
	header := batch.NoProducer()
	if !p.weak {
		header = batch.Header{ProducerID: p.id, ProducerEpoch: p.epoch, BaseSequence: p.sequences[to], Transactional: p.txn != nil}
		p.sequences[to] += int32(len(keys))
	}
	o.data = batch.Build(header, records)
	return o
}

// request asks the broker to wait for replication that long.
func (o *outgoing) request(timeout time.Duration) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis = 11, -1, int32(timeout.Milliseconds())
	if o.weak {
		req.Acks = 1
	}
	if o.transactionalID != "" {
		req.TransactionID = &o.transactionalID
	}
	if o.bumpsEpoch {
		req.Version = 12
	}
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: o.to.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: o.to.Index, Records: o.data}},
	}}
	return req
}

// send is one attempt. It returns the offset of the first record.
func (o *outgoing) send(n *node, timeout time.Duration) (int64, error) {
	req := o.request(timeout)
	resp, err := askWithin[*kmsg.ProduceResponse](n, timeout+requestTimeout, req.Version, req)
	if err != nil {
		return -1, err
	}
	got := resp.Topics[0].Partitions[0]
	if got.ErrorCode != 0 {
		if got.BaseOffset != -1 {
			o.c.t.Errorf("an error reply carries the offset %d", got.BaseOffset)
		}
		return -1, kerr.ErrorForCode(got.ErrorCode)
	}
	for i, w := range o.writes {
		o.c.history.Ack(w, got.BaseOffset+int64(i))
	}
	return got.BaseOffset, nil
}

// try is send for a test that wants only the error.
func (o *outgoing) try(n *node) error {
	_, err := o.send(n, time.Second)
	return err
}

// sendInBackground leaves the request waiting for as long as it takes.
func (o *outgoing) sendInBackground(n *node) <-chan error {
	return o.c.background(func() error {
		_, err := o.send(n, patience)
		return err
	})
}

// deliver retries on whichever node leads until the batch is acknowledged.
func (o *outgoing) deliver() (offset int64) {
	o.c.t.Helper()
	o.c.eventually(fmt.Sprintf("%s is acknowledged", o.writes[0].ID), func() error {
		leader, err := o.c.leader(o.to)
		if err == nil {
			offset, err = o.send(leader, time.Second)
		}
		return err
	})
	return offset
}

// write delivers a new batch.
func (p *producer) write(to partition, keys ...string) *outgoing {
	p.c.t.Helper()
	o := p.batch(to, keys...)
	o.deliver()
	return o
}

// newTransactor takes a transactional ID, fencing whoever has it.
func (c *cluster) newTransactor(transactionalID string, bumpsEpoch bool) *producer {
	c.t.Helper()
	p := c.newWeakProducer()
	p.weak, p.transactionalID, p.bumpsEpoch = false, transactionalID, bumpsEpoch
	p.onCoordinator(p.init)
	return p
}

func (p *producer) onCoordinator(f func(*node) error) *node {
	p.c.t.Helper()
	return p.c.onCoordinator(txnKey, p.transactionalID, f)
}

func (p *producer) coordinator() *node {
	p.c.t.Helper()
	return p.onCoordinator(func(n *node) error { return unless(n.answers(), "%v is down", n) })
}

// begin starts a transaction. The older protocol names its partitions first.
func (p *producer) begin(partitions ...partition) {
	p.c.t.Helper()
	p.txn = p.c.history.Begin(p.name)
	if p.bumpsEpoch {
		return
	}
	for _, part := range partitions {
		req := kmsg.NewPtrAddPartitionsToTxnRequest()
		req.TransactionalID, req.ProducerID, req.ProducerEpoch = p.transactionalID, p.id, p.epoch
		req.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: part.Topic, Partitions: []int32{part.Index}}}
		p.onCoordinator(func(n *node) error {
			resp, err := ask[*kmsg.AddPartitionsToTxnResponse](n, 3, req)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
		})
	}
}

// commitOffset adds a group's offset to the open transaction.
func (p *producer) commitOffset(g *group, part partition, offset int64) {
	p.c.t.Helper()
	version := int16(5)
	if !p.bumpsEpoch {
		version = 3
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = p.transactionalID, p.id, p.epoch, g.name
		p.onCoordinator(func(n *node) error {
			resp, err := ask[*kmsg.AddOffsetsToTxnResponse](n, 3, add)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.ErrorCode)
		})
	}
	committed := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	committed.Partition, committed.Offset = part.Index, offset
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = p.transactionalID, p.id, p.epoch
	req.Group, req.MemberID, req.Generation = g.name, g.member, g.generation
	req.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: part.Topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{committed}}}
	attempt := p.c.history.SendCommit(g.name, part, offset, p.txn)
	p.c.onCoordinator(groupKey, g.name, func(n *node) error {
		resp, err := ask[*kmsg.TxnOffsetCommitResponse](n, version, req)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
	p.c.history.AckCommit(attempt)
}

// endOn is one attempt to end the transaction.
func (p *producer) endOn(n *node, commit bool) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = p.transactionalID, p.id, p.epoch, commit
	version := int16(3)
	if p.bumpsEpoch {
		version = 5
	}
	if commit {
		p.c.history.Committing(p.txn)
	}
	resp, err := ask[*kmsg.EndTxnResponse](n, version, req)
	if err != nil {
		return err
	}
	if resp.ErrorCode != 0 {
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	if commit {
		p.c.history.Committed(p.txn)
	}
	if p.bumpsEpoch {
		p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
		clear(p.sequences)
	}
	return nil
}

func (p *producer) commit() {
	p.c.t.Helper()
	p.onCoordinator(func(n *node) error { return p.endOn(n, true) })
}

func (p *producer) abort() {
	p.c.t.Helper()
	p.onCoordinator(func(n *node) error { return p.endOn(n, false) })
}
