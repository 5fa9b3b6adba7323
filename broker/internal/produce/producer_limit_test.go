package produce

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// produceAs reports whether the batch was accepted without being written again.
func (f *fixture) produceAs(clientID string, producerID int64, sequence int32) (duplicate bool, err error) {
	end := f.Offsets().End
	result := f.send(clientID, replicatest.OneRecord(batch.Header{ProducerID: producerID, BaseSequence: sequence}, 1))
	return result.Err == nil && f.Offsets().End == end, result.Err
}

func TestAClientWithAProducerForEachRecordIsTheOneRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFixture(t, replicatest.Alone())
		n.Reconfigure(func(cfg *config.Broker) { cfg.MaxProducerStates = 300 })
		expect := func(clientID string, producerID int64, sequence int32, duplicate bool, want error) {
			t.Helper()
			if got, err := n.produceAs(clientID, producerID, sequence); got != duplicate || !errors.Is(err, want) {
				t.Fatalf("producer %d of %s: duplicate %t and %v, want %t and %v", producerID, clientID, got, err, duplicate, want)
			}
		}
		expect("good", 0, 0, false, nil)
		const admitted = 201 // Its share, and one by grace.
		for id := range int64(admitted) {
			expect("buggy", 1+id, 0, false, nil)
		}
		expect("buggy", 1000, 0, false, kerr.ThrottlingQuotaExceeded)
		expect("good", 0, 0, true, nil)
		expect("buggy", 1, 0, true, nil)
		expect("buggy", 1, 1, false, nil)
		expect("good", 2000, 0, false, nil)
		if got := n.pipeline.ProducerUsage(); got.Used != admitted+2 || got.Refused != 1 {
			t.Errorf("the usage is %+v", got)
		}

		time.Sleep(graceInterval)
		expect("buggy", 1000, 1, false, kerr.OutOfOrderSequenceNumber)
		expect("buggy", 1000, 0, false, nil)
		expect("buggy", 1001, 0, false, kerr.ThrottlingQuotaExceeded)

		n.Reconfigure(func(cfg *config.Broker) { cfg.ProducerIDExpiration = time.Minute })
		time.Sleep(2 * time.Minute)
		for id := range int64(100) {
			expect("buggy", 3000+id, 0, false, nil)
		}
	})
}

func TestRefusedBatchesUseUpNoShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFixture(t, replicatest.Leading(1))
		for range 100 {
			if _, err := n.produceAs("patient", 1, 0); !errors.Is(err, kerr.NotEnoughReplicas) {
				t.Fatal(err)
			}
		}
		if used := n.pipeline.producers.pool.Used(); used != 0 {
			t.Errorf("%d producers are charged", used)
		}
	})
}

func TestATransactionalBatchAtAFollowerUsesUpNoShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFixture(t, replicatest.Following(1, 2))
		for range 100 {
			if err := n.send("lost", transactional(0)).Err; !errors.Is(err, kerr.NotLeaderForPartition) {
				t.Fatal(err)
			}
		}
		if used := n.pipeline.producers.pool.Used(); used != 0 {
			t.Errorf("%d producers are charged", used)
		}
	})
}

func TestAnUnverifiedProducerIsChargedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFixture(t, replicatest.Alone())
		n.verifyErr = kerr.InvalidTxnState
		for range 100 {
			if err := n.send("stray", transactional(0)).Err; !errors.Is(err, kerr.InvalidTxnState) {
				t.Fatal(err)
			}
		}
		if used := n.pipeline.producers.pool.Used(); used != 1 {
			t.Errorf("%d producers are charged, want the one whose verification the log remembers", used)
		}
	})
}
