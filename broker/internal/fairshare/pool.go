// Package fairshare divides a limit among clients, so that the one which uses it up is the one refused.
//
// An owner may take more while it holds less than twice what is still free. One owner can so get two thirds of the limit,
// two 40% each, and there is always some left for a newcomer. Who holds what is kept in memory only: after a restart
// or a failover, what was stored before counts against the limit and belongs to nobody.
//
// A Pool's mutex is a leaf.
package fairshare

import (
	"errors"
	"sync"
)

const (
	// An owner may hold ownerFactor times what is free, and all owners at one address hostFactor times.
	ownerFactor = 2
	hostFactor  = 8
	// ownersPerHost bounds the owners that are told apart at one address, for each way of telling them apart.
	ownersPerHost = 256
)

var (
	// ErrOverShare refuses an owner that holds more than its part. Others can still be served.
	ErrOverShare = errors.New("this client has used up its share")
	// ErrFull refuses an owner that holds little, because nothing is left.
	ErrFull = errors.New("the limit has been reached")
)

// Client is who sent a request.
type Client struct{ Principal, Host, ID string }

// Owner is one client's use of one family of names. The zero Owner is nobody.
type Owner struct{ host, client uint64 }

// Limit is what a Pool may hand out.
type Limit struct {
	Total int64
	// Small counts as free for this purpose even if less is, so that an owner who holds little is never the one at fault.
	Small int64
}

// Pool records what each owner holds. The zero Pool is ready for use.
type Pool struct {
	mu    sync.Mutex
	used  int64
	hosts map[uint64]*host
}

type host struct {
	held   int64
	owners map[uint64]int64
}

// Owner returns whom to charge for something that c stores under a name, such as a group's or a topic's. A client
// that keeps changing its ID or its names ends up as one owner.
func (p *Pool) Owner(c Client, name string) Owner {
	o, family := Owner{host: hashOf(c.Principal, c.Host)}, Family(name)
	exact, similar := hashOf(c.ID)^family, Family(c.ID)*3^family
	p.mu.Lock()
	defer p.mu.Unlock()
	var known map[uint64]int64
	if h := p.hosts[o.host]; h != nil {
		known = h.owners
	}
	switch {
	case len(known) < ownersPerHost || known[exact] > 0:
		o.client = exact
	case len(known) < 2*ownersPerHost || known[similar] > 0:
		o.client = similar
	}
	return o
}

// Check says whether o may take amount more of what the pool's accounts hold.
func (p *Pool) Check(o Owner, amount int64, limit Limit) error {
	return p.CheckAgainst(p.Used(), o, amount, limit)
}

// CheckAgainst is Check for a caller that measures the use itself, and whose accounts may overstate it.
func (p *Pool) CheckAgainst(used int64, o Owner, amount int64, limit Limit) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ownerHolds, hostHolds int64
	if h := p.hosts[o.host]; h != nil {
		ownerHolds, hostHolds = min(h.owners[o.client], used), min(h.held, used)
	}
	free := limit.Total - used
	switch share := max(free, limit.Small, 1); {
	case ownerHolds/ownerFactor >= share || hostHolds/hostFactor >= share:
		return ErrOverShare
	case amount > free:
		return ErrFull
	}
	return nil
}

// Used returns what all accounts hold.
func (p *Pool) Used() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}

func (p *Pool) addLocked(o Owner, amount int64) {
	p.used += amount
	if o == (Owner{}) {
		return
	}
	h := p.hosts[o.host]
	if h == nil {
		if p.hosts == nil {
			p.hosts = map[uint64]*host{}
		}
		h = &host{owners: map[uint64]int64{}}
		p.hosts[o.host] = h
	}
	h.held += amount
	h.owners[o.client] += amount
	if h.owners[o.client] == 0 {
		delete(h.owners, o.client)
	}
	if h.held == 0 {
		delete(p.hosts, o.host)
	}
}

// Account is a part of a pool's holdings that can be given back at once, such as those of one coordinator shard.
type Account struct {
	pool *Pool
	// The pool's mutex guards these.
	held   map[Owner]int64
	closed bool
}

// NewAccount returns an account that holds nothing.
func (p *Pool) NewAccount() *Account { return &Account{pool: p} }

// Add charges amount to o, or gives it back if it is negative. Nobody gets back more than was charged.
func (a *Account) Add(o Owner, amount int64) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	amount = max(amount, -a.held[o])
	if a.closed || amount == 0 {
		return
	}
	if a.held == nil {
		a.held = map[Owner]int64{}
	}
	a.held[o] += amount
	if a.held[o] == 0 {
		delete(a.held, o)
	}
	a.pool.addLocked(o, amount)
}

// Close gives everything back. Later calls of Add do nothing.
func (a *Account) Close() {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	for o, amount := range a.held {
		a.pool.addLocked(o, -amount)
	}
	a.held, a.closed = nil, true
}
