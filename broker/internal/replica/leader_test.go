package replica

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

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
		n := startNode(t, nil, replicated(1, 2))
		w := n.write(0, 10, AcksAll)
		n.change(func(p *image.Partition) { p.LeaderEpoch++ })
		n.fetch(asFollower(2, fetchOf(1)))
		wantOutcome(t, w, true, kerr.NotLeaderForPartition)
	})
}

func TestSecondBatchCannotOvertakeARefusedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1))
		send := func(sequence int32, want error) {
			t.Helper()
			if _, err := n.tryWrite(0, oneRecord(batch.Header{ProducerID: 9, BaseSequence: sequence}, 1), AcksAll); !errors.Is(err, want) {
				t.Fatalf("sequence %d: got %v, want %v", sequence, err, want)
			}
		}
		send(0, kerr.NotEnoughReplicas)
		n.change(func(p *image.Partition) { p.ISR = []int32{1, 2} })
		send(1, kerr.OutOfOrderSequenceNumber)
		send(2, kerr.OutOfOrderSequenceNumber)
		send(0, nil)
		send(1, nil)
	})
}

func TestOnlyALaggingFollowerLeavesTheISR(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2, 3))
		n.fetch(asFollower(2, fetchOf(0)))
		n.fetch(asFollower(3, fetchOf(0)))
		time.Sleep(2 * time.Minute)
		n.write(0, 10, AcksAll)
		written := time.Now()
		n.fetch(asFollower(2, fetchOf(1)))
		change := <-n.cluster.changes
		if waited := time.Since(written); !slices.Equal(ids(change), []int32{1, 2}) || waited < 30*time.Second || waited > 36*time.Second {
			t.Fatalf("proposed %v after %v, want [1 2] after replica.lag.time.max.ms", ids(change), waited)
		}
		if hw := n.offsets().HighWatermark; hw != 0 {
			t.Fatalf("the watermark moved to %d before the removal was committed", hw)
		}
	})
}

// A slow follower has held the watermark at its own end, so just after its
// removal it still looks caught up.
func TestSlowFollowerStaysOutOfTheISRUntilItHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2, 3))
		var last Write
		var slowEnd int64
		for ; len(n.cluster.changes) == 0; slowEnd++ {
			for range 10 {
				last = n.write(0, 10, AcksAll)
			}
			n.fetch(asFollower(2, fetchOf(n.offsets().End)))
			n.fetch(asFollower(3, fetchOf(slowEnd)))
			time.Sleep(time.Second)
		}
		removal := <-n.cluster.changes
		n.change(func(p *image.Partition) { p.ISR = ids(removal) })
		n.fetch(asFollower(3, fetchOf(slowEnd)))
		synctest.Wait()
		if len(n.cluster.changes) > 0 {
			t.Fatalf("proposed %v straight after %v", ids(<-n.cluster.changes), ids(removal))
		}
		wantOutcome(t, last, true, nil)

		n.fetch(asFollower(3, fetchOf(n.offsets().End)))
		if got := ids(<-n.cluster.changes); !slices.Equal(got, []int32{1, 2, 3}) {
			t.Fatalf("proposed %v once it had caught up", got)
		}
	})
}

func TestStuckFollowerDoesNotMakeUpTheMinimumISR(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1))
		n.write(0, 10, 1)
		n.write(0, 10, 1)
		n.fetch(asFollower(2, fetchOf(0)))
		synctest.Wait()
		if len(n.cluster.changes) > 0 {
			t.Fatalf("proposed %v, which could commit nothing", ids(<-n.cluster.changes))
		}
		n.fetch(asFollower(2, fetchOf(1)))
		if got := ids(<-n.cluster.changes); !slices.Equal(got, []int32{1, 2}) {
			t.Fatalf("proposed %v once it had moved", got)
		}
	})
}

func TestCutOffLeaderRefusesWeakWritesOnlyOnceAFollowerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, replicated(1, 2))
		n.cluster.cutOff.Store(true)
		n.fetch(asFollower(2, fetchOf(0)))
		n.write(0, 10, 1)
		time.Sleep(3 * time.Second)
		if _, err := n.tryWrite(0, oneRecord(batch.NoProducer(), 1), 1); !errors.Is(err, kerr.NotLeaderForPartition) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestWaitingWritesShareAnFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, map[string]string{"flush.messages": "1"}, alone())
		n.write(0, 10, 1)
		synctest.Wait()
		syncs := make(chan struct{})
		n.disk.SetHook(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync {
				<-syncs
			}
			return nil
		})
		defer close(syncs)
		first := n.write(0, 10, 1)
		synctest.Wait()
		second, third := n.write(0, 10, 1), n.write(0, 10, AcksAll)
		wantOutcome(t, first, false, nil)
		syncs <- struct{}{}
		synctest.Wait()
		wantOutcome(t, first, true, nil)
		wantOutcome(t, second, false, nil)
		if hw := n.offsets().HighWatermark; hw != 2 {
			t.Fatalf("watermark %d, want the synced 2", hw)
		}
		syncs <- struct{}{}
		synctest.Wait()
		wantOutcome(t, second, true, nil)
		wantOutcome(t, third, true, nil)
	})
}

// Whatever followers and the controller do, every replica that the controller
// could elect holds all that is below the high watermark.
func TestElectableReplicasHoldTheCommittedLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			n := openNode(t, nil, replicated(1, 2, 3))
			defer n.close()
			ends := map[int32]int64{2: 0, 3: 0}
			decided := *n.state() // the controller's state, which the leader learns late
			var watermark int64
			t.Repeat(map[string]func(*rapid.T){
				"write": func(*rapid.T) { n.write(0, 1, 1) },
				"wait":  func(t *rapid.T) { time.Sleep(time.Duration(rapid.IntRange(1, 40).Draw(t, "s")) * time.Second) },
				"fetch": func(t *rapid.T) {
					id := rapid.Int32Range(2, 3).Draw(t, "follower")
					ends[id] = n.offsets().End - rapid.Int64Range(0, n.offsets().End-ends[id]).Draw(t, "behind")
					n.fetch(asFollower(id, fetchOf(ends[id])))
				},
				"decide": func(t *rapid.T) {
					if len(n.cluster.changes) == 0 {
						return
					}
					if change := <-n.cluster.changes; change.PartitionEpoch == decided.PartitionEpoch {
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
				"learn": func(*rapid.T) { n.change(func(p *image.Partition) { *p = decided }) },
				"": func(t *rapid.T) {
					synctest.Wait()
					offsets := n.offsets()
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
