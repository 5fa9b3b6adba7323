package kerberos

import (
	"crypto/sha256"
	"errors"
	"hash/maphash"
	"sync"
	"time"
)

const (
	// maxRemembered authenticators take about 8 MiB.
	maxRemembered = 100_000
	clientBuckets = 4096
)

var errReplayed = errors.New("the ticket's authenticator has been used before")

// ReplayCache refuses an authenticator that it has seen. The zero value is empty, and holds no memory until it is used.
//
// A full cache forgets its oldest entry, and from then on refuses whatever that client has dated no later. So a flood of logins
// neither lets a replay in nor keeps other clients out.
type ReplayCache struct {
	mu   sync.Mutex
	seen map[authenticatorID]struct{}
	// order has an entry for each of seen, oldest first.
	order []remembered
	// forgotten has the latest date of an authenticator that was dropped too early, by the bucket of its client. The seed keeps
	// a client from choosing whom it shares a bucket with.
	forgotten map[uint16]int64
	seed      maphash.Seed
}

type authenticatorID [16]byte

type remembered struct {
	id     authenticatorID
	bucket uint16
	// madeMicros is the client's date on the authenticator, in Unix time.
	madeMicros int64
}

// remember fails if the authenticator may have been seen before. Made must be within clockSkew of now.
func (c *ReplayCache) remember(ciphertext []byte, client string, made, now time.Time) error {
	sum := sha256.Sum256(ciphertext)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil {
		c.seen, c.forgotten, c.seed = map[authenticatorID]struct{}{}, map[uint16]int64{}, maphash.MakeSeed()
	}

	entry := remembered{authenticatorID(sum[:16]), uint16(maphash.String(c.seed, client) % clientBuckets), made.UnixMicro()}
	if _, seen := c.seen[entry.id]; seen || entry.madeMicros <= c.forgotten[entry.bucket] {
		return errReplayed
	}

	// An authenticator from before this time is refused for its date, and need not be remembered.
	horizon := now.Add(-clockSkew).UnixMicro()
	for len(c.order) >= maxRemembered || len(c.order) > 0 && c.order[0].madeMicros < horizon {
		oldest := c.order[0]
		c.order = c.order[1:]
		delete(c.seen, oldest.id)
		if oldest.madeMicros >= horizon {
			c.forgotten[oldest.bucket] = max(c.forgotten[oldest.bucket], oldest.madeMicros)
		}
	}
	c.seen[entry.id] = struct{}{}
	c.order = append(c.order, entry)
	return nil
}
