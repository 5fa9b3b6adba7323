package txn

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// End serves EndTxn: it commits or aborts a producer's transaction. It returns once the decision is committed, and the markers
// follow, unless Options.CommitAwaitsMarkers says otherwise for one of its topics.
//
// With bumpEpoch, as in transaction.version 2 (KIP-890), the result is the producer's identity for its next transaction.
func (c *Coordinator) End(ctx context.Context, id string, producer Producer, commit, bumpEpoch bool) (Producer, error) {
	var next Producer
	var markers *busyError
	err := c.update(ctx, id, func(m *machine) (err error) {
		txn, ok := m.transactions[id]
		switch {
		case !ok:
			return kerr.InvalidProducerIDMapping
		case bumpEpoch:
			err = m.endInNewEpoch(txn, producer, commit)
		default:
			err = m.endInSameEpoch(txn, producer, commit)
		}
		next = txn.successor()

		committing := err == nil && commit && txn.preparing()
		if committing && c.awaitsMarkers(m.Image(), txn.partitions) {
			markers = m.busyError(txn)
		}
		return err
	})

	if err == nil && markers != nil {
		err = markers.wait(ctx, time.After(completionWait))
	}
	if err != nil || !bumpEpoch {
		return NoProducer(), err
	}
	return next, nil
}

// awaitsMarkers reports whether a commit on these partitions may be acknowledged only once its markers are written.
func (c *Coordinator) awaitsMarkers(img *image.Image, partitions []protocol.TopicPartition) bool {
	return slices.ContainsFunc(partitions, func(tp protocol.TopicPartition) bool {
		topic := img.Topic(tp.Topic)
		return topic != nil && c.opts.CommitAwaitsMarkers(topic)
	})
}

// endInSameEpoch is EndTxn in the older protocol, where a retry looks just like the first request.
func (m *machine) endInSameEpoch(txn *transaction, p Producer, commit bool) error {
	switch {
	case p.ID != txn.ID:
		return kerr.InvalidProducerIDMapping
	case p.Epoch != txn.Epoch:
		return kerr.ProducerFenced
	case txn.status == ongoing:
		return m.write(txn, txn.afterDecision(commit, m.Clock().NowMs()))
	case txn.status == empty:
		return kerr.InvalidTxnState
	}
	return m.answerRepeatedEnd(txn, commit)
}

// endInNewEpoch is EndTxn in transaction.version 2 (KIP-890). The epoch tells a retry, which names the one before the bump, from
// a request about the next transaction.
func (m *machine) endInNewEpoch(txn *transaction, producer Producer, commit bool) error {
	retryAfterBump := producer.ID == txn.ID && int(producer.Epoch)+1 == int(txn.Epoch)
	// If the transaction used up the last epoch, the bump was to epoch 0 of a new producer ID.
	idReplaced := producer.ID == txn.previousID && producer.ID != txn.ID
	retryAfterNewID := idReplaced && producer.Epoch == lastUsableEpoch && txn.Epoch == 0
	isRetry := retryAfterBump || retryAfterNewID

	switch {
	case isRetry && txn.status != ongoing && txn.status != empty:
		return m.answerRepeatedEnd(txn, commit)
	case txn.preparing() && producer == txn.successor():
		return m.busyError(txn)
	case producer.ID != txn.ID && !isRetry:
		return kerr.InvalidProducerIDMapping
	case producer != txn.Producer || txn.preparing():
		return kerr.ProducerFenced
	case commit && txn.status != ongoing:
		return kerr.InvalidTxnState
	}

	// An abort is taken with nothing open too: the producer cannot know whether its first write arrived, and the
	// new epoch shuts that write out.
	return m.decideInNewEpoch(txn, commit, bumpingVersion)
}

// answerRepeatedEnd answers a request to end a transaction that is already decided.
func (m *machine) answerRepeatedEnd(txn *transaction, commit bool) error {
	if commit != txn.committed() {
		return kerr.InvalidTxnState
	}
	if txn.preparing() {
		busy := m.busyError(txn)
		busy.repeat = true
		return busy
	}
	return nil
}
