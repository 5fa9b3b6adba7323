package lifecycle

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// AwaitSafeStop returns nil once the controller has taken the broker's partitions at a moment when the cluster could spare it.
// Until then the broker stays a full member. If ctx ends first, it returns the last obstacle. HandOver must follow either way.
func (s *Session) AwaitSafeStop(ctx context.Context) error {
	var loggedAt time.Time
	for {
		img, replaced := s.cfg.Images.Watch()
		obstacle := s.handOverIfSafe(ctx, img)
		if obstacle == nil {
			return nil
		}
		if time.Since(loggedAt) >= rpc.WaitingLogSpacing {
			loggedAt = time.Now()
			s.cfg.Log.Info().Str("reason", obstacle.Error()).Msg("serving on until it is safe to stop")
		}
		if !retry.Sleep(ctx, replaced, time.Second) {
			return obstacle
		}
	}
}

// handOverIfSafe first consults the broker's own image, so that a long wait costs the controller nothing. That image may lack
// another broker's hand-over, so the controller has the last word.
func (s *Session) handOverIfSafe(ctx context.Context, img *image.Image) error {
	if err := controller.CheckSafeToStop(img, s.Broker().ID); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, HandOverTimeout)
	defer cancel()
	_, err := s.call(ctx, &rpc.Request{Broker: s.Broker(), HandOver: true, IfSafe: true})
	return err
}
