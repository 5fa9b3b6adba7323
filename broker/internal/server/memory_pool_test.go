package server

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// A lost wake-up shows as a deadlock of the bubble.
func TestAMemoryPoolUnderContentionLosesNoBytesAndNoWaiter(t *testing.T) {
	const size, largest = 100, 60
	synctest.Test(t, func(t *testing.T) {
		var pool memoryPool
		pool.free.Store(size)
		var held atomic.Int64
		var running sync.WaitGroup
		for client := range 8 {
			running.Go(func() {
				var r reservation
				for i := range 1000 {
					step := 1 + (7*client+i)%(largest/2)
					for _, bytes := range []int{step, 2 * step} {
						if err := pool.grow(t.Context(), flow{source: uint64(client % 3)}, &r, bytes); err != nil {
							t.Error(err)
						}
						if total := held.Add(int64(step)); total > size+largest {
							t.Errorf("%d bytes are held", total)
						}
					}
					held.Add(int64(-2 * step))
					pool.release(&r)
				}
			})
		}
		running.Wait()
		if pool.free.Load() != size || pool.hasWaiters() || len(pool.overdrawn) > 0 {
			t.Errorf("%d bytes are free, and %d reservations wait", pool.free.Load(), len(pool.waiting))
		}
	})
}
