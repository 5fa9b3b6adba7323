package raftmeta

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// This file has the controller's side of the brokers' leases: it renews them on heartbeats, and fences the brokers that have
// lost theirs.

// fenceLostBrokers fences each broker whose process has ended or whose lease has run out. The records also move the broker's
// partitions to other replicas. It runs in every pass of the controller's loop, which a change of any link wakes at once.
func (c *activeController) fenceLostBrokers(img *image.Image) ([]image.Record, error) {
	c.leases.ForgivePause(time.Now()) // After a pause, this goroutine may run before watchForPauses does.

	entry := pendingEntry{image: img}
	for _, broker := range img.Brokers() {
		// The controller's own process is plainly running, and if it is a lone broker it sends no heartbeats to show that.
		if broker.Fenced || broker.Incarnation == c.self.Incarnation {
			continue
		}
		reason := c.leases.Revoke(broker, c.links.To(rpc.ServerOfBroker(broker)))
		if reason == "" {
			continue
		}

		c.log.Info().Int32("broker", broker.ID).Msg("fencing a broker: " + reason)
		err := entry.add(func(img *image.Image) ([]image.Record, error) {
			return controller.Fence(img, controller.Member{ID: broker.ID, Epoch: broker.Epoch})
		})
		if err != nil {
			return nil, err
		}
	}
	return entry.records, nil
}

// watchForPauses keeps a controller whose whole process has stood still from fencing everyone when it wakes. It runs beside
// the controller's loop, so that slow commits are not taken for pauses, which would keep every lease from ever running out
// (TestSlowControllerStillFencesASilentBroker).
func (c *activeController) watchForPauses() {
	for {
		changed := c.changed.Next()
		c.leases.ForgivePause(time.Now())

		var tick <-chan time.Time
		if !c.quorum.Alone() {
			tick = time.After(liveness.CheckInterval)
		}
		select {
		case <-tick:
		case <-changed:
		case <-c.ended:
			return
		}
	}
}

// grantLease returns how long a broker may count on the lease that it has just renewed.
func (c *activeController) grantLease() time.Duration {
	return c.leases.Grant(c.leadership.SinceMajorityAnswered())
}

// handleHeartbeat runs on the request's own goroutine. It enters the controller's loop only if something must be committed.
func (c *activeController) handleHeartbeat(ctx context.Context, from controller.Member, heartbeat *rpc.Heartbeat) (*rpc.Response, error) {
	if err := c.awaitReady(ctx); err != nil {
		return nil, err
	}
	img := c.images.Current()
	broker := img.Broker(from.ID)
	if broker == nil || broker.Epoch != from.Epoch {
		return c.refuseHeartbeat(ctx, from)
	}

	resp := &rpc.Response{}
	granted := c.leases.Renew(broker, heartbeat)
	// A broker whose disk hangs may never learn that it has lost its partitions, so it is promised nothing.
	if granted && heartbeat.Sickness != image.DiskHung {
		resp.Lease = c.grantLease()
	}
	resp.Clock = c.leases.CompareClock(img, broker, heartbeat.NowMs)
	return c.recordSickness(ctx, resp, from, heartbeat.Sickness)
}

// refuseHeartbeat answers a process that is no longer registered. That process will stop on hearing so, and the controller
// therefore first makes sure that it is still the controller, and that its image is current.
func (c *activeController) refuseHeartbeat(ctx context.Context, from controller.Member) (*rpc.Response, error) {
	return c.decide(ctx, &rpc.Response{}, func(img *image.Image) ([]image.Record, error) {
		if err := c.leadership.Barrier(); err != nil {
			return nil, errNotController
		}
		switch broker := img.Broker(from.ID); {
		case broker == nil:
			return nil, protocol.Errorf(kerr.BrokerIDNotRegistered, "node %d was unregistered from the cluster", from.ID)
		case broker.Epoch != from.Epoch:
			return nil, protocol.Errorf(kerr.StaleBrokerEpoch, "%w", lifecycle.ReplacedError(broker))
		}
		return nil, nil
	})
}

// recordSickness commits what follows from a heartbeat's word on its broker's health, which is nearly always nothing.
func (c *activeController) recordSickness(
	ctx context.Context, resp *rpc.Response, from controller.Member, sickness image.Sickness,
) (*rpc.Response, error) {
	img := c.images.Current()
	resp.StayFenced = controller.MustStayFenced(img, from.ID, sickness)
	if records, err := controller.ReportSickness(img, from, sickness); err != nil || len(records) == 0 {
		return resp, nil //nolint:nilerr // An error means that the registration has just changed, which the next heartbeat finds.
	}

	return c.decide(ctx, resp, func(img *image.Image) ([]image.Record, error) {
		records, err := controller.ReportSickness(img, from, sickness)
		if err != nil {
			return nil, retryError{err} // A refusal would stop the broker, and only refuseHeartbeat is sure enough for that.
		}
		if len(records) > 0 && sickness != image.Well {
			c.log.Warn().Int32("broker", from.ID).Msg("moving partitions off a sick broker: " + sickness.String())
		}
		return records, nil
	})
}

// unfence lets a broker lead again, and puts its new lease into resp.
func (c *activeController) unfence(img *image.Image, from controller.Member, resp *rpc.Response) ([]image.Record, error) {
	records, err := controller.Unfence(img, from)
	if err != nil {
		return nil, err
	}
	c.leases.Reinstate(img.Broker(from.ID))
	resp.Lease = c.grantLease()
	return records, nil
}
