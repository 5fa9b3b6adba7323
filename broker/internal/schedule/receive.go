package schedule

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// receiveTimeout keeps a partition that cannot commit from holding a connection that others need.
const receiveTimeout = 2 * time.Second

// receive returns nil once what msg supersedes is finished for good, and all later writes here outrank its sender's.
func (m *Manager) receive(ctx context.Context, msg message) error {
	terms, err := m.receivers(ctx, msg)
	if err != nil {
		return err
	}
	m.ticker.witness(msg.tick)
	ends := make([]int64, len(terms))
	for i, t := range terms {
		if ends[i], err = t.takeNotices(ctx, msg.notices); err != nil {
			return err
		}
	}
	for i, t := range terms {
		if err := t.awaitCommit(ctx, ends[i]); err != nil {
			return err
		}
		if msg.complete && t.awaited.remove(msg.from.partition) {
			signal(t.changed)
		}
	}
	return nil
}

// receivers waits until this broker's metadata is as new as the sender's, and returns the terms that msg is for.
func (m *Manager) receivers(ctx context.Context, msg message) ([]*term, error) {
	v := m.view.Load()
	for ; v.routes[msg.topic] == nil || v.routes[msg.topic].generation < msg.generation; v = m.view.Load() {
		select {
		case <-v.replaced:
		case <-ctx.Done():
			return nil, kerr.UnknownLeaderEpoch
		}
	}
	// A deposed leader's orders are of an old generation, so it must acknowledge nothing more.
	if p := v.image.TopicByID(msg.topic).Partition(msg.from.partition); p == nil || p.LeaderEpoch != msg.from.epoch {
		return nil, kerr.FencedLeaderEpoch
	}
	terms := make([]*term, len(msg.to))
	for i, to := range msg.to {
		terms[i] = m.term(partitionID{msg.topic, to.partition})
		if terms[i] == nil || terms[i].epoch != to.epoch {
			return nil, kerr.NotLeaderForPartition
		}
	}
	return terms, nil
}

// takeNotices writes down those notices that supersede anything here. They count once the log is committed up to end.
func (r *runner) takeNotices(ctx context.Context, notices []notice) (end int64, err error) {
	if len(notices) == 0 {
		return 0, nil
	}
	// A batch that drew its order before the notices came is in the log once no append is under way.
	end, err = r.log.AppendNext(func() (batch.Batch, error) { return nil, nil })
	if err == nil {
		err = r.awaitCommit(ctx, end)
	}
	if err != nil {
		return 0, err
	}
	var relevant []notice
	if err := r.withState(ctx, func(s *state) { relevant = s.relevant(notices) }); err != nil || len(relevant) == 0 {
		return 0, err
	}
	return r.log.AppendNext(func() (batch.Batch, error) { return noticesBatch(relevant), nil })
}

func (r *runner) awaitCommit(ctx context.Context, end int64) error {
	if watermark, err := r.log.HighWatermark(); err != nil || watermark >= end {
		return err
	}
	wake := make(chan struct{}, 1)
	defer r.log.Watch(wake)()
	for {
		if watermark, err := r.log.HighWatermark(); err != nil || watermark >= end {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return protocol.Errorf(kerr.RequestTimedOut, "the partition has not committed up to offset %d", end)
		}
	}
}

// awaited is the set of partitions that have yet to tell a new leader what they acknowledged before its time.
type awaited struct {
	epoch int32

	mu         sync.Mutex
	partitions map[int32]bool
}

func newAwaited(own leadership, partitions int) *awaited {
	a := &awaited{epoch: own.epoch, partitions: map[int32]bool{}}
	for p := range int32(partitions) {
		if p != own.partition {
			a.partitions[p] = true
		}
	}
	return a
}

func (a *awaited) remove(partition int32) (emptied bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	emptied = a.partitions[partition] && len(a.partitions) == 1
	delete(a.partitions, partition)
	return emptied
}

func (a *awaited) check() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for p := range a.partitions {
		return fmt.Errorf("records with a %s wait for partition %d of the schedule, which may hold their cancellations", headerID, p)
	}
	return nil
}
