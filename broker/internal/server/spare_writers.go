package server

import (
	"context"
	"math/bits"
	"sync/atomic"
)

// maxSpareWriters bounds the writer goroutines that wait for another connection to serve. It is the number of bits in a slotSet.
const maxSpareWriters = 64

// spareWriters are goroutines that wait for a connection to serve. Each waits in a slot of its own, because a channel that they all
// shared would be one lock on the path of every reply that has to wait.
type spareWriters struct {
	// A slot is occupied while a goroutine uses it, and offered from when that is ready until a connection has claimed it.
	occupied, offered slotSet
	slots             [maxSpareWriters]writerSlot
}

// writerSlot is set up by the first goroutine that occupies it.
type writerSlot struct {
	next chan *conn // It has room for one, so that a send never waits.
	// ctx is a child of the server's, whose channel would be shared too. It ends with that, so cancel is never needed.
	ctx    context.Context
	cancel context.CancelFunc
}

// slotSet has one bit for each slot.
type slotSet struct{ mask atomic.Uint64 }

func (s *slotSet) add(slot int) (added bool) { return s.mask.Or(1<<slot)&(1<<slot) == 0 }

func (s *slotSet) remove(slot int) (removed bool) { return s.mask.And(^uint64(1<<slot))&(1<<slot) != 0 }

// addAny adds a slot that the set lacks, unless it is full.
func (s *slotSet) addAny() (slot int, ok bool) {
	for {
		slot = bits.TrailingZeros64(^s.mask.Load())
		if slot == maxSpareWriters || s.add(slot) {
			return slot, slot < maxSpareWriters
		}
	}
}

// removeAny removes a slot, unless the set is empty.
func (s *slotSet) removeAny() (slot int, ok bool) {
	for {
		slot = bits.TrailingZeros64(s.mask.Load())
		if slot == maxSpareWriters || s.remove(slot) {
			return slot, slot < maxSpareWriters
		}
	}
}

// startWriter runs c's writer, on a spare goroutine if there is one. A new goroutine would spend a sixth of the time of a
// small request on growing its stack.
func (s *Server) startWriter(c *conn) {
	if slot, ok := s.spareWriters.offered.removeAny(); ok {
		s.spareWriters.slots[slot].next <- c
		return
	}
	s.running.Go(func() {
		for next := c; next != nil; next = s.spareWriters.wait(s.ctx) {
			next.writeReplies()
		}
	})
}

// wait returns the next connection that needs a writer, or nil if the calling goroutine should end.
func (w *spareWriters) wait(serverCtx context.Context) *conn {
	index, ok := w.occupied.addAny()
	if !ok {
		return nil
	}
	defer w.occupied.remove(index)

	slot := &w.slots[index]
	if slot.next == nil {
		slot.next = make(chan *conn, 1)
		slot.ctx, slot.cancel = context.WithCancel(serverCtx)
	}
	w.offered.add(index)
	select {
	case c := <-slot.next:
		return c
	case <-slot.ctx.Done():
	}

	if w.offered.remove(index) {
		return nil
	}
	return <-slot.next // A connection has claimed the slot meanwhile, and counts on it.
}
