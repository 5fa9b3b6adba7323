package server

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

func (c *client) expectClosedAfter(want time.Duration) {
	c.t.Helper()
	start := time.Now()
	c.expectClosed()
	if time.Since(start) != want {
		c.t.Errorf("closed after %v, want %v", time.Since(start), want)
	}
}

func TestStalledConnectionsAreClosed(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		halfSent := h.connect(t)
		halfSent.send(produce(1, 1, 1000)[:500])
		halfSent.expectClosedAfter(stallTimeout)

		halfSent = h.connect(t)
		halfSent.send(produce(1, 1, 10*minReceiveRate)[:2*readSize])
		halfSent.expectClosedAfter(stallTimeout + 10*time.Second)

		h.pipe(t, ListenerInfo{Realm: auth.NewRealm(config.Security{}, nil)}).expectClosedAfter(stallTimeout)
	})
}

func TestAStalledSenderGivesWayToOneThatWaits(t *testing.T) {
	bubble(t, Options{RequestMemory: 1}, func(t *testing.T, h *harness) {
		stalled, outsized := h.connect(t), h.connect(t)
		stalled.send(produce(1, 1, 1<<20)[:readSize])
		outsized.send(produce(1, 1, 2*firstLargeSize)[:readSize])
		time.Sleep(10*time.Second + time.Millisecond)
		start, c := time.Now(), h.connect(t)
		c.send(produce(2, 1, 1<<20))
		c.expect(2)
		if time.Since(start) > time.Second || h.Connections() > 3 {
			t.Errorf("served after %v", time.Since(start))
		}
		stalled.expectClosed()
		synctest.Wait()
		if h.Connections() != 2 {
			t.Error("a sender that was in nobody's way was closed")
		}
	})
}

func TestLongListsTakeTurns(t *testing.T) {
	join := func(id int32, n int) []byte {
		return frame(id, &kmsg.JoinGroupRequest{Protocols: make([]kmsg.JoinGroupRequestProtocol, n)})
	}
	started := make(chan int, 10)
	blocking := API{Key: int16(kmsg.JoinGroup), Handle: func(ctx context.Context, r *Request) Reply {
		started <- len(r.Body.(*kmsg.JoinGroupRequest).Protocols)
		<-ctx.Done()
		return Reply{}
	}}
	bubble(t, Options{RequestMemory: 1 << 20, APIs: []API{blocking}}, func(t *testing.T, h *harness) {
		expect := func(want int) {
			t.Helper()
			synctest.Wait()
			if len(started) != want {
				t.Fatalf("%d have started, want %d", len(started), want)
			}
		}
		for range 3 {
			h.connect(t).send(join(1, ordinaryItems+1))
		}
		expect(1)
		h.connect(t).send(join(1, ordinaryItems))
		h.connect(t).send(join(1, freeItems))
		expect(3)
		time.Sleep(longPollLease)
		expect(4)
		c := h.connect(t)
		c.send(join(1, protocol.MaxRequestItems+1))
		c.expectClosedAfter(0)
		h.Abort()
		if h.decodeMemory.ordinary.free.Load() != 1<<18 || h.decodeMemory.outsized.free.Load() != 1<<18 {
			t.Error("memory was lost")
		}
	})
}

func TestTheSlowestClientsAreEvicted(t *testing.T) {
	const room = 8
	bubble(t, Options{HeldMemory: room * readSize}, func(t *testing.T, h *harness) {
		idle, request := h.connect(t), produce(1, 1, readSize/2)
		var slow []*client
		for range room + 1 {
			slow = append(slow, h.connect(t))
			slow[len(slow)-1].send(request[:readSize/4])
			time.Sleep(time.Millisecond)
		}
		for _, c := range slow[:3] {
			c.expectClosedAfter(0)
		}
		for _, c := range slow[3:] {
			c.send(request[readSize/4:])
			c.expect(1)
		}
		idle.send(metadata(1))
		idle.expect(1)
		synctest.Wait()
		if h.heldBytes.Load() != 0 {
			t.Errorf("%d bytes are still counted", h.heldBytes.Load())
		}
	})
}

func TestConnectionsAreCounted(t *testing.T) {
	a, b, trusted := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.3")
	n := connectionCounts{byAddress: map[netip.Addr]int{}}
	limits := ConnectionLimits{Total: 3, PerAddress: 1, Overrides: map[netip.Addr]int{trusted: 2}}
	for i, step := range []struct {
		addr     netip.Addr
		admitted bool
	}{{a, true}, {a, false}, {trusted, true}, {trusted, true}, {b, false}} {
		if err := n.tryAdd(step.addr, limits); (err == nil) != step.admitted {
			t.Errorf("connection %d: %v", i, err)
		}
	}
	n.remove(a)
	if n.tryAdd(b, limits) != nil || len(n.byAddress) != 2 {
		t.Errorf("a closed connection still counts: %+v", n)
	}
}
