package console

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type clusterPage struct {
	ID string
	inspect.Health
	Topics, Active int
	Controller     int32
	Brokers        []brokerRow
}

type brokerRow struct {
	*image.Broker
	Voter           bool
	Leads, Replicas int
}

func everyPartition(*image.Partition) bool { return true }

// cluster shows the brokers to anyone, as Metadata does, and counts the topics
// that the user may see.
func (v *visit) cluster() (any, error) {
	page := clusterPage{ID: v.view.ClusterID(), Controller: v.Controller()}
	leads, replicas := make(map[int32]int), make(map[int32]int)
	for t := range v.view.Topics() {
		if !v.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, t.Name) {
			continue
		}
		page.Topics++
		page.Add(v.view.Image, t, everyPartition)
		for _, p := range t.Partitions {
			leads[p.Leader]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	for _, b := range v.view.Brokers() {
		page.Brokers = append(page.Brokers, brokerRow{b, slices.Contains(v.view.Voters(), b.ID), leads[b.ID], replicas[b.ID]})
		if b.Active() {
			page.Active++
		}
	}
	return page, nil
}
