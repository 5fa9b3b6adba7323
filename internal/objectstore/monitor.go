package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// StallTimeout ends a request that has moved no byte for so long. One that is slow may take as long as it needs.
	StallTimeout = 20 * time.Second
	// failureMemory is how long a failure is reported if no request of its kind follows it. Callers retry sooner than that.
	failureMemory = 2 * time.Minute
)

var errStalled = fmt.Errorf("the store has not answered for %s", StallTimeout)

// Operation is one of a Store's methods.
type Operation int

// The operations, and their number.
const (
	Put Operation = iota
	Get
	List
	Delete
	Operations
)

func (o Operation) String() string { return [...]string{"put", "get", "list", "delete"}[o] }

// Counts only ever rise. A List counts once, however many pages it has.
type Counts struct{ Requests, Failures, Bytes atomic.Int64 }

// Monitor is a Store that counts the requests to another, ends those that stall, and remembers how the last ones ended.
type Monitor struct {
	store  Store
	Counts [Operations]Counts

	mu       sync.Mutex
	failures [Operations]failure // Guarded by mu.
}

type failure struct {
	err error
	at  time.Time
}

// NewMonitor returns a Monitor of store.
func NewMonitor(store Store) *Monitor { return &Monitor{store: store} }

// Failure returns the error of a recent request that no success of the same kind has followed, or nil.
func (m *Monitor) Failure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, last := range m.failures {
		if last.err != nil && time.Since(last.at) < failureMemory {
			return last.err
		}
	}
	return nil
}

// request is one call that is under way.
type request struct {
	monitor   *Monitor
	operation Operation
	key       string
	caller    context.Context
	ctx       context.Context
	cancel    context.CancelCauseFunc
	stall     *time.Timer
}

func (m *Monitor) begin(ctx context.Context, operation Operation, key string) *request {
	m.Counts[operation].Requests.Add(1)
	r := &request{monitor: m, operation: operation, key: key, caller: ctx}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.stall = time.AfterFunc(StallTimeout, func() { r.cancel(errStalled) })
	return r
}

func (r *request) progress(bytes int) {
	r.monitor.Counts[r.operation].Bytes.Add(int64(bytes))
	r.stall.Reset(StallTimeout)
}

func (r *request) release() {
	r.stall.Stop()
	r.cancel(nil)
}

// judge records an outcome, and returns the error with the request's name. A missing object is an answer and no failure.
func (r *request) judge(err error) error {
	if err != nil && errors.Is(context.Cause(r.ctx), errStalled) {
		err = errStalled
	}
	if err != nil {
		err = fmt.Errorf("%s %s: %w", r.operation, r.key, err)
	}
	if r.caller.Err() != nil {
		return err // The caller has given up, which says nothing about the store.
	}
	var outcome failure
	if err != nil && !errors.Is(err, ErrNotFound) {
		outcome = failure{err, time.Now()}
		r.monitor.Counts[r.operation].Failures.Add(1)
	}
	r.monitor.mu.Lock()
	defer r.monitor.mu.Unlock()
	r.monitor.failures[r.operation] = outcome
	return err
}

// Put implements Store. It does not use body after it has returned, and returns an error of body's as it is.
func (m *Monitor) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	r := m.begin(ctx, Put, key)
	defer r.release()
	sent := &sentBody{request: r, body: body, turn: make(chan struct{}, 1)}
	err := m.store.Put(r.ctx, key, sent, size)
	if bodyErr := sent.withdraw(); bodyErr != nil {
		return bodyErr
	}
	return r.judge(err)
}

// sentBody can be withdrawn, because an HTTP client may go on reading a request's body after the call has failed.
type sentBody struct {
	request *request
	turn    chan struct{} // It is held to use the fields below.
	body    io.Reader
	err     error
}

func (b *sentBody) Read(p []byte) (int, error) {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	if b.body == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := b.body.Read(p)
	b.request.progress(n)
	if err != nil && !errors.Is(err, io.EOF) {
		b.err = err
	}
	return n, err
}

func (b *sentBody) withdraw() error {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	b.body = nil
	return b.err
}

// Get implements Store.
func (m *Monitor) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	r := m.begin(ctx, Get, key)
	body, err := m.store.Get(r.ctx, key, offset, length)
	if err := r.judge(err); err != nil {
		r.release()
		return nil, err
	}
	return &receivedBody{r, body}, nil
}

type receivedBody struct {
	request *request
	body    io.ReadCloser
}

func (b *receivedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.request.progress(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.request.judge(err)
	}
	return n, err
}

func (b *receivedBody) Close() error {
	defer b.request.release()
	return b.body.Close()
}

// List implements Store.
func (m *Monitor) List(ctx context.Context, dir string, each func(name string)) error {
	r := m.begin(ctx, List, dir)
	defer r.release()
	return r.judge(m.store.List(r.ctx, dir, func(name string) {
		r.progress(0)
		each(name)
	}))
}

// Delete implements Store.
func (m *Monitor) Delete(ctx context.Context, key string) error {
	r := m.begin(ctx, Delete, key)
	defer r.release()
	return r.judge(m.store.Delete(r.ctx, key))
}
