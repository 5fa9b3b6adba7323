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

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

// maxConcurrentMoves is how many partitions move at once. It bounds the disk that is used twice, and what Ctrl-C undoes.
const maxConcurrentMoves = 50

// reassigner carries a plan out, with AlterPartitionReassignments (KIP-455). The controller does the moving and keeps the state, so
// a run that is killed leaves only moves under way and a throttle, and the next run takes both up.
type reassigner struct {
	*session
	plan     *plan
	progress *progress
	started  []balance.Move // These are the latest moves that this run began. A failure cancels them.
	done     int            // It counts the moves that are over.
	copied   int64          // It counts their bytes.
}

func (r *reassigner) run(ctx context.Context) error {
	began := time.Now()
	err := r.moveAll(ctx)
	r.progress.clear()
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}

	// Cleaning up matters most after Ctrl-C, so it ignores that ctx has ended.
	err = errors.Join(err, r.cleanUp(context.WithoutCancel(ctx), err != nil))
	if err != nil {
		return fmt.Errorf("%w (run the command again to go on)", err)
	}
	r.remark("Made %s in %s.", plural(r.done, "move"), time.Since(began).Round(100*time.Millisecond))
	return nil
}

// moveAll first waits for the moves that were under way, since the plan counts on their result.
func (r *reassigner) moveAll(ctx context.Context) error {
	if err := r.throttle(ctx, r.plan.underWay, r.plan.Throttle); err != nil {
		return err
	}
	if err := r.await(ctx, r.plan.underWay); err != nil {
		return err
	}

	for moves := range slices.Chunk(r.plan.moves, maxConcurrentMoves) {
		if err := r.start(ctx, moves); err != nil {
			return err
		}
		if err := r.await(ctx, r.started); err != nil {
			return err
		}
	}
	return r.electLeaders(ctx, r.plan.needElection)
}

// cleanUp lifts the throttle. After a failure it first cancels what this run started, and leaves the throttle in place if moves of an
// earlier run still need it.
func (r *reassigner) cleanUp(ctx context.Context, failed bool) error {
	ctx, cancel := r.withTimeout(ctx)
	defer cancel()
	defer r.awaitMetadata(ctx)
	if failed {
		var req kadm.AlterPartitionAssignmentsReq
		for _, move := range r.started {
			req.CancelAssign(move.Topic, move.Index)
		}
		if err := r.reassign(ctx, req); err != nil {
			return fmt.Errorf("the moves under way could not be cancelled: %w", err)
		}
		if left, err := r.listReassignments(ctx, partitionsOf(r.plan.underWay)); err != nil || len(left) > 0 {
			return err
		}
	}
	return r.liftThrottle(ctx)
}

func partitionsOf(moves []balance.Move) kadm.TopicsSet {
	set := kadm.TopicsSet{}
	for _, move := range moves {
		set.Add(move.Topic, move.Index)
	}
	return set
}

// listReassignments returns the moves under way among the given partitions.
func (s *session) listReassignments(ctx context.Context, among kadm.TopicsSet) (kadm.ListPartitionReassignmentsResponses, error) {
	if len(among) == 0 {
		return nil, nil
	}
	return s.admin.ListPartitionReassignments(ctx, among)
}

// reassign starts or cancels moves. A topic that was deleted, or a move that is over before it is cancelled, is no error.
func (r *reassigner) reassign(ctx context.Context, req kadm.AlterPartitionAssignmentsReq) error {
	results, err := r.admin.AlterPartitionAssignments(ctx, req)
	results.Each(func(result kadm.AlterPartitionAssignmentsResponse) {
		if !isAny(result.Err, kerr.UnknownTopicOrPartition, kerr.NoReassignmentInProgress) {
			err = cmp.Or(err, partitionError(partitionID{result.Topic, result.Partition}, result.Err, result.ErrMessage))
		}
	})
	return err
}

