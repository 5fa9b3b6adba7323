package schedule

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// sendTimeout bounds the wait for a write to commit.
const sendTimeout = 5 * time.Second

// courier is the target of one runner. It finds the target topic, and hands deliveries to the Appender.
type courier struct {
	m *Manager
	partitionID
	awaited *awaited
}

func (c *courier) retention() time.Duration {
	if r := c.m.view.Load().routes[c.topic]; r != nil {
		return r.retention
	}
	return -1
}

var errNoLease = errors.New("records with a " + headerID + " wait while this broker is cut off from the controller")

func (c *courier) checkInformed() error {
	switch r := c.m.view.Load().routes[c.topic]; {
	case r == nil || r.generation == 0:
		return nil
	case !c.m.LeaseValid(): // the others may take this partition for offline, and no longer tell it
		return errNoLease
	}
	return c.awaited.check()
}

func (c *courier) resolve() (id [16]byte, maxBytes int, err error) {
	if c.m.Behind() {
		return id, 0, errors.New("this broker's metadata is behind, so the target may have changed")
	}
	r := c.m.view.Load().routes[c.topic]
	switch {
	case r == nil:
		return id, 0, errors.New("the topic is no longer a schedule")
	case r.target == nil:
		return id, 0, fmt.Errorf("the target topic %s does not exist", r.targetName)
	}
	_, err = c.leaderOf(r.target)
	return r.target.ID, r.targetConfig.MaxMessageBytes, err
}

func (c *courier) leaderOf(t *image.Topic) (int32, error) {
	switch p := t.Partition(c.partition); {
	case p == nil:
		return 0, fmt.Errorf("the target topic %s has no partition %d", t.Name, c.partition)
	case config.TargetOf(t.Configs) != "":
		return 0, fmt.Errorf("the target topic %s is itself a schedule", t.Name)
	case p.Leader == image.NoLeader:
		return 0, fmt.Errorf("partition %d of the target topic %s has no leader", c.partition, t.Name)
	default:
		return p.Leader, nil
	}
}

// send returns nil once the batch is committed in the topic with the given ID, or in the current target if that topic is gone.
func (c *courier) send(ctx context.Context, id [16]byte, b batch.Batch) error {
	target := c.m.view.Load().image.TopicByID(id)
	if target == nil {
		// The target was deleted, along with any earlier copy of this batch. Sending it to the current target therefore
		// cannot duplicate it.
		current, _, err := c.resolve()
		if err != nil {
			return err
		}
		return c.send(ctx, current, b)
	}

	leader, err := c.leaderOf(target)
	if err != nil {
		return err
	}
	err = c.m.Appender.Append(ctx, id, c.partition, b)
	switch {
	case errors.Is(err, kerr.NetworkException):
		return fmt.Errorf("deliver to %s on broker %d: %w", target.Name, leader, err)
	case err != nil:
		return fmt.Errorf("deliver to %s: %w", target.Name, err)
	}
	return nil
}

func brokerEpoch(img *image.Image, id int32) int64 {
	broker := img.Broker(id)
	if broker == nil {
		return -1
	}
	return broker.Epoch
}
