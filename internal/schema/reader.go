package schema

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// readTimeout suits a caller that holds a turn or a page while it waits.
	readTimeout = 3 * time.Second
	// maxAnswers bounds what a Reader remembers, since binary data without a schema can look like any number of IDs.
	maxAnswers = 1024
)

// Reader turns records into JSON for one caller. It remembers failures too, so it must live no longer than a page or a poll. It is for
// one goroutine.
type Reader struct {
	// Timeout is how long it waits for one schema.
	Timeout time.Duration

	cache       *Cache
	mayDescribe func(topic string) bool
	answers     map[Use]answer
	// unreachable is set once the registry has failed to answer, so that it is waited for only once.
	unreachable error
}

type answer struct {
	schema *Schema
	err    error
}

// NewReader returns a Reader that uses only the schemas that mayDescribe allows, or any if that is nil.
func (c *Cache) NewReader(mayDescribe func(topic string) bool) *Reader {
	return &Reader{Timeout: readTimeout, cache: c, mayDescribe: mayDescribe}
}

// Decoded is a key or value as JSON, with the schema that it was read by.
type Decoded struct {
	JSON   []byte
	ID     ID
	Format Format
}

// Decode reads a key or value, given the record's header for that part or nil. It fails with ErrNoID if the data claims no schema, and
// with ErrNoRegistry if no data could. Any other error is the reason to show beside the bytes.
func (r *Reader) Decode(ctx context.Context, topic string, part Part, data, header []byte) (Decoded, error) {
	if data == nil {
		return Decoded{}, ErrNoID
	}
	id, payload, err := Split(data, header)
	if err != nil {
		return Decoded{}, err
	}
	if !id.isPlausible() {
		return Decoded{}, ErrNoID
	}

	found := r.find(ctx, Use{ID: id, Topic: topic, Part: part})
	if found.err != nil {
		return Decoded{}, found.err
	}
	if err := found.schema.CheckHeader(header); err != nil {
		return Decoded{}, err
	}
	text, err := found.schema.Decode(payload, new(NewBudget(len(payload))))
	if err != nil {
		return Decoded{}, fmt.Errorf("it does not fit schema %s: %w", id, err)
	}
	return Decoded{text, id, found.schema.format}, nil
}

func (r *Reader) find(ctx context.Context, use Use) answer {
	if known, ok := r.answers[use]; ok {
		return known
	}
	if r.answers == nil || len(r.answers) >= maxAnswers {
		r.answers = map[Use]answer{}
	}

	var found answer
	switch entry, err := r.entry(ctx, use); {
	case errors.Is(err, ErrNoRegistry):
		found.err = err
	case err != nil:
		found.err = fmt.Errorf("schema %s: %w", use.ID, err)
	case entry.Err != nil:
		found.err = fmt.Errorf("schema %s cannot be parsed: %w", use.ID, entry.Err)
	default:
		found.schema = entry.Schema
	}
	r.answers[use] = found
	return found
}

func (r *Reader) entry(ctx context.Context, use Use) (*Entry, error) {
	known := r.cache.Known(use)
	if known != nil && known.VisibleTo(r.mayDescribe) {
		return known, nil
	}
	if r.unreachable != nil {
		return nil, r.unreachable
	}

	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	ask := r.cache.Get
	if known != nil {
		ask = r.cache.Refresh // The schema may have joined a subject that the caller may see.
	}
	entry, err := ask(ctx, use)
	if errors.Is(err, ErrUnreachable) {
		r.unreachable = err
	}
	if err == nil && !entry.VisibleTo(r.mayDescribe) {
		return nil, ErrForbidden
	}
	return entry, err
}

// ClaimsID reports whether Decode would look for a schema, or complain of the header.
func ClaimsID(data, header []byte) bool {
	id, _, err := Split(data, nil)
	return header != nil || err == nil && id.isPlausible()
}

// isPlausible tells an ID from the start of a small 8-byte integer. Registries count from 1.
func (id ID) isPlausible() bool { return id.IsGUID() || id.Number > 0 }

// IsPlain reports whether an error of Decode only says that the data is not of the kind that has a schema.
func IsPlain(err error) bool { return errors.Is(err, ErrNoID) || errors.Is(err, ErrNoRegistry) }
