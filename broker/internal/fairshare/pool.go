// Package fairshare divides a limit among clients, so that the one which uses it up is the one refused.
//
// An owner may take more while it holds less than twice what is still free. One owner can so get two thirds of the limit,
// two 40% each, and there is always some left for a newcomer. Who holds what is kept in memory only: after a restart
// or a failover, what was stored before counts against the limit and belongs to nobody.
//
// An owner is one client's use of one family of names (see Family), so that applications which share a user and an
// address are still told apart. Read pool.go first. A Pool's mutex is a leaf.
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

// Owner is one client's use of one family of names. It holds hashes, so its size does not depend on what the client sends.
// The zero Owner is nobody.
type Owner struct{ host, client uint64 }

// Limit is what a Pool may hand out.
type Limit struct {
	Total int64
	// Small is the least that counts as free when an owner's share is worked out. So an owner who holds little is never
	// the one at fault, and gets ErrFull and not ErrOverShare.
	Small int64
}

// Pool records what each owner holds. The zero Pool is ready for use.
type Pool struct {
	mu    sync.Mutex       // It guards the fields below, and those of the pool's accounts.
	used  int64            // All that is held, by nobody too.
	hosts map[uint64]*host // Only hosts that hold something have an entry.
}

// host is the owners that have the same principal and address.
type host struct {
	held   int64
	owners map[uint64]int64
}

// Owner returns whom to charge for something that the client stores under a name, such as a group's or a topic's.
//
// A client that keeps changing its ID or its names must not get a new share each time. So once a host has many owners, new
// client IDs are told apart only by their family, and after twice as many they all share one owner.
func (p *Pool) Owner(client Client, name string) Owner {
	owner := Owner{host: hashOf(client.Principal, client.Host)}
	family := Family(name)
	byExactID := hashOf(client.ID) ^ family
	// The factor keeps the two hashes from cancelling out when a client's ID is like its group's name.
	bySimilarID := Family(client.ID)*3 ^ family

	p.mu.Lock()
	defer p.mu.Unlock()
	var known map[uint64]int64
	if h := p.hosts[owner.host]; h != nil {
		known = h.owners
	}
	switch {
	case len(known) < ownersPerHost || known[byExactID] > 0:
		owner.client = byExactID
	case len(known) < 2*ownersPerHost || known[bySimilarID] > 0:
		owner.client = bySimilarID
	}
	return owner
}

// Check returns nil if o may take amount more, and otherwise ErrOverShare or ErrFull. It reserves nothing, so callers
// that check at the same time can together go a little over the limit.
func (p *Pool) Check(o Owner, amount int64, limit Limit) error {
	return p.CheckAgainst(p.Used(), o, amount, limit)
}

// CheckAgainst is Check for a caller that measures the use itself, and whose accounts may overstate it.
func (p *Pool) CheckAgainst(used int64, owner Owner, amount int64, limit Limit) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ownerHolds, hostHolds int64
	if h := p.hosts[owner.host]; h != nil {
		ownerHolds, hostHolds = min(h.owners[owner.client], used), min(h.held, used)
	}

	free := limit.Total - used
	share := max(free, limit.Small, 1)
	switch {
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

func (p *Pool) addLocked(owner Owner, amount int64) {
	p.used += amount
	if owner == (Owner{}) {
		return
	}

	entry := p.hosts[owner.host]
	if entry == nil {
		if p.hosts == nil {
			p.hosts = map[uint64]*host{}
		}
		entry = &host{owners: map[uint64]int64{}}
		p.hosts[owner.host] = entry
	}

	entry.held += amount
	entry.owners[owner.client] += amount
	if entry.owners[owner.client] == 0 {
		delete(entry.owners, owner.client)
	}
	if entry.held == 0 {
		delete(p.hosts, owner.host)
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

// Add charges amount to owner, or gives it back if it is negative. Nobody gets back more than was charged.
func (a *Account) Add(owner Owner, amount int64) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	amount = max(amount, -a.held[owner])
	if a.closed || amount == 0 {
		return
	}
	if a.held == nil {
		a.held = map[Owner]int64{}
	}

	a.held[owner] += amount
	if a.held[owner] == 0 {
		delete(a.held, owner)
	}
	a.pool.addLocked(owner, amount)
}

// Close gives everything back. Later calls of Add do nothing, so it may race with the account's last user.
func (a *Account) Close() {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	for o, amount := range a.held {
		a.pool.addLocked(o, -amount)
	}
	a.held, a.closed = nil, true
}
