package schedule

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Admit refuses a client's batch for a schedule unless each of its records can be delivered, as far as is known now.
// Otherwise it readies a for the log. The write may be acknowledged only once the Receipt agrees.
func (m *Manager) Admit(log storage.ID, a *storage.Append, client Client, now time.Time) (*Receipt, error) {
	id := partitionID{log.TopicID, log.Partition}
	r, t := m.view.Load().routes[id.topic], m.term(id)
	if r == nil || t == nil {
		return nil, kerr.NotLeaderForPartition
	}
	content, err := check(a.Batch, r.targetConfig, now.UnixMilli())
	if err != nil {
		return nil, err
	}
	if content.timers > 0 {
		t.account.note(client, content.timers, m.Config().ScheduleMaxPendingRecords)
	}
	// This runs only for a batch that is no duplicate, so a retry is never refused and keeps its first order.
	a.Preface = func(leaderEpoch int32, offset int64) (batch.Batch, error) {
		r := m.view.Load().routes[id.topic]
		if r == nil || leaderEpoch != t.epoch {
			return nil, kerr.NotLeaderForPartition
		}
		if err := m.checkRoom(t, client, content.timers, offset); err != nil {
			return nil, err
		}
		if !content.hasIDs || r.generation == 0 {
			return nil, nil
		}
		o := order{generation: r.generation, tick: m.ticker.next(now.UnixMicro()), partition: id.partition}
		return batch.BuildControl([]batch.Record{orderRecord(o, now.UnixMilli())}), nil
	}
	if !content.hasIDs {
		return nil, nil
	}
	if r.isolated {
		t.levelWarnings.Warn().Msgf("until klamm cluster upgrade has raised the format level, a %s cancels or replaces only in "+
			"its own partition; a record in another is still delivered", headerID)
	}
	return &Receipt{m, t}, nil
}

// AwaitNotices returns nil once all that a partition has committed has taken effect in the rest of its schedule,
// and at once if it belongs to none.
func (m *Manager) AwaitNotices(ctx context.Context, topic string, partition int32) error {
	v := m.view.Load()
	named := v.image.Topic(topic)
	if named == nil || v.routes[named.ID] == nil {
		return nil
	}
	t := m.term(partitionID{named.ID, partition})
	if t == nil {
		return kerr.NotLeaderForPartition
	}
	watermark, err := t.log.HighWatermark()
	if err != nil {
		return err
	}
	return (&Receipt{m, t}).Wait(ctx, time.Now().Add(receiveTimeout), watermark)
}

// Receipt tells when a write has taken effect in every partition of its schedule. A nil Receipt has nothing to wait for.
type Receipt struct {
	m *Manager
	t *term
}

// Needed reports whether the schedule has other partitions to tell.
func (r *Receipt) Needed() bool {
	if r == nil {
		return false
	}
	route := r.m.view.Load().routes[r.t.id.topic]
	return route != nil && route.generation > 0
}

// Ready reports that Wait would return nil at once.
func (r *Receipt) Ready(end int64) bool {
	if !r.Needed() {
		return true
	}
	offset, _ := r.t.notified.load()
	return offset >= end
}

// Wait blocks until the other partitions know of what lies below end, the deadline passes, or ctx or the leadership ends.
func (r *Receipt) Wait(ctx context.Context, deadline time.Time, end int64) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for r.Needed() {
		offset, moved := r.t.notified.load()
		if offset >= end {
			break
		}
		select {
		case <-moved:
		case <-r.t.ctx.Done():
			return kerr.NotLeaderForPartition
		case <-ctx.Done():
			return protocol.Errorf(kerr.RequestTimedOut, "the schedule's other partitions have not all heard of the write yet")
		}
	}
	return nil
}

// progress is an offset that can be waited for.
type progress struct {
	mu     sync.Mutex
	offset int64
	moved  chan struct{}
}

func (p *progress) load() (offset int64, moved <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.moved == nil {
		p.moved = make(chan struct{})
	}
	return p.offset, p.moved
}

func (p *progress) advance(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.offset = max(p.offset, offset)
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}
