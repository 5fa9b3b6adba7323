package replica

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestFetchWaitsForMinBytesAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone())
		go func() {
			for range 3 {
				time.Sleep(time.Second)
				n.write(0, 1000, 1)
			}
		}()
		req, start := fetchOf(0), time.Now()
		req.MinBytes, req.MaxWaitMillis = 2500, 10_000
		if got := n.fetch(req); got.bytes[0] < 3000 || time.Since(start) != 3*time.Second {
			t.Fatalf("got %d bytes after %v, want three batches after 3s", got.bytes[0], time.Since(start))
		}
		req, start = fetchOf(2), time.Now()
		req.MinBytes, req.MaxWaitMillis = 2500, 700
		if got := n.fetch(req); got.bytes[0] < 1000 || time.Since(start) != 700*time.Millisecond {
			t.Fatalf("got %d bytes after %v, want one batch after 700ms", got.bytes[0], time.Since(start))
		}
	})
}

func continuing(session fetched, epoch int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.SessionID, req.SessionEpoch = session.SessionID, epoch
	return req
}

func TestSessionSendsOnlyWhatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone(), alone(), alone())
		session := n.fetch(continuing(fetched{FetchResponse: &kmsg.FetchResponse{}}, 0, fetchOf(0, 0, 0)))
		if session.SessionID == 0 || len(session.partitions) != 3 {
			t.Fatalf("the full fetch gave session %d and %d partitions", session.SessionID, len(session.partitions))
		}
		n.write(1, 10, 1)
		n.write(2, 10, 1)
		req := continuing(session, 1, fetchOf())
		req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: testTopicID, Partitions: []int32{2}}}
		if got := n.fetch(req); len(got.partitions) != 1 || got.bytes[1] == 0 {
			t.Fatalf("got %v, want partition 1 alone", got.bytes)
		}
		if got := n.fetch(continuing(session, 2, fetchOf())); got.bytes[1] == 0 {
			t.Fatal("records must come again until the client moves past them")
		}
		if got := n.fetch(continuing(session, 3, fetchOf(0, 1))); len(got.partitions) != 0 {
			t.Fatalf("got %v, want nothing", got.partitions)
		}
		wantCode(t, n.fetch(continuing(session, 3, fetchOf())).ErrorCode, kerr.InvalidFetchSessionEpoch)
		n.fetch(continuing(session, noSessionEpoch, fetchOf()))
		wantCode(t, n.fetch(continuing(session, 4, fetchOf())).ErrorCode, kerr.FetchSessionIDNotFound)
		for _, p := range n.Partitions() {
			if len(p.watchers) != 0 {
				t.Fatalf("%v is still watched", p.id)
			}
		}
	})
}

func TestFetchKeepsToItsByteLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone(), alone())
		for i := range int32(10) {
			n.write(i%2, 1000, 1)
		}
		size := len(oneRecord(batch.NoProducer(), 1000))
		for _, c := range []struct{ total, each, first, second int }{ // in batches
			{10, 5, 5, 5}, {10, 2, 2, 2}, {4, 3, 3, 1}, {3, 5, 3, 0}, {0, 5, 1, 0}, {10, 0, 1, 0},
		} {
			req := fetchOf(0, 0)
			req.MaxBytes = int32(c.total*size + size/2)
			for i := range req.Topics[0].Partitions {
				req.Topics[0].Partitions[i].PartitionMaxBytes = int32(c.each*size + size/2)
			}
			if got := n.fetch(req).bytes; got[0] != c.first*size || got[1] != c.second*size {
				t.Errorf("%+v: got %v bytes, in batches of %d", c, got, size)
			}
		}
	})
}

func TestSessionStarvesNoPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone(), alone(), alone())
		for i := range int32(9) {
			n.write(i%3, 1000, 1)
		}
		last, req := fetched{FetchResponse: &kmsg.FetchResponse{}}, fetchOf(0, 0, 0)
		for turn := range int32(6) {
			req.MaxBytes = 1
			if last = n.fetch(continuing(last, turn, req)); len(last.bytes) != 1 || last.bytes[turn%3] == 0 {
				t.Fatalf("turn %d: got %v", turn, last.bytes)
			}
			req = fetchOf()
		}
	})
}

func TestWaitingFetchEndsWhenItsTopicIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone())
		req, result := fetchOf(0), make(chan fetched)
		req.MaxWaitMillis = 60_000
		go func() { result <- n.fetch(req) }()
		synctest.Wait()
		n.apply(&image.RemoveTopicRecord{ID: testTopicID})
		wantCode(t, (<-result).partitions[0].ErrorCode, kerr.UnknownTopicID)
	})
}

func TestClientPortCannotSpeakForAFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2))
		w := n.write(0, 10, AcksAll)
		n.Fetch(asFollower(2, fetchOf(1)), false).Finish()
		wantOutcome(t, w, false, nil)
		n.fetch(asFollower(2, fetchOf(1)))
		wantOutcome(t, w, true, nil)
	})
}

func TestConsumerIsSentToAnInSyncFollowerInItsRack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2))
		n.write(0, 10, 1)
		n.fetch(asFollower(2, fetchOf(1)))
		n.fetch(asFollower(3, fetchOf(0)))
		for rack, want := range map[string]int32{"a": -1, "b": 2, "c": -1, "elsewhere": -1} {
			req := fetchOf(0)
			req.Rack = rack
			got := n.fetch(req)
			if preferred := got.partitions[0].PreferredReadReplica; preferred != want || (got.bytes[0] == 0) != (want >= 0) {
				t.Errorf("rack %s: replica %d and %d bytes, want replica %d", rack, preferred, got.bytes[0], want)
			}
		}
	})
}
