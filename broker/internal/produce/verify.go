package produce

import (
	"context"

	"github.com/klamm-mq/klamm/protocol"
)

// firstVersionThatAddsPartitions is the version of Produce from which the broker, and not the client, adds a partition to
// the transaction (KIP-890).
const firstVersionThatAddsPartitions = 12

// verifyTransaction asks the coordinator about the partitions on which r begins a transaction (KIP-890). Without that, a
// batch that arrives after its transaction has ended would open one that nobody ends, and block read_committed consumers.
//
// Each such batch first takes a guard from its log. A marker that is appended while the coordinator is being asked voids
// the guard, and the log then refuses the batch.
func (p *Pipeline) verifyTransaction(ctx context.Context, r *Request) {
	addsPartitions := r.Version >= firstVersionThatAddsPartitions
	mustAsk := addsPartitions || p.opts.Config().TransactionPartitionVerificationEnable

	var unverified []*part
	var names []protocol.TopicPartition
	for i := range r.parts {
		part := &r.parts[i]
		b := part.append.Batch
		if part.err != nil || !b.Transactional() {
			continue
		}

		guard, begins, err := part.partition.BeginVerification(b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), addsPartitions)
		part.append.Guard, part.err = guard, err
		if err != nil {
			continue
		}

		part.refundProducer = nil // The log now remembers the producer, whatever becomes of the batch.
		if begins && mustAsk {
			unverified = append(unverified, part)
			names = append(names, protocol.TopicPartition{Topic: part.partition.ID().Topic, Partition: part.ref.Partition})
		}
	}
	if len(unverified) == 0 {
		return
	}

	// Validation has shown that all transactional batches have the same producer.
	first := unverified[0].append.Batch
	errs := p.hooks.Transactions.Verify(ctx, *r.TransactionalID, first.ProducerID(), first.ProducerEpoch(), names, addsPartitions)
	for i, err := range errs {
		unverified[i].err = err
	}
}
