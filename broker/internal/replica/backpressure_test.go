package replica_test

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

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

const (
	floodBatch = 100 << 10
	// floodLimit ends a flood that nothing slows down, since virtual time would stand still.
	floodLimit = 64 << 20
)

func pacedWrite(ctx context.Context, n *replicatest.Node, partition int32, size int, acks int16) error {
	a := &storage.Append{Batch: replicatest.OneRecord(batch.NoProducer(), size)}
	wait := replica.Backpressure{Deadline: time.Now().Add(20 * time.Second), BeforeWait: func() {}}
	_, err := n.Partition(partition).AppendWithBackpressure(ctx, replicatest.Ref(partition), a, acks, wait)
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

func (f *flood) write(n *replicatest.Node, partition int32, size int, acks int16) {
	f.wg.Go(func() {
		for f.ctx.Err() == nil && f.written.Load() < floodLimit && pacedWrite(f.ctx, n, partition, size, acks) == nil {
			f.written.Add(int64(size))
		}
	})
}

// follow fetches the first partitions through one session, over a link that carries rate bytes a second.
func (f *flood) follow(n *replicatest.Node, partitions, rate int) {
	f.wg.Go(func() {
		offsets, sessionID := make([]int64, partitions), int32(0)
		for epoch := int32(0); f.ctx.Err() == nil; epoch++ {
			req := replicatest.FollowerFetch(2, offsets...)
			req.SessionID, req.SessionEpoch, req.MaxBytes = sessionID, epoch, 10<<20
			for i := range req.Topics[0].Partitions {
				req.Topics[0].Partitions[i].PartitionMaxBytes = 2 * floodBatch
			}
			var bytes int
			sessionID, bytes = copyOnce(n, req, offsets)
			retry.Sleep(f.ctx, nil, time.Millisecond+time.Duration(bytes)*time.Second/time.Duration(rate))
			f.copied.Add(int64(bytes))
		}
	})
}

// copyOnce moves offsets past the records of one fetch.
func copyOnce(n *replicatest.Node, req *kmsg.FetchRequest, offsets []int64) (sessionID int32, bytes int) {
	resp, records := n.Fetches.Start(req, true).Finish()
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
		"acks=all":        {1, 1, floodBatch, replica.AcksAll},
		"acks=1":          {1, 1, floodBatch, 1},
		"acks=0":          {1, 1, floodBatch, 0},
		"many writers":    {1, 100, floodBatch, 1},
		"many partitions": {100, 1, floodBatch, 1},
		"large records":   {3, 10, 1000 << 10, replica.AcksAll},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, f := replicatest.Start(t, nil, slices.Repeat([]image.Partition{replicatest.Leading(1, 2)}, c.partitions)...), newFlood(t)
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
				if len(n.Controller.Proposals) > 0 {
					t.Errorf("proposed the ISR %v", ids(<-n.Controller.Proposals))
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
		n, f := replicatest.Start(t, nil, replicatest.Leading(1, 2), replicatest.Leading(1, 2)), newFlood(t)
		f.follow(n, 2, 1<<20)
		f.write(n, 0, floodBatch, 1)
		for range 50 {
			time.Sleep(70 * time.Millisecond)
			began := time.Now()
			if err := pacedWrite(t.Context(), n, 1, 100, 1); err != nil || time.Since(began) > 0 {
				t.Fatalf("got %v after %v, want no wait", err, time.Since(began))
			}
		}
	})
}

func TestAStalledFollowerHoldsUpOnlyAcksAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		n.Fetch(replicatest.FollowerFetch(2, 0))
		took := func(acks int16, want error) time.Duration {
			t.Helper()
			began := time.Now()
			if err := pacedWrite(t.Context(), n, 0, 1000<<10, acks); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
			return time.Since(began)
		}
		took(1, nil)
		parked := make(chan error, 1)
		go func() { parked <- pacedWrite(t.Context(), n, 0, 10, replica.AcksAll) }()
		synctest.Wait()
		if first, second := took(1, nil), took(1, nil); first != replica.FollowerStallTime || second != 0 {
			t.Errorf("acks=1 waited %v and then %v, want %v once", first, second, replica.FollowerStallTime)
		}
		internal := &storage.Append{Batch: replicatest.OneRecord(batch.NoProducer(), 1), Origin: storage.Coordinator}
		if _, err := n.Partition(0).AppendInEpoch(replica.AnyEpoch, internal); err != nil {
			t.Errorf("a coordinator's write: %v", err)
		}
		if err := <-parked; !errors.Is(err, kerr.RequestTimedOut) || n.Offsets().End != 4 {
			t.Errorf("acks=all got %v with %+v, want a timeout and no append", err, n.Offsets())
		}

		go func() { parked <- pacedWrite(t.Context(), n, 0, 10, replica.AcksAll) }()
		synctest.Wait()
		n.Change(func(p *image.Partition) { p.ISR = []int32{1} })
		if err := <-parked; !errors.Is(err, kerr.NotEnoughReplicas) {
			t.Errorf("once the follower had left the ISR, acks=all got %v", err)
		}
		if used := n.WindowUsed(2); used != 0 {
			t.Errorf("%d bytes are left in its window", used)
		}
	})
}

func TestFewBytesWaitForAStalledFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		const writers, size = 30, 1 << 20
		results := make(chan error, writers)
		for range writers {
			go func() { results <- pacedWrite(t.Context(), n, 0, size, replica.AcksAll) }()
		}
		time.Sleep(replica.FollowerStallTime + time.Second)
		if waiting := writers - len(results); waiting != replica.MaxStalledBytes/size || n.Offsets().End != 1 {
			t.Errorf("%d writes wait, with %+v", waiting, n.Offsets())
		}
		n.Change(func(p *image.Partition) { p.Leader, p.LeaderEpoch = 2, 1 })
		synctest.Wait()
		if len(results) != writers {
			t.Errorf("%d writes still wait after the leadership has moved", writers-len(results))
		}
	})
}

func TestWritersGoOnWhileAFollowerCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rate, behind = 2 << 20, 100
		n, f := replicatest.Start(t, nil, replicatest.Leading(1, 2)), newFlood(t)
		for range behind {
			if err := pacedWrite(t.Context(), n, 0, floodBatch, 1); err != nil {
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
		n, began := replicatest.Start(t, nil, replicatest.Leading(1)), time.Now()
		n.Write(0, 10, 1)
		n.Fetch(replicatest.FollowerFetch(2, 0))
		for range 100 {
			if err := pacedWrite(t.Context(), n, 0, floodBatch, 1); err != nil || time.Since(began) > 0 {
				t.Fatalf("got %v after %v", err, time.Since(began))
			}
		}
	})
}

func TestAFollowerAtTheEndFreesNoRoomThatABatchHasReserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		p, written := n.Partition(0), make(chan error)
		p.LockGate()
		go func() { written <- pacedWrite(t.Context(), n, 0, floodBatch, 1) }()
		synctest.Wait()
		n.Fetch(replicatest.FollowerFetch(2, 0))
		p.UnlockGate()
		if err := <-written; err != nil || n.WindowUsed(2) < floodBatch {
			t.Fatalf("got %v with %d bytes in the window, want the batch counted", err, n.WindowUsed(2))
		}

		n.Fetch(replicatest.FollowerFetch(2, 1))
		if used := n.WindowUsed(2); used != 0 {
			t.Errorf("%d bytes are left in the window once the follower has the batch", used)
		}
	})
}

func TestAStuckFetcherFillsOnlyItsOwnWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, began := replicatest.Start(t, nil, replicatest.Leading(1, 2), replicatest.Leading(1, 2)), time.Now()
		if err := pacedWrite(t.Context(), n, 0, 2<<20, 1); err != nil {
			t.Fatal(err)
		}
		written := make(chan error)
		go func() { written <- pacedWrite(t.Context(), n, 1, 100, 1) }()
		synctest.Wait()

		req := replicatest.FollowerFetch(2, 0, 0)
		req.Topics[0].Partitions = req.Topics[0].Partitions[1:]
		replica.SetFetcherNumber(req, 1)
		n.Fetch(req)
		if err := <-written; err != nil || time.Since(began) > 0 {
			t.Fatalf("got %v after %v, want no wait once another fetcher has the partition", err, time.Since(began))
		}
	})
}

func TestAWriteTakesNoLockThatPartitionsShare(t *testing.T) {
	n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
	refused, accepted := batch.NoProducer(), batch.NoProducer()
	refused.ProducerID, accepted.ProducerID, accepted.ProducerEpoch, accepted.BaseSequence = 1, 2, 0, 0
	n.NoteRefusal(replicatest.Ref(0), replicatest.OneRecord(refused, 1), kerr.NotLeaderForPartition)

	defer n.HoldSharedLocks(2)()
	for range 2 { // The second is a duplicate, which gives its room back.
		a := &storage.Append{Batch: replicatest.OneRecord(accepted, 1)}
		if _, err := n.Partition(0).AppendWithBackpressure(t.Context(), replicatest.Ref(0), a, 1, replica.Backpressure{}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestALookupAllocatesNothing(t *testing.T) {
	n := replicatest.Start(t, nil, replicatest.Alone())
	for _, ref := range []replica.Ref{replicatest.Ref(0), {Topic: "t"}} {
		if allocs := testing.AllocsPerRun(100, func() { _, _ = n.Lookup(ref) }); allocs > 0 {
			t.Errorf("a lookup of %+v allocates %v times", ref, allocs)
		}
	}
}

func TestAnEarlierWaitsDeadlineDoesNotEndALaterWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		for i, deadline := range []time.Time{time.Now().Add(1500 * time.Millisecond), {}} {
			write := n.Write(0, 10, replica.AcksAll)
			time.AfterFunc(time.Second, func() { n.Fetch(replicatest.FollowerFetch(2, int64(i+1))) })
			if err := write.Wait(t.Context(), deadline); err != nil {
				t.Fatalf("write %d: %v", i, err)
			}
		}
	})
}
