package delay_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func delayBy(ms string) map[string]string { return map[string]string{"delivery.delay.ms": ms} }

func configure(n *replicatest.Node, settings map[string]string) {
	n.Apply(&image.ConfigsRecord{Kind: image.TopicConfig, Name: "t", Configs: settings})
}

// wantVisible checks every way in which a consumer learns where partition 0 ends.
func wantVisible(n *replicatest.Node, want int64) {
	n.T.Helper()
	got := n.Fetch(replicatest.FetchFrom(0))
	p := got.Partitions[0]
	rightWatermarks := p.HighWatermark == want && p.LastStableOffset == want
	if p.ErrorCode != 0 || !rightWatermarks || (got.Bytes[0] > 0) != (want > 0) {
		n.T.Fatalf("fetched %d bytes with %+v, want watermarks of %d", got.Bytes[0], p, want)
	}
	for _, isolation := range []replica.Isolation{replica.ReadUncommitted, replica.ReadCommitted} {
		query := replica.OffsetQuery{
			Timestamp: replica.LatestTimestamp, LeaderEpoch: replica.AnyEpoch, Isolation: isolation, AnyReplica: true,
		}
		at, err := n.Partition(0).ListOffset(query)
		if err != nil || at.Offset != want {
			n.T.Fatalf("latest offset = %d, %v; want %d", at.Offset, err, want)
		}
	}
}

func TestDelayBoundsWhatConsumersSee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, delayBy("10000"), replicatest.Alone())
		start := time.Now()
		n.Write(0, 10, 1)
		time.Sleep(3 * time.Second)
		n.Write(0, 10, 1)
		wantVisible(n, 0)
		for _, offset := range []int64{1, 2} {
			if got := n.Fetch(replicatest.FetchFrom(offset)); got.Partitions[0].ErrorCode != 0 || got.Bytes[0] > 0 {
				t.Fatalf("a fetch from %d gave %+v, want an empty reply", offset, got)
			}
		}
		for _, timestamp := range []int64{0, replica.MaxTimestamp} {
			at, err := n.Partition(0).ListOffset(replica.OffsetQuery{Timestamp: timestamp, LeaderEpoch: replica.AnyEpoch})
			if at.Offset != -1 || err != nil {
				t.Fatalf("time %d gave offset %d, %v; want none", timestamp, at.Offset, err)
			}
		}
		if _, end, _ := n.Partition(0).EndOfEpoch(replica.AnyEpoch, 0); end != 2 {
			t.Fatalf("the epoch ends at %d, want the log's end", end)
		}

		session := n.Fetch(replicatest.InSession(0, 0, 0))
		for i, want := range []time.Duration{10_001 * time.Millisecond, 13_001 * time.Millisecond} {
			req := replicatest.InSession(session.SessionID, int32(i+1), int64(i))
			req.MaxWaitMillis = 60_000
			if got := n.Fetch(req); got.Bytes[0] == 0 || time.Since(start) != want {
				t.Fatalf("got %d bytes after %v, want record %d after %v", got.Bytes[0], time.Since(start), i, want)
			}
			wantVisible(n, int64(i+1))
		}
	})
}

func TestChangingTheDelayHidesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone())
		ahead := []batch.Record{{Timestamp: time.Now().Add(time.Hour).UnixMilli()}}
		if _, err := n.TryWrite(0, batch.Build(batch.NoProducer(), ahead), 1); err != nil {
			t.Fatal(err)
		}
		configure(n, delayBy("1000"))
		n.Write(0, 10, 1)
		wantVisible(n, 1)
		time.Sleep(2 * time.Second) // due, though nobody has looked
		n.Write(0, 10, 1)
		configure(n, delayBy("3600000"))
		time.Sleep(time.Minute)
		wantVisible(n, 2)

		time.AfterFunc(time.Second, func() { configure(n, delayBy("62000")) })
		req, start := replicatest.FetchFrom(2), time.Now()
		req.MaxWaitMillis = 30_000
		if got := n.Fetch(req); got.Bytes[0] == 0 || time.Since(start) != 2001*time.Millisecond {
			t.Fatalf("got %d bytes %v after the wait began", got.Bytes[0], time.Since(start))
		}
		n.Write(0, 10, 1)
		configure(n, nil)
		wantVisible(n, 4)
	})
}

func TestFollowersCopyTheDelayWithTheRecords(t *testing.T) {
	for name, heard := range map[string]bool{"told of the change": true, "not told": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				leader := replicatest.Start(t, delayBy("1000"), replicatest.Leading(1, 2))
				follower := replicatest.Start(t, nil, replicatest.Following(1, 2)) // its metadata is behind
				leader.Write(0, 10, 1)
				replicatest.Replicate(t, leader, follower)
				replicatest.Replicate(t, leader, follower)
				if got := follower.Offsets(); got.HighWatermark != 1 {
					t.Fatalf("the follower has %+v, want the record at once", got)
				}
				wantVisible(follower, 0)

				time.Sleep(2 * time.Second)
				configure(leader, delayBy("3600000"))
				wantVisible(leader, 1)
				if heard {
					leader.Write(0, 10, 1)
					replicatest.Replicate(t, leader, follower)
					replicatest.Replicate(t, leader, follower)
					time.Sleep(2 * time.Second)
				}
				configure(follower, delayBy("3600000"))
				follower.Change(func(p *image.Partition) { p.Leader, p.LeaderEpoch = 1, 1 })
				wantVisible(follower, 1)
			})
		})
	}
}
