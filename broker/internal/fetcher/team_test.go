package fetcher

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// takeRequests lets the fetchers settle, and takes the request of each that has one ready.
func (f *fixture) takeRequests() (requests []*kmsg.FetchRequest) {
	time.Sleep(time.Second)
	for {
		select {
		case req := <-f.requests:
			requests = append(requests, req)
		default:
			return requests
		}
	}
}

func (f *fixture) setFetchers(count int) {
	f.Reconfigure(func(cfg *config.Broker) { cfg.NumReplicaFetchers = count })
	f.pool.Reconfigure()
}

// holdWrites makes the writes to partition 0 wait until release is called.
func (f *fixture) holdWrites() (release func()) {
	held := make(chan struct{})
	f.Disk.SetHook(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && strings.Contains(op.Path, f.Partition(0).ID().String()) {
			<-held
		}
		return nil
	})
	return func() { close(held) }
}

// send is answer without the wait for the next request.
func (f *fixture) send(partitions ...kmsg.FetchResponseTopicPartition) {
	topic := kmsg.FetchResponseTopic{TopicID: f.Partition(0).ID().TopicID, Partitions: partitions}
	f.replies <- &kmsg.FetchResponse{SessionID: testSessionID, Topics: []kmsg.FetchResponseTopic{topic}}
}

func TestPartitionsAreSpreadOverAsManyFetchersAsAreSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions = 6
		f := newFixture(t, partitions)
		for _, count := range []int{3, 2, 100, 1} {
			f.setFetchers(count)
			requests, fetchers := f.takeRequests(), min(count, partitions)
			numbers, fetched := map[uint16]bool{}, map[int32]bool{}
			for _, req := range requests {
				numbers[replica.FetcherNumber(req)] = true
				for partition := range positions(req) {
					fetched[partition] = true
				}
			}
			uneven := slices.ContainsFunc(requests, func(req *kmsg.FetchRequest) bool { return len(positions(req)) != partitions/fetchers })
			if len(requests) != fetchers || len(numbers) != fetchers || len(fetched) != partitions || uneven {
				t.Fatalf("with %d fetchers, the requests are %+v", count, requests)
			}
		}
	})
}

func TestAPartitionMovesOnlyOnceItsWriteHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		<-f.requests
		release := f.holdWrites()
		f.send(recordAt(0, 0))
		synctest.Wait()

		f.setFetchers(2)
		if early := f.takeRequests(); len(early) > 0 {
			t.Errorf("a second fetcher asked for %+v", early)
		}
		release()
		if next := <-f.requests; positions(next)[0].Offset != 1 || next.SessionID != testSessionID {
			t.Errorf("got %+v, want a fetch after the record that ends the old session", next)
		}
	})
}

func TestASlowPartitionIsIsolatedForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2)
		<-f.requests
		release, began := f.holdWrites(), time.Now()
		f.send(recordAt(0, 0), recordAt(1, 0))
		others := positions(<-f.requests)
		if _, has := others[1]; !has || len(others) != 1 || time.Since(began) > 3*slowCheckInterval {
			t.Errorf("after %v, asked for %+v, want partition 1 alone", time.Since(began), others)
		}

		release()
		if slow := positions(<-f.requests); len(slow) != 1 || slow[0].Offset != 1 {
			t.Errorf("asked for %+v, want partition 0 alone", slow)
		}
		if end := f.Partition(1).Log().Offsets().End; end != 0 {
			t.Errorf("the retired fetcher went on with its reply, and took partition 1 to %d", end)
		}

		time.Sleep(isolationTime)
		f.send()
		f.send()
		if requests := f.takeRequests(); len(requests) != 1 || len(positions(requests[0])) != 2 {
			t.Errorf("got %+v, want one fetcher for both again", requests)
		}
	})
}

func TestAnIsolatedFetcherEndsWithItsPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2)
		<-f.requests
		release := f.holdWrites()
		f.send(recordAt(0, 0))
		f.takeRequests()
		release()
		f.takeRequests()

		f.Change(func(p *image.Partition) { p.Leader, p.LeaderEpoch = 1, 1 })
		f.pool.Reassigned(2, f.Partition(0))
		f.takeRequests()
		f.pool.mu.Lock()
		defer f.pool.mu.Unlock()
		if team := f.pool.byLeader[2]; team.unsharedLocked() != 0 || len(team.owners) != 1 {
			t.Errorf("the team is %+v", team)
		}
	})
}
