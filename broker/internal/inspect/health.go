package inspect

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Health gathers what package health needs to judge the cluster. It counts only the topics that include accepts. controller is the
// node that this one takes for the controller, or -1.
//
// The image alone would not do. Without a controller nobody is fenced, so it goes on showing dead brokers as up and in sync.
func (v *View) Health(ctx context.Context, controller int32, include func(topic string) bool) *health.Cluster {
	cluster := &health.Cluster{Brokers: v.brokerStates(ctx)}
	controllerAnswered := slices.ContainsFunc(cluster.Brokers, func(b health.Broker) bool {
		return b.ID == controller && b.State != health.Unreachable
	})
	cluster.HasController = controllerAnswered && cluster.SpareVoters() >= 0

	for topic := range v.Topics() {
		if !include(topic.Name) {
			continue
		}
		before := cluster.SingleCopy
		v.CountPartitions(&cluster.Counts, topic)
		if cluster.SingleCopy > before {
			cluster.SingleCopyTopics = append(cluster.SingleCopyTopics, topic.Name)
		}
	}
	return cluster
}

// CountPartitions adds all a topic's partitions to counts.
func (v *View) CountPartitions(counts *health.Counts, topic *image.Topic) {
	for _, p := range topic.Partitions {
		v.CountPartition(counts, topic, p)
	}
}

// CountPartition adds one of a topic's partitions to counts.
func (v *View) CountPartition(counts *health.Counts, topic *image.Topic, p *image.Partition) {
	counts.Add(health.Partition{Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR, Adding: p.Adding, MinISR: v.MinISR(topic, p)})
}

// brokerStates asks every unfenced broker for its report. It asks them at once, so that several silent ones cost no more time than one.
func (v *View) brokerStates(ctx context.Context) []health.Broker {
	members := v.Image.Members()
	brokers := make([]health.Broker, len(members))
	failures := make([]error, len(members))

	var asking sync.WaitGroup
	for i, id := range members {
		brokers[i] = health.Broker{ID: id, Voter: slices.Contains(v.Voters(), id), State: health.Down}
		registration := v.Broker(id)
		if registration == nil || registration.Fenced {
			continue
		}
		brokers[i].Address = registration.PeerAddr
		asking.Go(func() { failures[i] = fetchReport(ctx, v.clients, &brokers[i]) })
	}
	asking.Wait()

	for i, err := range failures {
		if err != nil {
			v.failures[members[i]] = err
		}
	}
	return brokers
}

// fetchReport sets a broker's Report and State.
func fetchReport(ctx context.Context, clients *link.Clients, broker *health.Broker) error {
	broker.State = health.Unreachable
	resp, err := request[*kmsg.DescribeClusterResponse](ctx, clients, broker.ID, health.ReportRequest())
	if err != nil {
		return err
	}
	broker.Report, err = health.ReportIn(resp)
	if err != nil {
		return err
	}
	broker.State = health.Up
	return nil
}
