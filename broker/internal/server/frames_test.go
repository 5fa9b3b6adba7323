package server

import (
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

func resized(frame []byte, size int) []byte {
	binary.BigEndian.PutUint32(frame, uint32(size))
	return frame
}

func badFrames() map[string][]byte {
	return map[string][]byte{
		"negative size":     {0xff, 0xff, 0xff, 0xff},
		"no room for a key": {0, 0, 0, 0},
		"HTTP":              []byte("GET "),
		"unknown key":       {0, 0, 0, 10, 0x7f, 0, 0, 0, 0, 0, 0, 2},
		"negative key":      {0, 0, 0, 10, 0xff, 0xff, 0, 0, 0, 0, 0, 2},
		"key in a gap":      frame(2, &kmsg.FetchRequest{Version: 12}),
		"version too new":   frame(2, &kmsg.MetadataRequest{Version: 13}),
		"version too old":   frame(2, &kmsg.ProduceRequest{Version: 2}),
		"over its limit":    resized(metadata(2), protocol.MaxListRequestSize+1)[:protocol.PrefixLen],
		"short inline body": resized(produce(2, 1, 50), 40)[:44],
		"short body":        resized(heartbeat(2), 17)[:21],
	}
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	for name, bad := range badFrames() {
		t.Run(name, func(t *testing.T) {
			bubble(t, Options{}, func(t *testing.T, h *harness) {
				c, other := h.connect(t), h.connect(t)
				c.send(produce(1, -1, 10), bad)
				h.expectStarted(t, 1)
				h.let(1)
				c.expect(1)
				c.expectClosed()
				other.send(metadata(1))
				other.expect(1)
				if h.started.Load() != 2 || h.cancelled.Load() != 0 {
					t.Errorf("%d requests started and %d were cancelled", h.started.Load(), h.cancelled.Load())
				}
			})
		})
	}
}

func TestApiVersionsFromTheFuture(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		c := h.connect(t)
		c.send(frame(1, &kmsg.ApiVersionsRequest{Version: 99}), frame(2, &kmsg.ApiVersionsRequest{Version: 3}))
		if got, want := c.expect(1), []byte{0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 4}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		// No tags come between the correlation ID and the body.
		want := (&kmsg.ApiVersionsResponse{Version: 3, FinalizedFeaturesEpoch: -1}).AppendTo(nil)
		if got := c.expect(2); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestFramesSplitAnywhere(t *testing.T) {
	stream := slices.Concat(produce(1, 0, 30), produce(2, 1, 31))
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		for cut := 1; cut < len(stream); cut++ {
			c := h.connect(t)
			c.send(stream[:cut])
			c.send(stream[cut:])
			c.expect(2)
		}
		h.expectStarted(t, int32(2*(len(stream)-1)))
		if h.damaged.Load() {
			t.Error("a request was damaged")
		}
	})
}

func (h *harness) freeMemory() int {
	synctest.Wait()
	free := 0
	for _, pool := range []*memoryPool{&h.frameMemory.ordinary, &h.frameMemory.outsized} {
		free += int(pool.free.Load())
	}
	return free
}

func TestMemoryFollowsTheBytesThatArrive(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		c := h.connect(t)
		c.send(resized(produce(1, 1, 0), defaultMaxRequestBytes))
		steps := []struct{ send, held int }{{0, 0}, {readSize, firstLargeSize}, {firstLargeSize, growthFactor * firstLargeSize}}
		for _, step := range steps {
			c.send(make([]byte, step.send))
			if held := defaultRequestMemory - h.freeMemory(); held != step.held {
				t.Errorf("after %d more bytes, %d are held, want %d", step.send, held, step.held)
			}
		}
		_ = c.Close()
		if h.freeMemory() != defaultRequestMemory || h.started.Load() != 0 {
			t.Error("a cut-off frame kept memory or was handled")
		}
	})
}

func TestLargeRequestsTakeTurnsAndAStalledOneIsDropped(t *testing.T) {
	const memory = 1 << 20
	bubble(t, Options{RequestMemory: memory}, func(t *testing.T, h *harness) {
		large := produce(1, 1, firstLargeSize+1000)
		stalled, small := h.connect(t), h.connect(t)
		stalled.send(large[:2*readSize])
		synctest.Wait()
		queued := []*client{h.connect(t), h.connect(t), h.connect(t)}
		for _, c := range queued {
			c.send(large)
		}
		small.send(produce(1, 1, 1000))
		small.expect(1)
		h.expectStarted(t, 1)
		stalled.expectClosed()
		// None has read its reply, and none holds up another by that.
		h.expectStarted(t, 4)
		time.Sleep(time.Hour)
		for _, c := range queued {
			c.expect(1)
			c.send(metadata(2))
			c.expect(2)
		}
		if h.freeMemory() != memory || h.damaged.Load() {
			t.Error("memory was lost or a request damaged")
		}
	})
}

func FuzzConnection(f *testing.F) {
	f.Add(slices.Concat(produce(1, -1, 10), produce(2, 1, 10), heartbeat(3), metadata(4), produce(5, 2, 0)))
	for _, bad := range badFrames() {
		f.Add(bad)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		bubble(t, Options{}, func(t *testing.T, h *harness) {
			c := h.connect(t)
			go func() { _, _ = io.Copy(io.Discard, c) }()
			c.send(stream)
			synctest.Wait()
			_ = c.Close()
			h.let(cap(h.release))
			if h.freeMemory() != defaultRequestMemory || h.Connections() != 0 {
				t.Error("the connection or its memory outlived the client")
			}
		})
	})
}
