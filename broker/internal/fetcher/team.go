package fetcher

import (
	"cmp"
	"context"
	"slices"
)

// team is the fetchers for one leader. Pool.mu guards it.
type team struct {
	pool   *Pool
	leader int32

	// owners holds the one fetcher that may touch each replica.
	owners map[Sink]*fetcher
	// shared holds the fetchers that take new replicas. They are started as they are needed, up to num.replica.fetchers.
	shared []*fetcher
	// slots is indexed by a fetcher's number. It covers the fetchers that have one slow replica too, and those that are ending.
	slots []slot
}

// slot is what the fetchers with one number have in common, of which one runs at a time.
type slot struct {
	taken bool
	// sessionID is that of the last fetcher. The next names it, so that the leader drops that session.
	sessionID int32
}

// ownerLocked returns a replica's fetcher. One that has none goes to the shared fetcher with the fewest. Kafka hashes the
// partition's index instead, which puts all of a leader's partitions on one fetcher if there are as many fetchers as brokers.
func (t *team) ownerLocked(sink Sink) *fetcher {
	if f := t.owners[sink]; f != nil {
		return f
	}

	hasNone := func(f *fetcher) bool { return f.owned == 0 }
	if len(t.shared) < t.pool.fetchersPerLeader && !slices.ContainsFunc(t.shared, hasNone) {
		t.shared = append(t.shared, t.startFetcherLocked(false))
	}
	f := slices.MinFunc(t.shared, func(a, b *fetcher) int { return cmp.Compare(a.owned, b.owned) })
	t.giveLocked(sink, f)
	return f
}

func (t *team) giveLocked(sink Sink, f *fetcher) {
	t.owners[sink] = f
	f.owned++
}

func (t *team) takeLocked(sink Sink) {
	t.owners[sink].owned--
	delete(t.owners, sink)
}

// startFetcherLocked returns a new fetcher with the lowest free number. After Pool.Close it does not run.
func (t *team) startFetcherLocked(isolated bool) *fetcher {
	number := slices.IndexFunc(t.slots, func(s slot) bool { return !s.taken })
	if number < 0 {
		number = len(t.slots)
		t.slots = append(t.slots, slot{})
	}
	t.slots[number].taken = true

	ctx, cancel := context.WithCancel(t.pool.ctx)
	f := newFetcher(t, number, isolated, cancel)
	f.session.id = t.slots[number].sessionID
	if ctx.Err() == nil {
		t.pool.running.Go(func() {
			defer t.finish(f)
			f.run(ctx)
		})
	}
	return f
}

// release forgets a replica that f has ceased to fetch, unless it has changed again since f looked at it.
func (t *team) release(f *fetcher, sink Sink) {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	if t.owners[sink] == f && !f.hasChange(sink) {
		t.takeLocked(sink)
	}
}

// retireLocked ends shared fetchers, and hands their replicas to others at once. A replica that a fetcher is busy with stays its
// own until finish.
func (t *team) retireLocked(fetchers ...*fetcher) {
	var free []Sink
	for _, f := range fetchers {
		busyWith := f.retire()
		t.shared = slices.DeleteFunc(t.shared, func(each *fetcher) bool { return each == f })
		free = append(free, slices.DeleteFunc(t.sinksLocked(f), func(sink Sink) bool { return sink == busyWith })...)
	}

	// In this order, each topic is spread evenly.
	slices.SortFunc(free, func(a, b Sink) int {
		return cmp.Or(cmp.Compare(a.ID().Topic, b.ID().Topic), cmp.Compare(a.ID().Partition, b.ID().Partition))
	})
	for _, sink := range free {
		t.takeLocked(sink)
		t.ownerLocked(sink).noteReassigned(sink)
	}
}

// finish hands on what a fetcher still owns when it has ended.
func (t *team) finish(f *fetcher) {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	t.slots[f.number] = slot{sessionID: f.session.id}
	if t.pool.ctx.Err() != nil {
		return
	}

	for _, sink := range t.sinksLocked(f) {
		t.takeLocked(sink)
		if f.stuck {
			t.giveLocked(sink, t.startFetcherLocked(true))
		}
		t.ownerLocked(sink).noteReassigned(sink)
	}
}

func (t *team) sinksLocked(f *fetcher) (sinks []Sink) {
	for sink, owner := range t.owners {
		if owner == f {
			sinks = append(sinks, sink)
		}
	}
	return sinks
}

// unsharedLocked counts the running fetchers that take no new replicas.
func (t *team) unsharedLocked() int {
	running := 0
	for _, s := range t.slots {
		if s.taken {
			running++
		}
	}
	return running - len(t.shared)
}
