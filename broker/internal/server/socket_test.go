package server

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMixedPipelineOverASocket(t *testing.T) {
	h := newHarness(t, Options{})
	c := h.listen(t)()
	random := rand.New(rand.NewPCG(1, 2))
	sizes := []int{0, 100, 100, 3000, readSize - 60, readSize, 3 * readSize}
	var stream []byte
	var ids []int32
	for id := range int32(300) {
		choices := [][]byte{metadata(id), heartbeat(id), produce(id, 1, sizes[random.IntN(len(sizes))]), produce(id, -1, 10)}
		request := choices[random.IntN(len(choices))]
		stream, ids = append(stream, request...), append(ids, id)
	}
	c.sending.Go(func() {
		for len(stream) > 0 {
			n := min(len(stream), 1+random.IntN(1<<random.IntN(19)))
			_, _ = c.Write(stream[:n])
			stream = stream[n:]
		}
	})
	for _, id := range ids {
		h.let(1)
		c.expect(id)
	}
	if h.damaged.Load() {
		t.Error("a request was damaged")
	}
	h.Close()
	c.expectClosed()
}

func TestIdleSocketsHoldNoBuffers(t *testing.T) {
	const connections, allowed = 100, 8 << 10
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	h := newHarness(t, Options{IdleTimeout: time.Hour})
	dial := h.listen(t)
	before := heap()
	for i := range connections {
		c := dial()
		h.let(1)
		c.send(produce(1, 1, 50_000), heartbeat(2), metadata(3)[:i%2*6]) // Half stop inside a frame.
		c.expect(1, 2)
	}
	if each := (heap() - before) / connections; each > allowed {
		t.Errorf("%d bytes of heap for both ends of an idle connection", each)
	}
}

// failingListener has run out of file descriptors.
type failingListener struct {
	net.Listener
	attempts chan time.Time
}

func (l failingListener) Close() error { return nil }
func (l failingListener) Accept() (net.Conn, error) {
	l.attempts <- time.Now()
	return nil, syscall.EMFILE
}

func TestAcceptErrorsAreRetriedWithBackoff(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		l := failingListener{attempts: make(chan time.Time, 1)}
		h.Serve(l, ListenerInfo{})
		first, _, third := <-l.attempts, <-l.attempts, <-l.attempts
		if waited := third.Sub(first); waited != 3*minAcceptBackoff {
			t.Errorf("two retries took %v", waited)
		}
	})
}

func BenchmarkPipelinedProduce(b *testing.B) {
	const inFlight = 5
	resp := &kmsg.ProduceResponse{Version: 13}
	h := newHarness(b, Options{APIs: []API{{Key: int16(kmsg.Produce), MaxVersion: 13, Inline: true,
		Handle: func(context.Context, *Request) Reply { return Reply{Response: resp} }}}})
	c := h.listen(b)()
	requests := slices.Repeat(produce(1, 1, 170), inFlight)
	replies := make([]byte, inFlight*(9+len(resp.AppendTo(nil))))
	b.ReportAllocs()
	for n := 0; n < b.N; n += inFlight {
		_, _ = c.Write(requests)
		if _, err := io.ReadFull(c, replies); err != nil {
			b.Fatal(err)
		}
	}
}
