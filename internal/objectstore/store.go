// Package objectstore is the broker's way to a bucket: the four calls that it needs, their implementation for S3, and a wrapper
// that counts them and ends those that stall. Read store.go first. It is not a supported API.
//
// # What is assumed of a store
//
//   - A Put takes effect whole or not at all, and one that has failed may still take effect, even much later.
//   - A Get or a List that begins after a Put has succeeded sees the object.
//   - Nothing else. No key is written twice with different bytes, and no request is conditional.
//
// Monitor's mutex guards memory only, and is a leaf.
package objectstore

import (
	"context"
	"errors"
	"io"
)

// ErrNotFound means that the store has answered, and has no such object, or none that reaches the range asked for.
var ErrNotFound = errors.New("the object does not exist")

// Whole is the length with which Get reads all of an object.
const Whole = -1

// Store is one bucket. Its methods are safe for concurrent use.
type Store interface {
	// Put stores exactly size bytes from body, in one request.
	Put(ctx context.Context, key string, body io.Reader, size int64) error
	// Get returns length bytes from offset on, or fewer if the object ends first. The caller closes the result.
	Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	// List calls each with what follows dir, which ends in a slash, in every key below it. A deeper key is cut after its next slash,
	// and such a name comes once. Unless List fails, it has left none out.
	List(ctx context.Context, dir string, each func(name string)) error
	// Delete succeeds if there is no such object.
	Delete(ctx context.Context, key string) error
}

// ReadAll returns what Get reads.
func ReadAll(ctx context.Context, store Store, key string, offset, length int64) ([]byte, error) {
	body, err := store.Get(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}
