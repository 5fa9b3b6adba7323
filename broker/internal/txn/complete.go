package txn

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// A failed marker is sent again with the next image, or else after a pause that doubles between these.
	minMarkerPause = 5 * time.Millisecond
	maxMarkerPause = 500 * time.Millisecond
	// stuckLogInterval is the time between log lines about markers that cannot be written.
	stuckLogInterval = 30 * time.Second
)

// markersOf returns one marker for each partition of a decided transaction. The coordinator epoch lets a partition refuse the
// markers of a coordinator that has been replaced.
func markersOf(txn *transaction, coordinatorEpoch int32) []replica.Marker {
	markers := make([]replica.Marker, len(txn.partitions))
	for i, tp := range txn.partitions {
		markers[i] = replica.Marker{
			TopicPartition: tp, ProducerID: txn.ID, ProducerEpoch: txn.Epoch, CoordinatorEpoch: coordinatorEpoch,
			Commit: txn.committed(), TxnVersion: txn.version, Decision: txn.offset,
		}
	}
	return markers
}

// complete is the second phase of the commit: it writes a decided transaction's markers and then its Complete record. It runs
// on a goroutine of its own, once for each Prepare record, and gives up only when the shard is dropped.
func (m *machine) complete(txn *transaction, markers []replica.Marker) {
	ctx := m.Context()
	if !m.coordinator.writeMarkers(ctx, txn.id, markers) {
		return
	}

	err := m.coordinator.shards.DoWithoutWait(ctx, m.Partition(), func(current *machine) error {
		if current != m {
			return nil // The machine that replaced this one has loaded the Prepare record itself.
		}
		return m.write(txn, txn.afterCompletion(m.Clock().NowMs()))
	})
	if err != nil && ctx.Err() == nil {
		m.coordinator.opts.Log.Error().Err(err).Str("transactional_id", txn.id).Msg("cannot record a transaction's completion")
	}
}

// writeMarkers reports whether each marker was committed, or its partition deleted, before ctx ended.
func (c *Coordinator) writeMarkers(ctx context.Context, id string, markers []replica.Marker) bool {
	backoff := retry.Backoff{Min: minMarkerPause, Max: maxMarkerPause}
	pause, reported := backoff.Next(), time.Now()
	for ctx.Err() == nil {
		img, changed := c.images.Watch()
		round := markerRound{coordinator: c, id: id}
		round.run(ctx, img, markers)
		markers = round.unfinished
		if len(markers) == 0 {
			return true
		}
		if time.Since(reported) >= stuckLogInterval {
			reported = time.Now()
			c.opts.Log.Warn().Err(round.cause).Str("transactional_id", id).Str("topic", markers[0].Topic).
				Int32("partition", markers[0].Partition).Msg("cannot write a transaction's marker; still trying")
		}

		// A failover brings several images in a row. They do not lengthen the pause, since the producer is waiting.
		retry.Sleep(ctx, changed, pause)
		if c.images.Current() == img {
			pause = backoff.Next()
		}
	}
	return false
}

// markerRound is one attempt at each of a transaction's outstanding markers.
type markerRound struct {
	coordinator *Coordinator
	id          string
	unfinished  []replica.Marker // The markers that must be sent again.
	cause       error            // Why the first of them failed.
}

// run sends each marker to its partition's leader in img, and waits for all of the answers.
func (r *markerRound) run(ctx context.Context, img *image.Image, markers []replica.Marker) {
	byLeader := map[int32][]replica.Marker{}
	for _, marker := range markers {
		partition := partitionOf(img, marker.TopicPartition)
		switch {
		case partition == nil: // The partition was deleted, and needs no marker.
		case partition.Leader == image.NoLeader:
			r.recordResult(marker, kerr.LeaderNotAvailable)
		default:
			marker.LeaderEpoch = partition.LeaderEpoch
			byLeader[partition.Leader] = append(byLeader[partition.Leader], marker)
		}
	}

	// The other brokers write theirs while this one writes its own.
	var calls []*link.Call[[]replica.Marker]
	for leader, markers := range byLeader {
		if leader != r.coordinator.opts.NodeID {
			calls = append(calls, r.coordinator.peer(leader).markers.Send(markers, len(markers)))
		}
	}
	if local := byLeader[r.coordinator.opts.NodeID]; len(local) > 0 {
		for i, err := range r.coordinator.opts.WriteMarkers(ctx, local) {
			r.recordResult(local[i], err)
		}
	}
	for _, call := range calls {
		for i, err := range call.Wait(ctx, r.coordinator.images, func(img *image.Image) bool { return anyLeaderChanged(img, call.Item) }) {
			r.recordResult(call.Item[i], err)
		}
	}
}

// recordResult takes the outcome of one marker, and keeps the marker for the next round unless that is final.
func (r *markerRound) recordResult(marker replica.Marker, err error) {
	switch {
	case err == nil:
	case errors.Is(err, kerr.InvalidProducerEpoch):
		// The partition has seen a later epoch of the producer, so it will never take this marker. Normally a newer
		// coordinator has finished the transaction, and then this one can commit nothing more.
		r.coordinator.opts.Log.Warn().Err(err).Str("transactional_id", r.id).Str("topic", marker.Topic).
			Int32("partition", marker.Partition).Msg("dropping a transaction marker that a later producer epoch has overtaken")
	default:
		r.unfinished = append(r.unfinished, marker)
		if r.cause == nil {
			r.cause = err
		}
	}
}

func anyLeaderChanged(img *image.Image, markers []replica.Marker) bool {
	for _, marker := range markers {
		if leaderChanged(img, marker.TopicPartition, marker.LeaderEpoch) {
			return true
		}
	}
	return false
}

// leaderChanged reports whether a partition has left that leader epoch.
func leaderChanged(img *image.Image, tp protocol.TopicPartition, leaderEpoch int32) bool {
	p := partitionOf(img, tp)
	return p == nil || p.LeaderEpoch != leaderEpoch
}
