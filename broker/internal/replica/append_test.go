package replica_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

type waiter struct {
	header batch.Header
	acks   int16
	offset int64
	err    error
}

// queueUp has the waiters meet at partition 0's gate, in order, and checks each one's answer.
func queueUp(t *testing.T, n *replicatest.Node, waiters ...waiter) {
	p := n.Partition(0)
	var wg sync.WaitGroup
	p.LockGate()
	for i, w := range waiters {
		wg.Go(func() {
			a := &storage.Append{Batch: replicatest.OneRecord(w.header, 10)}
			if _, err := p.Append(replicatest.Ref(0), a, w.acks); !errors.Is(err, w.err) || err == nil && a.FirstOffset != w.offset {
				t.Errorf("waiter %d got offset %d, %v; want %d, %v", i, a.FirstOffset, err, w.offset, w.err)
			}
		})
		synctest.Wait()
	}
	p.UnlockGate()
	wg.Wait()
}

// countWrites counts the writes to segments, and fails each with err.
func countWrites(n *replicatest.Node, err error) *atomic.Int32 {
	var writes atomic.Int32
	n.Disk.SetHook(func(op vfs.Op) error {
		if op.Kind != vfs.OpWrite || !strings.HasSuffix(op.Path, ".log") {
			return nil
		}
		writes.Add(1)
		return err
	})
	return &writes
}

func sequence(n int32) batch.Header { return batch.Header{ProducerID: 9, BaseSequence: n} }

func TestWaitersShareAWriteAndAreJudgedAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, map[string]string{"min.insync.replicas": "2"}, replicatest.Leading(1))
		n.Write(0, 10, 1)
		writes := countWrites(n, nil)
		queueUp(t, n,
			waiter{header: batch.NoProducer(), acks: 1, offset: 1},
			waiter{header: batch.NoProducer(), acks: replica.AcksAll, err: kerr.NotEnoughReplicas},
			waiter{header: sequence(0), acks: 1, offset: 2},
			waiter{header: batch.NoProducer(), acks: 1, offset: 3},
			waiter{header: sequence(5), acks: 1, err: kerr.OutOfOrderSequenceNumber},
			waiter{header: sequence(0), acks: 1, offset: 2},
		)
		if end := n.Offsets().End; end != 4 || writes.Load() != 1 {
			t.Errorf("the end is %d after %d writes, want 4 after 1", end, writes.Load())
		}
	})
}

func TestFailedSharedWriteRefusesEveryWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := replicatest.Start(t, nil, replicatest.Alone())
		n.Write(0, 10, 1)
		countWrites(n, syscall.ENOSPC)
		queueUp(t, n,
			waiter{header: batch.NoProducer(), acks: 1, err: kerr.KafkaStorageError},
			waiter{header: sequence(0), acks: 1, err: kerr.KafkaStorageError},
			waiter{header: sequence(0), acks: 1, err: kerr.KafkaStorageError},
			waiter{header: sequence(2), acks: 1, err: replica.ErrOvertakes},
		)
		countWrites(n, nil)
		queueUp(t, n,
			waiter{header: sequence(1), acks: 1, err: replica.ErrOvertakes},
			waiter{header: sequence(0), acks: 1, offset: 1},
		)
	})
}
