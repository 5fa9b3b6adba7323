// Package fakestore is an object store in memory, for tests. It can be slow, hang, fail, lose replies, and carry a request out long
// after its caller has given up. It is not a supported API.
//
// The mutex guards memory only, and is not held while a Rule runs.
package fakestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/objectstore"
)

// ErrInjected is the error of a request that a Fault has failed.
var ErrInjected = errors.New("the fake store has failed this request")

// Fault is what befalls one request. The zero value is nothing.
type Fault struct {
	// Delay passes first, unless the caller gives up.
	Delay time.Duration
	// Fail refuses the request.
	Fail bool
	// LoseReply carries the request out, and then fails it. A Get fails halfway through its body, and a List through its names.
	LoseReply bool
	// Late fails a Put or a Delete, and carries it out at the next call of Settle.
	Late bool
}

// Rule decides on each request. It may block.
type Rule func(operation objectstore.Operation, key string) Fault

// Store implements objectstore.Store. The zero value is an empty bucket.
type Store struct {
	mu          sync.Mutex
	objects     map[string][]byte
	rule        Rule
	late        []func()
	requests    [objectstore.Operations]int
	overwritten []string
}

// SetRule replaces the rule. Nil lets all requests pass.
func (s *Store) SetRule(rule Rule) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rule = rule
}

// Settle carries out the requests that were Late.
func (s *Store) Settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, change := range s.late {
		change()
	}
	s.late = nil
}

// Objects returns the bucket's content. The caller must not change the bytes.
func (s *Store) Objects() map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.objects)
}

// Set replaces an object behind everybody's back, or removes it if data is nil.
func (s *Store) Set(key string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLocked(key, data)
}

func (s *Store) setLocked(key string, data []byte) {
	if s.objects == nil {
		s.objects = map[string][]byte{}
	}
	s.objects[key] = data
	if data == nil {
		delete(s.objects, key)
	}
}

// Requests counts the requests of one kind so far.
func (s *Store) Requests(operation objectstore.Operation) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[operation]
}

// Overwritten lists the keys for which a Put has replaced other bytes.
func (s *Store) Overwritten() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.overwritten)
}

func (s *Store) begin(ctx context.Context, operation objectstore.Operation, key string) (fault Fault, err error) {
	s.mu.Lock()
	s.requests[operation]++
	rule := s.rule
	s.mu.Unlock()
	if rule != nil {
		fault = rule(operation, key)
	}
	if fault.Delay > 0 {
		timer := time.NewTimer(fault.Delay)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	if fault.Fail {
		return fault, ErrInjected
	}
	return fault, ctx.Err()
}

func (s *Store) change(fault Fault, change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fault.Late {
		s.late = append(s.late, change)
		return ErrInjected
	}
	change()
	if fault.LoseReply {
		return ErrInjected
	}
	return nil
}

// Put implements objectstore.Store.
func (s *Store) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	data := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := data.ReadFrom(body); err != nil {
		return err
	}
	if int64(data.Len()) != size {
		return fmt.Errorf("the body has %d bytes, and not %d", data.Len(), size)
	}
	fault, err := s.begin(ctx, objectstore.Put, key)
	if err != nil {
		return err
	}
	return s.change(fault, func() {
		if old, exists := s.objects[key]; exists && !bytes.Equal(old, data.Bytes()) {
			s.overwritten = append(s.overwritten, key)
		}
		s.setLocked(key, data.Bytes())
	})
}

// Get implements objectstore.Store.
func (s *Store) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	fault, err := s.begin(ctx, objectstore.Get, key)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	data := s.objects[key]
	s.mu.Unlock()
	if offset >= int64(len(data)) {
		return nil, objectstore.ErrNotFound
	}
	if length != objectstore.Whole {
		data = data[offset:min(offset+length, int64(len(data)))]
	}
	if fault.LoseReply {
		return io.NopCloser(io.MultiReader(bytes.NewReader(data[:len(data)/2]), brokenReader{})), nil
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

type brokenReader struct{}

func (brokenReader) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// List implements objectstore.Store.
func (s *Store) List(ctx context.Context, dir string, each func(name string)) error {
	fault, err := s.begin(ctx, objectstore.List, dir)
	if err != nil {
		return err
	}
	var names []string
	for key := range s.Objects() {
		if name, isBelow := strings.CutPrefix(key, dir); isBelow {
			names = append(names, strings.SplitAfter(name, "/")[0])
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if fault.LoseReply {
		names, err = names[:len(names)/2], ErrInjected
	}
	for _, name := range names {
		each(name)
	}
	return err
}

// Delete implements objectstore.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	fault, err := s.begin(ctx, objectstore.Delete, key)
	if err != nil {
		return err
	}
	return s.change(fault, func() { s.setLocked(key, nil) })
}
