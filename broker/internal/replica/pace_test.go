package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

const (
	floodBatch = 100 << 10
	// floodLimit ends a flood that nothing slows down, since virtual time would stand still.
	floodLimit = 64 << 20
)

func (n *node) pacedWrite(ctx context.Context, partition int32, size int, acks int16) error {
	a := &storage.Append{Batch: oneRecord(batch.NoProducer(), size)}
	pace := Backpressure{Deadline: time.Now().Add(20 * time.Second), BeforeWait: func() {}}
	_, err := n.hosted(ref(partition)).AppendWithBackpressure(ctx, ref(partition), a, acks, pace)
	return err
}

// flood is writers that never wait for a reply, and broker 2 as the follower of their partitions.
type flood struct {
	ctx             context.Context
	wg              sync.WaitGroup
	written, copied atomic.Int64
}

func newFlood(t *testing.T) *flood {
	ctx, cancel := context.WithCancel(t.Context())
	f := &flood{ctx: ctx}
	t.Cleanup(func() {
		cancel()
		f.wg.Wait()
	})
	return f
}

func (f *flood) write(n *node, partition int32, size int, acks int16) {
	f.wg.Go(func() {
		for f.ctx.Err() == nil && f.written.Load() < floodLimit && n.pacedWrite(f.ctx, partition, size, acks) == nil {
			f.written.Add(int64(size))
		}
	})
}

// follow fetches the first partitions through one session, over a link that carries rate bytes a second.
func (f *flood) follow(n *node, partitions, rate int) {
	f.wg.Go(func() {
		offsets, sessionID := make([]int64, partitions), int32(0)
		for epoch := int32(0); f.ctx.Err() == nil; epoch++ {
			req := asFollower(2, fetchOf(offsets...))
			req.SessionID, req.SessionEpoch, req.MaxBytes = sessionID, epoch, 10<<20
			for i := range req.Topics[0].Partitions {
				req.Topics[0].Partitions[i].PartitionMaxBytes = 2 * floodBatch
			}
			var bytes int
			sessionID, bytes = n.copyOnce(req, offsets)
			sleep(f.ctx, time.Millisecond+time.Duration(bytes)*time.Second/time.Duration(rate))
			f.copied.Add(int64(bytes))
		}
	})
}

// copyOnce moves offsets past the records of one fetch.
func (n *node) copyOnce(req *kmsg.FetchRequest, offsets []int64) (sessionID int32, bytes int) {
	resp, records := n.Fetch(req, true).Finish()
	for i, r := range records {
		if r != nil {
			offsets[resp.Topics[0].Partitions[i].Partition] = r.(*storage.Slice).EndOffset()
			bytes += r.Len()
			r.Release()
		}
	}
	return resp.SessionID, bytes
}

func (f *flood) backlog() int64 {
	synctest.Wait()
	return f.written.Load() - f.copied.Load()
}

func TestFloodsAreSlowedToTheFollowersPace(t *testing.T) {
	const rate = 500 << 10
	for name, c := range map[string]struct {
		partitions, writersEach, size int
		acks                          int16
	}{
		"acks=all":        {1, 1, floodBatch, AcksAll},
		"acks=1":          {1, 1, floodBatch, 1},
		"acks=0":          {1, 1, floodBatch, 0},
		"many writers":    {1, 100, floodBatch, 1},
		"many partitions": {100, 1, floodBatch, 1},
		"large records":   {3, 10, 1000 << 10, AcksAll},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, f := startNode(t, nil, slices.Repeat([]image.Partition{replicated(1, 2)}, c.partitions)...), newFlood(t)
				f.follow(n, c.partitions, rate)
				for i := range c.partitions * c.writersEach {
					f.write(n, int32(i%c.partitions), c.size, c.acks)
				}
				const seconds = 40
				for range seconds {
					time.Sleep(time.Second)
					if backlog := f.backlog(); backlog > 3<<20 {
						t.Fatalf("the leader is %d bytes ahead", backlog)
					}
				}
				if len(n.cluster.changes) > 0 {
					t.Errorf("proposed the ISR %v", ids(<-n.cluster.changes))
				}
				if copied := f.copied.Load(); copied < seconds*rate*9/10 {
					t.Errorf("the follower got %d bytes of the %d that its link carries", copied, seconds*rate)
				}
				if n.PacedTime() == 0 {
					t.Error("no wait was counted")
				}
			})
		})
	}
}

func TestAFloodLeavesRoomForOtherPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, f := startNode(t, nil, replicated(1, 2), replicated(1, 2)), newFlood(t)
		f.follow(n, 2, 1<<20)
		f.write(n, 0, floodBatch, 1)
		for range 50 {
			time.Sleep(70 * time.Millisecond)
			began := time.Now()
			if err := n.pacedWrite(t.Context(), 1, 100, 1); err != nil || time.Since(began) > 0 {
				t.Fatalf("got %v after %v, want no wait", err, time.Since(began))
			}
		}
	})
}

func TestAStalledFollowerHoldsUpOnlyAcksAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2))
		n.fetch(asFollower(2, fetchOf(0)))
		took := func(acks int16, want error) time.Duration {
			t.Helper()
			began := time.Now()
			if err := n.pacedWrite(t.Context(), 0, 1000<<10, acks); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
			return time.Since(began)
		}
		took(1, nil)
		parked := make(chan error, 1)
		go func() { parked <- n.pacedWrite(t.Context(), 0, 10, AcksAll) }()
		synctest.Wait()
		if first, second := took(1, nil), took(1, nil); first != followerStallTime || second != 0 {
			t.Errorf("acks=1 waited %v and then %v, want %v once", first, second, followerStallTime)
		}
		internal := &storage.Append{Batch: oneRecord(batch.NoProducer(), 1), Origin: storage.Coordinator}
		if _, err := n.hosted(ref(0)).AppendInEpoch(AnyEpoch, internal); err != nil {
			t.Errorf("a coordinator's write: %v", err)
		}
		if err := <-parked; !errors.Is(err, kerr.RequestTimedOut) || n.offsets().End != 4 {
			t.Errorf("acks=all got %v with %+v, want a timeout and no append", err, n.offsets())
		}

		go func() { parked <- n.pacedWrite(t.Context(), 0, 10, AcksAll) }()
		synctest.Wait()
		n.change(func(p *image.Partition) { p.ISR = []int32{1} })
		if err := <-parked; !errors.Is(err, kerr.NotEnoughReplicas) {
			t.Errorf("once the follower had left the ISR, acks=all got %v", err)
		}
		if used := n.pacing.windows.of(2, n.Config()).used.Load(); used != 0 {
			t.Errorf("%d bytes are left in its window", used)
		}
	})
}

func TestFewBytesWaitForAStalledFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2))
		const writers, size = 30, 1 << 20
		results := make(chan error, writers)
		for range writers {
			go func() { results <- n.pacedWrite(t.Context(), 0, size, AcksAll) }()
		}
		time.Sleep(followerStallTime + time.Second)
		if waiting := writers - len(results); waiting != maxStalledBytes/size || n.offsets().End != 1 {
			t.Errorf("%d writes wait, with %+v", waiting, n.offsets())
		}
		n.change(func(p *image.Partition) { p.Leader, p.LeaderEpoch = 2, 1 })
		synctest.Wait()
		if len(results) != writers {
			t.Errorf("%d writes still wait after the leadership has moved", writers-len(results))
		}
	})
}

func TestWritersGoOnWhileAFollowerCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rate, behind = 2 << 20, 100
		n, f := startNode(t, nil, replicated(1, 2)), newFlood(t)
		for range behind {
			if err := n.pacedWrite(t.Context(), 0, floodBatch, 1); err != nil {
				t.Fatal(err)
			}
			f.written.Add(floodBatch)
		}
		f.follow(n, 1, rate)
		time.Sleep(500 * time.Millisecond)
		f.write(n, 0, floodBatch, 1)
		for range 12 {
			before := f.written.Load()
			time.Sleep(time.Second)
			if wrote := f.written.Load() - before; wrote < rate/3 {
				t.Fatalf("%d bytes were written in a second", wrote)
			}
		}
		if backlog := f.backlog(); backlog > 2<<20 {
			t.Errorf("the follower is still %d bytes behind", backlog)
		}
	})
}

func TestAFollowerOutsideTheISRSlowsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, began := startNode(t, nil, replicated(1)), time.Now()
		n.write(0, 10, 1)
		n.fetch(asFollower(2, fetchOf(0)))
		for range 100 {
			if err := n.pacedWrite(t.Context(), 0, floodBatch, 1); err != nil || time.Since(began) > 0 {
				t.Fatalf("got %v after %v", err, time.Since(began))
			}
		}
	})
}
