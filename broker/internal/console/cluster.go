package console

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type clusterPage struct {
	ID         string
	Health     partitionHealth
	Findings   []health.Finding
	OK         bool
	Topics, Up int
	Controller int32
	Brokers    []brokerRow
}

// partitionHealth is a set of partitions by their state. Unless Known, the counts may be too low.
type partitionHealth struct {
	health.Counts
	Known, SeveralBrokers bool
}

type brokerRow struct {
	health.Broker
	Registration    *image.Broker // nil for a voter that never registered
	Leads, Replicas int
}

func (v *visit) health() *health.Cluster {
	return v.view.Health(v.Context(), v.Controller(), func(topic string) bool { return !v.hides(topic) })
}

func partitionHealthIn(c *health.Cluster) partitionHealth {
	return partitionHealth{Known: c.PartitionsKnown(), SeveralBrokers: len(c.Brokers) > 1}
}

// cluster shows the brokers to anyone, as Metadata does, and counts the topics that the user may see. The findings
// take Describe on the cluster, as klamm cluster status does.
func (v *visit) cluster() (any, error) {
	c := v.health()
	page := clusterPage{ID: v.view.ClusterID(), Health: partitionHealthIn(c), Controller: -1, OK: true}
	page.Health.Counts = c.Counts
	if c.HasController {
		page.Controller = v.Controller()
	}
	for _, f := range c.Findings(time.Now()) {
		page.OK = page.OK && !f.Problem()
		if v.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
			page.Findings = append(page.Findings, f)
		}
	}
	leads, replicas := make(map[int32]int), make(map[int32]int)
	for t := range v.view.Topics() {
		if v.hides(t.Name) {
			continue
		}
		page.Topics++
		for _, p := range t.Partitions {
			leads[p.Leader]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	for _, b := range c.Brokers {
		page.Brokers = append(page.Brokers, brokerRow{b, v.view.Broker(b.ID), leads[b.ID], replicas[b.ID]})
		if b.State == health.Up {
			page.Up++
		}
	}
	return page, nil
}
