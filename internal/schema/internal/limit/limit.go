// Package limit holds the bounds that all schema formats share. Sizes alone do not bound work, since a small schema can describe an
// exponential amount of it, so whatever walks a schema also spends from a Budget.
package limit

import (
	"errors"
	"fmt"
	"strings"
)

const (
	// TextBytes bounds a schema's text: as given, as stored and as normalized.
	TextBytes = 1 << 20
	// NameBytes bounds a type's full name, or a URI.
	NameBytes = 1024
	// Depth bounds the nesting of a schema's text and of a payload.
	Depth = 256
	// DecodedBytes bounds the JSON that one payload becomes.
	DecodedBytes = 16 << 20
)

// ErrTooLarge is wrapped by every error that reports a limit.
var ErrTooLarge = errors.New("too large")

// Exceeded returns an error that wraps ErrTooLarge.
func Exceeded(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrTooLarge, fmt.Sprintf(format, args...))
}

// TooDeep is the error for nesting past Depth.
func TooDeep() error { return Exceeded("nested more than %d deep", Depth) }

// TooMuchWork is the error for a Budget that has run out.
func TooMuchWork() error { return Exceeded("the data takes too many steps to read with this schema") }

// Budget is the number of steps that a job may still take. A step is some tens of nanoseconds of work.
type Budget int64

// ForBytes returns the budget for payloads of this size in all: generous for small ones, and close to linear for the largest.
func ForBytes(n int) Budget {
	return Budget(min(1<<20+128*int64(n), 32<<20+8*int64(n)))
}

// Spend takes steps from the budget, and reports whether it had that many.
func (b *Budget) Spend(steps int) bool {
	*b -= Budget(steps)
	return *b >= 0
}

// Short cuts a name or value to a length that suits a message.
func Short(text string) string {
	const most = 200
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// fieldError is a fault in a payload, with the place at which it was found.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return "field " + e.path + ": " + e.err.Error() }
func (e *fieldError) Unwrap() error { return e.err }

// InField puts a field's name before the path that err has so far. The path stays short however deep the fault is.
func InField(name string, err error) error {
	var inner *fieldError
	if errors.As(err, &inner) {
		return &fieldError{Short(Short(name) + "." + inner.path), inner.err}
	}
	return &fieldError{Short(name), err}
}