// start throttles the moves and begins them. It refuses if a partition is no longer where the plan found it, since the user agreed to
// something else.
func (r *reassigner) start(ctx context.Context, moves []balance.Move) error {
	r.started = nil
	ctx, cancel := r.withTimeout(ctx)
	defer cancel()
	current, err := r.currentReplicas(ctx, moves)
	if err != nil {
		return err
	}

	var req kadm.AlterPartitionAssignmentsReq
	for _, move := range moves {
		id := partitionID{move.Topic, move.Index}
		replicas, exists := current[id]
		sameBrokers := len(replicas) == len(move.Replicas) && len(without(replicas, move.Replicas)) == 0
		if exists && !sameBrokers {
			return fmt.Errorf("%s has moved since the plan was made", id)
		}
		req.Assign(move.Topic, move.Index, move.Target)
	}

	if err := r.throttle(ctx, moves, r.plan.Throttle); err != nil {
		return err
	}
	// A request that fails may still have begun some of them, so they count as started first.
	r.started = moves
	return r.reassign(ctx, req)
}

// await returns once the moves are over, and their partitions have their new leaders.
func (r *reassigner) await(ctx context.Context, moves []balance.Move) error {
	if len(moves) == 0 {
		return nil
	}
	for {
		left, err := r.poll(ctx, moves)
		if err != nil {
			return err
		}
		if left == 0 {
			break
		}
		if !retry.Sleep(ctx, nil, pollInterval) {
			return ctx.Err()
		}
	}

	for _, move := range moves {
		r.done++
		r.copied += move.Bytes * int64(len(move.Added()))
	}
	if err := r.electLeaders(ctx, partitionsOf(moves)); err != nil {
		return err
	}
	return r.checkTargetsReached(ctx, moves)
}

// poll returns how many of the moves are still under way, and shows the progress.
func (r *reassigner) poll(ctx context.Context, moves []balance.Move) (left int, err error) {
	ctx, cancel := r.withTimeout(ctx)
	defer cancel()
	moving, err := r.listReassignments(ctx, partitionsOf(moves))
	left = len(moving.Sorted())
	if err != nil || !r.progress.due() {
		return left, err
	}

	copied := r.copied
	sizes := r.replicaSizes(ctx, partitionsOf(moves))
	for _, move := range moves {
		for _, id := range move.Added() {
			copied += min(move.Bytes, sizes[id][partitionID{move.Topic, move.Index}])
		}
	}
	r.progress.update("%d of %s done, %s of %s copied",
		r.done+len(moves)-left, plural(len(r.plan.Moves), "move"), byteSize(copied), byteSize(r.plan.Bytes))
	return left, nil
}

// electLeaders hands the partitions to their preferred leaders. One that is not in sync yet is no error: it is left to the controller.
func (r *reassigner) electLeaders(ctx context.Context, partitions kadm.TopicsSet) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := r.withTimeout(ctx)
	defer cancel()
	results, err := r.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, partitions)
	for _, topic := range results {
		for _, result := range topic {
			if !isAny(result.Err, kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable, kerr.UnknownTopicOrPartition) {
				err = cmp.Or(err, partitionError(partitionID{result.Topic, result.Partition}, result.Err, result.ErrMessage))
			}
		}
	}
	return err
}

// checkTargetsReached fails unless each partition is on its target. A move that somebody cancelled is no longer listed, just like one
// that is done, so only the replicas tell the two apart.
func (r *reassigner) checkTargetsReached(ctx context.Context, moves []balance.Move) error {
	ctx, cancel := r.withTimeout(ctx)
	defer cancel()
	r.awaitMetadata(ctx)
	current, err := r.currentReplicas(ctx, moves)
	for _, move := range moves {
		id := partitionID{move.Topic, move.Index}
		if replicas, exists := current[id]; exists && !slices.Equal(replicas, move.Target) {
			return fmt.Errorf("%s is on brokers %s and not %s; something else has moved it",
				id, formatCell(replicas), formatCell(move.Target))
		}
	}
	return err
}

// currentReplicas sends a Metadata request of its own, because kadm may answer from kgo's cache.
func (r *reassigner) currentReplicas(ctx context.Context, moves []balance.Move) (map[partitionID][]int32, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range partitionsOf(moves).Topics() {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	resp, err := req.RequestWith(ctx, r.client)
	if err != nil {
		return nil, err
	}

	replicas := map[partitionID][]int32{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			replicas[partitionID{stringOrEmpty(t.Topic), p.Partition}] = p.Replicas
		}
	}
	return replicas, nil
}
