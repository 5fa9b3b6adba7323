package schema

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// maxAge is how long an entry is used before the registry is asked again, and so how long a deleted schema can still pass.
	maxAge = time.Minute
	// refreshTimeout is how long that question may hold up its caller. If it fails, the entry serves until the next try.
	refreshTimeout = time.Second
	refreshPause   = 10 * time.Second

	maxLookUps = 16
	maxParses  = 2

	// maxCacheBytes bounds the entries' memory, which is estimated from the length of their texts.
	maxCacheBytes    = 64 << 20
	bytesPerTextByte = 24
	bytesPerEntry    = 2 << 10
)

// Use is a schema ID as it occurs in the keys or values of a topic. The place matters, since IDs count for each context by itself.
type Use struct {
	ID    ID
	Topic string
	Part  Part
	// Context is the only one in which the ID counts, such as "." or ".test". If it is empty, the ID is sought as deserializers do.
	Context string
}

// scope returns the subject to give a Finder.
func (u Use) scope() string {
	if u.Context != "" {
		return ":" + u.Context + ":"
	}
	return u.Part.Subject(u.Topic)
}

// Entry is what the registry has said about an ID. It is immutable.
type Entry struct {
	// Schema is nil if the registry holds a text that cannot be parsed, and Err then says why.
	Schema *Schema
	Err    error

	digest [sha256.Size]byte // It is zero if the schema could not be put together.
	// subjects and deleted are sorted.
	subjects, deleted []string
	referred          []string
	bytes             int
}

// In reports whether the schema is a version of the subject, and not a deleted one.
func (e *Entry) In(subject string) bool {
	_, found := slices.BinarySearch(e.subjects, subject)
	return found
}

// VisibleTo reports whether a caller could fetch all of the schema from the registry: by one subject that uses it, and by each that it
// refers to. A nil mayDescribe allows every topic.
func (e *Entry) VisibleTo(mayDescribe func(topic string) bool) bool {
	if mayDescribe == nil {
		return true
	}
	allowed := func(subject string) bool { return mayDescribe(TopicOf(subject)) }
	hidden := func(subject string) bool { return !allowed(subject) }
	return (slices.ContainsFunc(e.subjects, allowed) || slices.ContainsFunc(e.deleted, allowed)) && !slices.ContainsFunc(e.referred, hidden)
}

// Cache remembers the schemas that a Finder has found, and never one that it has not. It has no goroutine, and is empty until used.
type Cache struct {
	finder Finder
	// lookUps and parses have a slot for each call that does so.
	lookUps, parses chan struct{}

	mu      sync.Mutex
	entries map[Use]cached
	bytes   int
}

type cached struct {
	*Entry
	goodUntil time.Time
}

// NewCache returns an empty Cache.
func NewCache(finder Finder) *Cache {
	return &Cache{finder: finder, lookUps: make(chan struct{}, maxLookUps), parses: make(chan struct{}, maxParses)}
}

// Known returns an entry that needs no question to the registry, or nil. It does not block.
func (c *Cache) Known(use Use) *Entry {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.entries[use]; now.Before(known.goodUntil) {
		return known.Entry
	}
	return nil
}

// Get returns an entry, from the registry if need be. While that does not answer, an entry that was once found stays in use.
func (c *Cache) Get(ctx context.Context, use Use) (*Entry, error) {
	now := time.Now()
	c.mu.Lock()
	known := c.entries[use]
	isStale := known.Entry != nil && !now.Before(known.goodUntil)
	if isStale {
		// Only this caller asks, and the others go on with what there is.
		c.entries[use] = cached{known.Entry, now.Add(refreshPause)}
	}
	c.mu.Unlock()

	switch {
	case known.Entry == nil:
		return c.Refresh(ctx, use)
	case !isStale:
		return known.Entry, nil
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	entry, err := c.Refresh(ctx, use)
	if errors.Is(err, ErrUnreachable) {
		return known.Entry, nil
	}
	return entry, err
}

// ErrUnreachable is wrapped by every error of a Cache other than ErrNotFound, ErrNoRegistry and ErrForbidden.
var ErrUnreachable = errors.New("the schema registry cannot be asked")

// Refresh asks the registry, whatever is remembered. A caller does so before it holds a missing subject against a record or a user.
func (c *Cache) Refresh(ctx context.Context, use Use) (*Entry, error) {
	entry, err := c.lookUp(ctx, use)
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrNoRegistry) && !errors.Is(err, ErrForbidden) {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	c.replace(use, entry)
	return entry, err
}

func take(ctx context.Context, slots chan struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Cache) lookUp(ctx context.Context, use Use) (*Entry, error) {
	if err := take(ctx, c.lookUps); err != nil {
		return nil, err
	}
	defer func() { <-c.lookUps }()
	found, err := c.finder.Find(ctx, use.ID, use.scope())
	if err != nil {
		return nil, err
	}

	entry := &Entry{
		Err: found.Err, referred: found.Referred, bytes: bytesPerEntry,
		subjects: slices.Sorted(slices.Values(found.Subjects)), deleted: slices.Sorted(slices.Values(found.Deleted)),
	}
	if entry.Err == nil {
		entry.digest, entry.Err = digestOf(found.Source)
	}
	c.mu.Lock()
	earlier := c.entries[use].Entry
	c.mu.Unlock()
	switch {
	case entry.Err != nil:
	case earlier != nil && earlier.digest == entry.digest:
		entry.Schema, entry.Err = earlier.Schema, earlier.Err
	default:
		if err := take(ctx, c.parses); err != nil {
			return nil, err
		}
		entry.Schema, entry.Err = Parse(found.Source)
		<-c.parses
	}

	if entry.Schema != nil {
		entry.bytes += bytesPerTextByte * entry.Schema.bytes
	}
	for _, subject := range slices.Concat(found.Subjects, found.Deleted, found.Referred) {
		entry.bytes += 16 + len(subject)
	}
	return entry, nil
}

// digestOf covers all that Parse reads. An ID that is imported anew may have its old text with another format or other references.
func digestOf(source Source) (none [sha256.Size]byte, err error) {
	format, err := ParseFormat(string(source.Format))
	if err != nil {
		return none, err
	}
	all := flattened{format: format, seen: map[string]bool{}}
	if err := all.add(source); err != nil {
		return none, err
	}
	digest := sha256.New()
	for _, part := range all.sources {
		fmt.Fprintf(digest, "%s %q %d %s", format, part.Name, len(part.Text), part.Text)
	}
	return [sha256.Size]byte(digest.Sum(nil)), nil
}

// replace stores an entry, or with nil forgets one. Room is made at random, which needs no bookkeeping on a hit.
func (c *Cache) replace(use Use, entry *Entry) {
	goodUntil := time.Now().Add(maxAge)
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, known := c.entries[use]; known {
		c.bytes -= old.bytes
		delete(c.entries, use)
	}
	if entry == nil {
		return
	}

	c.bytes += entry.bytes
	for other, old := range c.entries {
		if c.bytes <= maxCacheBytes {
			break
		}
		c.bytes -= old.bytes
		delete(c.entries, other)
	}
	if c.entries == nil {
		c.entries = map[Use]cached{}
	}
	c.entries[use] = cached{entry, goodUntil}
}
