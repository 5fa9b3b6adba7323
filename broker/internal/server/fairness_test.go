package server

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// fromAddr is a pipe that comes from an address.
type fromAddr struct {
	net.Conn
	addr netip.Addr
}

func (c fromAddr) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.addr, 1))
}

func (h *harness) connectFrom(t testing.TB, ip string) *client {
	ours, theirs := net.Pipe()
	h.startAccepted(fromAddr{theirs, netip.MustParseAddr(ip)}, ListenerInfo{Name: "TEST"})
	return newClient(t, ours)
}

func TestStalledSendersDelayNoOtherFlow(t *testing.T) {
	bubble(t, Options{RequestMemory: 4 << 20}, func(t *testing.T, h *harness) {
		const noisy = "192.0.2.1"
		large := produce(1, 1, 500<<10)
		working := h.connectFrom(t, noisy)
		working.send(large)
		working.expect(1)
		for range 30 {
			h.connectFrom(t, noisy).send(large[:readSize+1])
		}
		synctest.Wait()
		if !h.frameMemory.ordinary.hasWaiters() {
			t.Fatal("the pool is not full")
		}

		began := time.Now()
		for _, c := range []*client{working, h.connectFrom(t, "192.0.2.2")} {
			c.send(large)
			c.expect(1)
		}
		if waited := time.Since(began); waited > 0 {
			t.Errorf("waited for %v", waited)
		}
	})
}

func TestFlowsTakeTurnsForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool memoryPool
		var first reservation
		if err := pool.grow(t.Context(), flow{}, &first, 1); err != nil {
			t.Fatal(err)
		}
		served := make(chan uint64, 10)
		for _, source := range []uint64{1, 1, 1, 2, 2, 3} {
			go func() {
				var r reservation
				if pool.grow(t.Context(), flow{source: source}, &r, 1) == nil {
					served <- source
				}
				pool.release(&r)
			}()
			synctest.Wait()
		}

		pool.release(&first)
		var order []uint64
		for range 6 {
			order = append(order, <-served)
		}
		if !slices.Equal(order, []uint64{1, 2, 3, 1, 2, 1}) {
			t.Errorf("served in the order %v", order)
		}
	})
}

func TestTheFlowThatHoldsMostIsEvicted(t *testing.T) {
	const room = 8
	bubble(t, Options{HeldMemory: room * readSize}, func(t *testing.T, h *harness) {
		request := produce(1, 1, readSize/2)
		begin := func(ip string) *client {
			c := h.connectFrom(t, ip)
			c.send(request[:readSize/4])
			time.Sleep(time.Millisecond)
			return c
		}
		oldest, noisy := begin("192.0.2.2"), begin("192.0.2.1")
		for range 3 * room {
			begin("192.0.2.1")
		}
		noisy.expectClosedAfter(0)
		oldest.send(request[readSize/4:])
		oldest.expect(1)
	})
}
