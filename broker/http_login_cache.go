package broker

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"sync"
)

// maxVerifiedLogins leaves room for a large fleet of clients, in less than a MiB.
const maxVerifiedLogins = 10_000

// loginTag is a keyed hash of all that a check of a password depends on.
type loginTag [sha256.Size]byte

// verifiedLogins remembers the passwords that were right, so that a client which repeats one with every request has it hashed once.
// A tag covers the user's stored credentials, so it matches no longer once those change. The zero value is empty.
type verifiedLogins struct {
	makeKey sync.Once
	key     [sha256.Size]byte

	mu   sync.Mutex
	tags map[loginTag]bool
}

// tag also covers the client's host. Otherwise any host could test guesses at a remembered password without waiting for its turn.
func (v *verifiedLogins) tag(host, user, password string, fingerprints []string) loginTag {
	v.makeKey.Do(func() { _, _ = rand.Read(v.key[:]) }) // Read never fails.
	mac := hmac.New(sha256.New, v.key[:])
	for _, part := range append([]string{host, user, password}, fingerprints...) {
		fmt.Fprintf(mac, "%d:%s", len(part), part)
	}
	return loginTag(mac.Sum(nil))
}

func (v *verifiedLogins) has(tag loginTag) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.tags[tag]
}

// add makes room at random, which needs no bookkeeping on a hit.
func (v *verifiedLogins) add(tag loginTag) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for other := range v.tags {
		if len(v.tags) < maxVerifiedLogins {
			break
		}
		delete(v.tags, other)
	}
	if v.tags == nil {
		v.tags = map[loginTag]bool{}
	}
	v.tags[tag] = true
}
