package replica

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func delayBy(ms string) map[string]string { return map[string]string{"delivery.delay.ms": ms} }

func (n *node) configure(settings map[string]string) {
	n.apply(&image.ConfigsRecord{Kind: image.TopicConfig, Name: "t", Configs: settings})
}

// wantVisible checks every way in which a consumer learns where partition 0 ends.
func (n *node) wantVisible(want int64) {
	n.t.Helper()
	got := n.fetch(fetchOf(0))
	if p := got.partitions[0]; p.ErrorCode != 0 || p.HighWatermark != want || p.LastStableOffset != want || (got.bytes[0] > 0) != (want > 0) {
		n.t.Fatalf("fetched %d bytes with %+v, want watermarks of %d", got.bytes[0], p, want)
	}
	for _, isolation := range []Isolation{ReadUncommitted, ReadCommitted} {
		at, err := n.hosted(ref(0)).ListOffset(OffsetQuery{Timestamp: LatestTimestamp, LeaderEpoch: AnyEpoch, Isolation: isolation, AnyReplica: true})
		if err != nil || at.Offset != want {
			n.t.Fatalf("latest offset = %d, %v; want %d", at.Offset, err, want)
		}
	}
}

func TestDelayBoundsWhatConsumersSee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, delayBy("10000"), alone())
		start := time.Now()
		n.write(0, 10, 1)
		time.Sleep(3 * time.Second)
		n.write(0, 10, 1)
		n.wantVisible(0)
		for _, offset := range []int64{1, 2} {
			if got := n.fetch(fetchOf(offset)); got.partitions[0].ErrorCode != 0 || got.bytes[0] > 0 {
				t.Fatalf("a fetch from %d gave %+v, want an empty reply", offset, got)
			}
		}
		for _, timestamp := range []int64{0, MaxTimestamp} {
			if at, err := n.hosted(ref(0)).ListOffset(OffsetQuery{Timestamp: timestamp, LeaderEpoch: AnyEpoch}); at.Offset != -1 || err != nil {
				t.Fatalf("time %d gave offset %d, %v; want none", timestamp, at.Offset, err)
			}
		}
		if _, end, _ := n.hosted(ref(0)).EndOfEpoch(AnyEpoch, 0); end != 2 {
			t.Fatalf("the epoch ends at %d, want the log's end", end)
		}

		session := n.fetch(continuing(fetched{FetchResponse: &kmsg.FetchResponse{}}, 0, fetchOf(0)))
		for i, want := range []time.Duration{10_001 * time.Millisecond, 13_001 * time.Millisecond} {
			req := continuing(session, int32(i+1), fetchOf(int64(i)))
			req.MaxWaitMillis = 60_000
			if got := n.fetch(req); got.bytes[0] == 0 || time.Since(start) != want {
				t.Fatalf("got %d bytes after %v, want record %d after %v", got.bytes[0], time.Since(start), i, want)
			}
			n.wantVisible(int64(i + 1))
		}
	})
}

func TestChangingTheDelayHidesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone())
		ahead := []batch.Record{{Timestamp: time.Now().Add(time.Hour).UnixMilli()}}
		if _, err := n.tryWrite(0, batch.Build(batch.NoProducer(), ahead), 1); err != nil {
			t.Fatal(err)
		}
		n.configure(delayBy("1000"))
		n.write(0, 10, 1)
		n.wantVisible(1)
		time.Sleep(2 * time.Second) // due, though nobody has looked
		n.write(0, 10, 1)
		n.configure(delayBy("3600000"))
		time.Sleep(time.Minute)
		n.wantVisible(2)

		time.AfterFunc(time.Second, func() { n.configure(delayBy("62000")) })
		req, start := fetchOf(2), time.Now()
		req.MaxWaitMillis = 30_000
		if got := n.fetch(req); got.bytes[0] == 0 || time.Since(start) != 2001*time.Millisecond {
			t.Fatalf("got %d bytes %v after the wait began", got.bytes[0], time.Since(start))
		}
		n.write(0, 10, 1)
		n.configure(nil)
		n.wantVisible(4)
	})
}

// replicate hands the follower one reply of the leader, as node 2 would get it.
func replicate(t *testing.T, leader, follower *node) {
	t.Helper()
	p := follower.hosted(ref(0))
	at, _ := p.position(follower.state().LeaderEpoch, 1<<20)
	f := leader.Fetch(asFollower(2, fetchOf(at.offset)), true)
	f.Wait(t.Context())
	resp, records := f.Finish()
	data := &resp.Topics[0].Partitions[0]
	if r := records[0]; r != nil {
		defer r.Release()
		data.RecordBatches = make([]byte, r.Len())
		if err := r.CopyTo(data.RecordBatches); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := p.follow(at, data); err != nil {
		t.Fatal(err)
	}
}

func TestFollowersCopyTheDelayWithTheRecords(t *testing.T) {
	for name, heard := range map[string]bool{"told of the change": true, "not told": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				leader := startNode(t, delayBy("1000"), replicated(1, 2))
				following := replicated(1, 2)
				following.Leader = 2
				follower := startNode(t, nil, following) // its metadata is behind
				leader.write(0, 10, 1)
				replicate(t, leader, follower)
				replicate(t, leader, follower)
				if got := follower.offsets(); got.HighWatermark != 1 {
					t.Fatalf("the follower has %+v, want the record at once", got)
				}
				follower.wantVisible(0)

				time.Sleep(2 * time.Second)
				leader.configure(delayBy("3600000"))
				leader.wantVisible(1)
				if heard {
					leader.write(0, 10, 1)
					replicate(t, leader, follower)
					replicate(t, leader, follower)
					time.Sleep(2 * time.Second)
				}
				follower.configure(delayBy("3600000"))
				follower.change(func(p *image.Partition) { p.Leader, p.LeaderEpoch = 1, 1 })
				follower.wantVisible(1)
			})
		})
	}
}
