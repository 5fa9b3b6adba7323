package replica_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func ids(change controller.ISRChange) (isr []int32) {
	for _, m := range change.ISR {
		isr = append(isr, m.ID)
	}
	return isr
}

func TestWriteFailsOnceItsEpochIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		w := n.Write(0, 10, replica.AcksAll)
		n.Change(func(p *image.Partition) { p.LeaderEpoch++ })
		n.Fetch(replicatest.FollowerFetch(2, 1))
		replicatest.WantOutcome(t, w, true, kerr.NotLeaderForPartition)
	})
}

func TestSecondBatchCannotOvertakeARefusedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1))
		send := func(sequence int32, want error) {
			t.Helper()
			_, err := n.TryWrite(0, replicatest.OneRecord(batch.Header{ProducerID: 9, BaseSequence: sequence}, 1), replica.AcksAll)
			if !errors.Is(err, want) {
				t.Fatalf("sequence %d: got %v, want %v", sequence, err, want)
			}
		}
		send(0, kerr.NotEnoughReplicas)
		n.Change(func(p *image.Partition) { p.ISR = []int32{1, 2} })
		send(1, kerr.OutOfOrderSequenceNumber)
		send(2, kerr.OutOfOrderSequenceNumber)
		send(0, nil)
		send(1, nil)
	})
}

func TestOnlyALaggingFollowerLeavesTheISR(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2, 3))
		n.Fetch(replicatest.FollowerFetch(2, 0))
		n.Fetch(replicatest.FollowerFetch(3, 0))
		time.Sleep(2 * time.Minute)
		n.Write(0, 10, replica.AcksAll)
		written := time.Now()
		n.Fetch(replicatest.FollowerFetch(2, 1))
		change := <-n.Controller.Proposals
		if waited := time.Since(written); !slices.Equal(ids(change), []int32{1, 2}) || waited < 30*time.Second || waited > 36*time.Second {
			t.Fatalf("proposed %v after %v, want [1 2] after replica.lag.time.max.ms", ids(change), waited)
		}
		if hw := n.Offsets().HighWatermark; hw != 0 {
			t.Fatalf("the watermark moved to %d before the removal was committed", hw)
		}
	})
}

// A slow follower has held the watermark at its own end, so just after its
// removal it still looks caught up.
func TestSlowFollowerStaysOutOfTheISRUntilItHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2, 3))
		var last replica.Write
		var slowEnd int64
		for ; len(n.Controller.Proposals) == 0; slowEnd++ {
			for range 10 {
				last = n.Write(0, 10, replica.AcksAll)
			}
			n.Fetch(replicatest.FollowerFetch(2, n.Offsets().End))
			n.Fetch(replicatest.FollowerFetch(3, slowEnd))
			time.Sleep(time.Second)
		}
		removal := <-n.Controller.Proposals
		n.Change(func(p *image.Partition) { p.ISR = ids(removal) })
		n.Fetch(replicatest.FollowerFetch(3, slowEnd))
		synctest.Wait()
		if len(n.Controller.Proposals) > 0 {
			t.Fatalf("proposed %v straight after %v", ids(<-n.Controller.Proposals), ids(removal))
		}
		replicatest.WantOutcome(t, last, true, nil)

		n.Fetch(replicatest.FollowerFetch(3, n.Offsets().End))
		if got := ids(<-n.Controller.Proposals); !slices.Equal(got, []int32{1, 2, 3}) {
			t.Fatalf("proposed %v once it had caught up", got)
		}
	})
}

func TestStuckFollowerDoesNotMakeUpTheMinimumISR(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1))
		n.Write(0, 10, 1)
		n.Write(0, 10, 1)
		n.Fetch(replicatest.FollowerFetch(2, 0))
		synctest.Wait()
		if len(n.Controller.Proposals) > 0 {
			t.Fatalf("proposed %v, which could commit nothing", ids(<-n.Controller.Proposals))
		}
		n.Fetch(replicatest.FollowerFetch(2, 1))
		if got := ids(<-n.Controller.Proposals); !slices.Equal(got, []int32{1, 2}) {
			t.Fatalf("proposed %v once it had moved", got)
		}
	})
}

func TestCutOffLeaderRefusesWeakWritesOnlyOnceAFollowerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		n.Controller.CutOff.Store(true)
		follow(n, 2)
		n.Write(0, 10, 1)
		time.Sleep(3 * time.Second)
		if _, err := n.TryWrite(0, replicatest.OneRecord(batch.NoProducer(), 1), 1); !errors.Is(err, kerr.NotLeaderForPartition) {
			t.Fatalf("got %v", err)
		}
	})
}

