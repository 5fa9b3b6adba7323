package replica

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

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
func (n *node) queueUp(t *testing.T, waiters ...waiter) {
	p := n.hosted(ref(0))
	var wg sync.WaitGroup
	p.enter()
	for i, w := range waiters {
		wg.Go(func() {
			a := &storage.Append{Batch: oneRecord(w.header, 10)}
			if _, err := p.Append(ref(0), a, w.acks); !errors.Is(err, w.err) || err == nil && a.FirstOffset != w.offset {
				t.Errorf("waiter %d got offset %d, %v; want %d, %v", i, a.FirstOffset, err, w.offset, w.err)
			}
		})
		synctest.Wait()
	}
	p.leave()
	wg.Wait()
}

// countWrites counts the writes to segments, and fails each with err.
func (n *node) countWrites(err error) *atomic.Int32 {
	var writes atomic.Int32
	n.disk.SetHook(func(op vfs.Op) error {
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
		n := startNode(t, map[string]string{"min.insync.replicas": "2"}, replicated(1))
		n.write(0, 10, 1)
		writes := n.countWrites(nil)
		n.queueUp(t,
			waiter{header: batch.NoProducer(), acks: 1, offset: 1},
			waiter{header: batch.NoProducer(), acks: AcksAll, err: kerr.NotEnoughReplicas},
			waiter{header: sequence(0), acks: 1, offset: 2},
			waiter{header: batch.NoProducer(), acks: 1, offset: 3},
			waiter{header: sequence(5), acks: 1, err: kerr.OutOfOrderSequenceNumber},
			waiter{header: sequence(0), acks: 1, offset: 2},
		)
		if end := n.offsets().End; end != 4 || writes.Load() != 1 {
			t.Errorf("the end is %d after %d writes, want 4 after 1", end, writes.Load())
		}
	})
}

func TestFailedSharedWriteRefusesEveryWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, nil, alone())
		n.write(0, 10, 1)
		n.countWrites(syscall.ENOSPC)
		n.queueUp(t,
			waiter{header: batch.NoProducer(), acks: 1, err: kerr.KafkaStorageError},
			waiter{header: sequence(0), acks: 1, err: kerr.KafkaStorageError},
			waiter{header: sequence(0), acks: 1, err: kerr.KafkaStorageError},
			waiter{header: sequence(2), acks: 1, err: errOvertakes},
		)
		n.countWrites(nil)
		n.queueUp(t,
			waiter{header: sequence(1), acks: 1, err: errOvertakes},
			waiter{header: sequence(0), acks: 1, offset: 1},
		)
	})
}
