package txn

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// InitProducer serves InitProducerId: it gives a transactional ID its next epoch, fencing whoever held it. An open transaction is
// aborted first, and the caller is told to come back.
//
// held is NoProducer for a producer that is starting. One that recovers from an error names the identity that it has, and gets a
// new epoch only if nobody has fenced it meanwhile (KIP-360).
func (c *Coordinator) InitProducer(ctx context.Context, id string, held Producer, timeoutMs int32) (Producer, error) {
	timeout := time.Duration(timeoutMs) * time.Millisecond
	badTimeout := timeout <= 0 || timeout > c.opts.Config().TransactionMaxTimeout
	if id != "" && badTimeout {
		return NoProducer(), kerr.InvalidTransactionTimeout
	}

	var granted Producer
	err := c.update(ctx, id, func(m *machine) (err error) {
		granted, err = m.initProducer(id, held, timeoutMs)
		return err
	})
	if err != nil {
		return NoProducer(), err
	}
	return granted, nil
}

// initProducer is InitProducer's operation on the shard. The producer that it returns means nothing after an error.
func (m *machine) initProducer(id string, held Producer, timeoutMs int32) (Producer, error) {
	txn, known := m.transactions[id]
	if !known {
		// The ID may have expired under a producer that still holds an identity; it just gets a new one.
		txn = &transaction{id: id, state: state{Producer: NoProducer(), nextID: noID}}
		held = NoProducer()
	}

	switch {
	case held != NoProducer() && !txn.recognizes(held):
		return held, kerr.ProducerFenced
	case txn.preparing():
		return held, m.busyError(txn)
	case txn.status == ongoing:
		if err := m.fence(txn); err != nil {
			return held, err
		}
		return held, kerr.ConcurrentTransactions
	}

	next, err := m.nextIdentity(txn, held, timeoutMs)
	if err == nil {
		err = m.write(txn, next)
	}
	return next.Producer, err
}

// recognizes reports whether a producer's ID is, is about to be, or has just been this transactional ID's.
func (s state) recognizes(p Producer) bool {
	justReplaced := p.ID == s.previousID && p.Epoch >= lastUsableEpoch
	return p.ID == s.ID || p.ID == s.nextID || justReplaced
}

// nextIdentity returns the state after an InitProducerId on an idle transactional ID. The producer gets the next epoch, or a new
// producer ID if it has none or has used up its epochs.
func (m *machine) nextIdentity(txn *transaction, held Producer, timeoutMs int32) (state, error) {
	switch {
	case held == NoProducer() || held == txn.Producer:
		producer := Producer{ID: txn.ID, Epoch: txn.Epoch + 1}
		if txn.ID == noID || txn.epochExhausted() {
			id, err := m.coordinator.ids.take()
			if err != nil {
				return state{}, err
			}
			producer = Producer{ID: id}
		}
		return txn.afterInit(producer, held.Epoch, timeoutMs, m.Clock().NowMs()), nil
	case held.Epoch == txn.lastEpoch && txn.Epoch <= lastUsableEpoch:
		// The sender asked for the last bump and lost the response. It gets the same answer, as often as it comes (KIP-360).
		next := txn.afterInit(txn.Producer, txn.lastEpoch, timeoutMs, m.Clock().NowMs())
		next.previousID = txn.previousID
		return next, nil
	}
	return state{}, kerr.ProducerFenced
}
