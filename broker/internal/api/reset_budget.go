package api

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
)

// resetBudget bounds the lines that commits from outside a group add to the log in an hour. Nothing in such a commit tells a tool's
// reset from the ordinary work of a mirror, or of a consumer that connects anew each time, except that the tool sends few.
// The zero value is ready for use.
type resetBudget struct {
	mu    sync.Mutex
	since time.Time
	seed  maphash.Seed
	// lines counts by a scope's hash, since a client chooses how long its names are. Only a logged line adds entries, so the broker's
	// own limit bounds them.
	lines map[uint64]int
}

// resetScope is a set of commits, and the number of them that are logged in an hour. An empty name stands for every name.
type resetScope struct {
	sender fairshare.Client
	group  string
	limit  int
}

// resetScopesOf returns the scopes that a commit counts in. Each has at most half the limit of those around it, so that a busy client
// leaves room for a tool, even for one with its user and host. Those without a client ID hold a client that changes its ID each time.
func resetScopesOf(sender fairshare.Client, group string) [5]resetScope {
	anyID := fairshare.Client{Principal: sender.Principal, Host: sender.Host}
	return [...]resetScope{
		{sender, group, 20},
		{anyID, group, 40},
		{sender, "", 1000},
		{anyID, "", 2000},
		{limit: 10_000},
	}
}

// take reports whether a commit may be logged, and whether it is the last of its kind that may be in this hour.
func (b *resetBudget) take(now time.Time, sender fairshare.Client, group string) (allowed, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lines == nil || now.Sub(b.since) >= time.Hour {
		b.since, b.seed, b.lines = now, maphash.MakeSeed(), map[uint64]int{}
	}

	scopes := resetScopesOf(sender, group)
	var keys [len(scopes)]uint64
	for i, scope := range scopes {
		keys[i] = maphash.Comparable(b.seed, scope)
		if b.lines[keys[i]] >= scope.limit {
			return false, false
		}
	}

	for i, key := range keys {
		b.lines[key]++
		last = last || b.lines[key] == scopes[i].limit
	}
	return true, last
}
