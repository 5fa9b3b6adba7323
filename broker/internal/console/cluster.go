package console

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type clusterPage struct {
	ID string
	// OK is set if no finding is a problem, whether or not the user may see the findings.
	OK       bool
	Findings []health.Finding
	// Controller is -1 unless it answers and has a quorum.
	Controller int32
	Brokers    []brokerRow
	Up         int // It counts the brokers that answer.
	Topics     int
	Health     partitionHealth
}

// partitionHealth counts a set of partitions by their state.
type partitionHealth struct {
	health.Counts
	// Known is false if the metadata may be out of date, so that the counts of trouble may be too low.
	Known bool
	// Damaged is set if a broker has a damaged log of one of the partitions. The metadata does not show that of a last copy.
	Damaged bool
	// SeveralBrokers is false for a lone broker, where one copy of each partition is no cause for a warning.
	SeveralBrokers bool
}

type brokerRow struct {
	health.Broker
	Registration    *image.Broker // It is nil for a voter that never registered.
	Leads, Replicas int
}

// clusterHealth covers the topics that the user may see.
func (r *pageRequest) clusterHealth() *health.Cluster {
	return r.view.Health(r.Context(), r.options.Controller(), r.mayDescribeTopic)
}

// emptyPartitionHealth returns a partitionHealth of the cluster that counts no partitions yet.
func emptyPartitionHealth(cluster *health.Cluster) partitionHealth {
	return partitionHealth{Known: cluster.PartitionsKnown(), SeveralBrokers: len(cluster.Brokers) > 1}
}

// clusterPage shows the brokers to anyone, as Metadata does, and counts the topics that the user may see. The findings need Describe
// on the cluster, as klamm cluster status does.
func (r *pageRequest) clusterPage() (any, error) {
	cluster := r.clusterHealth()
	page := clusterPage{ID: r.view.ClusterID(), Health: emptyPartitionHealth(cluster), Controller: -1, OK: true}
	page.Health.Counts = cluster.Counts
	page.Health.Damaged = slices.ContainsFunc(slices.Collect(maps.Keys(cluster.DamagedTopics())), r.mayDescribeTopic)
	if cluster.HasController {
		page.Controller = r.options.Controller()
	}

	for _, finding := range cluster.Findings(time.Now()) {
		page.OK = page.OK && !finding.Problem()
		if r.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
			page.Findings = append(page.Findings, finding)
		}
	}

	topics, leads, replicas := r.countVisible()
	page.Topics = topics
	for _, broker := range cluster.Brokers {
		id := broker.ID
		row := brokerRow{Broker: broker, Registration: r.view.Broker(id), Leads: leads[id], Replicas: replicas[id]}
		page.Brokers = append(page.Brokers, row)
		if broker.State == health.Up {
			page.Up++
		}
	}
	return page, nil
}

// countVisible counts the topics that the user may see, and their leaders and replicas by broker.
func (r *pageRequest) countVisible() (topics int, leads, replicas map[int32]int) {
	leads, replicas = make(map[int32]int), make(map[int32]int)
	for topic := range r.view.Topics() {
		if !r.mayDescribeTopic(topic.Name) {
			continue
		}
		topics++
		for _, p := range topic.Partitions {
			leads[p.Leader]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	return topics, leads, replicas
}
