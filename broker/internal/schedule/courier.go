package schedule

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	produceVersion = 13 // it names the topic by ID
	sendTimeout    = 5 * time.Second
)

// courier is the target of one runner. It sends deliveries as Produce requests,
// and keeps a connection to the target's leader if that is another broker.
type courier struct {
	m *Manager
	partitionID
	awaited   *awaited
	client    *protocol.Client
	peer      int32
	peerEpoch int64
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

func (c *courier) send(ctx context.Context, id [16]byte, b batch.Batch) (err error) {
	v := c.m.view.Load()
	t := v.image.TopicByID(id)
	if t == nil {
		// Whatever the deleted topic got went with it.
		if id, _, err = c.resolve(); err != nil {
			return err
		}
		return c.send(ctx, id, b)
	}
	leader, err := c.leaderOf(t)
	if err != nil {
		return err
	}
	req := &kmsg.ProduceRequest{
		Version: produceVersion, Acks: -1, TimeoutMillis: int32(sendTimeout.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: c.partition, Records: b}}}},
	}
	var resp kmsg.Response
	if leader == c.m.NodeID {
		resp = c.m.Produce(ctx, req)
	} else if resp, err = c.forward(ctx, v, leader, req); err != nil {
		return fmt.Errorf("deliver to %s on broker %d: %w", t.Name, leader, err)
	}
	topics := resp.(*kmsg.ProduceResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		return fmt.Errorf("deliver to %s: the reply of broker %d does not match the request", t.Name, leader)
	}
	if err := kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode); err != nil {
		return fmt.Errorf("deliver to %s: %w", t.Name, err)
	}
	return nil
}

// forward gives up once the broker is no longer the one to ask, since a paused
// one would hold the request until its timeout.
func (c *courier) forward(ctx context.Context, v *view, leader int32, req *kmsg.ProduceRequest) (kmsg.Response, error) {
	// A connection to a broker's earlier run may lead nowhere, and would hold the request until its timeout.
	if epoch := brokerEpoch(v.image, leader); c.client == nil || c.peer != leader || c.peerEpoch != epoch {
		c.peerEpoch = epoch
		c.close()
		c.client, c.peer = protocol.NewClient(c.m.dialer(leader), "klamm-schedule"), leader
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithTimeout(ctx, 2*sendTimeout)
	defer cancel()
	id := req.Topics[0].TopicID
	watcher.Go(func() {
		for ; ; v = c.m.view.Load() {
			if p := v.image.TopicByID(id).Partition(c.partition); p == nil || p.Leader != leader || brokerEpoch(v.image, leader) != c.peerEpoch {
				cancel()
			}
			select {
			case <-v.replaced:
			case <-ctx.Done():
				return
			}
		}
	})
	return c.client.Do(ctx, req)
}

func brokerEpoch(img *image.Image, id int32) int64 {
	if b := img.Broker(id); b != nil {
		return b.Epoch
	}
	return -1
}

func (c *courier) close() {
	if c.client != nil {
		c.client.Close()
	}
}
