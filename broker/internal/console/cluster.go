package console

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func clusterRoutes() []route {
	return []route{{path: homePath, title: "Cluster", icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01", page: (*pageRequest).clusterPage}}
}

type clusterPage struct {
	ID string
	// OK is set if no finding is a problem, whether or not the user may see the findings.
	OK       bool
	Findings []health.Finding
	// Controller is -1 unless it answers and has a quorum.
	Controller int32
	Brokers    *table[brokerRow]
	Up, Total  int // They count the brokers that answer, and all.
	Topics     int
	Health     partitionHealth
	Charts     *charts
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
	// Status is State, or what ails a broker that is up.
	Status    string
	Role      string
	Rack      string
	Listeners []string
}

// severity is 0 for partitions that are in sync, and the lower the worse their state is, so that the worst are sorted first.
func (h partitionHealth) severity() int {
	for i, applies := range []bool{
		h.Offline > 0, h.Damaged, h.UnderMinISR > 0, h.UnderReplicated > 0, !h.Known, h.SingleCopy > 0 && h.SeveralBrokers,
	} {
		if applies {
			return i - 6
		}
	}
	return 0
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
		if r.mayOnCluster(kmsg.ACLOperationDescribe) {
			page.Findings = append(page.Findings, finding)
		}
	}

	topics, leads, replicas := r.countVisible()
	page.Topics = topics
	var rows []brokerRow
	for _, broker := range cluster.Brokers {
		row := newBrokerRow(broker, r.view.Broker(broker.ID), page.Controller)
		row.Leads, row.Replicas = leads[broker.ID], replicas[broker.ID]
		rows = append(rows, row)
		if broker.State == health.Up {
			page.Up++
		}
	}
	page.Total = len(rows)

	var err error
	page.Charts = r.historyCharts(private.HistoryArgs{})
	page.Brokers, err = newTable(r, rows, tableSpec[brokerRow]{
		noun: "brokers", order: "id",
		columns: []column[brokerRow]{
			sortedColumn("ID", func(b brokerRow) int32 { return b.ID }),
			sortedColumn("State", func(b brokerRow) string { return b.Status }),
			sortedColumn("Raft", func(b brokerRow) string { return b.Role }),
			sortedColumn("Listeners", func(b brokerRow) string { return strings.Join(b.Listeners, " ") }),
			sortedColumn("Rack", func(b brokerRow) string { return b.Rack }),
			numberColumn("Leads", func(b brokerRow) int { return b.Leads }),
			numberColumn("Replicas", func(b brokerRow) int { return b.Replicas }),
		},
		unhealthy: func(b brokerRow) bool { return b.Status != string(health.Up) },
	})
	return page, err
}

// newBrokerRow takes a nil registration for a voter that never registered.
func newBrokerRow(broker health.Broker, registration *image.Broker, controller int32) brokerRow {
	row := brokerRow{Broker: broker, Registration: registration, Status: string(broker.State), Role: "observer"}
	switch {
	case broker.ID == controller:
		row.Role = "controller"
	case broker.Voter:
		row.Role = "voter"
	}
	if registration == nil {
		return row
	}

	row.Rack = registration.Rack
	for _, e := range registration.Endpoints {
		row.Listeners = append(row.Listeners, fmt.Sprintf("%s://%s:%d", e.Listener, e.Host, e.Port))
	}
	switch {
	case broker.State != health.Up:
	case registration.Stopping:
		row.Status = "stopping"
	case broker.Report != nil && broker.Report.Sickness != "":
		row.Status = "sick"
	}
	return row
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
