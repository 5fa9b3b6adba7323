package inspect

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Partition returns what the judgement needs of a partition.
func Partition(img *image.Image, t *image.Topic, p *image.Partition) health.Partition {
	return health.Partition{Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR, Adding: p.Adding, MinISR: img.MinISR(t, p)}
}

// Count tallies a topic's partitions.
func (v *View) Count(counts *health.Counts, t *image.Topic) {
	for _, p := range t.Partitions {
		counts.Add(Partition(v.Image, t, p))
	}
}

// Health asks every broker for its report, and counts the topics that include accepts. Controller is the node that
// this one takes for the controller, or -1.
func (v *View) Health(ctx context.Context, controller int32, include func(topic string) bool) *health.Cluster {
	c := &health.Cluster{Brokers: v.survey(ctx)}
	answered := slices.ContainsFunc(c.Brokers, func(b health.Broker) bool { return b.ID == controller && b.State != health.Unreachable })
	c.HasController = answered && c.SpareVoters() >= 0
	for t := range v.Topics() {
		if !include(t.Name) {
			continue
		}
		before := c.SingleCopy
		v.Count(&c.Counts, t)
		if c.SingleCopy > before {
			c.SingleCopyTopics = append(c.SingleCopyTopics, t.Name)
		}
	}
	return c
}

// survey asks the brokers at once, so that several silent ones cost no more time than one.
func (v *View) survey(ctx context.Context) []health.Broker {
	members := v.Image.Members()
	brokers, failures := make([]health.Broker, len(members)), make([]error, len(members))
	var asking sync.WaitGroup
	for i, id := range members {
		b, registered := &brokers[i], v.Broker(id)
		*b = health.Broker{ID: id, Voter: slices.Contains(v.Voters(), id), State: health.Down}
		if registered == nil || registered.Fenced {
			continue
		}
		b.State, b.Address = health.Unreachable, registered.PeerAddr
		client := v.client(id)
		asking.Go(func() {
			var resp *kmsg.DescribeClusterResponse
			resp, failures[i] = do[*kmsg.DescribeClusterResponse](ctx, client, id, health.ReportRequest())
			if failures[i] == nil {
				b.Report, failures[i] = health.ReportIn(resp)
			}
			if failures[i] == nil {
				b.State = health.Up
			}
		})
	}
	asking.Wait()
	for i, err := range failures {
		if err != nil {
			v.failed[members[i]] = err
		}
	}
	return brokers
}
