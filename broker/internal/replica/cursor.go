package replica

import (
	"sync/atomic"
	"time"
)

// Subscriber is the owner of a Cursor. Its methods are called with the partition locked, so they must neither block nor call
// the partition.
type Subscriber interface {
	// PartitionChanged says that reading again may give something new.
	PartitionChanged()
	// LastFetchAt returns when the owner last got a request, whether or not that named this partition.
	LastFetchAt() time.Time
	// LastFetchSentAfter returns a time at which that request cannot have been sent yet, or zero if none is known.
	LastFetchSentAfter() time.Time
}

// Cursor ties a fetch session to one partition. While it is attached, its Subscriber hears of the partition's changes. A
// leader also keeps the Cursor of each follower, to tell whether that follower still fetches.
//
// The zero Cursor is detached. One goroutine at a time may use a Cursor, and it must not be copied after Init.
type Cursor struct {
	subscriber Subscriber
	partition  *Partition // It is nil while the cursor is detached.
	watcher    watcher

	// following is set while a follower's fetches through this cursor succeed. The leader reads it from other goroutines.
	following atomic.Bool
	// unconfirmedBytes is the size of the records in the last reply, until the follower's next fetch confirms them.
	unconfirmedBytes int
}

// Init comes once, before Attach. A follower's cursor hears of every append, and a consumer's only of what is committed.
func (c *Cursor) Init(subscriber Subscriber, forFollower bool) {
	c.subscriber = subscriber
	c.watcher = watcher{events: offsetsMoved, subscriber: subscriber}
	if forFollower {
		c.watcher.events = anyEvent
	}
}

// Attach finds the partition and starts to watch it, unless the cursor is attached already. Its errors are those of Lookup.
func (c *Cursor) Attach(m *Manager, ref Ref) error {
	if c.partition != nil {
		return nil
	}

	p, err := m.Lookup(ref)
	if err != nil {
		return err
	}
	c.partition = p
	p.watch(&c.watcher)
	return nil
}

// Detach stops watching. It does nothing to a detached cursor.
func (c *Cursor) Detach() {
	c.following.Store(false)
	if c.partition != nil {
		c.partition.unwatch(&c.watcher)
		c.partition = nil
	}
}

// CopyForRead returns a cursor that is good only for Read, and that another goroutine may use whatever becomes of c.
func (c *Cursor) CopyForRead() *Cursor { return &Cursor{partition: c.partition} }

// NoteSent records that a reply with this many bytes of records is going out.
func (c *Cursor) NoteSent(bytes int) { c.unconfirmedBytes = bytes }
