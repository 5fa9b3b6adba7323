package console

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// tieringTimeout allows for the broker that gathers the answers, which gives a silent one three seconds.
const tieringTimeout = 5 * time.Second

// tieringFigures sums a topic's place in the bucket over its partitions. A size is -1 if it is not known.
type tieringFigures struct {
	Copy                                  bool
	LocalBytes, RemoteBytes, PendingBytes int64
	// Known is false if some leader has not answered. Lag is then not known either.
	Known    bool
	Lag      time.Duration
	Obstacle string
}

// describeTiering returns nil unless the topic has a part in the bucket.
func (r *pageRequest) describeTiering(topic *image.Topic) *tieringFigures {
	if len(topic.Remote.Pointers) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), tieringTimeout)
	defer cancel()
	tiering, err := (&private.DescribeTiering{Args: private.DescribeTieringArgs{Topic: topic.Name}}).Send(ctx, r.client())
	if err != nil {
		return &tieringFigures{LocalBytes: -1, RemoteBytes: -1, PendingBytes: -1}
	}
	if len(tiering.Partitions) == 0 {
		return nil
	}
	figures := &tieringFigures{Known: true}
	for _, p := range tiering.Partitions {
		figures.Copy, figures.RemoteBytes = p.Copy, figures.RemoteBytes+p.RemoteBytes
		if p.Leader == nil {
			figures.Known = false
			continue
		}
		figures.LocalBytes, figures.PendingBytes = figures.LocalBytes+p.Leader.LocalBytes, figures.PendingBytes+p.Leader.PendingBytes
		figures.Lag = max(figures.Lag, time.Duration(p.Leader.LagMs)*time.Millisecond)
		if p.Leader.Obstacle != "" {
			figures.Obstacle = p.Leader.Obstacle
		}
	}
	if !figures.Known {
		figures.LocalBytes, figures.PendingBytes = -1, -1
	}
	return figures
}
