package schedule

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// receiveTimeout keeps a partition that cannot commit from holding a connection that others need.
const receiveTimeout = 2 * time.Second

// receiveMessage returns nil once two things hold: what msg supersedes is finished by a committed record, and every later write on
// this broker gets a higher order than all in the sender's log.
func (m *Manager) receiveMessage(ctx context.Context, msg message) error {
	meta, err := m.awaitGeneration(ctx, msg.topic, msg.generation)
	if err != nil {
		return err
	}
	recipients, err := m.recipientsOf(meta, msg)
	if err != nil {
		return err
	}
	m.lamport.observe(msg.tick)

	// All append before any waits, so that their replication overlaps.
	ends := make([]int64, len(recipients))
	for i, led := range recipients {
		ends[i], err = led.appendRelevantNotices(ctx, msg.notices)
		if err != nil {
			return err
		}
	}
	for i, led := range recipients {
		if err := awaitCommit(ctx, led.log, ends[i]); err != nil {
			return err
		}
		if msg.complete && led.unheard.remove(msg.from.partition) {
			signal(led.clusterChanged)
		}
	}
	return nil
}

// awaitGeneration returns metadata in which the schedule has at least that generation.
func (m *Manager) awaitGeneration(ctx context.Context, topic [16]byte, generation uint32) (*metadata, error) {
	for {
		meta := m.metadata.Load()
		if schedule := meta.schedules[topic]; schedule != nil && schedule.generation >= generation {
			return meta, nil
		}
		select {
		case <-meta.replaced:
		case <-ctx.Done():
			return nil, kerr.UnknownLeaderEpoch
		}
	}
}

// recipientsOf fails unless the sender and all the recipients lead in the epochs that msg names.
func (m *Manager) recipientsOf(meta *metadata, msg message) ([]*ledPartition, error) {
	// A deposed leader gives out orders of an old generation, so it must acknowledge nothing more.
	sender := meta.partition(partitionID{msg.topic, msg.from.partition})
	if sender == nil || sender.LeaderEpoch != msg.from.epoch {
		return nil, kerr.FencedLeaderEpoch
	}

	recipients := make([]*ledPartition, len(msg.to))
	for i, to := range msg.to {
		led := m.ledPartition(partitionID{msg.topic, to.partition})
		if led == nil || led.epoch != to.epoch {
			return nil, kerr.NotLeaderForPartition
		}
		recipients[i] = led
	}
	return recipients, nil
}

// appendRelevantNotices writes down those notices that supersede anything here. They count once the log is committed up to end.
func (r *runner) appendRelevantNotices(ctx context.Context, notices []notice) (end int64, err error) {
	if len(notices) == 0 {
		return 0, nil
	}

	// A batch may have got a lower order just before the notices came, and must be in the state when they are compared with it.
	// Orders are given out within appends, so an empty append waits for every such batch.
	end, err = r.log.AppendNext(func() (batch.Batch, error) { return nil, nil })
	if err != nil {
		return 0, err
	}
	if err := awaitCommit(ctx, r.log, end); err != nil {
		return 0, err
	}

	var relevant []notice
	err = r.withState(ctx, func(s *state) { relevant = s.relevantNotices(notices) })
	if err != nil || len(relevant) == 0 {
		return 0, err
	}
	return r.log.AppendNext(func() (batch.Batch, error) { return noticesBatch(relevant), nil })
}

// unheardPartitions is the set of partitions that have yet to tell a new leader what they acknowledged before its time. A partition
// that is added later is not in it, since that acknowledges nothing without telling this leader.
type unheardPartitions struct {
	epoch int32 // It is the new leader's.

	mu         sync.Mutex
	partitions map[int32]bool // It is guarded by mu.
}

func newUnheardPartitions(own partitionEpoch, partitionCount int) *unheardPartitions {
	unheard := &unheardPartitions{epoch: own.epoch, partitions: map[int32]bool{}}
	for partition := range int32(partitionCount) {
		if partition != own.partition {
			unheard.partitions[partition] = true
		}
	}
	return unheard
}

// remove reports whether the partition was the last one in the set.
func (u *unheardPartitions) remove(partition int32) (wasLast bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	wasLast = u.partitions[partition] && len(u.partitions) == 1
	delete(u.partitions, partition)
	return wasLast
}

// checkEmpty returns an error that names any one partition of the set.
func (u *unheardPartitions) checkEmpty() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for partition := range u.partitions {
		return fmt.Errorf("records with a %s wait for partition %d of the schedule, which may hold their cancellations",
			headerID, partition)
	}
	return nil
}
