package fetcher

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const testSessionID = 77

// fixture is a follower's fetcher, with the test as the Source for broker 2.
type fixture struct {
	*replicatest.Node
	pool     *Pool
	requests chan *kmsg.FetchRequest
	replies  chan *kmsg.FetchResponse // A nil reply is a broken connection.
	logged   strings.Builder
}

func newFixture(t *testing.T, partitions int) *fixture {
	states := make([]image.Partition, partitions)
	for i := range states {
		states[i] = replicatest.Following(1, 2)
	}
	f := &fixture{Node: replicatest.Start(t, nil, states...)}
	f.requests, f.replies = make(chan *kmsg.FetchRequest), make(chan *kmsg.FetchResponse)
	f.pool = NewPool(Options{NodeID: 1, Config: f.Config, Log: zerolog.New(&f.logged)})
	f.pool.connect = func(int32) Source { return f }
	t.Cleanup(f.pool.Close)

	for _, p := range f.Partitions() {
		f.pool.Reassigned(2, p)
	}
	time.Sleep(time.Second) // By now, a request that names all partitions waits to be taken.
	return f
}

func (f *fixture) Do(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	select {
	case f.requests <- req.(*kmsg.FetchRequest):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case resp := <-f.replies:
		if resp == nil {
			return nil, errors.New("broken pipe")
		}
		return resp, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *fixture) Close() {}

// answer replies to the request that was taken last, and takes the next.
func (f *fixture) answer(partitions ...kmsg.FetchResponseTopicPartition) *kmsg.FetchRequest {
	topic := kmsg.FetchResponseTopic{TopicID: replicatest.TopicID(), Partitions: partitions}
	f.replies <- &kmsg.FetchResponse{SessionID: testSessionID, Topics: []kmsg.FetchResponseTopic{topic}}
	return <-f.requests
}

func recordAt(partition int32, offset int64) kmsg.FetchResponseTopicPartition {
	b := replicatest.OneRecord(batch.NoProducer(), 1)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(0)
	reply := kmsg.NewFetchResponseTopicPartition()
	reply.Partition, reply.RecordBatches = partition, b
	return reply
}

func positions(req *kmsg.FetchRequest) map[int32]replica.Position {
	byPartition := make(map[int32]replica.Position)
	for _, topic := range req.Topics {
		for i := range topic.Partitions {
			byPartition[topic.Partitions[i].Partition] = replica.DecodePosition(&topic.Partitions[i])
		}
	}
	return byPartition
}

func TestARequestNamesOnlyThePositionsThatMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3)
		if first := <-f.requests; first.SessionEpoch != newSessionEpoch || len(positions(first)) != 3 {
			t.Fatalf("the first request is %+v", first)
		}
		next := f.answer(recordAt(1, 0))
		if got := positions(next); next.SessionID != testSessionID || len(got) != 1 || got[1].Offset != 1 {
			t.Fatalf("the next request is %+v", next)
		}
	})
}

func TestAFailedPartitionIsLeftOutForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2)
		<-f.requests
		refused := kmsg.NewFetchResponseTopicPartition()
		refused.ErrorCode = kerr.UnknownLeaderEpoch.Code
		next := f.answer(refused, recordAt(1, 0))
		if len(next.ForgottenTopics) != 1 || next.MaxWaitMillis != int32(minBackoff.Milliseconds()) || positions(next)[1].Offset != 1 {
			t.Fatalf("got %+v, want partition 0 forgotten until its pause ends, and partition 1 going on", next)
		}

		time.Sleep(minBackoff)
		if _, back := positions(f.answer())[0]; !back {
			t.Fatal("partition 0 did not come back")
		}
	})
}

func TestRecordsAfterAGapAreBelievedOnlyOnceChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		<-f.requests
		if got := positions(f.answer(recordAt(0, 5)))[0]; !got.CheckRecords || f.Offsets().End != 0 {
			t.Fatalf("asked for %+v with %+v, want a check and no append", got, f.Offsets())
		}
		if got := positions(f.answer(recordAt(0, 5)))[0]; got.Offset != 6 {
			t.Fatalf("asked for %+v, want the checked records appended", got)
		}
	})
}

func TestANewEpochBreaksOffTheWaitingFetchAndIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		<-f.requests
		f.Change(func(p *image.Partition) { p.LeaderEpoch++ })
		f.pool.Reassigned(2, f.Partition(0))
		if got := positions(<-f.requests)[0]; got.LeaderEpoch != 1 || f.logged.Len() > 0 {
			t.Fatalf("asked for %+v, and logged %q", got, f.logged.String())
		}
	})
}

func TestFailingFetchesBackOffAndAreLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		attempts, began := 0, time.Now()
		for ; time.Since(began) < 150*time.Second; attempts++ {
			<-f.requests
			f.replies <- nil
		}
		synctest.Wait()

		if most := int(150*time.Second/f.Config().ReplicaFetchBackoff) + 20; attempts > most {
			t.Errorf("%d attempts, want at most %d", attempts, most)
		}
		logged := f.logged.String()
		if strings.Count(logged, "replica fetch failed") != 1 || strings.Count(logged, "keep failing") != 2 {
			t.Errorf("logged %s", logged)
		}
	})
}

func TestFetchBesideALongPauseAsksNotToBeHeld(t *testing.T) {
	const fullWait = 500 * time.Millisecond
	f, now := newFetcher(&team{}, 0, false, nil), time.Now()
	if wait := f.resumePaused(now, fullWait); wait != fullWait {
		t.Fatalf("with no pause the wait is %v", wait)
	}
	f.paused[&partition{resumeAt: now.Add(2 * fullWait)}] = struct{}{}
	if wait := f.resumePaused(now, fullWait); wait <= 0 || wait > fullWait-time.Millisecond {
		t.Fatalf("beside a pause the wait is %v", wait)
	}
}
