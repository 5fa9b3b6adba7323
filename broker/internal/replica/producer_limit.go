package replica

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// A partition remembers each idempotent producer until producer.id.expiration.ms has passed. Forgetting one earlier
// could let its retry in as a duplicate, so at max.producer.states new producers are refused instead.

const (
	// Logs are counted at most this often, and for at most a twentieth of the time.
	minRecountInterval = 250 * time.Millisecond
	recountDutyCycle   = 20
	// Producers are charged to accounts of this part of their expiration time, each of which is given back as a whole.
	accountsPerExpiration = 8
	// A client that has used up its share still gets a new producer in each graceInterval, so that it works again once it
	// has been repaired. That stops when only a graceReserve-th of the limit is left for the others.
	graceInterval = 5 * time.Second
	graceReserve  = 5
	// smallHolding is the part of the limit below which a client is never the one at fault.
	smallHolding = 256
)

// producerLimit is who has brought how many producers to the partitions that this broker leads.
type producerLimit struct {
	pool     fairshare.Pool
	refusals fairshare.Refusals

	mu        sync.Mutex // Comes before the locks of the store and its logs.
	states    int64      // In all logs when last counted, plus those admitted since.
	recountAt time.Time
	accounts  []datedAccount // Oldest first.
	graces    map[fairshare.Owner]grace
}

type datedAccount struct {
	*fairshare.Account
	until time.Time // The last moment at which a producer is charged to it.
}

type grace struct {
	producerID int64
	at         time.Time
}

// AdmitProducer says whether a client's batch may make p remember another producer. If undo is not nil, the caller
// calls it when the batch has not been written after all.
func (p *Partition) AdmitProducer(sender fairshare.Client, b batch.Batch) (undo func(), err error) {
	if b.ProducerID() < 0 || p.Log().CountsProducer(b.ProducerID()) {
		return nil, nil
	}
	m := p.m
	owner := m.producers.pool.Owner(sender, p.id.Topic)
	account, err := m.chargeProducer(owner, b.ProducerID())
	switch {
	case err != nil:
		// A batch that will be retried has to be remembered, so that the next cannot overtake it. Once too many are, the
		// refusal is final, and the rest of that memory is kept for other clients.
		code := kerr.ThrottlingQuotaExceeded
		if m.refusals.count.Load() >= maxRefusals/2 {
			code = kerr.PolicyViolation
		}
		err = protocol.Errorf(code, "max.producer.states (%d) allows no new producer: %v; reuse one producer for many records",
			m.Config().MaxProducerStates, err)
		m.producers.refusals.Note(m.Log, sender, err)
		return nil, err
	case b.Transactional():
		return nil, nil // Its verification is remembered whatever becomes of the batch.
	}
	return func() { m.producers.refund(account, owner) }, nil
}

func (m *Manager) chargeProducer(owner fairshare.Owner, producerID int64) (*fairshare.Account, error) {
	l, cfg, now := &m.producers, m.Config(), time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !now.Before(l.recountAt) {
		l.states = m.countProducers()
		l.recountAt = now.Add(max(minRecountInterval, recountDutyCycle*time.Since(now)))
	}
	account := l.currentAccountLocked(now, cfg.ProducerIDExpiration)
	total := cfg.MaxProducerStates
	err := l.pool.CheckAgainst(l.states, owner, 1, fairshare.Limit{Total: total, Small: total / smallHolding})
	if errors.Is(err, fairshare.ErrOverShare) && total-l.states > total/graceReserve && l.takeGraceLocked(owner, producerID, now) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	l.states++
	account.Add(owner, 1)
	return account, nil
}

func (l *producerLimit) refund(account *fairshare.Account, owner fairshare.Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.states = max(0, l.states-1)
	account.Add(owner, -1)
}

func (m *Manager) countProducers() (states int64) {
	for _, log := range m.Store.Logs() {
		states += int64(log.ProducerCount())
	}
	return states
}

func (l *producerLimit) currentAccountLocked(now time.Time, expiration time.Duration) *fairshare.Account {
	for len(l.accounts) > 0 && now.Sub(l.accounts[0].until) >= expiration {
		l.accounts[0].Close()
		l.accounts, l.graces = l.accounts[1:], nil
	}
	if n := len(l.accounts); n == 0 || now.After(l.accounts[n-1].until) {
		l.accounts = append(l.accounts, datedAccount{l.pool.NewAccount(), now.Add(expiration / accountsPerExpiration)})
	}
	return l.accounts[len(l.accounts)-1].Account
}

// takeGraceLocked lets one producer in at a time, on as many partitions as it likes.
func (l *producerLimit) takeGraceLocked(owner fairshare.Owner, producerID int64, now time.Time) bool {
	if last, ok := l.graces[owner]; ok && now.Sub(last.at) < graceInterval {
		return last.producerID == producerID
	}
	if l.graces == nil {
		l.graces = map[fairshare.Owner]grace{}
	}
	l.graces[owner] = grace{producerID, now}
	return true
}

// ProducerUsage returns how much of max.producer.states this broker uses.
func (m *Manager) ProducerUsage() fairshare.Usage {
	return fairshare.Usage{
		Setting: "max.producer.states", Used: m.countProducers(), Limit: m.Config().MaxProducerStates, Refused: m.producers.refusals.Count(),
	}
}
