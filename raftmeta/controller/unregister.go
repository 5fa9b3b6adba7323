package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// unregister decides UnregisterBroker, which removes a broker for good. Unlike Kafka, it refuses a broker that is running or
// still has replicas, so no partition is left naming a broker that will never return.
func (d *decision) unregister(id int32) error {
	broker := d.img.Broker(id)
	switch {
	case broker == nil && slices.Contains(d.img.Voters(), id):
		return d.removeUnregisteredVoter(id)
	case broker == nil:
		return protocol.Errorf(kerr.BrokerIDNotRegistered, "broker %d is not registered", id)
	case broker.Active():
		return protocol.Errorf(kerr.InvalidRequest, "broker %d is running; stop it first", id)
	case d.img.Load(id).Replicas > 0:
		return errHoldsReplicas(d.img, id)
	}

	d.add(&image.RemoveBrokerRecord{ID: id})
	d.forgetCordon(id)
	return nil
}

func errHoldsReplicas(img *image.Image, id int32) error {
	return protocol.Errorf(kerr.InvalidRequest, "broker %d still holds %d of the replicas; move them with klamm cluster drain %d",
		id, img.Load(id).Replicas, id)
}

// removeUnregisteredVoter removes one of the cluster's first voters that died before it could register. New topics have been
// given replicas on it, but it has never held a record, so their partitions simply go on without it.
func (d *decision) removeUnregisteredVoter(id int32) error {
	var assigned []topicPartition
	for p := range d.partitionsOn(id) {
		if len(p.Replicas) == 1 || p.Reassigning() {
			return errHoldsReplicas(d.img, id)
		}
		assigned = append(assigned, p)
	}

	d.add(&image.VotersRecord{IDs: without(d.img.Voters(), id)})
	d.forgetCordon(id)
	for _, p := range assigned {
		d.update(p, func(c *partitionChange) {
			c.removeFromAllSets(id)
			c.Replicas = without(c.Replicas, id)
		})
	}
	return nil
}
