package fetch_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestFetchWaitsForMinBytesAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone())
		go func() {
			for range 3 {
				time.Sleep(time.Second)
				n.Write(0, 1000, 1)
			}
		}()
		req, start := replicatest.FetchFrom(0), time.Now()
		req.MinBytes, req.MaxWaitMillis = 2500, 10_000
		if got := n.Fetch(req); got.Bytes[0] < 3000 || time.Since(start) != 3*time.Second {
			t.Fatalf("got %d bytes after %v, want three batches after 3s", got.Bytes[0], time.Since(start))
		}
		req, start = replicatest.FetchFrom(2), time.Now()
		req.MinBytes, req.MaxWaitMillis = 2500, 700
		if got := n.Fetch(req); got.Bytes[0] < 1000 || time.Since(start) != 700*time.Millisecond {
			t.Fatalf("got %d bytes after %v, want one batch after 700ms", got.Bytes[0], time.Since(start))
		}
	})
}

func TestSessionSendsOnlyWhatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone(), replicatest.Alone(), replicatest.Alone())
		session := n.Fetch(replicatest.InSession(0, 0, 0, 0, 0))
		if session.SessionID == 0 || len(session.Partitions) != 3 {
			t.Fatalf("the full fetch gave session %d and %d partitions", session.SessionID, len(session.Partitions))
		}
		n.Write(1, 10, 1)
		n.Write(2, 10, 1)
		req := replicatest.InSession(session.SessionID, 1)
		req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: replicatest.TopicID(), Partitions: []int32{2}}}
		if got := n.Fetch(req); len(got.Partitions) != 1 || got.Bytes[1] == 0 {
			t.Fatalf("got %v, want partition 1 alone", got.Bytes)
		}
		if got := n.Fetch(replicatest.InSession(session.SessionID, 2)); got.Bytes[1] == 0 {
			t.Fatal("records must come again until the client moves past them")
		}
		if got := n.Fetch(replicatest.InSession(session.SessionID, 3, 0, 1)); len(got.Partitions) != 0 {
			t.Fatalf("got %v, want nothing", got.Partitions)
		}
		replicatest.WantCode(t, n.Fetch(replicatest.InSession(session.SessionID, 3)).ErrorCode, kerr.InvalidFetchSessionEpoch)
		n.Fetch(replicatest.InSession(session.SessionID, -1))
		replicatest.WantCode(t, n.Fetch(replicatest.InSession(session.SessionID, 4)).ErrorCode, kerr.FetchSessionIDNotFound)
	})
}

func TestFetchKeepsToItsByteLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone(), replicatest.Alone())
		for i := range int32(10) {
			n.Write(i%2, 1000, 1)
		}
		size := len(replicatest.OneRecord(batch.NoProducer(), 1000))
		for _, c := range []struct{ total, each, first, second int }{ // in batches
			{10, 5, 5, 5}, {10, 2, 2, 2}, {4, 3, 3, 1}, {3, 5, 3, 0}, {0, 5, 1, 0}, {10, 0, 1, 0},
		} {
			req := replicatest.FetchFrom(0, 0)
			req.MaxBytes = int32(c.total*size + size/2)
			for i := range req.Topics[0].Partitions {
				req.Topics[0].Partitions[i].PartitionMaxBytes = int32(c.each*size + size/2)
			}
			if got := n.Fetch(req).Bytes; got[0] != c.first*size || got[1] != c.second*size {
				t.Errorf("%+v: got %v bytes, in batches of %d", c, got, size)
			}
		}
	})
}

func TestSessionStarvesNoPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone(), replicatest.Alone(), replicatest.Alone())
		for i := range int32(9) {
			n.Write(i%3, 1000, 1)
		}
		sessionID, req := int32(0), replicatest.FetchFrom(0, 0, 0)
		for turn := range int32(6) {
			req.SessionID, req.SessionEpoch, req.MaxBytes = sessionID, turn, 1
			last := n.Fetch(req)
			if len(last.Bytes) != 1 || last.Bytes[turn%3] == 0 {
				t.Fatalf("turn %d: got %v", turn, last.Bytes)
			}
			sessionID, req = last.SessionID, replicatest.FetchFrom()
		}
	})
}

func TestWaitingFetchEndsWhenItsTopicIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone())
		req, result := replicatest.FetchFrom(0), make(chan replicatest.Fetched)
		req.MaxWaitMillis = 60_000
		go func() { result <- n.Fetch(req) }()
		synctest.Wait()
		n.Apply(&image.RemoveTopicRecord{ID: replicatest.TopicID()})
		replicatest.WantCode(t, (<-result).Partitions[0].ErrorCode, kerr.UnknownTopicID)
	})
}

func TestClientPortCannotSpeakForAFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		w := n.Write(0, 10, replica.AcksAll)
		n.Fetches.Start(replicatest.FollowerFetch(2, 1), false).Finish()
		replicatest.WantOutcome(t, w, false, nil)
		n.Fetch(replicatest.FollowerFetch(2, 1))
		replicatest.WantOutcome(t, w, true, nil)
	})
}

func TestConsumerIsSentToAnInSyncFollowerInItsRack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		n.Write(0, 10, 1)
		n.Fetch(replicatest.FollowerFetch(2, 1))
		n.Fetch(replicatest.FollowerFetch(3, 0))
		for rack, want := range map[string]int32{"a": -1, "b": 2, "c": -1, "elsewhere": -1} {
			req := replicatest.FetchFrom(0)
			req.Rack = rack
			got := n.Fetch(req)
			if preferred := got.Partitions[0].PreferredReadReplica; preferred != want || (got.Bytes[0] == 0) != (want >= 0) {
				t.Errorf("rack %s: replica %d and %d bytes, want replica %d", rack, preferred, got.Bytes[0], want)
			}
		}
	})
}

func TestReleasedFetchLeavesNothingInTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone(), replicatest.Alone(), replicatest.Alone())
		for partition := range int32(3) {
			n.Write(partition, 100, 1)
		}
		// An offset of 0 has a batch, 1 is the end, and 2 is out of range.
		for _, offsets := range [][]int64{{0, 2, 0}, {1}, {2, 0}, {1, 1, 0}, {0}} {
			pending := n.Fetches.Start(replicatest.FetchFrom(offsets...), false)
			pending.Wait(t.Context())
			resp, records := pending.Finish()
			if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != len(offsets) || len(records) != len(offsets) {
				t.Fatalf("from %v: got %+v and %d ranges of records", offsets, resp.Topics, len(records))
			}
			for i, p := range resp.Topics[0].Partitions {
				if int(p.Partition) != i || (p.ErrorCode != 0) != (offsets[i] == 2) || (records[i] != nil) != (offsets[i] == 0) {
					t.Fatalf("from %v: got %+v, with the records %v", offsets, p, records[i])
				}
			}
			protocol.ReleaseAll(records)
			pending.Release()
		}
	})
}
