package replicatest

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
)

// FetchFrom returns a consumer's request for partition i from offsets[i], with no session and no wait.
func FetchFrom(offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxBytes = 17, 1, 1<<20
	for i, offset := range offsets {
		at := replica.Position{Offset: offset, MaxBytes: 1 << 20, LeaderEpoch: replica.AnyEpoch, LastEpoch: -1}
		at.AddTo(req, Ref(int32(i)), len(offsets))
	}
	return req
}

// FollowerFetch is FetchFrom for a follower, which asks for a new session.
func FollowerFetch(broker int32, offsets ...int64) *kmsg.FetchRequest {
	req := FetchFrom(offsets...)
	req.ReplicaState.ID, req.ReplicaState.Epoch, req.SessionEpoch = broker, BrokerEpoch, 0
	return req
}

// InSession is FetchFrom at an epoch of a session. Epoch 0 starts a session, and -1 ends it.
func InSession(id, epoch int32, offsets ...int64) *kmsg.FetchRequest {
	req := FetchFrom(offsets...)
	req.SessionID, req.SessionEpoch = id, epoch
	return req
}

// Fetched is the reply to a fetch.
type Fetched struct {
	*kmsg.FetchResponse
	// Partitions holds the reply's partitions by index, and Bytes the size of the records of those that have any.
	Partitions map[int32]kmsg.FetchResponseTopicPartition
	Bytes      map[int32]int
}

// Fetch serves a request, and waits as long as that asks. One from a follower comes through the peer port.
func (n *Node) Fetch(req *kmsg.FetchRequest) Fetched {
	pending := n.Fetches.Start(req, req.ReplicaState.ID >= 0)
	pending.Wait(context.Background())
	resp, records := pending.Finish()

	got := Fetched{resp, make(map[int32]kmsg.FetchResponseTopicPartition), make(map[int32]int)}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			got.Partitions[p.Partition] = p
			if records[0] != nil {
				got.Bytes[p.Partition] = records[0].Len()
				records[0].Release()
			}
			records = records[1:]
		}
	}
	return got
}

// Replicate hands the follower one reply of the leader for partition 0, as broker 2 would get it.
func Replicate(t *testing.T, leader, follower *Node) {
	t.Helper()
	p := follower.Partition(0)
	at, _, _ := p.FetchPosition(follower.State().LeaderEpoch)
	pending := leader.Fetches.Start(FollowerFetch(2, at.Offset), true)
	pending.Wait(t.Context())
	resp, records := pending.Finish()

	reply := &resp.Topics[0].Partitions[0]
	if records[0] != nil {
		defer records[0].Release()
		reply.RecordBatches = make([]byte, records[0].Len())
		if err := records[0].CopyTo(reply.RecordBatches); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := p.ApplyFetch(at, reply); err != nil {
		t.Fatal(err)
	}
}

// WantCode fails the test unless a reply's error code is want.
func WantCode(t *testing.T, got int16, want *kerr.Error) {
	t.Helper()
	if got != want.Code {
		t.Fatalf("got %v, want %v", kerr.ErrorForCode(got), want)
	}
}

// WantOutcome fails the test unless the write is settled, or is not, as given.
func WantOutcome(t *testing.T, write replica.Write, wantDone bool, want error) {
	t.Helper()
	done, err := write.Settled()
	if done != wantDone || !errors.Is(err, want) {
		t.Fatalf("settled = %v, %v; want %v, %v", done, err, wantDone, want)
	}
}
