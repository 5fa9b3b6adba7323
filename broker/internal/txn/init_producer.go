package txn

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// InitProducer gives a transactional ID its next epoch, fencing whoever held it. held is the identity that the
// caller has, or NoProducer. An open transaction is aborted first, and the caller is told to come back.
func (c *Coordinator) InitProducer(ctx context.Context, id string, held Producer, timeoutMs int32) (Producer, error) {
	if id != "" && (timeoutMs <= 0 || time.Duration(timeoutMs)*time.Millisecond > c.opts.Config().TransactionMaxTimeout) {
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

func (m *machine) initProducer(id string, held Producer, timeoutMs int32) (Producer, error) {
	t, known := m.transactions[id]
	if !known {
		// The ID may have expired under a producer that still holds an identity; it just gets a new one.
		t = &transaction{id: id, state: state{Producer: NoProducer(), nextID: noID}}
		held = NoProducer()
	}
	switch {
	case held != NoProducer() && !t.knows(held):
		return held, kerr.ProducerFenced
	case t.preparing():
		return held, m.busy(t)
	case t.status == ongoing:
		if err := m.fence(t); err != nil {
			return held, err
		}
		return held, kerr.ConcurrentTransactions
	}
	next, err := m.nextIdentity(t, held, timeoutMs)
	if err == nil {
		err = m.write(t, next)
	}
	return next.Producer, err
}

// knows reports whether a producer's ID is, is about to be, or has just been this transactional ID's.
func (s state) knows(p Producer) bool {
	return p.ID == s.ID || p.ID == s.nextID || p.ID == s.previousID && p.Epoch >= lastUsableEpoch
}

func (m *machine) nextIdentity(t *transaction, held Producer, timeoutMs int32) (state, error) {
	switch {
	case held == NoProducer() || held == t.Producer:
		p := Producer{ID: t.ID, Epoch: t.Epoch + 1}
		if t.ID == noID || t.exhausted() {
			id, err := m.c.ids.take()
			if err != nil {
				return state{}, err
			}
			p = Producer{ID: id}
		}
		return t.initialized(p, held.Epoch, timeoutMs, m.Clock().NowMs()), nil
	case held.Epoch == t.lastEpoch && t.Epoch <= lastUsableEpoch:
		// A retry gets the same answer, as often as it comes.
		next := t.initialized(t.Producer, t.lastEpoch, timeoutMs, m.Clock().NowMs())
		next.previousID = t.previousID
		return next, nil
	}
	return state{}, kerr.ProducerFenced
}
