package txn

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

// End commits or aborts a producer's transaction. It returns once the decision is committed; the markers follow.
// Only a commit in a schedule waits for them, since a timer must not fire once its cancellation is acknowledged.
// With bumpEpoch, as in transaction.version 2, the result is the producer's identity for its next transaction.
func (c *Coordinator) End(ctx context.Context, id string, p Producer, commit, bumpEpoch bool) (Producer, error) {
	var next Producer
	var markers *busyError
	err := c.update(ctx, id, func(m *machine) (err error) {
		t, ok := m.transactions[id]
		switch {
		case !ok:
			return kerr.InvalidProducerIDMapping
		case bumpEpoch:
			err = m.endInNewEpoch(t, p, commit)
		default:
			err = m.endInSameEpoch(t, p, commit)
		}
		next = t.successor()
		if err == nil && commit && t.preparing() && slices.ContainsFunc(t.partitions, m.isSchedule) {
			markers = m.busy(t)
		}
		return err
	})
	if err == nil && markers != nil {
		err = awaitCompletion(ctx, markers)
	}
	if err != nil || !bumpEpoch {
		return NoProducer(), err
	}
	return next, nil
}

func (m *machine) isSchedule(tp protocol.TopicPartition) bool {
	t := m.Image().Topic(tp.Topic)
	return t != nil && config.TargetOf(t.Configs) != ""
}

// awaitCompletion fails with an error at which clients ask again.
func awaitCompletion(ctx context.Context, busy *busyError) error {
	select {
	case <-busy.completed:
		return nil
	case <-busy.dropped:
		return kerr.NotCoordinator
	case <-time.After(completionWait):
	case <-ctx.Done():
	}
	return kerr.ConcurrentTransactions
}

func (m *machine) endInSameEpoch(t *transaction, p Producer, commit bool) error {
	switch {
	case p.ID != t.ID:
		return kerr.InvalidProducerIDMapping
	case p.Epoch != t.Epoch:
		return kerr.ProducerFenced
	case t.status == ongoing:
		return m.write(t, t.decided(commit, m.Clock().NowMs()))
	case t.status == empty:
		return kerr.InvalidTxnState
	}
	return m.endAgain(t, commit)
}

func (m *machine) endInNewEpoch(t *transaction, p Producer, commit bool) error {
	// The epoch tells a retry, which names the one before the bump, from a request about the next transaction.
	retry := p.ID == t.ID && int(p.Epoch)+1 == int(t.Epoch) ||
		p.ID == t.previousID && p.ID != t.ID && p.Epoch == lastUsableEpoch && t.Epoch == 0
	switch {
	case retry && t.status != ongoing && t.status != empty:
		return m.endAgain(t, commit)
	case t.preparing() && p == t.successor():
		return m.busy(t)
	case p.ID != t.ID && !retry:
		return kerr.InvalidProducerIDMapping
	case p != t.Producer || t.preparing():
		return kerr.ProducerFenced
	case commit && t.status != ongoing:
		return kerr.InvalidTxnState
	}
	// An abort is taken with nothing open too: the producer cannot know whether its first write arrived, and the
	// new epoch shuts that write out.
	return m.decideInNewEpoch(t, commit, bumpingVersion)
}

// endAgain answers a request to end a transaction that is already decided.
func (m *machine) endAgain(t *transaction, commit bool) error {
	if commit != t.committed() {
		return kerr.InvalidTxnState
	}
	if t.preparing() {
		busy := m.busy(t)
		busy.repeat = true
		return busy
	}
	return nil
}
