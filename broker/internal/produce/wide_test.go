package produce

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestAWideRequestKeepsTheOrderAndOutcomeOfEachPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Partition 0 has a follower that never fetches, so its second large batch has to wait until the timeout.
		const partitions = 8
		alone := slices.Repeat([]image.Partition{replicatest.Alone()}, partitions-1)
		f := newFixture(t, append([]image.Partition{replicatest.Leading(1, 2)}, alone...)...)
		r := &Request{Version: 13, Acks: replica.AcksAll, Timeout: time.Second}
		for range 2 {
			r.Add(replicatest.Ref(0), replicatest.OneRecord(batch.NoProducer(), 900<<10))
		}
		for i := range int32(2 * minPartsPerWorker) {
			r.Add(replicatest.Ref(1+i%partitions), plain())
		}

		waits := 0
		f.pipeline.Produce(t.Context(), r, func() { waits++ })
		r.Wait(t.Context())
		if waits != 1 {
			t.Errorf("it announced %d waits, want 1", waits)
		}
		for i := range 2 * minPartsPerWorker {
			got := r.Result(2 + i)
			if got.Ref.Partition == partitions {
				if !errors.Is(got.Err, kerr.UnknownTopicOrPartition) {
					t.Fatalf("a partition that does not exist got %v", got.Err)
				}
			} else if got.Err != nil || got.BaseOffset != int64(i/partitions) {
				t.Fatalf("batch %d got offset %d and %v", i, got.BaseOffset, got.Err)
			}
		}
	})
}
