package txn

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// decisionRoom is kept free in the batch of an Ongoing record, for framing and for what its Prepare adds:
	// a transaction that could be opened but not decided would hang.
	decisionRoom = batch.HeaderSize + 128
	// abortRetryDelay separates attempts to abort a timed-out transaction, which may need the controller for a new ID.
	abortRetryDelay = time.Second
)

// transaction is one transactional ID in memory.
type transaction struct {
	state
	id       string
	offset   int64         // Where its last record is in the log.
	deadline *coord.Timer  // It runs while a transaction is ongoing, and is nil before the first.
	done     chan struct{} // It is made for the first request that waits for completion, and closed then.

	owner  fairshare.Owner // Who made it, or first made it heavier after a load.
	weight int64           // What it counts against max.transactional.ids.
}

// machine holds the transactional IDs of one partition of __transaction_state.
type machine struct {
	*coord.Shard
	coordinator  *Coordinator
	transactions map[string]*transaction
	expiry       *coord.Timer       // It runs while there are any.
	account      *fairshare.Account // What they hold of max.transactional.ids.
	sender       fairshare.Client   // Who sent the request that is being served.
}

func newMachine(c *Coordinator, s *coord.Shard) *machine {
	m := &machine{Shard: s, coordinator: c, transactions: map[string]*transaction{}}
	m.expiry = s.NewTimer(m.expireIDs)
	m.account = c.memory.NewAccount()
	context.AfterFunc(s.Context(), m.account.Close)
	return m
}

// Replay implements coord.Machine. Each record holds the whole state of its ID, so the last one wins.
func (m *machine) Replay(_ batch.Batch, r batch.Record) error {
	id, err := decodeKey(r.Key)
	if err != nil {
		return err
	}
	if r.Value == nil {
		delete(m.transactions, id)
		return nil
	}

	s, err := decodeValue(r.Value)
	if err == nil {
		m.transactions[id] = &transaction{state: s, id: id, offset: r.Offset}
	}
	return err
}

// ReplayMarker implements coord.Machine. Nothing writes to this topic inside a transaction.
func (*machine) ReplayMarker(int64, bool) {}

// Loaded implements coord.Machine. It takes over the timeouts and the markers that the last coordinator left.
func (m *machine) Loaded() {
	for _, id := range slices.Sorted(maps.Keys(m.transactions)) {
		m.onStateChange(m.transactions[id])
	}
}

// write records a transaction's next state. If it fails, nothing has changed.
func (m *machine) write(txn *transaction, next state) error {
	key, value := encodeKey(txn.id), appendValue(make([]byte, 0, 128), next)
	if next.status == ongoing && int64(len(key)+len(value)+decisionRoom) > m.coordinator.maxBatchBytes.Load() {
		return coord.ErrTooLarge
	}
	if err := m.checkRoom(txn, weightOf(txn.id, next)); err != nil {
		return err
	}

	offset := m.Put(key, value)
	if err := m.Seal(); err != nil {
		return err
	}

	txn.state, txn.offset = next, offset
	m.transactions[txn.id] = txn
	m.onStateChange(txn)
	return nil
}

// onStateChange starts and stops the background work that a transaction's state calls for.
func (m *machine) onStateChange(txn *transaction) {
	m.setWeight(txn, weightOf(txn.id, txn.state))
	if !m.expiry.Active() {
		m.expiry.Reset(m.coordinator.opts.Config().TransactionRemoveExpiredTransactionCleanupInterval)
	}

	switch {
	case txn.status == ongoing:
		if txn.deadline == nil {
			txn.deadline = m.NewTimer(func() { m.abortTimedOut(txn) })
		}
		if !txn.deadline.Active() {
			// The start may be another broker's clock, which must not lengthen the timeout.
			left := min(txn.startMs-m.Clock().NowMs(), 0) + int64(txn.timeoutMs)
			txn.deadline.Reset(time.Duration(max(left, 0)) * time.Millisecond)
		}
	case txn.preparing():
		txn.deadline.Stop()
		markers := markersOf(txn, m.Epoch())
		m.AfterCommit(func() { m.coordinator.tasks.Start(func() { m.complete(txn, markers) }) })
	case txn.done != nil: // The transaction is complete, and requests are waiting for that.
		close(txn.done)
		txn.done = nil
	}
}

// busyError returns the error that makes a request wait until the transaction, which is preparing, is complete.
func (m *machine) busyError(t *transaction) *busyError {
	if t.done == nil {
		t.done = make(chan struct{})
	}
	return &busyError{completed: t.done, dropped: m.Context().Done()}
}

// fence aborts an ongoing transaction against its producer's will. The markers carry the next epoch, so the partitions refuse
// whatever that producer still sends.
func (m *machine) fence(t *transaction) error {
	if m.Image().Feature(image.TransactionVersion) >= bumpingVersion {
		return m.decideInNewEpoch(t, false, bumpingVersion)
	}
	return m.decideInNewEpoch(t, false, 0)
}

// decideInNewEpoch writes a Prepare record that bumps the epoch. If the markers take the last epoch, it also picks the next
// producer ID, so that no producer is left with an epoch that cannot be fenced.
func (m *machine) decideInNewEpoch(txn *transaction, commit bool, version int16) (err error) {
	nextID := int64(noID)
	if txn.epochExhausted() {
		nextID, err = m.coordinator.ids.take()
		if err != nil {
			return err
		}
	}
	return m.write(txn, txn.afterDecision(commit, m.Clock().NowMs()).withEpochBump(version, nextID))
}

// abortTimedOut aborts a transaction that has been open for its transaction.timeout.ms.
func (m *machine) abortTimedOut(txn *transaction) {
	log := m.coordinator.opts.Log.With().Str("transactional_id", txn.id).Logger()
	err := m.fence(txn)
	if err == nil {
		log.Info().Int32("timeout_ms", txn.timeoutMs).Msg("aborting a transaction that timed out")
		return
	}
	log.Warn().Err(err).Msg("cannot abort a transaction that timed out; trying again")
	txn.deadline.Reset(abortRetryDelay)
	if txn.epochExhausted() {
		m.coordinator.tasks.Start(func() { _ = m.coordinator.ids.refill(m.Context()) }) // The next attempt reports a failure.
	}
}

// expireIDs deletes the IDs that have been idle for transactional.id.expiration.ms. While the broker's clock is in doubt,
// TrustedMs is 0 and none expires.
func (m *machine) expireIDs() {
	cfg := m.coordinator.opts.Config()
	cutoffMs := m.Clock().TrustedMs() - cfg.TransactionalIDExpiration.Milliseconds()
	var expired []string
	for id, t := range m.transactions {
		if t.idle() && t.updatedMs <= cutoffMs {
			expired = append(expired, id)
		}
	}

	slices.Sort(expired)
	for _, id := range expired {
		m.deleteID(m.transactions[id])
	}

	if len(m.transactions) > 0 {
		m.expiry.Reset(cfg.TransactionRemoveExpiredTransactionCleanupInterval)
	}
}

// deleteID deletes an idle transactional ID, and reports whether it could.
func (m *machine) deleteID(txn *transaction) bool {
	m.Put(encodeKey(txn.id), nil)
	if m.Seal() != nil {
		return false
	}
	m.setWeight(txn, 0)
	delete(m.transactions, txn.id)
	return true
}
