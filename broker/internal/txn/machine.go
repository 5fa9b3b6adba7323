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
	// abortRetry separates attempts to abort a timed-out transaction, which may need the controller for a new ID.
	abortRetry = time.Second
)

// transaction is one transactional ID in memory.
type transaction struct {
	state
	id       string
	offset   int64         // of its last record
	deadline *coord.Timer  // made for the first transaction; running while it is ongoing
	done     chan struct{} // made for the first request that waits for completion, and closed then

	owner  fairshare.Owner // who made it, or first made it heavier after a load
	weight int64           // what it counts against max.transactional.ids
}

// machine holds the transactional IDs of one partition.
type machine struct {
	*coord.Shard
	c            *Coordinator
	transactions map[string]*transaction
	expiry       *coord.Timer // running while there are any
	account      *fairshare.Account
	sender       fairshare.Client // of the request being served
}

func newMachine(c *Coordinator, s *coord.Shard) *machine {
	m := &machine{Shard: s, c: c, transactions: map[string]*transaction{}}
	m.expiry = s.NewTimer(m.expireIDs)
	m.account = c.memory.NewAccount()
	context.AfterFunc(s.Context(), m.account.Close)
	return m
}

// Replay implements coord.Machine.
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

// Loaded implements coord.Machine.
func (m *machine) Loaded() {
	for _, id := range slices.Sorted(maps.Keys(m.transactions)) {
		m.follow(m.transactions[id])
	}
}

// write records a transaction's next state. If it fails, nothing has changed.
func (m *machine) write(t *transaction, next state) error {
	key, value := encodeKey(t.id), appendValue(make([]byte, 0, 128), next)
	if next.status == ongoing && int64(len(key)+len(value)+decisionRoom) > m.c.maxBatchBytes.Load() {
		return coord.ErrTooLarge
	}
	if err := m.checkRoom(t, weightOf(t.id, next)); err != nil {
		return err
	}
	offset := m.Put(key, value)
	if err := m.Seal(); err != nil {
		return err
	}
	t.state, t.offset = next, offset
	m.transactions[t.id] = t
	m.follow(t)
	return nil
}

// follow starts and stops the background work that a transaction's state calls for.
func (m *machine) follow(t *transaction) {
	m.setWeight(t, weightOf(t.id, t.state))
	if !m.expiry.Active() {
		m.expiry.Reset(m.c.opts.Config().TransactionRemoveExpiredTransactionCleanupInterval)
	}
	switch {
	case t.status == ongoing:
		if t.deadline == nil {
			t.deadline = m.NewTimer(func() { m.timeOut(t) })
		}
		if !t.deadline.Active() {
			// The start may be another broker's clock, which must not lengthen the timeout.
			left := min(t.startMs-m.Clock().NowMs(), 0) + int64(t.timeoutMs)
			t.deadline.Reset(time.Duration(max(left, 0)) * time.Millisecond)
		}
	case t.preparing():
		t.deadline.Stop()
		markers := markersOf(t, m.Epoch())
		m.AfterCommit(func() { m.c.tasks.Start(func() { m.complete(t, markers) }) })
	case t.done != nil:
		close(t.done)
		t.done = nil
	}
}

// busy refuses a request until the transaction, which is preparing, is complete.
func (m *machine) busy(t *transaction) *busyError {
	if t.done == nil {
		t.done = make(chan struct{})
	}
	return &busyError{completed: t.done, dropped: m.Context().Done()}
}

// fence aborts an ongoing transaction against its producer's will.
func (m *machine) fence(t *transaction) error {
	if m.Image().Feature(image.TransactionVersion) >= bumpingVersion {
		return m.decideInNewEpoch(t, false, bumpingVersion)
	}
	return m.decideInNewEpoch(t, false, 0)
}

// decideInNewEpoch also picks the next producer ID if the markers take the last epoch, so that no producer is left with it.
func (m *machine) decideInNewEpoch(t *transaction, commit bool, version int16) (err error) {
	nextID := int64(noID)
	if t.exhausted() {
		if nextID, err = m.c.ids.take(); err != nil {
			return err
		}
	}
	return m.write(t, t.decided(commit, m.Clock().NowMs()).bumped(version, nextID))
}

func (m *machine) timeOut(t *transaction) {
	log := m.c.opts.Log.With().Str("transactional_id", t.id).Logger()
	err := m.fence(t)
	if err == nil {
		log.Info().Int32("timeout_ms", t.timeoutMs).Msg("aborting a transaction that timed out")
		return
	}
	log.Warn().Err(err).Msg("cannot abort a transaction that timed out; trying again")
	t.deadline.Reset(abortRetry)
	if t.exhausted() {
		m.c.tasks.Start(func() { _ = m.c.ids.refill(m.Context()) }) // the next attempt reports a failure
	}
}

func (m *machine) expireIDs() {
	cfg := m.c.opts.Config()
	oldest := m.Clock().TrustedMs() - cfg.TransactionalIDExpiration.Milliseconds()
	var expired []string
	for id, t := range m.transactions {
		if t.idle() && t.updatedMs <= oldest {
			expired = append(expired, id)
		}
	}
	slices.Sort(expired)
	for _, id := range expired {
		m.forget(m.transactions[id])
	}
	if len(m.transactions) > 0 {
		m.expiry.Reset(cfg.TransactionRemoveExpiredTransactionCleanupInterval)
	}
}

// forget deletes an idle transactional ID, and reports whether it could.
func (m *machine) forget(t *transaction) bool {
	m.Put(encodeKey(t.id), nil)
	if m.Seal() != nil {
		return false
	}
	m.setWeight(t, 0)
	delete(m.transactions, t.id)
	return true
}
