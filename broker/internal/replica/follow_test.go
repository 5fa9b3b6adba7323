package replica_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Retention and DeleteRecords stop at the watermark, so a full follower that did
// not learn it could never make room.
func TestFullFollowerStillLearnsTheWatermarkAndTheLogStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Following(1, 2, 3))
		receive := func(offset, logStart int64) error {
			b, data := replicatest.OneRecord(batch.NoProducer(), 1000), kmsg.NewFetchResponseTopicPartition()
			b.SetBaseOffset(offset)
			b.SetLeaderEpoch(0)
			data.RecordBatches, data.HighWatermark, data.LogStartOffset = b, offset, logStart
			_, err := n.Partition(0).ApplyFetch(replica.Position{Offset: offset}, &data)
			return err
		}
		n.Disk.SetCapacity(n.Disk.Used() + n.Config().LogFreeSpaceFloorBytes + 1500)
		if err := receive(0, 0); err != nil {
			t.Fatal(err)
		}
		if err := receive(1, 0); !errors.Is(err, storage.ErrDiskFull) || n.Offsets().HighWatermark != 1 {
			t.Fatalf("got %v with %+v, want a full disk and a watermark of 1", err, n.Offsets())
		}
		if err := receive(1, 1); !errors.Is(err, storage.ErrDiskFull) || n.Offsets().Start != 1 {
			t.Fatalf("got %v with %+v, want a full disk and a start of 1", err, n.Offsets())
		}
		synctest.Wait()
		if err := receive(1, 1); err != nil {
			t.Fatalf("after the deletion: %v", err)
		}
	})
}
