package produce

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// A partition remembers each idempotent producer until producer.id.expiration.ms has passed. Forgetting one earlier could
// let its retry in as a duplicate, so near max.producer.states new producers are refused instead. The clients that have
// brought the most producers are refused first.

const (
	// Counting the states visits every log. It is done at most once in minRecountInterval, and takes at most one part in
	// recountDutyCycle of the time.
	minRecountInterval = 250 * time.Millisecond
	recountDutyCycle   = 20

	// Nothing records which client brought which producer, so charges cannot be given back one by one. They go to an account
	// for a slice of the expiration time, which is given back as a whole. This is the number of slices.
	accountsPerExpiration = 8

	// A client that has used up its share still gets one new producer in each graceInterval, so that it works again once it
	// has been repaired. That stops when only one part in graceReserve of the limit is left for the others.
	graceInterval = 5 * time.Second
	graceReserve  = 5

	// A client that holds less than one part in smallHolding of the limit is never the one at fault.
	smallHolding = 256
)

// producerLimit records who has brought how many producers to the partitions that this broker leads.
type producerLimit struct {
	pool     fairshare.Pool
	refusals fairshare.Refusals

	// mu guards the fields below.
	mu        sync.Mutex
	states    int64 // The states in all logs when they were last counted, plus those charged since.
	recountAt time.Time
	accounts  []datedAccount // The oldest comes first.
	graces    map[fairshare.Owner]grace
}

// datedAccount holds the charges of one slice of time.
type datedAccount struct {
	*fairshare.Account
	until time.Time // The last moment at which a producer is charged to it.
}

// grace is the last producer that a client was allowed beyond its share.
type grace struct {
	producerID int64
	at         time.Time
}

// chargeNewProducer charges the sender if its batch would make the partition remember another producer, or refuses the
// batch. If refund is not nil, the caller calls it when the partition has not come to remember the producer after all.
func (p *Pipeline) chargeNewProducer(partition *replica.Partition, sender fairshare.Client, b batch.Batch) (refund func(), err error) {
	if b.ProducerID() < 0 || partition.Log().CountsProducer(b.ProducerID()) {
		return nil, nil
	}

	owner := p.producers.pool.Owner(sender, partition.ID().Topic)
	account, err := p.chargeOwner(owner, b.ProducerID())
	if err != nil {
		return nil, p.refuseProducer(sender, err)
	}
	return func() { p.producers.refund(account, owner) }, nil
}

// refuseProducer counts and logs a refusal, and returns the error for the client.
func (p *Pipeline) refuseProducer(sender fairshare.Client, reason error) error {
	// A batch that will be retried has to be remembered, so that the next cannot overtake it. Once too many are, the refusal
	// is one that clients do not retry, and the rest of that memory is kept for other clients.
	code := kerr.ThrottlingQuotaExceeded
	if p.opts.Replicas.RemembersManyRefusals() {
		code = kerr.PolicyViolation
	}

	err := protocol.Errorf(code, "max.producer.states (%d) allows no new producer: %v; reuse one producer for many records",
		p.opts.Config().MaxProducerStates, reason)
	p.producers.refusals.Note(p.opts.Log, sender, err)
	return err
}

// chargeOwner charges one state to owner if the limit allows it, and returns the account that holds the charge.
func (p *Pipeline) chargeOwner(owner fairshare.Owner, producerID int64) (*fairshare.Account, error) {
	limit, cfg, now := &p.producers, p.opts.Config(), time.Now()
	limit.mu.Lock()
	defer limit.mu.Unlock()

	if !now.Before(limit.recountAt) {
		limit.states = p.countProducerStates()
		limit.recountAt = now.Add(max(minRecountInterval, recountDutyCycle*time.Since(now)))
	}
	account := limit.currentAccountLocked(now, cfg.ProducerIDExpiration)

	total := cfg.MaxProducerStates
	err := limit.pool.CheckAgainst(limit.states, owner, 1, fairshare.Limit{Total: total, Small: total / smallHolding})
	mayHaveGrace := errors.Is(err, fairshare.ErrOverShare) && total-limit.states > total/graceReserve
	if mayHaveGrace && limit.takeGraceLocked(owner, producerID, now) {
		err = nil
	}
	if err != nil {
		return nil, err
	}

	limit.states++
	account.Add(owner, 1)
	return account, nil
}

func (l *producerLimit) refund(account *fairshare.Account, owner fairshare.Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.states = max(0, l.states-1)
	account.Add(owner, -1)
}

// countProducerStates includes the logs that this broker follows, since their states take memory too.
func (p *Pipeline) countProducerStates() (states int64) {
	for _, log := range p.opts.Replicas.Store.Logs() {
		states += int64(log.ProducerCount())
	}
	return states
}

// currentAccountLocked gives back the accounts whose producers may all have expired, and returns the one to charge now.
func (l *producerLimit) currentAccountLocked(now time.Time, expiration time.Duration) *fairshare.Account {
	for len(l.accounts) > 0 && now.Sub(l.accounts[0].until) >= expiration {
		l.accounts[0].Close()
		l.accounts = l.accounts[1:]
		l.graces = nil // This keeps the map from growing for ever.
	}

	if len(l.accounts) == 0 || now.After(l.accounts[len(l.accounts)-1].until) {
		l.accounts = append(l.accounts, datedAccount{l.pool.NewAccount(), now.Add(expiration / accountsPerExpiration)})
	}
	return l.accounts[len(l.accounts)-1].Account
}

// takeGraceLocked lets in one producer for each graceInterval, on as many partitions as it likes.
func (l *producerLimit) takeGraceLocked(owner fairshare.Owner, producerID int64, now time.Time) bool {
	last, ok := l.graces[owner]
	if ok && now.Sub(last.at) < graceInterval {
		return last.producerID == producerID
	}

	if l.graces == nil {
		l.graces = make(map[fairshare.Owner]grace)
	}
	l.graces[owner] = grace{producerID, now}
	return true
}

// ProducerUsage returns how much of max.producer.states this broker uses.
func (p *Pipeline) ProducerUsage() fairshare.Usage {
	return fairshare.Usage{
		Setting: "max.producer.states",
		Used:    p.countProducerStates(),
		Limit:   p.opts.Config().MaxProducerStates,
		Refused: p.producers.refusals.Count(),
	}
}
