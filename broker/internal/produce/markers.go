package produce

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// maxGroupMarkersInFlight bounds the goroutines with which one call waits for the group coordinator.
const maxGroupMarkersInFlight = 64

// WriteMarkers ends transactions on partitions that this broker leads, and waits until the markers are committed. It
// returns one error or nil for each. All markers are appended before any is waited for, so that they replicate together.
//
// A marker for __consumer_offsets goes through the group coordinator, which holds the transaction's pending offsets.
func (p *Pipeline) WriteMarkers(ctx context.Context, markers []replica.Marker) []error {
	errs := make([]error, len(markers))
	writes := make([]replica.Write, len(markers))

	var groupWrites sync.WaitGroup
	slots := make(chan struct{}, maxGroupMarkersInFlight)
	for i, marker := range markers {
		if marker.Topic != systopic.Offsets {
			writes[i], errs[i] = p.appendMarker(marker)
			continue
		}
		slots <- struct{}{}
		groupWrites.Go(func() {
			errs[i] = p.hooks.Groups.WriteMarker(ctx, marker)
			<-slots
		})
	}

	for i, marker := range markers {
		if marker.Topic != systopic.Offsets && errs[i] == nil {
			errs[i] = p.awaitMarker(ctx, marker, writes[i])
		}
	}
	groupWrites.Wait()
	return errs
}

func (p *Pipeline) appendMarker(marker replica.Marker) (replica.Write, error) {
	if marker.Topic == systopic.AuditLog {
		// No transaction can include it, so the marker is a client's.
		return replica.Write{}, kerr.InvalidTopicException
	}
	partition, err := p.opts.Replicas.Lookup(replica.Ref{Topic: marker.Topic, Partition: marker.Partition})
	if err != nil {
		return replica.Write{}, err
	}
	if marker.Decision >= 0 && partition.LeadsCopy(marker.LeaderEpoch) {
		// A transaction can name a mirrored partition, but not write to it. With nothing to end there, it must still complete.
		return replica.Write{}, nil
	}

	nowMs := p.opts.Clock.NowMs()
	return partition.AppendInEpoch(marker.LeaderEpoch, &storage.Append{
		Batch:      batch.BuildMarker(marker.ProducerID, marker.ProducerEpoch, marker.CoordinatorEpoch, marker.Commit, nowMs),
		Origin:     storage.Coordinator,
		TxnVersion: marker.TxnVersion,
		Decision:   marker.Decision,
	})
}

func (p *Pipeline) awaitMarker(ctx context.Context, marker replica.Marker, write replica.Write) error {
	err := write.Wait(ctx, time.Time{})
	if err != nil || !marker.Commit {
		return err
	}
	return p.hooks.Validator.AwaitEffect(ctx, marker.Topic, marker.Partition)
}
