package server

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReadyRepliesShareOneWrite(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		c := h.connect(t)
		h.let(1)
		c.send(produce(1, 1, 10), produce(2, 0, 10), metadata(3), produce(4, -1, 10))
		c.expect(1, 3, 4)
		if n := h.writes.Load(); n != 1 {
			t.Errorf("%d writes", n)
		}
	})
}

func TestProducesOverlapAndOthersWait(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		c := h.connect(t)
		c.send(produce(1, 1, 10), produce(2, -1, 10), produce(3, 1, 10), produce(4, -1, 10), heartbeat(5), produce(6, 1, 10))
		c.expect(1)
		h.expectStarted(t, 4)
		h.let(1)
		c.expect(2, 3)
		h.expectStarted(t, 4)
		h.let(1)
		c.expect(4)
		h.expectStarted(t, 5)
		h.let(1)
		c.expect(5, 6)
	})
}

func TestReplyQueueIsBounded(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		const sent, weight = 1500, requestWeight + 2
		c := h.connect(t)
		c.send(slices.Repeat(produce(1, -1, 0), sent))
		h.expectStarted(t, maxQueueWeight/weight+1)
		h.let(sent)
		c.expect(slices.Repeat([]int32{1}, sent)...)
	})
}

func TestAConnectionHasAFewMegabytesUncommittedAtMost(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		const sent, fitting = 60, 40 // of 100 KiB, in 4 MiB
		c := h.connect(t)
		c.send(slices.Repeat(produce(1, -1, 100<<10), sent))
		h.expectStarted(t, fitting)
		h.let(5)
		c.expect(1, 1, 1, 1, 1)
		h.expectStarted(t, fitting+5)
		h.let(sent - 5)
		c.expect(slices.Repeat([]int32{1}, sent-5)...)
	})
}

func TestAClientThatNeverReadsStopsBeingRead(t *testing.T) {
	bubble(t, Options{IdleTimeout: time.Minute}, func(t *testing.T, h *harness) {
		request := metadata(1)
		h.connect(t).send(slices.Repeat(request, 50_000))
		synctest.Wait()
		if n := int(h.started.Load()); n == 0 || n > readSize/len(request) {
			t.Errorf("%d requests were handled", n)
		}
		time.Sleep(time.Minute + time.Second)
		if h.Connections() != 0 {
			t.Error("the connection outlived the idle timeout")
		}
	})
}

func TestDisconnectCancelsHandlers(t *testing.T) {
	for _, c := range []struct {
		frames             [][]byte
		started, cancelled int32
	}{
		{[][]byte{heartbeat(1)}, 1, 1},
		{[][]byte{heartbeat(1), metadata(2)[:13]}, 1, 1},
		{[][]byte{produce(1, -1, 10), produce(2, -1, 10)}, 2, 2},
	} {
		bubble(t, Options{}, func(t *testing.T, h *harness) {
			conn := h.connect(t)
			conn.send(c.frames...)
			h.expectStarted(t, c.started)
			_ = conn.Close()
			synctest.Wait()
			if n := h.cancelled.Load(); n != c.cancelled || h.Connections() != 0 {
				t.Errorf("%d waits were cancelled, want %d; %d connections are left", n, c.cancelled, h.Connections())
			}
		})
	}
}

func TestUnacknowledgedProducesSurviveADisconnect(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		c := h.connect(t)
		c.send(produce(1, 0, 1000), produce(2, 0, 300_000), produce(3, 0, 10))
		c.sending.Wait()
		_ = c.Close()
		h.expectStarted(t, 3)
	})
}

func TestHangingUpComesInTurn(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		c := h.connect(t)
		c.send(produce(1, -1, 10), produce(2, 2, 10), produce(3, 1, 10))
		h.expectStarted(t, 2)
		h.let(1)
		c.expect(1)
		c.expectClosed()
		h.expectStarted(t, 2)
	})
}

func TestABlockedHandlerKeepsItsRequest(t *testing.T) {
	var h *harness
	echo := API{Key: int16(kmsg.SyncGroup), MaxVersion: 5, Handle: func(ctx context.Context, r *Request) Reply {
		if r.ClientID != "test" || r.Listener != "TEST" || r.ClientHost != "/pipe" || r.Peer {
			t.Errorf("client %q in session %+v", r.ClientID, r.Session)
		}
		assignment := r.Body.(*kmsg.SyncGroupRequest).GroupAssignment[0].MemberAssignment
		return waiter{h, &kmsg.SyncGroupResponse{MemberAssignment: assignment}}.Wait(ctx)
	}}
	for _, size := range []int{100, 100_000, 300_000} {
		synctest.Test(t, func(t *testing.T) {
			h = newHarness(t, Options{APIs: []API{echo}})
			c := h.connect(t)
			assignments := []kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: pattern(size)}}
			c.send(frame(1, &kmsg.SyncGroupRequest{Version: 3, GroupAssignment: assignments}))
			c.send(produce(2, 1, size+1))
			synctest.Wait()
			h.let(1)
			resp := kmsg.SyncGroupResponse{Version: 3}
			if err := resp.ReadFrom(c.expect(1)); err != nil || !slices.Equal(resp.MemberAssignment, pattern(size)) {
				t.Errorf("%d bytes changed while the handler waited: %v", size, err)
			}
			c.expect(2)
		})
	}
}

func TestCloseLetsRepliesOut(t *testing.T) {
	bubble(t, Options{}, func(t *testing.T, h *harness) {
		idle, polling, producing, stuck := h.connect(t), h.connect(t), h.connect(t), h.connect(t)
		polling.send(heartbeat(1), metadata(2))
		producing.send(produce(1, -1, 10))
		stuck.send(metadata(1))
		h.expectStarted(t, 3)
		start, closed := time.Now(), make(chan struct{})
		go func() { h.Close(); close(closed) }()
		idle.expectClosed()
		polling.expect(1)
		polling.expectClosed()
		synctest.Wait()
		h.let(1)
		producing.expect(1)
		producing.expectClosed()
		if n := h.cancelled.Load(); n != 1 || time.Since(start) != 0 {
			t.Errorf("%d waits were cancelled after %v, want the long poll alone, at once", n, time.Since(start))
		}
		<-closed
		if time.Since(start) != closeGrace || h.Connections() != 0 {
			t.Errorf("Close took %v and left %d connections", time.Since(start), h.Connections())
		}
		h.connect(t).expectClosed()
	})
}

func TestIdleTimeout(t *testing.T) {
	bubble(t, Options{IdleTimeout: time.Minute}, func(t *testing.T, h *harness) {
		c, waiting, peer := h.connect(t), h.connect(t), h.pipe(t, ListenerInfo{Peer: true})
		waiting.send(heartbeat(1))
		time.Sleep(59 * time.Second)
		c.send(metadata(1))
		c.expect(1)
		start := time.Now()
		c.expectClosed()
		if time.Since(start) != time.Minute {
			t.Errorf("closed after %v of silence", time.Since(start))
		}
		h.let(1)
		waiting.expect(1)
		peer.send(metadata(1))
		peer.expect(1)
	})
}