// follow has a broker send the first two fetches of a session, and returns a function that sends the next.
func follow(n *replicatest.Node, broker int32) (fetchAgain func()) {
	req := replicatest.FollowerFetch(broker, 0)
	fetchAgain = func() {
		req.SessionID = n.Fetch(req).SessionID
		req.SessionEpoch++
	}
	fetchAgain()
	fetchAgain()
	return fetchAgain
}

func TestFetchFromBeforeAPauseProvesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		fetchAgain := follow(n, 2)
		time.Sleep(time.Minute)
		n.Controller.CutOff.Store(true)

		fetchAgain() // It may have lain in the socket for the whole minute.
		if _, err := n.TryWrite(0, replicatest.OneRecord(batch.NoProducer(), 1), 1); !errors.Is(err, kerr.NotLeaderForPartition) {
			t.Fatalf("got %v", err)
		}
		fetchAgain()
		n.Write(0, 10, 1)
	})
}

func TestFetchThatWasBrokenOffDoesNotDisplaceItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
		old := replicatest.FollowerFetch(2, 0)
		old.SessionID = n.Fetch(old).SessionID
		old.SessionEpoch, old.MaxWaitMillis = 1, 500
		go n.Fetch(old)
		synctest.Wait()

		next := replicatest.FollowerFetch(2, 0)
		next.SessionID = old.SessionID
		next.SessionID = n.Fetch(next).SessionID
		next.SessionEpoch, next.Topics = 1, nil
		n.Fetch(next)
		time.Sleep(600 * time.Millisecond)

		n.Controller.CutOff.Store(true)
		n.Write(0, 10, 1)
	})
}

func TestWaitingWritesShareAnFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, map[string]string{"flush.messages": "1"}, replicatest.Alone())
		n.Write(0, 10, 1)
		synctest.Wait()
		syncs := make(chan struct{})
		n.Disk.SetHook(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync {
				<-syncs
			}
			return nil
		})
		defer close(syncs)
		first := n.Write(0, 10, 1)
		synctest.Wait()
		second, third := n.Write(0, 10, 1), n.Write(0, 10, replica.AcksAll)
		replicatest.WantOutcome(t, first, false, nil)
		syncs <- struct{}{}
		synctest.Wait()
		replicatest.WantOutcome(t, first, true, nil)
		replicatest.WantOutcome(t, second, false, nil)
		if hw := n.Offsets().HighWatermark; hw != 2 {
			t.Fatalf("watermark %d, want the synced 2", hw)
		}
		syncs <- struct{}{}
		synctest.Wait()
		replicatest.WantOutcome(t, second, true, nil)
		replicatest.WantOutcome(t, third, true, nil)
	})
}

// Whatever followers and the controller do, every replica that the controller
// could elect holds all that is below the high watermark.
func TestElectableReplicasHoldTheCommittedLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			n := replicatest.Open(t, nil, replicatest.Leading(1, 2, 3))
			defer n.Stop()
			ends := map[int32]int64{2: 0, 3: 0}
			decided := *n.State() // the controller's state, which the leader learns late
			var watermark int64
			t.Repeat(map[string]func(*rapid.T){
				"write": func(*rapid.T) { n.Write(0, 1, 1) },
				"wait":  func(t *rapid.T) { time.Sleep(time.Duration(rapid.IntRange(1, 40).Draw(t, "s")) * time.Second) },
				"fetch": func(t *rapid.T) {
					id := rapid.Int32Range(2, 3).Draw(t, "follower")
					ends[id] = n.Offsets().End - rapid.Int64Range(0, n.Offsets().End-ends[id]).Draw(t, "behind")
					n.Fetch(replicatest.FollowerFetch(id, ends[id]))
				},
				"decide": func(t *rapid.T) {
					if len(n.Controller.Proposals) == 0 {
						return
					}
					if change := <-n.Controller.Proposals; change.PartitionEpoch == decided.PartitionEpoch {
						decided.PartitionEpoch++
						if rapid.Bool().Draw(t, "accept") {
							decided.ELR = nil
							if len(change.ISR) == 1 {
								decided.ELR = decided.ISR
							}
							decided.ISR = ids(change)
						}
					}
				},
				"learn": func(*rapid.T) { n.Change(func(p *image.Partition) { *p = decided }) },
				"": func(t *rapid.T) {
					synctest.Wait()
					offsets := n.Offsets()
					if offsets.HighWatermark < watermark {
						t.Fatalf("the watermark fell from %d to %d", watermark, offsets.HighWatermark)
					}
					watermark, ends[1] = offsets.HighWatermark, offsets.End
					for _, id := range slices.Concat(decided.ISR, decided.ELR) {
						if ends[id] < watermark {
							t.Fatalf("replica %d is electable with %d of %d committed records", id, ends[id], watermark)
						}
					}
				},
			})
		})
	})
}
