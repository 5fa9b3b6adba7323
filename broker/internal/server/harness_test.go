package server

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// harness is a Server whose handlers a test steers. Produce answers at once with
// acks=1, waits for a release with acks=-1, is silent with 0 and hangs up with 2.
// Heartbeat blocks until a release. Metadata and ApiVersions answer inline.
type harness struct {
	*Server
	release   chan struct{}
	started   atomic.Int32
	cancelled atomic.Int32
	writes    atomic.Int32
	damaged   atomic.Bool // A handler saw bytes other than those sent.
}

func newHarness(t testing.TB, options Options) *harness {
	h := &harness{release: make(chan struct{}, 10_000)}
	answer := func(_ context.Context, r *Request) Reply {
		h.started.Add(1)
		return Reply{Response: r.Body.ResponseKind()}
	}
	options.Log = zerolog.Nop()
	options.APIs = append([]API{
		{Key: int16(kmsg.Produce), MinVersion: 3, MaxVersion: 13, Inline: true, Handle: h.produce},
		{Key: int16(kmsg.Metadata), MaxVersion: 12, Inline: true, Handle: answer},
		{Key: int16(kmsg.ApiVersions), MaxVersion: 4, Inline: true, Handle: answer},
		{Key: int16(kmsg.Heartbeat), MaxVersion: 4, Handle: func(ctx context.Context, r *Request) Reply {
			h.started.Add(1)
			return waiter{h, r.Body.ResponseKind()}.Wait(ctx)
		}},
	}, options.APIs...)
	h.Server = New(options)
	t.Cleanup(h.Abort)
	return h
}

func (h *harness) produce(_ context.Context, r *Request) Reply {
	h.started.Add(1)
	req := r.Body.(*kmsg.ProduceRequest)
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			if string(p.Records) != string(pattern(len(p.Records))) {
				h.damaged.Store(true)
			}
		}
	}
	switch req.Acks {
	case 0:
		return Reply{}
	case -1:
		return Reply{Pending: waiter{h, req.ResponseKind()}}
	case 2:
		return Reply{Close: true}
	}
	return Reply{Response: req.ResponseKind()}
}

type waiter struct {
	h    *harness
	resp kmsg.Response
}

func (w waiter) Ready() bool { return len(w.h.release) > 0 }

func (w waiter) Wait(ctx context.Context) Reply {
	select {
	case <-w.h.release:
	case <-ctx.Done():
		w.h.cancelled.Add(1)
	}
	return Reply{Response: w.resp}
}

func (h *harness) let(n int) {
	for range n {
		h.release <- struct{}{}
	}
}

// expectStarted is for tests in a bubble.
func (h *harness) expectStarted(t *testing.T, want int32) {
	t.Helper()
	synctest.Wait()
	if got := h.started.Load(); got != want {
		t.Fatalf("%d requests have started, want %d", got, want)
	}
}

type countedConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func (h *harness) pipe(t testing.TB, info ListenerInfo) *client {
	ours, theirs := net.Pipe()
	h.startConn(countedConn{theirs, &h.writes}, info)
	return newClient(t, ours)
}

func (h *harness) connect(t testing.TB) *client { return h.pipe(t, ListenerInfo{Name: "TEST"}) }

// listen serves real sockets, and returns a way to dial them.
func (h *harness) listen(t testing.TB) func() *client {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	h.Serve(l, ListenerInfo{Name: "TEST"})
	return func() *client {
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		return newClient(t, conn)
	}
}

type client struct {
	net.Conn
	t       testing.TB
	sending sync.WaitGroup
}

func newClient(t testing.TB, conn net.Conn) *client {
	c := &client{Conn: conn, t: t}
	t.Cleanup(func() {
		_ = c.Close()
		c.sending.Wait()
	})
	return c
}

// send writes in the background, after any earlier send, since a pipe has no buffer.
func (c *client) send(frames ...[]byte) {
	c.sending.Wait()
	c.sending.Go(func() { _, _ = c.Write(slices.Concat(frames...)) })
}

// expect reads the replies with these correlation IDs, and returns the last one's body.
func (c *client) expect(ids ...int32) (body []byte) {
	c.t.Helper()
	for _, id := range ids {
		size := make([]byte, protocol.SizeLen)
		if _, err := io.ReadFull(c, size); err != nil {
			c.t.Fatalf("reply %d: %v", id, err)
		}
		r := kbin.Reader{Src: make([]byte, protocol.FrameSize(size))}
		if _, err := io.ReadFull(c, r.Src); err != nil {
			c.t.Fatalf("reply %d: %v", id, err)
		}
		if got := r.Int32(); got != id {
			c.t.Fatalf("got reply %d, want %d", got, id)
		}
		body = r.Src
	}
	return body
}

func (c *client) expectClosed() {
	c.t.Helper()
	if rest, err := io.ReadAll(c); len(rest) > 0 || err != nil {
		c.t.Fatalf("got %d more bytes and %v, want the connection closed", len(rest), err)
	}
}

func frame(id int32, req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, id)
}

// pattern is n bytes that differ from place to place, and from length to length.
func pattern(n int) []byte {
	period := make([]byte, min(n, 251))
	for i := range period {
		period[i] = byte(i + n)
	}
	return slices.Repeat(period, n/251+1)[:n]
}

func produce(id int32, acks int16, size int) []byte {
	return frame(id, &kmsg.ProduceRequest{Version: 13, Acks: acks, Topics: []kmsg.ProduceRequestTopic{
		{Partitions: []kmsg.ProduceRequestTopicPartition{{Records: pattern(size)}}},
	}})
}

func metadata(id int32) []byte  { return frame(id, &kmsg.MetadataRequest{Version: 12}) }
func heartbeat(id int32) []byte { return frame(id, &kmsg.HeartbeatRequest{Version: 4}) }

// bubble runs a test under virtual time, in which a hang is reported as a deadlock.
func bubble(t *testing.T, options Options, test func(*testing.T, *harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newHarness(t, options)) })
}
