package schedule

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// cluster is all that a runner needs beyond its own log. Tests replace it, to step a runner through faults by hand.
type cluster interface {
	// resolveTarget returns the topic that the next delivery goes to and its max.message.bytes, or why there is none now.
	resolveTarget() (topicID [16]byte, maxBytes int, err error)
	// sendToTarget returns nil once the topic has committed the batch, now or earlier.
	sendToTarget(ctx context.Context, topicID [16]byte, b batch.Batch) error
	// retention returns the schedule's retention.ms, which is negative for none.
	retention() time.Duration
	// checkNoticesComplete fails if another partition may have acknowledged a cancellation that this one has not heard of.
	checkNoticesComplete() error
	// allowsRepeats reports whether the format level allows a firing with next times.
	allowsRepeats() bool
}

// liveCluster is the cluster of one partition, as the Manager's current metadata has it.
type liveCluster struct {
	manager *Manager
	id      partitionID
	unheard *unheardPartitions
}

var errNoLease = errors.New("records with a " + headerID + " wait while this broker is cut off from the controller")

func (c *liveCluster) retention() time.Duration {
	schedule := c.manager.schedule(c.id.topic)
	if schedule == nil {
		return -1
	}
	return schedule.retention
}

func (c *liveCluster) allowsRepeats() bool {
	return c.manager.metadata.Load().image.FormatLevel().Allows(format.ScheduleRepeats)
}

func (c *liveCluster) checkNoticesComplete() error {
	schedule := c.manager.schedule(c.id.topic)
	if schedule == nil || !schedule.exchangesNotices() {
		return nil
	}
	if !c.manager.opts.LeaseValid() {
		// The others may take this partition for offline by now, and acknowledge writes without telling it.
		return errNoLease
	}
	return c.unheard.checkEmpty()
}

func (c *liveCluster) resolveTarget() (topicID [16]byte, maxBytes int, err error) {
	// A firing names its target for good, so it must not rest on an image that lacks an acknowledged change.
	if c.manager.opts.Behind() {
		return topicID, 0, errors.New("this broker's metadata is behind, so the target may have changed")
	}

	schedule := c.manager.schedule(c.id.topic)
	switch {
	case schedule == nil:
		return topicID, 0, errors.New("the topic is no longer a schedule")
	case schedule.target == nil:
		return topicID, 0, fmt.Errorf("the target topic %s does not exist", schedule.targetName)
	}
	_, err = c.targetLeader(schedule.target)
	if err == nil {
		err = c.checkTargetISR(schedule.target)
	}
	return schedule.target.ID, schedule.targetConfig.MaxMessageBytes, err
}

// checkTargetISR holds back a firing that the target would refuse. It would wait out the outage, and a repeating timer would then be
// delivered a second time, for the times that it has missed meanwhile.
func (c *liveCluster) checkTargetISR(target *image.Topic) error {
	p := target.Partition(c.id.partition)
	if p.InSyncCount() < c.manager.metadata.Load().image.MinISR(target, p) {
		return fmt.Errorf("partition %d of the target topic %s is below its min.insync.replicas", c.id.partition, target.Name)
	}
	return nil
}

// targetLeader returns the leader of the target's partition that has this partition's number, or why that cannot take a delivery.
func (c *liveCluster) targetLeader(target *image.Topic) (int32, error) {
	p := target.Partition(c.id.partition)
	switch {
	case p == nil:
		return 0, fmt.Errorf("the target topic %s has no partition %d", target.Name, c.id.partition)
	case config.TargetOf(target.Configs) != "":
		return 0, fmt.Errorf("the target topic %s is itself a schedule", target.Name)
	case p.Leader == image.NoLeader:
		return 0, fmt.Errorf("partition %d of the target topic %s has no leader", c.id.partition, target.Name)
	}
	return p.Leader, nil
}

func (c *liveCluster) sendToTarget(ctx context.Context, topicID [16]byte, b batch.Batch) error {
	target := c.manager.metadata.Load().image.TopicByID(topicID)
	if target == nil {
		// The target was deleted, along with any earlier copy of this batch. Sending it to the current target therefore cannot
		// duplicate it.
		current, _, err := c.resolveTarget()
		if err != nil {
			return err
		}
		return c.sendToTarget(ctx, current, b)
	}

	leader, err := c.targetLeader(target)
	if err != nil {
		return err
	}
	err = c.manager.opts.Appender.Append(ctx, topicID, c.id.partition, b)
	switch {
	case errors.Is(err, kerr.NetworkException):
		return fmt.Errorf("deliver to %s on broker %d: %w", target.Name, leader, err)
	case err != nil:
		return fmt.Errorf("deliver to %s: %w", target.Name, err)
	}
	return nil
}
