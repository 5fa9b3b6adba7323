package produce

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func transactional(sequence int32) batch.Batch {
	return replicatest.OneRecord(batch.Header{ProducerID: 9, BaseSequence: sequence, Transactional: true}, 1)
}

func plain() batch.Batch { return replicatest.OneRecord(batch.NoProducer(), 1) }

func TestEachBatchHasItsOwnOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Alone(), replicatest.Alone(), replicatest.Following(1, 2))
		damaged := plain()
		damaged[len(damaged)-1]++

		r := &Request{Version: 13, Acks: replica.AcksAll, Timeout: time.Second}
		for partition, records := range []batch.Batch{damaged, plain(), plain(), plain()} {
			r.Add(replicatest.Ref(int32(partition)), records)
		}
		f.pipeline.Produce(t.Context(), r, func() {})
		if !r.Ready() || !r.AnyFailed() {
			t.Fatalf("ready %t and failed %t, want both", r.Ready(), r.AnyFailed())
		}
		for i, want := range []error{kerr.CorruptMessage, nil, kerr.NotLeaderForPartition, kerr.UnknownTopicOrPartition} {
			if got := r.Result(i).Err; !errors.Is(got, want) {
				t.Errorf("partition %d got %v, want %v", i, got, want)
			}
		}
	})
}

func TestABatchCannotOvertakeOneThatTheCoordinatorHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Alone())
		f.verifyErr = kerr.NotEnoughReplicas
		send := func(sequence int32, want error) {
			t.Helper()
			// This version lets a producer begin at any sequence, so only the memory of the refusal can stop it.
			r := &Request{Version: 11, Acks: 1, TransactionalID: new("txn")}
			r.Add(replicatest.Ref(0), transactional(sequence))
			f.pipeline.Produce(t.Context(), r, func() {})
			if got := r.Result(0).Err; !errors.Is(got, want) {
				t.Fatalf("sequence %d got %v, want %v", sequence, got, want)
			}
		}
		send(0, kerr.NotEnoughReplicas)
		f.verifyErr = nil
		send(1, kerr.OutOfOrderSequenceNumber)
		send(0, nil)
		send(1, nil)
	})
}

// manualReceipt is ready once its channel is closed.
type manualReceipt chan struct{}

func (r manualReceipt) Needed() bool { return true }

func (r manualReceipt) Ready(int64) bool {
	select {
	case <-r:
		return true
	default:
		return false
	}
}

func (r manualReceipt) Wait(context.Context, time.Time, int64) error {
	<-r
	return nil
}

func TestAReceiptMakesAcksOneWaitForTheCommitAndForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Leading(1, 2), replicatest.Leading(1, 2))
		produce := func(partition int32, receipt manualReceipt) *Request {
			f.receipt = receipt
			r := &Request{Version: 13, Acks: 1, Timeout: time.Minute}
			r.Add(replicatest.Ref(partition), plain())
			f.pipeline.Produce(t.Context(), r, func() {})
			return r
		}
		early, late := make(manualReceipt), make(manualReceipt)
		close(early)
		first, second := produce(0, early), produce(1, late)
		if first.Ready() {
			t.Fatal("a batch with a receipt was acknowledged before its commit")
		}

		f.Fetch(replicatest.FollowerFetch(2, 1, 1))
		if !first.Ready() || second.Ready() {
			t.Fatalf("after the commit, ready is %t with the early receipt and %t with the late one", first.Ready(), second.Ready())
		}
		close(late)
		second.Wait(t.Context())
		if first.AnyFailed() || second.AnyFailed() {
			t.Fatalf("got %v and %v", first.Result(0).Err, second.Result(0).Err)
		}
	})
}

func TestAMarkerIsWrittenOnlyInItsLeaderEpoch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, replicatest.Alone())
		if err := f.send("client", transactional(0)).Err; err != nil {
			t.Fatal(err)
		}

		current := replica.Marker{TopicPartition: protocol.TopicPartition{Topic: "t"}, ProducerID: 9, Commit: true}
		future := current
		future.LeaderEpoch++
		errs := f.pipeline.WriteMarkers(t.Context(), []replica.Marker{future, current})
		if !errors.Is(errs[0], kerr.NotLeaderForPartition) || errs[1] != nil {
			t.Fatalf("got %v", errs)
		}
		if offsets := f.Offsets(); offsets.End != 2 || offsets.LastStable != 2 {
			t.Fatalf("got %+v, want one marker that ends the transaction", offsets)
		}
	})
}
