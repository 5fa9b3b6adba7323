package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

// waveSize is how many partitions move at once. It bounds the disk that is used twice, and what Ctrl-C undoes.
const waveSize = 50

// mover carries a plan out.
type mover struct {
	*session
	plan     *plan
	progress *progress
	started  []balance.Move // by this run, and perhaps not done
	done     int
	copied   int64
}

func (m *mover) run(ctx context.Context) error {
	began := time.Now()
	err := m.moveAll(ctx)
	m.progress.clear()
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if err = errors.Join(err, m.tidy(context.WithoutCancel(ctx), err != nil)); err != nil {
		return fmt.Errorf("%w (run the command again to go on)", err)
	}
	m.remark("Made %s in %s.", count(m.done, "move"), time.Since(began).Round(100*time.Millisecond))
	return nil
}

func (m *mover) moveAll(ctx context.Context) error {
	if err := m.throttle(ctx, m.plan.underWay, m.plan.Throttle); err != nil {
		return err
	}
	if err := m.await(ctx, m.plan.underWay); err != nil {
		return err
	}
	for wave := range slices.Chunk(m.plan.moves, waveSize) {
		if err := m.start(ctx, wave); err != nil {
			return err
		}
		if err := m.await(ctx, m.started); err != nil {
			return err
		}
	}
	return m.electLeaders(ctx, m.plan.misled)
}

// tidy cancels what this run started, and lifts the throttle unless other moves still need it.
func (m *mover) tidy(ctx context.Context, failed bool) error {
	ctx, cancel := m.step(ctx)
	defer cancel()
	defer m.settle(ctx)
	if failed {
		var req kadm.AlterPartitionAssignmentsReq
		for _, move := range m.started {
			req.CancelAssign(move.Topic, move.Index)
		}
		if err := m.reassign(ctx, req); err != nil {
			return fmt.Errorf("the moves under way could not be cancelled: %w", err)
		}
		if left, err := m.reassignments(ctx, partitionsOf(m.plan.underWay)); err != nil || len(left) > 0 {
			return err
		}
	}
	return m.liftThrottle(ctx)
}

func partitionsOf(moves []balance.Move) kadm.TopicsSet {
	set := kadm.TopicsSet{}
	for _, move := range moves {
		set.Add(move.Topic, move.Index)
	}
	return set
}

func (s *session) reassignments(ctx context.Context, among kadm.TopicsSet) (kadm.ListPartitionReassignmentsResponses, error) {
	if len(among) == 0 {
		return nil, nil
	}
	return s.admin.ListPartitionReassignments(ctx, among)
}

// reassign passes over topics that were deleted, and moves that are over.
func (m *mover) reassign(ctx context.Context, req kadm.AlterPartitionAssignmentsReq) error {
	results, err := m.admin.AlterPartitionAssignments(ctx, req)
	results.Each(func(r kadm.AlterPartitionAssignmentsResponse) {
		if !isAny(r.Err, kerr.UnknownTopicOrPartition, kerr.NoReassignmentInProgress) {
			err = cmp.Or(err, failure("partition", partitionID{r.Topic, r.Partition}.String(), r.Err, r.ErrMessage))
		}
	})
	return err
}

func (m *mover) start(ctx context.Context, wave []balance.Move) error {
	m.started = nil
	ctx, cancel := m.step(ctx)
	defer cancel()
	now, err := m.replicasNow(ctx, wave)
	if err != nil {
		return err
	}
	var req kadm.AlterPartitionAssignmentsReq
	for _, move := range wave {
		id := partitionID{move.Topic, move.Index}
		if replicas, exists := now[id]; exists && (len(replicas) != len(move.Replicas) || len(without(replicas, move.Replicas)) > 0) {
			return fmt.Errorf("%s has moved since the plan was made", id)
		}
		req.Assign(move.Topic, move.Index, move.Target)
	}
	if err := m.throttle(ctx, wave, m.plan.Throttle); err != nil {
		return err
	}
	m.started = wave
	return m.reassign(ctx, req)
}

// await returns once the moves are over, and their partitions have their new leaders.
func (m *mover) await(ctx context.Context, moves []balance.Move) error {
	if len(moves) == 0 {
		return nil
	}
	for {
		left, err := m.poll(ctx, moves)
		if err != nil {
			return err
		}
		if left == 0 {
			break
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	for _, move := range moves {
		m.done, m.copied = m.done+1, m.copied+move.Bytes*int64(len(move.Added()))
	}
	if err := m.electLeaders(ctx, partitionsOf(moves)); err != nil {
		return err
	}
	return m.checkArrival(ctx, moves)
}

func (m *mover) poll(ctx context.Context, moves []balance.Move) (left int, err error) {
	ctx, cancel := m.step(ctx)
	defer cancel()
	moving, err := m.reassignments(ctx, partitionsOf(moves))
	if left = len(moving.Sorted()); err != nil || !m.progress.due() {
		return left, err
	}
	copied, sizes := m.copied, m.replicaSizes(ctx, partitionsOf(moves))
	for _, move := range moves {
		for _, id := range move.Added() {
			copied += min(move.Bytes, sizes[id][partitionID{move.Topic, move.Index}])
		}
	}
	m.progress.update("%d of %s done, %s of %s copied", m.done+len(moves)-left, count(len(m.plan.Moves), "move"), byteSize(copied), byteSize(m.plan.Bytes))
	return left, nil
}

// electLeaders leaves a partition whose preferred leader is not in sync to the controller.
func (m *mover) electLeaders(ctx context.Context, partitions kadm.TopicsSet) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := m.step(ctx)
	defer cancel()
	results, err := m.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, partitions)
	for _, topic := range results {
		for _, r := range topic {
			if !isAny(r.Err, kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable, kerr.UnknownTopicOrPartition) {
				err = cmp.Or(err, failure("partition", partitionID{r.Topic, r.Partition}.String(), r.Err, r.ErrMessage))
			}
		}
	}
	return err
}

// checkArrival is how a move that somebody cancelled comes to light.
func (m *mover) checkArrival(ctx context.Context, moves []balance.Move) error {
	ctx, cancel := m.step(ctx)
	defer cancel()
	m.settle(ctx)
	now, err := m.replicasNow(ctx, moves)
	for _, move := range moves {
		id := partitionID{move.Topic, move.Index}
		if replicas, exists := now[id]; exists && !slices.Equal(replicas, move.Target) {
			return fmt.Errorf("%s is on brokers %s and not %s; something else has moved it", id, cell(replicas), cell(move.Target))
		}
	}
	return err
}

// replicasNow asks past kgo's cache.
func (m *mover) replicasNow(ctx context.Context, moves []balance.Move) (map[partitionID][]int32, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range partitionsOf(moves).Topics() {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return nil, err
	}
	replicas := map[partitionID][]int32{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			replicas[partitionID{text(t.Topic), p.Partition}] = p.Replicas
		}
	}
	return replicas, nil
}
