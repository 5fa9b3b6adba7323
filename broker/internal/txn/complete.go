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
	// stuckReport is the time between log lines about markers that cannot be written.
	stuckReport = 30 * time.Second
)

func markersOf(t *transaction, coordinatorEpoch int32) []replica.Marker {
	markers := make([]replica.Marker, len(t.partitions))
	for i, tp := range t.partitions {
		markers[i] = replica.Marker{
			TopicPartition: tp, ProducerID: t.ID, ProducerEpoch: t.Epoch, CoordinatorEpoch: coordinatorEpoch,
			Commit: t.committed(), TxnVersion: t.version, Decision: t.offset,
		}
	}
	return markers
}

// complete writes a decided transaction's markers and then its Complete record. It runs outside the shard's turn,
// once for each Prepare record, and gives up only when the shard is dropped.
func (m *machine) complete(t *transaction, markers []replica.Marker) {
	ctx := m.Context()
	if !m.c.writeMarkers(ctx, t.id, markers) {
		return
	}
	err := m.c.shards.Peek(ctx, m.Partition(), func(current *machine) error {
		if current != m {
			return nil // the machine that replaced this one has loaded the Prepare record itself
		}
		return m.write(t, t.completed(m.Clock().NowMs()))
	})
	if err != nil && ctx.Err() == nil {
		m.c.opts.Log.Error().Err(err).Str("transactional_id", t.id).Msg("cannot record a transaction's completion")
	}
}

// writeMarkers reports whether each marker was committed, or its partition deleted, before ctx ended.
func (c *Coordinator) writeMarkers(ctx context.Context, id string, markers []replica.Marker) bool {
	backoff := retry.Backoff{Min: minMarkerPause, Max: maxMarkerPause}
	pause, reported := backoff.Next(), time.Now()
	for ctx.Err() == nil {
		img, changed := c.images.Watch()
		round := markerRound{c: c, id: id}
		round.run(ctx, img, markers)
		if markers = round.left; len(markers) == 0 {
			return true
		}
		if time.Since(reported) >= stuckReport {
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
	c     *Coordinator
	id    string
	left  []replica.Marker
	cause error // why left[0] is
}

func (r *markerRound) run(ctx context.Context, img *image.Image, markers []replica.Marker) {
	byLeader := map[int32][]replica.Marker{}
	for _, marker := range markers {
		switch p := partitionOf(img, marker.TopicPartition); {
		case p == nil: // deleted
		case p.Leader == image.NoLeader:
			r.settle(marker, kerr.LeaderNotAvailable)
		default:
			marker.LeaderEpoch = p.LeaderEpoch
			byLeader[p.Leader] = append(byLeader[p.Leader], marker)
		}
	}
	var calls []*link.Call[[]replica.Marker]
	for leader, markers := range byLeader {
		if leader != r.c.opts.NodeID {
			calls = append(calls, r.c.peer(leader).markers.Send(markers, len(markers)))
		}
	}
	if local := byLeader[r.c.opts.NodeID]; len(local) > 0 {
		for i, err := range r.c.opts.WriteMarkers(ctx, local) {
			r.settle(local[i], err)
		}
	}
	for _, call := range calls {
		for i, err := range call.Wait(ctx, r.c.images, func(img *image.Image) bool { return anyMoved(img, call.Item) }) {
			r.settle(call.Item[i], err)
		}
	}
}

func (r *markerRound) settle(marker replica.Marker, err error) {
	switch {
	case err == nil:
	case errors.Is(err, kerr.InvalidProducerEpoch):
		// The partition has seen a later epoch of the producer, so it will never take this marker. Normally a newer
		// coordinator has finished the transaction, and then this one can commit nothing more.
		r.c.opts.Log.Warn().Err(err).Str("transactional_id", r.id).Str("topic", marker.Topic).
			Int32("partition", marker.Partition).Msg("dropping a transaction marker that a later producer epoch has overtaken")
	default:
		if r.left = append(r.left, marker); r.cause == nil {
			r.cause = err
		}
	}
}

func anyMoved(img *image.Image, markers []replica.Marker) bool {
	for _, marker := range markers {
		if moved(img, marker.TopicPartition, marker.LeaderEpoch) {
			return true
		}
	}
	return false
}

// moved reports whether a partition has left that leader epoch.
func moved(img *image.Image, tp protocol.TopicPartition, leaderEpoch int32) bool {
	p := partitionOf(img, tp)
	return p == nil || p.LeaderEpoch != leaderEpoch
}
