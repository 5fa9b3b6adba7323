package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

const (
	// cacheGenerationBytes bounds the text behind each of the cache's two generations. A parsed schema takes some tens of times that.
	cacheGenerationBytes = 1 << 20
	// cacheEntryBytes is the least that an entry counts.
	cacheEntryBytes = 512
)

// parse parses a schema of a subject, with what it refers to. The caller must be able to describe all of that, direct or not: an error,
// or even a bare verdict on compatibility, would tell of its fields.
func (c *call) parse(subject string, of content) (*schema.Schema, error) {
	return c.parseWith(subject, of, func(key versionKey) (none version, err error) {
		if err := c.require(auth.Describe, key.subject); err != nil {
			return none, err
		}
		return c.copyVersion(key)
	})
}

// parseToMatch checks no rights. It is only for comparing a stored version with a whole schema that the caller has already.
func (c *call) parseToMatch(v version) (*schema.Schema, error) {
	return c.parseWith(v.subject, v.decode().content, c.copyVersion)
}

func (c *call) parseWith(subject string, of content, fetch func(versionKey) (version, error)) (*schema.Schema, error) {
	// The cache knows a schema by all the texts that go into it, since a version's number can be given anew after a permanent delete.
	digest, size := sha256.New(), 0
	note := func(part content, subject string) subjects.Schema {
		s := subjects.Schema{Subject: subject, Format: part.Format, References: part.References, Text: part.Text}
		fmt.Fprintf(digest, "%q %q %#v %d ", contextOf(subject), part.format(), s.References, len(s.Text))
		digest.Write([]byte(s.Text))
		size += len(s.Text)
		return s
	}
	source, err := subjects.Resolve(note(of, subject), func(subject string, number int32) (none subjects.Schema, err error) {
		found, err := fetch(versionKey{subject, number})
		if err != nil {
			return none, err
		}
		c.noteReference(found)
		return note(found.decode().content, subject), nil
	})
	if err != nil {
		return nil, err
	}

	var (
		parsed   *schema.Schema
		parseErr error
	)
	key := [sha256.Size]byte(digest.Sum(nil))
	if err := c.onCore(func() { parsed, parseErr = c.parsed.parse(key, source, size) }); err != nil || parseErr == nil {
		return parsed, err
	}
	code := subjects.InvalidSchema
	if errors.Is(parseErr, schema.ErrTooLarge) {
		code = subjects.TooLarge
	}
	return nil, subjects.Errorf(code, "Invalid schema of type %s: %v", source.Format, parseErr)
}

func (c *call) noteReference(v version) {
	if c.referred == nil {
		c.referred = map[versionKey][16]byte{}
	}
	if _, known := c.referred[v.versionKey]; !known {
		c.referred[v.versionKey] = v.guid
	}
}

// referencesAreCurrent reports whether the versions that parse has read are still the same. One that nothing refers to yet can be
// deleted, and its number given to another schema.
func (c *call) referencesAreCurrent(s *state) bool {
	for key, guid := range c.referred {
		if v := s.version(key); v == nil || v.guid != guid {
			return false
		}
	}
	return true
}

// copyVersion returns a version even if it is soft-deleted.
func (c *call) copyVersion(key versionKey) (found version, err error) {
	err = c.read(func(s *state) error {
		v := s.version(key)
		if v == nil {
			return s.errNoVersion(key, true)
		}
		found = *v
		return nil
	})
	return found, err
}

// parseVersion can fail for a version that another registry has stored.
func (c *call) parseVersion(v version) (*schema.Schema, error) {
	parsed, err := c.parse(v.subject, v.decode().content)
	if err != nil {
		return nil, fmt.Errorf("version %d of subject '%s': %w", v.number, v.subject, err)
	}
	return parsed, nil
}

// parseCache keeps the schemas that were parsed last. When the newer generation is full, the older one is dropped.
type parseCache struct {
	mu           sync.Mutex // It guards the fields below.
	newer, older map[[sha256.Size]byte]*schema.Schema
	newerBytes   int
}

func (p *parseCache) parse(key [sha256.Size]byte, source schema.Source, size int) (parsed *schema.Schema, err error) {
	p.mu.Lock()
	parsed, isNew := p.newer[key]
	if !isNew {
		parsed = p.older[key]
	}
	p.mu.Unlock()

	if parsed == nil {
		parsed, err = schema.Parse(source)
		if err != nil {
			return nil, err
		}
	}
	if !isNew {
		p.add(key, parsed, max(size, cacheEntryBytes))
	}
	return parsed, nil
}

func (p *parseCache) add(key [sha256.Size]byte, parsed *schema.Schema, size int) {
	if size > cacheGenerationBytes {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.newer == nil || p.newerBytes+size > cacheGenerationBytes {
		p.older, p.newer, p.newerBytes = p.newer, map[[sha256.Size]byte]*schema.Schema{}, 0
	}
	p.newer[key] = parsed
	p.newerBytes += size
}
