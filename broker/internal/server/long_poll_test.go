package server

import (
	"context"
	"math/bits"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// poll is a LongPoll that ends with a release or its context.
type poll struct {
	waiter
	ready bool
}

func (p *poll) Ready() bool { return p.ready }

func (p *poll) WaitAtMost(ctx context.Context, limit time.Duration) {
	select {
	case <-p.h.release:
	case <-ctx.Done():
		p.h.cancelled.Add(1)
	case <-time.After(limit):
		return
	}
	p.ready = true
}

func (p *poll) Wait(ctx context.Context) Reply {
	if p.ready {
		return Reply{Response: p.resp}
	}
	return p.waiter.Wait(ctx)
}

// polling runs a test on a connection whose Fetch, with the correlation ID 2, is waiting. A request before it has been answered.
func polling(t *testing.T, test func(*testing.T, *harness, *client)) {
	var h *harness
	fetch := API{Key: int16(kmsg.Fetch), MaxVersion: 12, Inline: true, Handle: func(_ context.Context, r *Request) Reply {
		return Reply{Pending: &poll{waiter: waiter{h, r.Body.ResponseKind()}}}
	}}
	bubble(t, Options{APIs: []API{fetch}}, func(t *testing.T, started *harness) {
		h = started
		c, start := h.connect(t), time.Now()
		c.send(metadata(1), frame(2, &kmsg.FetchRequest{Version: 12}))
		c.expect(1)
		synctest.Wait()
		if waited := time.Since(start); waited != 0 {
			t.Fatalf("the earlier reply waited %v for the poll", waited)
		}
		test(t, h, c)
	})
}

func TestAPollKeepsItsPlaceWhoeverWaitsForIt(t *testing.T) {
	for wait, writers := range map[time.Duration]int{maxReaderPoll - 1: 0, maxReaderPoll + 1: 1} {
		polling(t, func(t *testing.T, h *harness, c *client) {
			c.send(metadata(3))
			time.Sleep(wait)
			h.expectStarted(t, 1)
			h.let(1)
			c.expect(2, 3)
			synctest.Wait()
			if got := bits.OnesCount64(h.spareWriters.occupied.mask.Load()); got != writers {
				t.Errorf("a poll of %v took %d writers, want %d", wait, got, writers)
			}
		})
	}
}

func TestAPollEndsSoonAfterItsClientHasGone(t *testing.T) {
	polling(t, func(t *testing.T, h *harness, c *client) {
		c.Close()
		time.Sleep(maxReaderPoll)
		synctest.Wait()
		if h.cancelled.Load() != 1 || h.Connections() != 0 {
			t.Errorf("%d polls are cancelled and %d connections open", h.cancelled.Load(), h.Connections())
		}
	})
}

func TestCloseAnswersAPollAtOnce(t *testing.T) {
	polling(t, func(t *testing.T, h *harness, c *client) {
		start := time.Now()
		go h.Close()
		c.expect(2)
		if waited := time.Since(start); waited != 0 {
			t.Errorf("the reply took %v", waited)
		}
	})
}
